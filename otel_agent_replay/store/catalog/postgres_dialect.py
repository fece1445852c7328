"""Makes Postgres take the catalog's SQL and values as SQLite does."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from typing import Any

_ONE_ROW = re.compile(r"(?<=VALUES )\([?, ]+\)")


def definition(statement: str) -> str:
    """In SQLite, text sorts by its bytes, and every integer has 64 bits."""
    return re.sub(r"\bINTEGER\b", "BIGINT", re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', statement))


@lru_cache(maxsize=128)
def numbered(statement: str) -> str:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", statement)


def for_many(statement: str, rows: int) -> str | None:
    """An INSERT of one row, for several. None for any other statement."""
    widened, found = _ONE_ROW.subn(lambda row: ", ".join([row[0]] * rows), statement)
    return widened if found else None


def sent(values: Sequence[object]) -> list[object]:
    """Postgres has no NUL in text. This spelling keeps both order and prefixes."""
    return [
        value.replace("\1", "\1\2").replace("\0", "\1\1") if isinstance(value, str) else value
        for value in values
    ]


def received(row: tuple[Any, ...]) -> tuple[Any, ...]:
    for cell in row:
        if type(cell) is str and "\1" in cell:
            return tuple(map(_restored, row))
    return row


def _restored(cell: Any) -> Any:
    return cell.replace("\1\1", "\0").replace("\1\2", "\1") if isinstance(cell, str) else cell
