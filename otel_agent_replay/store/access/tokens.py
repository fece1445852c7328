"""The catalog's access tokens. Only their hashes are stored, never the secrets."""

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
    """A row of `tokens`. A revoked token keeps its row, so that a name always means the same token."""

    name: str
    role: TokenRole
    hash: str
    created_ns: int
    revoked_ns: int | None = None


class Tokens:
    """The catalog's table of tokens."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def all(self) -> list[Token]:
        """Return every token, revoked ones included, oldest first."""
        rows = self._db.rows(f"SELECT {', '.join(Token._fields)} FROM tokens ORDER BY created_ns, name")
        return [Token(name, TokenRole(role), *rest) for name, role, *rest in rows]

    def add(self, token: Token) -> bool:
        """Add a token. Return False if its name is taken."""
        columns = ", ".join(Token._fields)
        statement = f"INSERT INTO tokens ({columns}) VALUES (?, ?, ?, ?, ?) ON CONFLICT (name) DO NOTHING"
        return bool(self._db.change(statement, *token))

    def revoke(self, name: str, now_ns: int) -> None:
        self._db.change(
            "UPDATE tokens SET revoked_ns = ? WHERE name = ? AND revoked_ns IS NULL", now_ns, name
        )


def update_tokens_flag(store: Store) -> None:
    """Set the flag that makes collectors require a token, even if the catalog is later lost.

    Its value is different each time, which tells running collectors to read the tokens again.
    """
    with store.locked("tokens"):
        shared_flags.put(store.layout, store.database, TOKENS_FLAG, os.urandom(8).hex().encode())


def read_tokens_flag(layout: Layout) -> bytes | None:
    """Return the value of the flag that makes collectors require a token.

    None means that it is certainly not set, so a file that cannot be read counts as set. This raises an
    error if a shared catalog cannot be reached.
    """
    try:
        return shared_flags.content(layout, TOKENS_FLAG)
    except NotADirectoryError:
        return None
    except OSError:
        return b""
