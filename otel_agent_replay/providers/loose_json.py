"""Reads JSON that may have any shape: a value of the wrong type counts as absent."""

import json
from typing import Any
from urllib.parse import unquote

Object = dict[str, Any]


def as_object(value: Any) -> Object:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def objects(value: Any) -> list[Object]:
    return [item for item in as_list(value) if isinstance(item, dict)]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**53 else None


def total(*values: Any) -> int | None:
    """The sum of those that are counts, or None if none is."""
    counts = [count for count in map(as_count, values) if count is not None]
    return sum(counts) if counts else None


def without(fields: Object, *names: str) -> Object:
    return {name: value for name, value in fields.items() if name not in names}


def parsed(text: str | bytes) -> Any:
    """The JSON value of a text, or None."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def route(path: str) -> str:
    """A URL path, decoded and without any query or final slash."""
    return unquote(path.partition("?")[0]).rstrip("/")
