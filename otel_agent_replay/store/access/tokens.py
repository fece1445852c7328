"""The catalog's access tokens. It holds their hashes, and never a secret."""

import os
from typing import NamedTuple

from ...model.terms import OpenTerm
from ..catalog import shared_flags
from ..catalog.database import Database
from ..layout import TOKENS_FLAG, Layout
from ..store import Store


class TokenRole(OpenTerm):
    """What a token may do."""

    INGEST = "ingest"  # send spans
    READ = "read"  # use the API, the dashboard and /metrics
    ADMIN = "admin"  # everything


class Token(NamedTuple):
    """A row of `tokens`. A revoked one stays, so that a name always means one token."""

    name: str
    role: TokenRole
    hash: str
    created_ns: int
    revoked_ns: int | None = None


class Tokens:
    def __init__(self, database: Database) -> None:
        self._db = database

    def all(self) -> list[Token]:
        found = self._db.rows(f"SELECT {', '.join(Token._fields)} FROM tokens ORDER BY created_ns, name")
        return [Token(name, TokenRole(role), *rest) for name, role, *rest in found]

    def add(self, token: Token) -> bool:
        """False if the name is taken."""
        columns = ", ".join(Token._fields)
        statement = f"INSERT INTO tokens ({columns}) VALUES (?, ?, ?, ?, ?) ON CONFLICT (name) DO NOTHING"
        return bool(self._db.change(statement, *token))

    def revoke(self, name: str, now_ns: int) -> None:
        self._db.change(
            "UPDATE tokens SET revoked_ns = ? WHERE name = ? AND revoked_ns IS NULL", now_ns, name
        )


def mark(store: Store) -> None:
    """The mark outlives a lost catalog. It differs each time, which tells a collector to read the tokens."""
    with store.locked("tokens"):
        shared_flags.put(store.layout, store.database, TOKENS_FLAG, os.urandom(8).hex().encode())


def current_mark(layout: Layout) -> bytes | None:
    """None only if it is known that there is none. Raises if a shared catalog cannot be asked."""
    try:
        return shared_flags.content(layout, TOKENS_FLAG)
    except NotADirectoryError:
        return None
    except OSError:
        return b""
