"""The catalog in Postgres.

A lock lives on the connection that does the work under it. So whoever loses a lock loses that connection,
and commits nothing more until the lock's block has ended.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import blake2b
from itertools import chain, islice
from typing import Any

import psycopg

from ..errors import TooNew, Unavailable, Unreachable
from ..layout import Layout
from . import postgres_dialect, postgres_pool, store_identity
from .database import BUSY_SECONDS, MIGRATIONS, Database

# What an embedded store keeps in small files, or in its one collector's memory.
_OWN_TABLES = {
    "marks": "name TEXT PRIMARY KEY, content BYTEA NOT NULL",
    "sign_ins": """cookie_hash TEXT PRIMARY KEY, token_hash TEXT NOT NULL, proof_hash TEXT NOT NULL,
        ends_ms BIGINT NOT NULL""",
}
_ROWS_AT_ONCE = 256
_STATE = """
    SELECT current_schema(), (SELECT max(version) FROM migrations),
        (SELECT content FROM marks WHERE name = ?),
        has_table_privilege('segments', 'INSERT') AND current_setting('transaction_read_only') = 'off'"""
_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema() ORDER BY tablename"


class PostgresDatabase(Database):
    """A catalog that does not exist is made, since nothing can stand in for it as a missing file does."""

    def __init__(self, layout: Layout, *, recovering: bool = False) -> None:
        assert layout.cluster
        self._url = layout.cluster[1]
        self.name = postgres_pool.name_of(self._url)
        self._link: postgres_pool.Connection | None = None
        self._held: list[tuple[str, bool]] = []
        self._in_transaction = False
        try:
            version, identity = self._state()
            if version < len(MIGRATIONS) or not store_identity.is_settled(layout, identity):
                with self.locked("set-up"):
                    self._prepare(layout, recovering)
            store_identity.check_key(layout, self._state()[1] if identity is None else identity)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        link, self._link = self._link, None
        if link and self._held:
            link.close()
        elif link:
            postgres_pool.give_back(self._url, link)

    def rows(self, statement: str, *parameters: object) -> list[Any]:
        with self._explained():
            return list(map(postgres_dialect.received, self._execute(statement, parameters).fetchall()))

    def change(self, statement: str, *parameters: object) -> int:
        with self._explained():
            return self._execute(statement, parameters).rowcount

    def change_each(self, statement: str, rows: Iterable[Sequence[object]]) -> int:
        left, changed = iter(rows), 0
        while some := list(islice(left, _ROWS_AT_ONCE)):
            if for_all := postgres_dialect.for_many(statement, len(some)):
                changed += self.change(for_all, *chain(*some))
                continue
            with self._explained(), self._connected().cursor() as cursor:
                cursor.executemany(
                    postgres_dialect.numbered(statement), map(postgres_dialect.sent, some)
                )  # in one round trip
                changed += cursor.rowcount
        return changed

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Writers take turns, as in SQLite, and each statement sees all that those before committed."""
        patience = ("lock_timeout", "idle_in_transaction_session_timeout")
        limited = "".join(f"SET LOCAL {name} = '{BUSY_SECONDS}s'; " for name in patience)
        with self._begun(f"BEGIN; {limited}SELECT pg_advisory_xact_lock({self._key('catalog')})"):
            yield
            if self._connected().info.transaction_status == psycopg.pq.TransactionStatus.INERROR:
                raise Unavailable(f"A change to the catalog, {self.name}, failed half way. Try again.")
            self.change("COMMIT")

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        with self._begun("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"):
            yield

    @contextmanager
    def locked(self, name: str, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
        key, mode = self._key(name), "_shared" if shared else ""
        if wait:
            self.rows(f"SELECT pg_advisory_lock{mode}(?)", key)
        # Postgres would grant a connection what it holds itself.
        elif any(own == name and not (shared and is_shared) for own, is_shared in self._held) or (
            not self.rows(f"SELECT pg_try_advisory_lock{mode}(?)", key)[0][0]
        ):
            yield False
            return
        self._held.append((name, shared))
        try:
            yield True
        finally:
            self._end(f"SELECT pg_advisory_unlock{mode}({key})")
            self._held.remove((name, shared))

    def table_names(self) -> list[str]:
        return [name for (name,) in self.rows(_TABLES) if name not in _OWN_TABLES and _is_ours(name)]

    def empty_log(self) -> None:
        """Postgres's vacuum and log are its operator's to manage."""

    def _state(self) -> tuple[int, bytes | None]:
        with self._explained():
            try:
                [found] = self._execute(_STATE, [store_identity.IDENTITY]).fetchall()
            except (psycopg.errors.UndefinedTable, psycopg.errors.UndefinedColumn):
                found = self.rows("SELECT current_schema()")[0][0], 0, None, True
        self._schema, version, identity, self.may_write = found
        if version > len(MIGRATIONS):
            raise TooNew(self.name, version)
        return version, identity

    def _prepare(self, layout: Layout, recovering: bool) -> None:
        done, identity = self._state()
        fresh = store_identity.new_identity(layout, self.name, recovering) if not done else {}
        if done < len(MIGRATIONS):
            own = (
                [] if done else [f"CREATE TABLE {name} ({columns})" for name, columns in _OWN_TABLES.items()]
            )
            with self.transaction():
                for statement in chain(own, *MIGRATIONS[done:]):
                    self.change(postgres_dialect.definition(statement))
                applied = [(version + 1,) for version in range(done, len(MIGRATIONS))]
                self.change_each("INSERT INTO migrations VALUES (?)", applied)
                self.change_each("INSERT INTO marks VALUES (?, ?)", fresh.items())
        store_identity.settle(layout, self, fresh.get(store_identity.IDENTITY, identity))

    @contextmanager
    def _begun(self, statement: str) -> Iterator[None]:
        assert not self._in_transaction
        try:
            self.change(statement)
            self._in_transaction = True
            yield
        finally:
            self._in_transaction = False
            if self._link and self._link.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                self._end("ROLLBACK")

    def _end(self, statement: str) -> None:
        """Closing the connection ends a lock or a transaction just as well."""
        if link := self._link:
            with suppress(psycopg.Error):
                link.execute(statement)
                return
            link.close()

    def _execute(self, statement: str, parameters: Sequence[object]) -> psycopg.Cursor[Any]:
        # A statement for many rows is seldom seen twice, and its plan is large.
        prepare = None if 0 < len(parameters) < 16 else False
        query = postgres_dialect.numbered(statement)
        return self._connected().execute(query, postgres_dialect.sent(parameters) or None, prepare=prepare)

    def _connected(self) -> postgres_pool.Connection:
        if self._link and (self._held or self._in_transaction or postgres_pool.is_sound(self._link)):
            return self._link
        self.close()
        self._link = postgres_pool.take(self._url)
        return self._link

    def _key(self, name: str) -> int:
        """Locks belong to a database, in which each schema may hold a store."""
        return int.from_bytes(blake2b(f"{self._schema}/{name}".encode(), digest_size=8).digest()) >> 1

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            kind = Unreachable if isinstance(error, psycopg.OperationalError) else Unavailable
            raise kind(
                f"The catalog, {self.name}, cannot be used ({postgres_pool.cause_of(error, self._url)}). "
                "Check that Postgres is up, and AGENT_REPLAY_CATALOG, then try again."
            ) from None


def _is_ours(table: str) -> bool:
    return any(statement.startswith(f"CREATE TABLE {table} ") for statement in chain(*MIGRATIONS))
