"""The catalog in Postgres, as a shared store keeps it.

Locks are advisory locks, held on the same connection that does the work under them. A process can
therefore only lose a lock by losing that connection, and it does not reconnect, or commit anything more,
until the lock's block has ended.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from hashlib import blake2b
from itertools import chain, count, islice
from typing import Any

import psycopg

from ..errors import TooNew, Unavailable, Unreachable
from ..layout import Layout
from . import postgres_pool, store_identity
from .database import BUSY_SECONDS, MIGRATIONS, Database

# These tables hold what an embedded store keeps in small files, or in its single collector's memory.
_POSTGRES_ONLY_TABLES = {
    "marks": "name TEXT PRIMARY KEY, content BYTEA NOT NULL",
    "sign_ins": """cookie_hash TEXT PRIMARY KEY, token_hash TEXT NOT NULL, proof_hash TEXT NOT NULL,
        ends_ms BIGINT NOT NULL""",
}
_ROWS_PER_STATEMENT = 256
_STATE_QUERY = """
    SELECT current_schema(), (SELECT max(version) FROM migrations),
        (SELECT content FROM marks WHERE name = ?),
        has_table_privilege('segments', 'INSERT') AND current_setting('transaction_read_only') = 'off'"""
_TABLES_QUERY = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema() ORDER BY tablename"

_ONE_ROW = re.compile(r"(?<=VALUES )\([?, ]+\)")


class PostgresDatabase(Database):
    """A Postgres catalog.

    A catalog that does not exist is created even for a reader, since there is no in-memory substitute as
    there is for a missing SQLite file.
    """

    def __init__(self, layout: Layout, *, recovering: bool = False) -> None:
        assert layout.cluster
        self._url = layout.cluster.catalog
        self.name = postgres_pool.display_name(self._url)
        self._connection: postgres_pool.Connection | None = None
        self._held_locks: list[tuple[str, bool]] = []  # each lock's name, and whether it is shared
        self._in_transaction = False
        try:
            version, identity = self._read_state()
            if version < len(MIGRATIONS) or not store_identity.is_verified(layout, identity):
                with self.locked("set-up"):
                    self._create_or_upgrade(layout, recovering=recovering)
            store_identity.check_key(layout, self._read_state()[1] if identity is None else identity)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection and self._held_locks:
            connection.close()
        elif connection:
            postgres_pool.release(self._url, connection)

    def rows(self, statement: str, *parameters: object) -> list[Any]:
        with self._translate_errors():
            return list(map(_unescape_row, self._execute(statement, parameters).fetchall()))

    def change(self, statement: str, *parameters: object) -> int:
        with self._translate_errors():
            return self._execute(statement, parameters).rowcount

    def change_each(self, statement: str, rows: Iterable[Sequence[object]]) -> int:
        remaining, changed = iter(rows), 0
        while batch := list(islice(remaining, _ROWS_PER_STATEMENT)):
            if multi_row := _multi_row_insert(statement, len(batch)):
                changed += self.change(multi_row, *chain(*batch))
                continue
            with self._translate_errors(), self._current_connection().cursor() as cursor:
                # psycopg pipelines these statements, so they take one round trip.
                cursor.executemany(_number_parameters(statement), map(_escape_values, batch))
                changed += cursor.rowcount
        return changed

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Run the block as one transaction.

        An advisory lock makes writers take turns, as in SQLite, so each statement sees everything that
        earlier writers committed.
        """
        timeouts = ("lock_timeout", "idle_in_transaction_session_timeout")
        set_timeouts = "".join(f"SET LOCAL {name} = '{BUSY_SECONDS}s'; " for name in timeouts)
        with self._begin(f"BEGIN; {set_timeouts}SELECT pg_advisory_xact_lock({self._lock_key('catalog')})"):
            yield
            if self._current_connection().info.transaction_status == psycopg.pq.TransactionStatus.INERROR:
                raise Unavailable(f"A change to the catalog, {self.name}, failed half way. Try again.")
            self.change("COMMIT")

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        with self._begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"):
            yield

    @contextmanager
    def locked(self, name: str, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
        key, mode = self._lock_key(name), "_shared" if shared else ""
        if wait:
            self.rows(f"SELECT pg_advisory_lock{mode}(?)", key)
        elif not self._try_lock(name, shared=shared):
            yield False
            return
        self._held_locks.append((name, shared))
        try:
            yield True
        finally:
            self._release(f"SELECT pg_advisory_unlock{mode}({key})")
            self._held_locks.remove((name, shared))

    def table_names(self) -> list[str]:
        return [
            name
            for (name,) in self.rows(_TABLES_QUERY)
            if name not in _POSTGRES_ONLY_TABLES and _is_catalog_table(name)
        ]

    def empty_log(self) -> None:
        """Do nothing: vacuuming Postgres and expiring its log are up to its operator."""

    def _try_lock(self, name: str, *, shared: bool) -> bool:
        # Postgres always grants a connection a lock that it already holds, so that case is checked here.
        if any(held == name and not (shared and held_shared) for held, held_shared in self._held_locks):
            return False
        mode = "_shared" if shared else ""
        return bool(self.rows(f"SELECT pg_try_advisory_lock{mode}(?)", self._lock_key(name))[0][0])

    def _read_state(self) -> tuple[int, bytes | None]:
        """Return the catalog's version and the store's identity. Also set `_schema` and `may_write`."""
        with self._translate_errors():
            try:
                [row] = self._execute(_STATE_QUERY, [store_identity.IDENTITY]).fetchall()
            except (psycopg.errors.UndefinedTable, psycopg.errors.UndefinedColumn):
                row = self.rows("SELECT current_schema()")[0][0], 0, None, True
        self._schema, version, identity, self.may_write = row
        if version > len(MIGRATIONS):
            raise TooNew(self.name, version)
        return version, identity

    def _create_or_upgrade(self, layout: Layout, *, recovering: bool) -> None:
        """Apply the missing migrations, then check that the catalog and the bucket belong together."""
        current_version, identity = self._read_state()
        new_marks, extra_tables = {}, []
        if not current_version:
            new_marks = store_identity.initial_marks(layout, self.name, recovering=recovering)
            extra_tables = [f"CREATE TABLE {name} ({sql})" for name, sql in _POSTGRES_ONLY_TABLES.items()]
        if current_version < len(MIGRATIONS):
            with self.transaction():
                for statement in chain(extra_tables, *MIGRATIONS[current_version:]):
                    self.change(_adapt_schema(statement))
                applied = [(version + 1,) for version in range(current_version, len(MIGRATIONS))]
                self.change_each("INSERT INTO migrations VALUES (?)", applied)
                self.change_each("INSERT INTO marks VALUES (?, ?)", new_marks.items())
        store_identity.verify_pairing(layout, self, new_marks.get(store_identity.IDENTITY, identity))

    @contextmanager
    def _begin(self, statement: str) -> Iterator[None]:
        """Begin a transaction with this statement, and roll it back unless the block commits."""
        assert not self._in_transaction
        try:
            self.change(statement)
            self._in_transaction = True
            yield
        finally:
            self._in_transaction = False
            if (
                self._connection
                and self._connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE
            ):
                self._release("ROLLBACK")

    def _release(self, statement: str) -> None:
        """Release a lock or end a transaction. If that fails, close the connection, which does the same."""
        if connection := self._connection:
            with suppress(psycopg.Error):
                connection.execute(statement)
                return
            connection.close()

    def _execute(self, statement: str, parameters: Sequence[object]) -> psycopg.Cursor[Any]:
        # A statement for many rows is seldom repeated and has a large plan, so it is never prepared. None
        # leaves the choice to psycopg.
        prepare = None if 0 < len(parameters) < 16 else False
        query = _number_parameters(statement)
        return self._current_connection().execute(query, _escape_values(parameters) or None, prepare=prepare)

    def _current_connection(self) -> postgres_pool.Connection:
        """Return the connection. A broken one is replaced only outside of locks and transactions."""
        if self._connection and (
            self._held_locks or self._in_transaction or postgres_pool.is_usable(self._connection)
        ):
            return self._connection
        self.close()
        self._connection = postgres_pool.acquire(self._url)
        return self._connection

    def _lock_key(self, name: str) -> int:
        """Return a lock's number.

        It includes the schema, since locks are per database and each schema may hold a store.
        """
        return int.from_bytes(blake2b(f"{self._schema}/{name}".encode(), digest_size=8).digest()) >> 1

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Turn psycopg's exceptions into the store's own."""
        try:
            yield
        except psycopg.Error as error:
            error_class = Unreachable if isinstance(error, psycopg.OperationalError) else Unavailable
            raise error_class(
                f"The catalog, {self.name}, cannot be used ({postgres_pool.cause_of(error, self._url)}). "
                "Check that Postgres is up and that AGENT_REPLAY_CATALOG is right, then try again."
            ) from None


def _is_catalog_table(table: str) -> bool:
    return any(statement.startswith(f"CREATE TABLE {table} ") for statement in chain(*MIGRATIONS))


# The catalog's SQL and values are written for SQLite. What follows makes Postgres treat them alike.


def _adapt_schema(statement: str) -> str:
    """Adapt a CREATE statement so that, as in SQLite, text sorts by its bytes and integers have 64 bits."""
    return re.sub(r"\bINTEGER\b", "BIGINT", re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', statement))


@lru_cache(maxsize=128)
def _number_parameters(statement: str) -> str:
    """Replace each `?` with Postgres's `$1`, `$2` and so on."""
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", statement)


def _multi_row_insert(statement: str, rows: int) -> str | None:
    """Rewrite an INSERT of one row to insert `rows` rows. Return None for any other statement."""
    widened, replacements = _ONE_ROW.subn(lambda row: ", ".join([row[0]] * rows), statement)
    return widened if replacements else None


def _escape_values(values: Sequence[object]) -> list[object]:
    """Escape NUL characters, which Postgres cannot store in text.

    The escaping preserves order and prefixes.
    """
    return [
        value.replace("\1", "\1\2").replace("\0", "\1\1") if isinstance(value, str) else value
        for value in values
    ]


def _unescape_row(row: tuple[Any, ...]) -> tuple[Any, ...]:
    """Undo the escaping in a row that was read."""
    for cell in row:
        if type(cell) is str and "\1" in cell:
            return tuple(map(_unescape_cell, row))
    return row


def _unescape_cell(cell: Any) -> Any:
    return cell.replace("\1\1", "\0").replace("\1\2", "\1") if isinstance(cell, str) else cell
