"""Checks a store's log, and then its traces against the log, while others go on writing.

What grows with the store goes to a scratch database on disk. That holds only ids and keyed hashes.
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
from .log import AuditHead, AuditLog, NoKey, configured_signer
from .rows import AuditEvent

_ROUNDS = 50
_PAGE = 5000
_OF_TRACES = tuple(
    f"{event}\t"
    for event in (AuditEvent.STORED, AuditEvent.FOUND, AuditEvent.KEPT, AuditEvent.DELETED, AuditEvent.LOST)
)
_SCRATCH = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE seen (segment, trace, part, digest, PRIMARY KEY (segment, trace, part)) WITHOUT ROWID;
    CREATE TABLE placed (trace PRIMARY KEY, segment) WITHOUT ROWID;
    CREATE TABLE logged (trace PRIMARY KEY, hash, broken) WITHOUT ROWID;
"""


def check(store: Store, public_key: str | None, checkpoint: AuditCheckpoint | None) -> ChainReport:
    log, signer = AuditLog(store), configured_signer()
    if (head := log.head()).public_key and not (signer or head.signing_key):
        log.signer(head)  # says that the key is needed
    trusted = [key for key in (public_key, signer and head.public_key and signer.public_key) if key]
    for _ in range(_ROUNDS):
        start = log.first_row()
        try:
            with closing(sqlite3.connect("")) as scratch:
                report = _Check(store, scratch).run(trusted, checkpoint)
        except sqlite3.OperationalError as error:
            raise Unavailable(f"The check needs room for a temporary file ({error}). Set TMPDIR.") from None
        if not report.problems or log.first_row() == start:  # or else rows expired under it
            return report
    raise _too_busy()


