"""Verifies a store's audit log, and then its traces against the log, while other processes keep writing.

Working data that grows with the store goes into a temporary SQLite database on disk. It holds only ids
and hashes.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing

from ...errors import AgentReplayError
from ...model.run import replay_id
from ..catalog.catalog import SegmentState
from ..errors import DamagedSegment, Unavailable
from ..store import Store
from . import digests, rows
from .chain import AuditCheckpoint, Chain, ChainReport
from .log import AuditHead, AuditKeyError, AuditLog, configured_signer
from .rows import AuditEvent

_MAX_ATTEMPTS = 50
_TRACES_PER_QUERY = 5000
_MAX_NOTES = 10
_TRACE_ROW_PREFIXES = tuple(
    f"{event}\t"
    for event in (AuditEvent.STORED, AuditEvent.FOUND, AuditEvent.KEPT, AuditEvent.DELETED, AuditEvent.LOST)
)
# `seen` has the digest of each trace's rows in each file, `placed` the segment that the catalog gives
# each trace, and `logged` each trace's last hash in the log, with the first row that revealed tampering.
_SCRATCH_SCHEMA = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE seen (segment, trace, part, digest, PRIMARY KEY (segment, trace, part)) WITHOUT ROWID;
    CREATE TABLE placed (trace PRIMARY KEY, segment) WITHOUT ROWID;
    CREATE TABLE logged (trace PRIMARY KEY, hash, broken) WITHOUT ROWID;
"""


def verify_store(store: Store, public_key: str | None, checkpoint: AuditCheckpoint | None) -> ChainReport:
    """Verify the log and the stored traces.

    The log must be signed by `public_key` and contain `checkpoint`, if given.
    """
    log, signer = AuditLog(store), configured_signer()
    if (head := log.head()).public_key and not (signer or head.signing_key):
        log.signer(head)  # raises an error that asks for the key file
    trusted_keys = [public_key] if public_key else []
    if signer and head.public_key:
        trusted_keys.append(signer.public_key)
    for _ in range(_MAX_ATTEMPTS):
        start = log.first_row()
        try:
            with closing(sqlite3.connect("")) as scratch:  # an empty name gives a temporary file
                report = _Check(store, scratch).run(trusted_keys, checkpoint)
        except sqlite3.OperationalError as error:
            raise Unavailable(f"The check needs room for a temporary file ({error}). Set TMPDIR.") from None
        # If rows expired during the check, its problems may be false, so it runs again.
        if not report.problems or log.first_row() == start:
            return report
    raise _too_busy_error()


