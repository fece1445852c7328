"""Stores a job's arguments and results as tagged values."""

from collections.abc import Iterable, Mapping
from typing import Any

from ...wire.values import Encoder
from ..interruptions import is_interruption
from ..session import within
from ..tools.state import is_data


def encode(value: Any, opaque: list[str] | None = None) -> Any:
    """Return a value as tagged JSON. The classes whose content could not be stored are added to `opaque`."""
    encoder = Encoder(is_data)
    try:
        with within(None):
            encoded = encoder.encode(value)
    except Exception as error:
        if is_interruption(error):
            raise
        encoded, encoder.opaque = {"$": "opaque", "class": "argument"}, [f"large {type(value).__name__}"]
    if opaque is not None:
        opaque += encoder.opaque
    return encoded


def encode_call(
    args: Iterable[Any], kwargs: Mapping[str, Any], opaque: list[str] | None = None
) -> dict[str, Any]:
    """Return a call's `args` and `kwargs`, with each value tagged by itself."""
    return {
        "args": [encode(value, opaque) for value in args],
        "kwargs": {name: encode(value, opaque) for name, value in kwargs.items()},
    }
