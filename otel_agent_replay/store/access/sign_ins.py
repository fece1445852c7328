"""Dashboard sign-ins, looked up by the hash of their cookie. As with tokens, only hashes are stored."""

from contextlib import closing
from typing import NamedTuple

from ...config import limits
from ..alerts.deliveries import now_ms
from ..catalog.connection import open_database
from ..catalog.database import Database
from ..layout import Layout


class SignIn(NamedTuple):
    """One browser's session. It was opened with a token, and expires at `ends_ms`."""

    token_hash: str
    proof_hash: str
    ends_ms: int


class SignIns:
    """The sign-ins of an embedded store's single collector.

    They are kept in memory, so a restart ends them.
    """

    def __init__(self) -> None:
        self._by_cookie: dict[str, SignIn] = {}

    def find(self, cookie_hash: str) -> SignIn | None:
        return self._by_cookie.get(cookie_hash)

    def add(self, cookie_hash: str, sign_in: SignIn) -> None:
        """Add a sign-in, and end the same token's oldest ones if it would have too many."""
        # Another thread may change the dictionary, so a copy is searched.
        same_token = [
            key for key, old in self._by_cookie.copy().items() if old.token_hash == sign_in.token_hash
        ]
        newest_first = same_token[::-1]
        for key in newest_first[limits.SIGN_INS - 1 :]:
            self.remove(key)
        self._by_cookie[cookie_hash] = sign_in

    def remove(self, cookie_hash: str) -> None:
        self._by_cookie.pop(cookie_hash, None)


class SharedSignIns(SignIns):
    """Sign-ins kept in a shared catalog, since a load balancer may send each request to any collector."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def find(self, cookie_hash: str) -> SignIn | None:
        query = f"SELECT {', '.join(SignIn._fields)} FROM sign_ins WHERE cookie_hash = ?"
        with self._connect() as database:
            return next((SignIn(*row) for row in database.rows(query, cookie_hash)), None)

    def add(self, cookie_hash: str, sign_in: SignIn) -> None:
        surplus = "SELECT cookie_hash FROM sign_ins WHERE token_hash = ? ORDER BY ends_ms DESC OFFSET ?"
        with self._connect() as database, database.transaction():
            database.change(
                f"DELETE FROM sign_ins WHERE ends_ms < ? OR cookie_hash IN ({surplus})",
                now_ms(),
                sign_in.token_hash,
                limits.SIGN_INS - 1,
            )
            database.change("INSERT INTO sign_ins VALUES (?, ?, ?, ?)", cookie_hash, *sign_in)

    def remove(self, cookie_hash: str) -> None:
        with self._connect() as database:
            database.change("DELETE FROM sign_ins WHERE cookie_hash = ?", cookie_hash)

    def _connect(self) -> closing[Database]:
        return closing(open_database(self._layout, writable=True))
