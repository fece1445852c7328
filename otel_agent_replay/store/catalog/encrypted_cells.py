"""Encrypts the catalog's sensitive cells. In a store without a key, values pass through unchanged."""

import base64
from typing import Any

from ...wire import store_key

_PURPOSE = "catalog.sqlite"
# The positions of the encrypted columns in each table.
_ENCRYPTED_COLUMNS = {
    "webhooks": (2, 3),  # url and secret
    "deliveries": (6,),  # data
    "audit_head": (3,),  # signing_key
    "audit_batches": (6,),  # body
}


def encrypt_text(home: str, text: str) -> str:
    """Encrypt text for a cell, as base64."""
    if not store_key.key_of(home):
        return text
    return base64.b64encode(store_key.encrypt_file(home, _PURPOSE, text.encode())).decode()


def encrypt_bytes(home: str, content: bytes) -> bytes:
    return store_key.encrypt_file(home, _PURPOSE, content)


def decrypt_bytes(home: str, cell: bytes) -> bytes:
    """Decrypt a binary cell. Raise `ValueError` if it is damaged."""
    return store_key.decrypt_file(home, _PURPOSE, cell)


def reencrypt(tables: dict[str, list[Any]], source: str, destination: str) -> dict[str, list[Any]]:
    """Return a catalog's rows with their cells re-encrypted from the source's key to the destination's."""

    def reencrypt_row(row: Any, columns: tuple[int, ...]) -> tuple[Any, ...]:
        return tuple(
            reencrypt_cell(cell) if index in columns and cell else cell for index, cell in enumerate(row)
        )

    def reencrypt_cell(cell: str | bytes) -> str | bytes:
        if isinstance(cell, str):
            return encrypt_text(destination, decrypt_text(source, cell))
        try:
            return encrypt_bytes(destination, decrypt_bytes(source, cell))
        except ValueError:  # a damaged cell is copied as it is
            return cell

    return tables | {
        name: [reencrypt_row(row, columns) for row in tables[name]]
        for name, columns in _ENCRYPTED_COLUMNS.items()
    }


def decrypt_text(home: str, cell: str) -> str:
    """Decrypt a text cell. Return an empty string if it is damaged."""
    if not store_key.key_of(home):
        return cell
    try:
        return store_key.decrypt_file(home, _PURPOSE, base64.b64decode(cell)).decode()
    except ValueError:
        return ""
