"""The ways in which one value can be encoded in URLs and in JSON."""

import json
from urllib.parse import quote, quote_plus

_decode = json.JSONDecoder(strict=False).decode


def spellings(value: str) -> set[str]:
    """Return the value itself, and its URL and JSON encodings."""
    raw = value.encode("utf-8", "surrogatepass")
    return {
        value,
        quote(raw),
        quote(raw, safe=""),
        quote_plus(raw),
        json.dumps(value)[1:-1],
        json.dumps(value, ensure_ascii=False)[1:-1],
    }


def unescaped(text: str) -> str | None:
    """Decode one level of JSON escapes. Return None if the text has an escape that JSON lacks."""
    body = text.replace("\\\\", "\\u005c").replace('\\"', '"').replace('"', '\\"')
    try:
        return str(_decode(f'"{body}"'))
    except ValueError:
        return None
