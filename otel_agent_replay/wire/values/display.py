"""Simplifies tagged JSON for people to read and for SQL to query."""

from contextlib import suppress
from typing import Any

_PYDANTIC_PREFIX = "__pydantic_"
_MALFORMED_TAG_ERRORS = (LookupError, TypeError, ValueError, AttributeError, StopIteration)


def plain(data: Any) -> Any:
    """Return the value without its tags: an object becomes its fields, and a date becomes its text."""
    if isinstance(data, list):
        return [plain(item) for item in data]
    if not isinstance(data, dict):
        return data
    tag = data.get("$")
    if tag is not None:
        with suppress(*_MALFORMED_TAG_ERRORS):  # a damaged tag is shown as it is
            return _untagged(tag, data)
    return {key: plain(item) for key, item in data.items()}


def _untagged(tag: Any, data: dict[str, Any]) -> Any:
    if tag == "str":
        return "".join(data["parts"])
    if tag == "dict":
        pairs = [next(iter(item.items())) if isinstance(item, dict) else item for item in data["items"]]
        return {str(plain(key)): plain(item) for key, item in pairs}
    if tag == "object":
        if "base" in data:
            return plain(data["base"])
        fields = data["fields"] | (plain(data["fields"].get(_PYDANTIC_PREFIX + "extra__")) or {})
        return {name: plain(item) for name, item in fields.items() if not name.startswith(_PYDANTIC_PREFIX)}
    if tag == "exception":
        return data["repr"]
    if tag == "opaque":
        return f"<{data['class'].replace(':', '.').removeprefix('builtins.')}>"
    if tag in ("datetime", "time") and isinstance(data["value"], list):
        return data["value"][0]
    if tag in ("bytes", "bytearray"):
        return data["value"].get("text", f"<{len(data['value'].get('latin1', ''))} bytes>")
    for member in "items", "value":
        if member in data:
            return plain(data[member])
    return {key: plain(item) for key, item in data.items() if key != "$"}
