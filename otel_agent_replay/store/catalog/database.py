"""The SQLite file behind the catalog: opening, migrations, transactions and locks."""

import os
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from ...errors import AgentReplayError
from ...wire import files
from ..errors import CatalogLost, TooNew, Unavailable
from ..layout import Layout

# Append only: a store records how many of these it has had.
MIGRATIONS = [
    [
        "CREATE TABLE migrations (version INTEGER PRIMARY KEY)",
        "CREATE TABLE segments (name TEXT PRIMARY KEY, state TEXT NOT NULL, bytes BIGINT NOT NULL)",
        """CREATE TABLE traces (
            trace_id TEXT PRIMARY KEY, segment TEXT NOT NULL, started_ns BIGINT NOT NULL,
            is_run INTEGER NOT NULL, origin TEXT, host TEXT, trusted INTEGER NOT NULL,
            spool_file TEXT, spool_bytes BIGINT, run TEXT)""",
        "CREATE INDEX traces_by_run ON traces (run) WHERE run IS NOT NULL",
        "CREATE INDEX traces_by_segment ON traces (segment)",
        "CREATE INDEX runs_by_start ON traces (started_ns) WHERE is_run = 1 AND origin IS NULL",
        "CREATE INDEX traces_by_host ON traces (host) WHERE host IS NOT NULL",
        "CREATE INDEX live_traces ON traces (spool_file) WHERE spool_file IS NOT NULL",
        "CREATE TABLE names (name TEXT NOT NULL, trace_id TEXT NOT NULL, PRIMARY KEY (trace_id, name))",
        "CREATE INDEX names_by_name ON names (name)",
        """CREATE TABLE superseded (
            segment TEXT NOT NULL, trace_id TEXT NOT NULL, PRIMARY KEY (segment, trace_id))""",
        """CREATE TABLE ties (
            hash BIGINT NOT NULL, trace_id TEXT NOT NULL, role INTEGER NOT NULL, start_ns BIGINT NOT NULL,
            end_ns BIGINT NOT NULL, first BIGINT NOT NULL, second BIGINT NOT NULL, ids BIGINT NOT NULL)""",
        "CREATE INDEX ties_by_hash ON ties (hash, start_ns)",
        "CREATE INDEX ties_by_trace ON ties (trace_id)",
    ],
    [
        """CREATE TABLE tokens (
            name TEXT PRIMARY KEY, role TEXT NOT NULL, hash TEXT NOT NULL, created_ns BIGINT NOT NULL,
            revoked_ns BIGINT)""",
    ],
    [
        """CREATE TABLE webhooks (
            id TEXT PRIMARY KEY, format TEXT NOT NULL, url TEXT NOT NULL, secret TEXT NOT NULL,
            created_ms BIGINT NOT NULL, delivered BIGINT NOT NULL, paused_until_ms BIGINT NOT NULL)""",
        "CREATE TABLE announced (trace_id TEXT PRIMARY KEY, failure TEXT)",
        """CREATE TABLE deliveries (
            id TEXT PRIMARY KEY, webhook TEXT NOT NULL, place BIGINT NOT NULL, type TEXT NOT NULL,
            trace_id TEXT NOT NULL, failure TEXT, data TEXT NOT NULL, runs BIGINT NOT NULL,
            created_ms BIGINT NOT NULL, opens_ms BIGINT NOT NULL, state TEXT NOT NULL,
            attempts INTEGER NOT NULL, due_ms BIGINT NOT NULL, problem TEXT, UNIQUE (webhook, place))""",
        "CREATE INDEX deliveries_by_failure ON deliveries (webhook, failure, place)",
        "CREATE INDEX deliveries_by_due ON deliveries (webhook, state, due_ms, place)",
    ],
    [
        "CREATE TABLE holds (trace_id TEXT PRIMARY KEY, since_ns BIGINT NOT NULL, reason TEXT)",
        """CREATE TABLE tombstones (
            trace_id TEXT PRIMARY KEY, erased_ns BIGINT NOT NULL, state INTEGER NOT NULL)""",
        "CREATE INDEX tombstones_by_state ON tombstones (state, erased_ns)",
        "CREATE INDEX traces_by_origin ON traces (origin) WHERE origin IS NOT NULL",
        "CREATE INDEX traces_by_start ON traces (started_ns) WHERE run IS NULL",
    ],
    [
        """CREATE TABLE audit_head (
            last_row BIGINT NOT NULL, hash TEXT NOT NULL, public_key TEXT NOT NULL,
            signing_key TEXT NOT NULL, hashing_key TEXT NOT NULL, policy TEXT NOT NULL,
            older BIGINT NOT NULL)""",
        f"INSERT INTO audit_head SELECT 0, '{'0' * 64}', '', '', '', '', count(*) FROM traces",
        """CREATE TABLE audit_batches (
            last_row BIGINT PRIMARY KEY, first_row BIGINT NOT NULL, format INTEGER NOT NULL,
            previous TEXT NOT NULL, public_key TEXT NOT NULL, signature TEXT NOT NULL,
            body BYTEA NOT NULL)""",
        """CREATE TABLE audit_traces (
            trace_id TEXT PRIMARY KEY, run_hash TEXT NOT NULL, marks BYTEA NOT NULL,
            verified INTEGER NOT NULL, waiting_ns BIGINT)""",
        "CREATE INDEX audit_waiting ON audit_traces (waiting_ns) WHERE waiting_ns IS NOT NULL",
    ],
]

