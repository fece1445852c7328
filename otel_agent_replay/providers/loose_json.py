"""Reads JSON that may have any shape: a value of the wrong type counts as absent."""

import json
from typing import Any
from urllib.parse import unquote

JsonObject = dict[str, Any]


def as_object(value: Any) -> JsonObject:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def objects(value: Any) -> list[JsonObject]:
    """Return the elements of an array that are objects."""
    return [item for item in as_list(value) if isinstance(item, dict)]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: Any) -> int | None:
    """Return the value if it is a non-negative integer that JSON can hold exactly, or else None."""
    return value if type(value) is int and 0 <= value < 2**53 else None


def sum_counts(*values: Any) -> int | None:
    """Return the sum of the values that are valid counts, or None if there is none."""
    counts = [count for count in map(as_count, values) if count is not None]
    return sum(counts) if counts else None


def without(fields: JsonObject, *names: str) -> JsonObject:
    """Return a copy of an object without these members."""
    return {name: value for name, value in fields.items() if name not in names}


def parse_json(text: str | bytes) -> Any:
    """Return the value of a JSON text, or None if it is not valid JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def route(path: str) -> str:
    """Return a URL path decoded, and without its query or trailing slash."""
    return unquote(path.partition("?")[0]).rstrip("/")
