"""Turns a session that Django has stored into JSON text and back, so that redaction sees its names.

Django writes the JSON in base64, after a dot if it is compressed, and then a time and a signature. A replay
is given the recorded signature by `libraries/django_sessions.py`, so redaction may change the JSON.
"""

import base64
import re
import zlib
from typing import TypedDict

from ...base64_text import decode_base64

_SIGNED = re.compile(r"(\.?)([\w-]+)(:[^\W_]+:[\w-]{27,})", re.ASCII)
_MAX_RATIO = 100  # of the sizes after and before decompression


class SignedJson(TypedDict):
    json: str
    suffix: str  # the time and the signature


def parse(text: str) -> SignedJson | None:
    """Return the parts of a stored session, or None if the text is anything else."""
    if not (found := _SIGNED.fullmatch(text)):
        return None
    try:
        data = decode_base64(found[2])
        if found[1]:
            inflater = zlib.decompressobj()
            data = inflater.decompress(data, _MAX_RATIO * len(data))
            data = data if inflater.eof else b""
        return SignedJson(json=data.decode(), suffix=found[3]) if data.startswith(b"{") else None
    except (ValueError, zlib.error):
        return None


def build(parts: SignedJson) -> str:
    """Undo `parse`. Like Django, compress only if that saves more than the dot."""
    data = parts["json"].encode(errors="replace")
    compressed = zlib.compress(data)
    dot, data = (".", compressed) if len(compressed) < len(data) - 1 else ("", data)
    return dot + base64.urlsafe_b64encode(data).decode().rstrip("=") + parts["suffix"]