BUSY_SECONDS = 60
_KEYS_AT_ONCE = 500
_LOG_ATTEMPTS = 5


class Database:
    """Unless it is `writable`, nothing is created, and a catalog that does not exist is empty.

    For a shared store, this gives a `cluster.postgres.Postgres`.
    """

    may_write = True

    def __new__(cls, layout: Layout, **_: bool) -> "Database":
        if not layout.cluster:
            return super().__new__(cls)
        try:
            from .postgres import Postgres
        except ImportError as error:  # also if it finds no libpq
            raise AgentReplayError(
                f"A catalog in Postgres needs {error.name or 'psycopg'}. "
                "Run: pip install 'otel-agent-replay[cluster]'"
            ) from None
        return super().__new__(Postgres)

    def __init__(self, layout: Layout, *, writable: bool, recovering: bool = False) -> None:
        self._layout = layout
        self.name = self._path = layout.catalog
        # Segments are looked for first, because a new store gets its catalog before its first one.
        expected = not recovering and bool(layout.segments_on_disk())
        self._connect(":memory:")
        try:
            if os.path.exists(self._path):
                self._reconnect(writable)
            version = self._version()
            if expected and not version:
                raise CatalogLost(self._path, "missing")
            if version < len(MIGRATIONS):
                self._set_up(layout, writable)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._connection.close()

    def rows(self, statement: str, *parameters: object) -> list[Any]:
        with self._explained():
            return self._connection.execute(statement, parameters).fetchall()

    def rows_for(self, statement: str, keys: Collection[object], *parameters: object) -> list[Any]:
        """For a query whose `{}` takes a list of keys, before its other parameters."""
        listed, found = list(keys), []
        for at in range(0, len(listed), _KEYS_AT_ONCE):
            some = listed[at : at + _KEYS_AT_ONCE]
            found += self.rows(statement.format(", ".join("?" * len(some))), *some, *parameters)
        return found

    def change(self, statement: str, *parameters: object) -> int:
        """Gives the number of rows changed."""
        with self._explained():
            return self._connection.execute(statement, parameters).rowcount

    def change_each(self, statement: str, rows: Iterable[Sequence[object]]) -> int:
        with self._explained():
            return self._connection.executemany(statement, rows).rowcount

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.change("BEGIN IMMEDIATE")
        try:
            yield
            self.change("COMMIT")
        finally:
            if self._connection.in_transaction:
                self.change("ROLLBACK")

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """The block reads the catalog as of one moment, and keeps no writer waiting."""
        self.change("BEGIN")
        try:
            yield
        finally:
            self.change("ROLLBACK")

    def locked(self, name: str, *, shared: bool = False, wait: bool = True) -> AbstractContextManager[bool]:
        return files.locked(self._layout.lock(name), shared=shared, wait=wait)

    def table_names(self) -> list[str]:
        query = (
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY name"
        )
        return [name for (name,) in self.rows(query)]

    def empty_log(self) -> None:
        """Deleted rows stay in the write-ahead log until this."""
        for _ in range(_LOG_ATTEMPTS):  # SQLite waits for readers, but not for another checkpoint
            if not self.rows("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
                return
            time.sleep(0.2)
        raise Unavailable(f"Another program keeps a transaction open on {self._path}. Close that program.")

    def _connect(self, address: str) -> None:
        with self._explained():
            self._connection = sqlite3.connect(address, timeout=BUSY_SECONDS, isolation_level=None, uri=True)

    def _reconnect(self, writable: bool) -> None:
        # Reading in WAL mode needs side files, which a read-only folder has only while a writer lives.
        mode = "mode=rw" if writable else "mode=ro" if os.path.exists(self._path + "-wal") else "immutable=1"
        escaped = self._path.replace("%", "%25").replace("?", "%3f").replace("#", "%23")
        self.close()
        self._connect(f"file://{escaped}?{mode}")
        self.change("PRAGMA synchronous = FULL")
        self.change("PRAGMA fullfsync = ON")  # for macOS
        self.rows("PRAGMA secure_delete = ON")

    def _set_up(self, layout: Layout, writable: bool) -> None:
        if not writable:
            on_disk = self._connection
            self._connect(":memory:")
            on_disk.backup(self._connection)
            on_disk.close()
            self._migrate()
            return
        with files.locked(layout.lock("catalog")):
            with suppress(FileExistsError):  # SQLite gives its side files this file's permissions
                os.close(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
            self._reconnect(writable)
            self.rows("PRAGMA journal_mode = WAL")
            self._migrate()

    def _version(self) -> int:
        if not self.rows("SELECT 1 FROM sqlite_master WHERE name = 'migrations'"):
            return 0
        version: int = self.rows("SELECT coalesce(max(version), 0) FROM migrations")[0][0]
        if version > len(MIGRATIONS):
            raise TooNew(self._path, version)
        return version

    def _migrate(self) -> None:
        with self.transaction():
            done = self._version()
            for version, statements in enumerate(MIGRATIONS[done:], done + 1):
                for statement in statements:
                    self.change(statement)
                self.change("INSERT INTO migrations VALUES (?)", version)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise CatalogLost(self._path, f"damaged ({error})") from None
            raise Unavailable(
                f"{self._path} cannot be used ({error}). Check its permissions and the free space."
            ) from None
