"""Reads numbers from logs, where a tool on the way may have turned 12 into 12.0 or "12"."""

from contextlib import suppress
from typing import Any


def as_count(value: Any) -> int | None:
    """Return the value as a non-negative integer, or None if it is not one."""
    if type(value) is int:
        return value if 0 <= value < 2**53 else None
    number = None if value is None else as_amount(value)
    return int(number) if number is not None and number.is_integer() else None


def as_exit_code(value: Any) -> int | None:
    """Return the value as an integer, which is negative for a signal, or None if it is not one."""
    with suppress(ValueError, OverflowError):
        if type(value) in (int, float, str) and float(value).is_integer():
            return int(float(value))
    return None


def as_amount(value: Any) -> float | None:
    """Return the value as a non-negative number of a plausible size, or None if it is not one."""
    with suppress(ValueError, OverflowError):
        if type(value) in (int, float, str) and 0 <= float(value) < 1e11:
            return float(value)
    return None
