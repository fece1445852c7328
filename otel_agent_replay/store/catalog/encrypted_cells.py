"""Text for a cell of the catalog, which an encrypted store seals."""

import base64
from typing import Any

from ...wire import store_key

_PURPOSE = "catalog.sqlite"
# In turn: url and secret, data, signing_key, and body.
_COLUMNS = {"webhooks": (2, 3), "deliveries": (6,), "audit_head": (3,), "audit_batches": (6,)}


def sealed(home: str, text: str) -> str:
    if not store_key.key_of(home):
        return text
    return base64.b64encode(store_key.sealed(home, _PURPOSE, text.encode())).decode()


def sealed_bytes(home: str, content: bytes) -> bytes:
    return store_key.sealed(home, _PURPOSE, content)


def opened_bytes(home: str, cell: bytes) -> bytes:
    """Raises `ValueError`."""
    return store_key.opened(home, _PURPOSE, cell)


def resealed(tables: dict[str, list[Any]], source: str, destination: str) -> dict[str, list[Any]]:
    """A catalog's rows, for a store that may have another key."""

    def moved(row: Any, places: tuple[int, ...]) -> tuple[Any, ...]:
        return tuple(again(cell) if at in places and cell else cell for at, cell in enumerate(row))

    def again(cell: str | bytes) -> str | bytes:
        if isinstance(cell, str):
            return sealed(destination, opened(source, cell))
        try:
            return sealed_bytes(destination, opened_bytes(source, cell))
        except ValueError:  # it stays as damaged as it was
            return cell

    return tables | {name: [moved(row, places) for row in tables[name]] for name, places in _COLUMNS.items()}


def opened(home: str, cell: str) -> str:
    """Empty if it is damaged."""
    if not store_key.key_of(home):
        return cell
    try:
        return store_key.opened(home, _PURPOSE, base64.b64decode(cell)).decode()
    except ValueError:
        return ""
