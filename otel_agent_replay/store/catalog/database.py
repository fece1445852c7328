"""The catalog's schema, and the interface that its SQLite and Postgres databases share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

# Only ever append to this list: a store records how many of these migrations it has applied.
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
    [
        "ALTER TABLE traces ADD COLUMN weight BIGINT NOT NULL DEFAULT 0",
        "CREATE INDEX segments_by_state ON segments (state, bytes)",
        "CREATE INDEX mixed_segments ON segments (name) WHERE name LIKE '%-mixed-%'",
    ],
    [
        "CREATE TABLE loans (trace_id TEXT NOT NULL, lender TEXT NOT NULL, PRIMARY KEY (trace_id, lender))",
        "CREATE INDEX loans_by_lender ON loans (lender)",
    ],
]

BUSY_SECONDS = 60
"""How long a writer waits for another writer's transaction to end."""

_KEYS_PER_QUERY = 500


class Database(ABC):
    """A connection to the catalog's database. `connection.open_database` makes one.

    Statements are written in SQLite's dialect, with `?` for each parameter.
    """

    name: str  # what error messages call it
    may_write = True  # False for a Postgres role or server that can only read, and on a full disk

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def rows(self, statement: str, *parameters: object) -> list[Any]:
        """Run a query and return all its rows."""

    def rows_for(self, statement: str, keys: Collection[object], *parameters: object) -> list[Any]:
        """Run a query for any number of keys, in batches, and return all its rows.

        The list of keys replaces `{}` in the statement, which must come before its other parameters.
        """
        key_list, rows = list(keys), []
        for start in range(0, len(key_list), _KEYS_PER_QUERY):
            batch = key_list[start : start + _KEYS_PER_QUERY]
            rows += self.rows(statement.format(", ".join("?" * len(batch))), *batch, *parameters)
        return rows

    @abstractmethod
    def change(self, statement: str, *parameters: object) -> int:
        """Run a statement and return the number of rows that it changed."""

    @abstractmethod
    def change_each(self, statement: str, rows: Iterable[Sequence[object]]) -> int:
        """Run a statement once for each row of parameters, and return the number of rows changed."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Run the block as one write transaction. Only one writer runs at a time."""

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[None]:
        """Let the block read the catalog as of one moment, without blocking writers."""

    @abstractmethod
    def locked(self, name: str, *, shared: bool = False, wait: bool = True) -> AbstractContextManager[bool]:
        """Hold a named lock for the block. Yield False if it is taken and `wait` is off."""

    @abstractmethod
    def table_names(self) -> list[str]:
        """Return the names of the tables that `MIGRATIONS` creates."""

    @abstractmethod
    def empty_log(self) -> None:
        """Empty the write-ahead log, which still holds deleted rows until then."""
