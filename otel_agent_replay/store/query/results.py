"""A query's result, and a JSON encoding of its cells that preserves their types."""

import base64
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

Parameters = Sequence[Any] | Mapping[str, Any] | None


@dataclass(slots=True)
class QueryResult:
    """The rows of a query. Column names are distinct, and JSON columns hold parsed values."""

    columns: list[str]
    rows: list[list[Any]]

    def dicts(self) -> list[dict[str, Any]]:
        """Return each row as a dictionary, keyed by column name."""
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


def to_cell(value: Any) -> Any:
    """Encode a value for JSON. A type that JSON lacks becomes `{"$": type, "value": ...}`.

    Raises `TypeError` for a type that has no encoding.
    """
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else _tagged("float", str(value))
        case list():
            return [to_cell(item) for item in value]
        case dict() if "$" not in value and all(isinstance(key, str) for key in value):
            return {key: to_cell(item) for key, item in value.items()}
        case dict():
            return _tagged("map", [[to_cell(key), to_cell(item)] for key, item in value.items()])
        case tuple():
            return _tagged("tuple", [to_cell(item) for item in value])
        case datetime():
            return _tagged("datetime", value.isoformat())
        case date():
            return _tagged("date", value.isoformat())
        case time():
            return _tagged("time", value.isoformat())
        case timedelta():
            return _tagged("interval", [value.days, value.seconds, value.microseconds])
        case Decimal():
            return _tagged("decimal", str(value))
        case UUID():
            return _tagged("uuid", str(value))
        case bytes() | bytearray():
            return _tagged("bytes", base64.b64encode(value).decode())
    raise TypeError(f"a {type(value).__name__} cannot be sent as a value")


def from_cell(cell: Any) -> Any:
    """Decode what `to_cell` made. Raise one of `MALFORMED` for anything else."""
    if isinstance(cell, list):
        return [from_cell(item) for item in cell]
    if not isinstance(cell, dict):
        return cell
    if "$" in cell:
        return _DECODERS[cell["$"]](cell["value"])
    return {key: from_cell(item) for key, item in cell.items()}


def _tagged(kind: str, value: Any) -> dict[str, Any]:
    return {"$": kind, "value": value}


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "map": lambda pairs: {from_cell(key): from_cell(item) for key, item in pairs},
    "tuple": lambda items: tuple(map(from_cell, items)),
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "interval": lambda parts: timedelta(*parts),
    "decimal": Decimal,
    "uuid": UUID,
    "bytes": base64.b64decode,
}
TAGS = tuple(_DECODERS)
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
