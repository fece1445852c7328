"""Sign-ins to the dashboard, by the hash of their cookie. Like tokens, they are kept only as hashes."""

from contextlib import closing
from typing import NamedTuple

from ...config import limits
from ..alerts.deliveries import now_ms
from ..catalog.connection import open_database
from ..catalog.database import Database
from ..layout import Layout


class SignIn(NamedTuple):
    token_hash: str
    proof_hash: str
    ends_ms: int


class SignIns:
    """Of an embedded store's one collector. They are kept in memory, so a restart ends them."""

    def __init__(self) -> None:
        self._by_cookie: dict[str, SignIn] = {}

    def find(self, cookie_hash: str) -> SignIn | None:
        return self._by_cookie.get(cookie_hash)

    def add(self, cookie_hash: str, new: SignIn) -> None:
        its_own = [key for key, old in self._by_cookie.copy().items() if old.token_hash == new.token_hash]
        for key in its_own[::-1][limits.SIGN_INS - 1 :]:
            self.remove(key)
        self._by_cookie[cookie_hash] = new

    def remove(self, cookie_hash: str) -> None:
        self._by_cookie.pop(cookie_hash, None)


class SharedSignIns(SignIns):
    """In a shared catalog, since a load balancer may send each request to another collector."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def find(self, cookie_hash: str) -> SignIn | None:
        query = f"SELECT {', '.join(SignIn._fields)} FROM sign_ins WHERE cookie_hash = ?"
        with self._opened() as database:
            return next((SignIn(*row) for row in database.rows(query, cookie_hash)), None)

    def add(self, cookie_hash: str, new: SignIn) -> None:
        surplus = "SELECT cookie_hash FROM sign_ins WHERE token_hash = ? ORDER BY ends_ms DESC OFFSET ?"
        with self._opened() as database, database.transaction():
            database.change(
                f"DELETE FROM sign_ins WHERE ends_ms < ? OR cookie_hash IN ({surplus})",
                *(now_ms(), new.token_hash, limits.SIGN_INS - 1),
            )
            database.change("INSERT INTO sign_ins VALUES (?, ?, ?, ?)", cookie_hash, *new)

    def remove(self, cookie_hash: str) -> None:
        with self._opened() as database:
            database.change("DELETE FROM sign_ins WHERE cookie_hash = ?", cookie_hash)

    def _opened(self) -> closing[Database]:
        return closing(open_database(self._layout, writable=True))