class _Check:
    """One pass of the verification."""

    def __init__(self, store: Store, scratch: sqlite3.Connection) -> None:
        self._store, self._log, self._scratch, self._report = store, AuditLog(store), scratch, ChainReport()
        # The error, or None, for each segment that has been read.
        self._damage: dict[str, str | None] = {}
        self._live: list[str] = []
        self._superseded: set[tuple[str, str]] = set()
        self._key = b""
        scratch.executescript(_SCRATCH_SCHEMA)

    def run(self, trusted_keys: list[str], checkpoint: AuditCheckpoint | None) -> ChainReport:
        report = self._report
        try:
            self._key = self._log.hashing_key() if self._log.head().public_key else b""
        except AuditKeyError as error:
            report.add(str(error))
        head, last_row = self._take_snapshot()
        chain = Chain(report, trusted_keys, checkpoint)
        for link in chain.follow(self._log.links(until=last_row)):
            if link.line.startswith(_TRACE_ROW_PREFIXES):
                self._apply_row(link.number, link.row())
        chain.finish()
        if (report.last_row, chain.hash) != (head.last_row, head.hash):
            report.add(
                f"The log ends at row {report.last_row:,}, which is not its head, row {head.last_row:,}."
            )
        [(stored,)] = self._scratch.execute("SELECT count(*) FROM placed")
        if self._key:
            self._compare()
        elif not last_row and stored > head.older:
            report.add("The log is empty, though runs were stored since it was set up.")
        elif stored and not last_row:
            self._note_older(stored)
        return report

    def _take_snapshot(self) -> tuple[AuditHead, int]:
        """Snapshot the catalog and hash all its segments. Return the log's head and last row then.

        Segments never change, so they can be read outside the snapshot. Most are read before it, which
        leaves little time for one to be replaced in between.
        """
        database, catalog = self._store.database, self._store.catalog
        for _ in range(_MAX_ATTEMPTS):
            self._hash_segments(list(catalog.segments(SegmentState.LIVE)))
            self._scratch.execute("DELETE FROM placed")
            with database.snapshot():
                head, last_row = self._log.head(), self._log.last_row()
                self._live, superseded = catalog.snapshot()
                page_query = (
                    "SELECT trace_id, segment FROM traces WHERE trace_id > ? "
                    f"ORDER BY trace_id LIMIT {_TRACES_PER_QUERY}"
                )
                page = database.rows(page_query, "")
                while page:
                    self._scratch.executemany("INSERT INTO placed VALUES (?, ?)", page)
                    page = database.rows(page_query, page[-1][0])
            self._superseded = set(superseded)
            if self._hash_segments(self._live):
                return head, last_row
        raise _too_busy_error()

    def _hash_segments(self, segments: list[str]) -> bool:
        """Hash the segments that are not hashed yet.

        Return False if one was replaced before it could be read.
        """
        # If a trace's rows are not adjacent in a file, it gets a digest that matches nothing.
        insert = "INSERT INTO seen VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET digest = x'00'"
        if not self._key:
            return True
        for segment in segments:
            if segment in self._damage:
                continue
            try:
                for table in "spans", *digests.DERIVED_TABLES:
                    trace_digests = digests.of_file(self._store.layout, table, segment)
                    self._scratch.executemany(
                        insert, ((segment, trace_id, table, digest) for trace_id, digest in trace_digests)
                    )
                self._damage[segment] = None
            except DamagedSegment as error:
                if segment in self._store.catalog.segments(SegmentState.LIVE):
                    self._damage[segment] = str(error)
        return self._damage.keys() >= set(segments)

    def _apply_row(self, number: int, row: rows.AuditRow) -> None:
        """Update the hash that the log expects a trace to have, from a row about that trace."""
        execute = self._scratch.execute
        if row.event in (AuditEvent.DELETED, AuditEvent.LOST):
            execute("DELETE FROM logged WHERE trace = ?", [row.trace_id])
            if row.event == AuditEvent.LOST and len(self._report.notes) < _MAX_NOTES:
                self._report.notes.append(
                    f"{replay_id(row.trace_id)} lost its file, and was given up in row {number:,}."
                )
            return
        earlier = execute("SELECT hash, broken FROM logged WHERE trace = ?", [row.trace_id]).fetchone()
        logged_hash, broken_at = earlier or ("", 0)
        # The hash that the writer of this row found in the store must be the one logged before.
        if row.event == AuditEvent.KEPT:
            found_hash = row.run_hash
        else:
            found_hash = row.detail.partition(rows.PREVIOUS_HASH_PREFIX)[2]
        if logged_hash and digests.spans_part(logged_hash) != digests.spans_part(found_hash):
            broken_at = broken_at or number
        execute("INSERT OR REPLACE INTO logged VALUES (?, ?, ?)", [row.trace_id, row.run_hash, broken_at])

    def _compare(self) -> None:
        """Report each difference between the stored traces and the log."""
        report, execute = self._report, self._scratch.execute
        older = checked = 0
        for segment in self._live:
            if damage := self._damage[segment]:
                report.add(damage)
            else:
                for trace_id in self._unexpected_traces(segment):
                    report.add(
                        f"The segment {segment} has rows of {replay_id(trace_id)} that were never logged."
                    )
        for trace_id, segment, expected, broken_at in execute(
            "SELECT * FROM placed LEFT JOIN logged USING (trace)"
        ):
            name = replay_id(str(trace_id))
            if expected is None:
                report.add(f"{name} is in the store, but the log has no row that stores it.")
            elif (segment, trace_id) in self._superseded:
                report.add(f"{name} is hidden from SQL: the catalog marks its newest version as replaced.")
            elif broken_at:
                report.add(f"{name} was altered in the store before row {broken_at:,} stored it again.")
            elif not expected:
                older += 1
            elif not self._damage.get(segment):
                parts = dict(
                    execute(
                        "SELECT part, digest FROM seen WHERE segment = ? AND trace = ?", [segment, trace_id]
                    )
                )
                derived = [parts.get(table, b"") for table in digests.DERIVED_TABLES]
                actual = digests.run_hash(self._key, parts.get("spans", b""), derived)
                checked += 1
                if digests.spans_part(actual) != digests.spans_part(expected):
                    report.add(f"{name} was altered in the store: its spans are not those that were logged.")
                elif actual != expected:
                    report.add(
                        f"{name} was altered in the store: its spans are intact, but not its rows in SQL."
                    )
        for (trace_id,) in execute("SELECT trace FROM logged WHERE trace NOT IN (SELECT trace FROM placed)"):
            report.add(f"{replay_id(trace_id)} is gone from the store, and the log has no deletion of it.")
        report.traces = checked
        if older:
            self._note_older(older)

    def _unexpected_traces(self, segment: str) -> Iterator[str]:
        """Yield the traces with rows in a segment that are neither current there nor superseded."""
        query = (
            "SELECT DISTINCT trace FROM seen WHERE segment = ? AND NOT EXISTS "
            "(SELECT 1 FROM placed WHERE placed.trace = seen.trace AND placed.segment = seen.segment)"
        )
        return (
            trace_id
            for (trace_id,) in self._scratch.execute(query, [segment])
            if (segment, trace_id) not in self._superseded
        )

    def _note_older(self, count: int) -> None:
        self._report.notes.append(
            f"{count:,} trace(s) are older than the log, and were not checked. "
            "`agent-replay compact --rebuild` adds them to the log as they are now."
        )


def _too_busy_error() -> AgentReplayError:
    return Unavailable("Other processes kept changing the store while it was checked. Try again.")
