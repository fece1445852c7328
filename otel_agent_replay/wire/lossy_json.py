"""JSON for output and queries, which never fails and which strict parsers accept.

What JSON cannot hold is replaced by a description, so a value may not come back unchanged. Recordings use
`lossless_json`, which loses nothing.
"""

import json
import math
import re
from collections.abc import Callable
from typing import Any

from ..config.limits import STORED_DEPTH

_SURROGATE = re.compile("[\ud800-\udfff]")
_MAX_INTEGER_BITS = 14_000  # Python refuses to print or parse more than 4,300 digits


def _encoder(*, allow_nan: bool) -> Callable[[Any], str]:
    return json.JSONEncoder(
        ensure_ascii=False, separators=(",", ":"), check_circular=False, allow_nan=allow_nan, default=repr
    ).encode


_strict, _lenient = _encoder(allow_nan=False), _encoder(allow_nan=True)


def json_text(value: Any, *, keep_nan: bool = False) -> str:
    """Return compact JSON, in which any value that JSON cannot hold is spelled out as a string.

    `keep_nan` writes NaN and Infinity without quotes, which DuckDB and Python read back as numbers.
    """
    try:
        text = (_lenient if keep_nan else _strict)(value)
    except (ValueError, TypeError, RecursionError):
        text = _strict(_representable(value, STORED_DEPTH))
    try:
        if not text.isascii():
            text.encode()  # fails on a lone surrogate, and is faster than searching for one
    except UnicodeEncodeError:
        # The backslash is doubled, because strict parsers refuse a lone surrogate even as an escape.
        return _SURROGATE.sub(lambda found: f"\\\\u{ord(found[0]):04x}", text)
    return text


def _representable(value: Any, depth: int) -> Any:
    """Return a copy with strings in place of NaN, infinities, huge integers and nesting beyond `depth`."""
    if isinstance(value, float) and not math.isfinite(value):
        return _lenient(value)
    if isinstance(value, int) and value.bit_length() > _MAX_INTEGER_BITS:
        return hex(value)
    if not isinstance(value, dict | list | tuple):
        return value
    if not depth:
        return "(nested too deeply)"
    if isinstance(value, dict):
        return {str(_representable(key, 1)): _representable(item, depth - 1) for key, item in value.items()}
    return [_representable(item, depth - 1) for item in value]