class _Check:
    def __init__(self, store: Store, scratch: sqlite3.Connection) -> None:
        self._store, self._log, self._scratch, self._report = store, AuditLog(store), scratch, ChainReport()
        self._damage: dict[str, str | None] = {}  # of each segment that has been read
        self._live: list[str] = []
        self._superseded: set[tuple[str, str]] = set()
        self._key = b""
        scratch.executescript(_SCRATCH)

    def run(self, trusted: list[str], checkpoint: AuditCheckpoint | None) -> ChainReport:
        report = self._report
        try:
            self._key = self._log.hashing_key() if self._log.head().public_key else b""
        except NoKey as error:
            report.add(str(error))
        head, until = self._look()
        chain = Chain(report, trusted, checkpoint)
        for link in chain.follow(self._log.links(until=until)):
            if link.line.startswith(_OF_TRACES):
                self._heed(link.number, link.row())
        chain.finish()
        if (report.last_row, chain.hash) != (head.last_row, head.hash):
            report.add(
                f"The log ends at row {report.last_row:,}, which is not its head, row {head.last_row:,}."
            )
        [(stored,)] = self._scratch.execute("SELECT count(*) FROM placed")
        if self._key:
            self._compare()
        elif not until and stored > head.older:
            report.add("The log is empty, though runs were stored since it was set up.")
        elif stored and not until:
            self._note_older(stored)
        return report

    def _look(self) -> tuple[AuditHead, int]:
        """The head at a moment of which every segment has been read. Segments never change."""
        database, catalog = self._store.database, self._store.catalog
        for _ in range(_ROUNDS):
            self._read(list(catalog.segments(SegmentState.LIVE)))
            self._scratch.execute("DELETE FROM placed")
            with database.snapshot():
                head, until, (self._live, superseded) = (
                    self._log.head(),
                    self._log.last_row(),
                    catalog.snapshot(),
                )
                page = (
                    f"SELECT trace_id, segment FROM traces WHERE trace_id > ? ORDER BY trace_id LIMIT {_PAGE}"
                )
                found = database.rows(page, "")
                while found:
                    self._scratch.executemany("INSERT INTO placed VALUES (?, ?)", found)
                    found = database.rows(page, found[-1][0])
            self._superseded = set(superseded)
            if self._read(self._live):
                return head, until
        raise _too_busy()

    def _read(self, segments: list[str]) -> bool:
        """False if one of them was replaced before it could be read."""
        # Rows of one trace that lie apart make a digest that matches nothing.
        insert = "INSERT INTO seen VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET digest = x'00'"
        for segment in segments if self._key else ():
            if segment in self._damage:
                continue
            try:
                for table in "spans", *digests.DERIVED:
                    found = digests.in_file(self._store.layout, table, segment)
                    self._scratch.executemany(insert, ((segment, key, table, each) for key, each in found))
                self._damage[segment] = None
            except DamagedSegment as error:
                if segment in self._store.catalog.segments(SegmentState.LIVE):
                    self._damage[segment] = str(error)
        return not self._key or self._damage.keys() >= set(segments)

    def _heed(self, number: int, row: rows.AuditRow) -> None:
        run = self._scratch.execute
        if row.event in (AuditEvent.DELETED, AuditEvent.LOST):
            run("DELETE FROM logged WHERE trace = ?", [row.trace_id])
            if row.event == AuditEvent.LOST and len(self._report.notes) < 10:
                self._report.notes.append(
                    f"{replay_id(row.trace_id)} lost its file, and was given up in row {number:,}."
                )
            return
        old, broken = run("SELECT hash, broken FROM logged WHERE trace = ?", [row.trace_id]).fetchone() or (
            "",
            0,
        )
        was = row.run_hash if row.event == AuditEvent.KEPT else row.detail.partition("was ")[2]
        if old and old.partition(".")[0] != was.partition(".")[0]:
            broken = broken or number
        run("INSERT OR REPLACE INTO logged VALUES (?, ?, ?)", [row.trace_id, row.run_hash, broken])

    def _compare(self) -> None:
        report, run, older, checked = self._report, self._scratch.execute, 0, 0
        for segment in self._live:
            if damage := self._damage[segment]:
                report.add(damage)
            else:
                for trace_id in self._unplaced(segment):
                    report.add(
                        f"The segment {segment} has rows of {replay_id(trace_id)} that were never logged."
                    )
        for trace_id, segment, expected, broken in run("SELECT * FROM placed LEFT JOIN logged USING (trace)"):
            name = replay_id(str(trace_id))
            if expected is None:
                report.add(f"{name} is in the store, but the log has no row that stores it.")
            elif (segment, trace_id) in self._superseded:
                report.add(f"{name} is hidden from SQL: the catalog marks its newest version as replaced.")
            elif broken:
                report.add(f"{name} was altered in the store before row {broken:,} stored it again.")
            elif not expected:
                older += 1
            elif not self._damage.get(segment):
                parts = dict(
                    run("SELECT part, digest FROM seen WHERE segment = ? AND trace = ?", [segment, trace_id])
                )
                derived = [parts.get(table, b"") for table in digests.DERIVED]
                found, checked = digests.run_hash(self._key, parts.get("spans", b""), derived), checked + 1
                if found.partition(".")[0] != expected.partition(".")[0]:
                    report.add(f"{name} was altered in the store: its spans are not those that were logged.")
                elif found != expected:
                    report.add(
                        f"{name} was altered in the store: its spans are intact, but not its rows in SQL."
                    )
        for (trace_id,) in run("SELECT trace FROM logged WHERE trace NOT IN (SELECT trace FROM placed)"):
            report.add(f"{replay_id(trace_id)} is gone from the store, and the log has no deletion of it.")
        report.traces = checked
        if older:
            self._note_older(older)

    def _unplaced(self, segment: str) -> Iterator[str]:
        query = (
            "SELECT DISTINCT trace FROM seen WHERE segment = ? AND NOT EXISTS "
            "(SELECT 1 FROM placed WHERE placed.trace = seen.trace AND placed.segment = seen.segment)"
        )
        return (
            key
            for (key,) in self._scratch.execute(query, [segment])
            if (segment, key) not in self._superseded
        )

    def _note_older(self, count: int) -> None:
        self._report.notes.append(
            f"{count:,} trace(s) are older than the log, and were not checked. "
            "`agent-replay compact --rebuild` enters them as they are now."
        )


def _too_busy() -> AgentReplayError:
    return Unavailable("Other processes kept changing the store while it was checked. Try again.")
