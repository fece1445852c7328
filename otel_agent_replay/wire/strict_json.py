"""JSON that strict parsers accept, whatever the value holds."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

from ..config.limits import STORED_DEPTH

_SURROGATE = re.compile("[\ud800-\udfff]")
_INTEGER_BITS = 14_000  # Python refuses to print or parse more than 4,300 digits


def _encoder(*, allow_nan: bool) -> Callable[[Any], str]:
    return json.JSONEncoder(
        ensure_ascii=False, separators=(",", ":"), check_circular=False, allow_nan=allow_nan, default=repr
    ).encode


_strict, _lenient = _encoder(allow_nan=False), _encoder(allow_nan=True)


def json_text(value: Any, *, keep_nan: bool = False) -> str:
    """Compact JSON, in which what JSON cannot hold is spelled out in a string.

    `keep_nan` writes NaN and Infinity bare, which DuckDB and Python read back as numbers.
    """
    try:
        text = (_lenient if keep_nan else _strict)(value)
    except (ValueError, TypeError, RecursionError):
        text = _strict(_tamed(value, STORED_DEPTH))
    try:
        text.isascii() or text.encode()
    except UnicodeEncodeError:
        return _SURROGATE.sub(lambda found: f"\\\\u{ord(found[0]):04x}", text)
    return text


def _tamed(value: Any, depth: int) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return _lenient(value)
    if isinstance(value, int) and value.bit_length() > _INTEGER_BITS:
        return hex(value)
    if not isinstance(value, dict | list | tuple):
        return value
    if not depth:
        return "(nested too deeply)"
    if isinstance(value, dict):
        return {str(_tamed(key, 1)): _tamed(item, depth - 1) for key, item in value.items()}
    return [_tamed(item, depth - 1) for item in value]
