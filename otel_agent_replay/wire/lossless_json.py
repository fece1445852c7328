"""Lossless JSON for recordings: any Python string or bytes comes back unchanged from valid UTF-8.

A value that JSON cannot hold raises an error here. `lossy_json` replaces such a value instead.
"""

import base64
import json
import re
from typing import Any

_SURROGATE = re.compile("[\ud800-\udfff]")
# `JSONEncoder.encode` builds CPython's encoder anew for each value, which takes longer than encoding a small
# one. The arguments are the table of cycles, `default`, the encoder of strings, the indent, both separators,
# `sort_keys`, `skipkeys` and `allow_nan`. Without that table it has no state, so threads can share it.
_encode = vars(json.encoder)["c_make_encoder"](
    None, json.JSONEncoder().default, json.encoder.encode_basestring, None, ":", ",", False, False, True
)


def dumps(value: Any) -> str:
    """Return compact JSON. Lone surrogates, which UTF-8 cannot hold, are written as JSON escapes."""
    text = "".join(_encode(value, 0))
    return text if text.isascii() else escape_surrogates(text)


def dump_bytes(value: Any) -> bytes:
    """Return what `dumps` does, in UTF-8."""
    return "".join(_encode(value, 0)).encode("utf-8", "backslashreplace")


def parse_object(data: bytes | bytearray) -> dict[str, Any] | None:
    """Return the JSON object that UTF-8 bytes hold, or None if they hold anything else."""
    try:
        value = json.loads(data.decode())
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def escape_surrogates(text: str) -> str:
    """Return the text with each lone surrogate spelled out as `\\uXXXX`, so that it is valid UTF-8."""
    return text if text.isascii() else _SURROGATE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def pack_bytes(data: bytes | bytearray, *, searchable: bool = True) -> dict[str, str]:
    """Return bytes as a JSON object: as `text` if they are UTF-8, and otherwise as `latin1` or `base64`.

    `searchable` chooses `latin1`, in which redaction can still find secrets. `base64` is smaller.
    """
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError:
        if searchable:
            return {"latin1": data.decode("latin-1")}
        return {"base64": base64.b64encode(data).decode()}


def unpack_bytes(packed: dict[str, Any]) -> bytes:
    """Return the bytes that a packed JSON object holds."""
    if "base64" in packed:
        return base64.b64decode(packed["base64"])
    if "latin1" in packed:
        return str(packed["latin1"]).encode("latin-1", "replace")
    return str(packed.get("text", "")).encode("utf-8", "surrogatepass")
