"""Lossless JSON for recordings: any Python string or bytes comes back unchanged from valid UTF-8.

A value that JSON cannot hold raises an error here. `lossy_json` replaces such a value instead.
"""

import base64
import json
import re
from typing import Any

_SURROGATE = re.compile("[\ud800-\udfff]")
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


def dumps(value: Any) -> str:
    """Return compact JSON. Lone surrogates, which UTF-8 cannot hold, are written as JSON escapes."""
    return escape_surrogates(_encode(value))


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
