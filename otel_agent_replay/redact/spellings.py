"""The ways in which one value can be encoded in URLs, JSON, XML and base64."""

import binascii
import json
import re
from urllib.parse import quote, quote_plus

from ..base64_text import decode_base64
from ..config.redaction import PATTERNS

_MIN_BASE64 = 8
_NEVER_ESCAPED = re.compile(r"[\w.-]*", re.ASCII)
_decode = json.JSONDecoder(strict=False).decode


def spellings(value: str) -> set[str]:
    """Return the value itself, and its URL, JSON and XML encodings."""
    if _NEVER_ESCAPED.fullmatch(value):
        return {value}
    raw = value.encode("utf-8", "surrogatepass")
    return {
        value,
        quote(raw),
        quote(raw, safe=""),
        quote_plus(raw),
        json.dumps(value)[1:-1],
        json.dumps(value, ensure_ascii=False)[1:-1],
        value.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"),
    }


def base64_cores(value: str) -> list[str]:
    """Return the characters that any base64 which holds the value has, for each of its three alignments."""
    raw = value.encode("utf-8", "replace")
    cores = (
        binascii.b2a_base64(bytes(shift) + raw).decode()[(shift * 4 + 2) // 3 : (shift + len(raw)) * 4 // 3]
        for shift in range(3)
    )
    return [core for core in cores if len(core) >= _MIN_BASE64]


def decoded_object(part: str) -> str:
    """Return the JSON object that a part of a JWT encodes, as text, or else an empty string."""
    try:
        text = decode_base64(part).decode(errors="replace")
    except ValueError:
        return ""
    return text if text.startswith("{") and text.rstrip().endswith("}") else ""


def basic_password(token: str) -> str | None:
    """Return the password in the base64 of `user:password`, or else the user, which is then a key.

    Return None if the token is anything else.
    """
    if not re.fullmatch(PATTERNS["base64"], token):
        return None
    try:
        user, colon, password = binascii.a2b_base64(token + "==").decode().partition(":")
    except ValueError:
        return None
    return (password or user) if colon and (user + password).isprintable() else None


def unescaped(text: str) -> str | None:
    """Decode one level of JSON escapes. Return None if the text has an escape that JSON lacks."""
    body = text.replace("\\\\", "\\u005c").replace('\\"', '"').replace('"', '\\"')
    try:
        return str(_decode(f'"{body}"'))
    except ValueError:
        return None
