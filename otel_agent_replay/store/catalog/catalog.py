"""Records which segments are live, which segment holds each trace, and whether it is trusted.

The catalog holds no run content. Writes use optimistic concurrency: a commit names the segment that it
read each trace from, and raises `Conflict` if the trace has moved since.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from ...model.terms import Term
from ..errors import Conflict
from .database import Database
from .holds import Holds
from .tombstones import Tombstones

EMBEDDED_MACHINE = 1
"""The machine number in an embedded store. The machines of a shared store have random numbers."""

# Third-party tracing can put any text where an id belongs, and Postgres can only index short texts.
_MAX_ID_LENGTH = 256

RemovalCallback = Callable[[list[str]], None]
"""Called with the ids of stored traces, inside the transaction that removes them."""

TieRow = Sequence[Any]
"""A row of `ties`: hashes and times that link the traces of one run. See `ingest.link_pairs`."""


class SegmentState(Term):
    """The stages of a segment's life, in order."""

    WRITING = "writing"  # registered, but not committed
    LIVE = "live"
    RETIRED = "retired"  # no current trace is in it, and its files can be deleted


class CatalogEntry(NamedTuple):
    """A row of `traces`: where one trace is stored, and what lookups need to know about it."""

    trace_id: str
    segment: str
    started_ns: int
    is_run: int  # 1 or 0
    origin: str | None  # the trace that it replayed or forked
    host: str | None  # the trace of the process that served this request or job
    trusted: int  # the number of the machine whose spool all its spans came from, or 0
    spool_file: str | None  # set while that file still has a writer
    spool_bytes: int | None  # how much of that file has been stored
    run: str | None = None  # the leading trace of its run, if it was stitched to another
    weight: int = 0  # what it costs to rewrite, by `tails.weight_of`, or 0 if that was never measured


class CatalogSnapshot(NamedTuple):
    """The state of the catalog that one query reads."""

    segments: list[str]  # the live ones, oldest first
    superseded: list[tuple[str, str]]  # (segment, trace id), for rows that were replaced or erased


class TraceRecords(NamedTuple):
    """Everything that the catalog records about one version of a trace."""

    entry: CatalogEntry
    names: list[str]  # by which users can find its run
    ties: Sequence[TieRow]
    lenders: Collection[str] = ()  # the replay ids of the runs that it has borrowed answers from


class MergedSegment(NamedTuple):
    """A segment that compaction has written and is about to commit."""

    name: str
    size: int  # before compression
    sources: dict[str, str]  # the segment that each trace was read from


class Catalog:
    """Queries and changes the catalog. `machine` is this machine's number."""

    def __init__(self, database: Database, machine: int = EMBEDDED_MACHINE) -> None:
        self._db, self.machine = database, machine
        self.holds, self.tombstones = Holds(database), Tombstones(database)

    def entry(self, trace_id: str) -> CatalogEntry | None:
        return next(iter(self._entries_where("trace_id = ?", trace_id)), None)

    def entries(self, trace_ids: Collection[str]) -> list[CatalogEntry]:
        """Return the entries of those traces that are stored, in the order given."""
        query = f"SELECT {', '.join(CatalogEntry._fields)} FROM traces WHERE trace_id IN ({{}})"
        found = {row[0]: CatalogEntry(*row) for row in self._db.rows_for(query, trace_ids)}
        return [found[trace_id] for trace_id in trace_ids if trace_id in found]

    def trusts(self, entry: CatalogEntry) -> bool:
        """True if all the trace's spans came from this machine's own spool."""
        return entry.trusted == self.machine

    def spool_name(self, name: str) -> str:
        """Return the value of `spool_file` for a file in this machine's spool."""
        return name if self.machine == EMBEDDED_MACHINE else f"{self.machine}/{name}"

    def newest(self) -> CatalogEntry | None:
        """Return the newest run that is not a replay or fork."""
        return next(iter(self.latest(1)), None)

    def oldest(self) -> CatalogEntry | None:
        """Return the oldest run that is not a replay or fork."""
        return next(
            iter(self._entries_where("is_run = 1 AND origin IS NULL ORDER BY started_ns LIMIT 1")), None
        )

    def latest(self, count: int, since_ns: int = 0, until_ns: int = 2**63 - 1) -> list[CatalogEntry]:
        """Return the newest runs of a period, without replays and forks."""
        condition = "is_run = 1 AND origin IS NULL AND started_ns >= ? AND started_ns < ?"
        return self._entries_where(f"{condition} ORDER BY started_ns DESC LIMIT ?", since_ns, until_ns, count)

    def named(self, prefix: str) -> list[CatalogEntry]:
        """Return the runs whose trace id, replay id or alias starts with the prefix, newest first."""
        # A range can use the index. What follows a prefix in an id always sorts before "z".
        matches = "SELECT trace_id FROM names WHERE name >= ? AND name < ?"
        return self._entries_where(f"trace_id IN ({matches}) ORDER BY started_ns DESC", prefix, prefix + "z")

    def hosted_by(self, host: str) -> list[CatalogEntry]:
        """Return the requests and jobs that a process served, oldest first."""
        return self._entries_where("host = ? ORDER BY started_ns, trace_id", host)

    def stitched_to(self, run: str) -> list[CatalogEntry]:
        """Return the traces that were stitched to a run's leading trace, oldest first."""
        return self._entries_where("run = ? ORDER BY started_ns, trace_id", run)

    def derived_from(self, origin: str) -> list[CatalogEntry]:
        """Return the replays and forks of a trace."""
        return self._entries_where("origin = ?", origin)

    def borrowers_from(self, lender: str) -> list[CatalogEntry]:
        """Return the traces that hold an answer which was borrowed from the run with this replay id."""
        return self._entries_where("trace_id IN (SELECT trace_id FROM loans WHERE lender = ?)", lender)

    def borrowers_among(self, trace_ids: Collection[str]) -> set[str]:
        """Return those of the traces that hold a borrowed answer."""
        query = "SELECT trace_id FROM loans WHERE trace_id IN ({})"
        return {trace_id for (trace_id,) in self._db.rows_for(query, trace_ids)}

    def started_before(self, moment_ns: int) -> list[CatalogEntry]:
        """Return the traces that started before a time.

        Of a stitched run, only the leading trace is listed.
        """
        return self._entries_where("run IS NULL AND started_ns < ?", moment_ns)

    def started_between(self, since_ns: int, until_ns: int) -> list[CatalogEntry]:
        return self._entries_where("started_ns >= ? AND started_ns < ?", since_ns, until_ns)

    def count_started_before(self, moment_ns: int) -> int:
        query = "SELECT count(*) FROM traces WHERE run IS NULL AND started_ns < ?"
        return int(self._db.rows(query, moment_ns)[0][0])

    def names_of(self, trace_id: str) -> list[str]:
        """Return the trace id, replay id and aliases of a run."""
        return [name for (name,) in self._db.rows("SELECT name FROM names WHERE trace_id = ?", trace_id)]

    def ties_of(self, trace_ids: Collection[str]) -> list[TieRow]:
        return self._db.rows_for("SELECT * FROM ties WHERE trace_id IN ({})", trace_ids)

    def ties_with(self, keys: Collection[int], start_ns: int, end_ns: int) -> list[TieRow]:
        """Return the ties that have one of these hashes and start within the period."""
        query = "SELECT * FROM ties WHERE hash IN ({}) AND start_ns >= ? AND start_ns < ?"
        return self._db.rows_for(query, keys, start_ns, end_ns)

    def stitched_to_any(self, runs: Collection[str]) -> list[tuple[str, str]]:
        """Return a pair of (run, trace id) for each trace that was stitched to one of the runs."""
        query = "SELECT run, trace_id FROM traces WHERE run IN ({}) ORDER BY started_ns, trace_id"
        return self._db.rows_for(query, runs)

    def segments_with_replays(self) -> list[str]:
        return [
            name for (name,) in self._db.rows("SELECT DISTINCT segment FROM traces WHERE origin IS NOT NULL")
        ]

    def entries_in(self, segment: str) -> list[CatalogEntry]:
        """Return the traces whose current version is in a segment."""
        return self._entries_where("segment = ?", segment)

    def everything(self) -> list[CatalogEntry]:
        return self._entries_where("true")

    def still_recording(self) -> list[CatalogEntry]:
        """Return the traces that are still being recorded on this machine.

        Another machine's spool cannot be seen from here, so its runs are treated like those that were
        sent to a collector.
        """
        prefix = self.spool_name("")
        recording = self._entries_where("spool_file IS NOT NULL")
        return [entry for entry in recording if (entry.spool_file or "").startswith(prefix)]

    def segments(self, *states: SegmentState) -> dict[str, int]:
        """Return the uncompressed size of each segment in these states, oldest first."""
        return dict(sorted(self._db.rows_for("SELECT name, bytes FROM segments WHERE state IN ({})", states)))

    def live_segments_below(self, size: int) -> dict[str, int]:
        """Return the same for the live segments that are smaller than `size`."""
        query = "SELECT name, bytes FROM segments WHERE state = ? AND bytes < ?"
        return dict(sorted(self._db.rows(query, SegmentState.LIVE, size)))

    def untidy_segments(self) -> dict[str, int]:
        """Return the same for the live segments that have superseded rows, or mix several days."""
        rows = self._db.rows(
            "SELECT name, state, bytes FROM segments WHERE name LIKE '%-mixed-%' UNION "
            "SELECT name, state, bytes FROM segments WHERE name IN (SELECT segment FROM superseded)"
        )
        return {name: size for name, state, size in sorted(rows) if state == SegmentState.LIVE}

    def has_more_segments_than(self, count: int) -> bool:
        return bool(self._db.rows("SELECT 1 FROM segments LIMIT 1 OFFSET ?", count))

    def snapshot(self) -> CatalogSnapshot:
        rows = self._db.rows(
            "SELECT name, trace_id FROM segments LEFT JOIN superseded ON segment = name "
            "WHERE state = ? ORDER BY name, trace_id",
            SegmentState.LIVE,
        )
        segments = list(dict.fromkeys(segment for segment, _ in rows))
        return CatalogSnapshot(segments, [(segment, trace_id) for segment, trace_id in rows if trace_id])

    def register(self, segment: str) -> None:
        """Record a segment before its files are written, so that they can be deleted after a crash."""
        self._db.change("INSERT INTO segments VALUES (?, ?, 0)", segment, SegmentState.WRITING)

    def commit(
        self,
        segment: str,
        size: int,
        traces: Sequence[TraceRecords],
        *,
        sources: dict[str, str],
        before_commit: Callable[[], None],
    ) -> None:
        """Make a segment live, and its traces the current versions.

        `sources` has the segment that each replaced version was read from. `before_commit` is called
        inside the transaction.
        """
        entries = [
            entry._replace(origin=_truncate_id(entry.origin), host=_truncate_id(entry.host))
            for entry, *_ in traces
        ]
        names = {(_truncate_id(name), trace.entry.trace_id) for trace in traces for name in trace.names}
        replaced = {entry.trace_id: sources[entry.trace_id] for entry in entries if entry.trace_id in sources}
        with self._db.transaction():
            self._mark_live(segment, size)
            self._supersede(replaced)
            insert = "INSERT INTO traces VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
            if self._db.change_each(insert, entries) < len(entries):  # another process stored one first
                raise Conflict
            self._db.change_each("INSERT INTO names VALUES (?, ?)", sorted(names))
            self._add_ties(tie for trace in traces for tie in trace.ties)
            loans = [(trace.entry.trace_id, lender) for trace in traces for lender in trace.lenders]
            self._db.change_each("INSERT INTO loans VALUES (?, ?)", loans)
            self._retire_unused(sources.values())
            before_commit()

    def commit_merge(self, merged: list[MergedSegment]) -> None:
        """Make merged segments live, move their traces into them, and retire the segments left empty."""
        move = "UPDATE traces SET segment = ? WHERE trace_id = ? AND segment = ?"
        with self._db.transaction():
            for segment in merged:
                self._mark_live(segment.name, segment.size)
                moves = [(segment.name, trace_id, source) for trace_id, source in segment.sources.items()]
                if self._db.change_each(move, moves) < len(moves):
                    raise Conflict
            self._retire_unused(source for segment in merged for source in segment.sources.values())

    def drop_lost_segment(self, segment: str, on_removal: RemovalCallback) -> int:
        """Retire a segment whose file is lost, drop the traces in it, and return how many there were."""
        with self._db.transaction():
            entries = self.entries_in(segment)
            on_removal([entry.trace_id for entry in entries])
            self._supersede({entry.trace_id: segment for entry in entries})
            self._retire_unused([segment])
        return len(entries)

    def erase(
        self,
        trace_ids: Collection[str],
        *,
        ties: Iterable[TieRow] = (),
        on_removal: RemovalCallback = lambda _: None,
    ) -> None:
        """Mark traces as erased for good, whether or not they are stored.

        Their ties are kept, and `ties` are added, so that a late trace of the same run can be recognised.
        """
        if not trace_ids:
            return
        with self._db.transaction():
            entries = self.entries(trace_ids)
            on_removal([entry.trace_id for entry in entries])
            self._supersede({entry.trace_id: entry.segment for entry in entries}, keep_ties=True)
            self.tombstones.add(trace_ids)
            self._add_ties(ties)
            self._retire_unused(entry.segment for entry in entries)

    def abandon(self, segment: str) -> bool:
        """Retire a segment that was never committed. Return False if it has been committed meanwhile."""
        update = "UPDATE segments SET state = ? WHERE name = ? AND state = ?"
        return bool(self._db.change(update, SegmentState.RETIRED, segment, SegmentState.WRITING))

    def forget(self, segment: str) -> None:
        """Delete the row of a segment whose files are gone."""
        self._db.change("DELETE FROM segments WHERE name = ? AND state <> ?", segment, SegmentState.LIVE)

    def _entries_where(self, condition: str, *parameters: object) -> list[CatalogEntry]:
        query = f"SELECT {', '.join(CatalogEntry._fields)} FROM traces WHERE {condition}"
        return [CatalogEntry(*row) for row in self._db.rows(query, *parameters)]

    def _mark_live(self, segment: str, size: int) -> None:
        update = "UPDATE segments SET state = ?, bytes = ? WHERE name = ? AND state = ?"
        if not self._db.change(update, SegmentState.LIVE, size, segment, SegmentState.WRITING):
            raise Conflict

    def _add_ties(self, ties: Iterable[TieRow]) -> None:
        self._db.change_each("INSERT INTO ties VALUES (?, ?, ?, ?, ?, ?, ?, ?)", ties)

    def _supersede(self, segment_by_trace: dict[str, str], *, keep_ties: bool = False) -> None:
        """Mark the traces' rows in these segments as no longer current. Raise `Conflict` if one has moved."""
        delete = "DELETE FROM traces WHERE trace_id = ? AND segment = ?"
        if self._db.change_each(delete, segment_by_trace.items()) < len(segment_by_trace):
            raise Conflict
        for table in ["names", "loans"] if keep_ties else ["names", "loans", "ties"]:
            self._db.change_each(
                f"DELETE FROM {table} WHERE trace_id = ?", [(trace_id,) for trace_id in segment_by_trace]
            )
        self._db.change_each(
            "INSERT INTO superseded (trace_id, segment) VALUES (?, ?)", segment_by_trace.items()
        )

    def _retire_unused(self, segments: Iterable[str]) -> None:
        """Retire each of the segments that holds no current trace."""
        for segment in set(segments):
            if not self._db.rows("SELECT 1 FROM traces WHERE segment = ? LIMIT 1", segment):
                self._db.change("UPDATE segments SET state = ? WHERE name = ?", SegmentState.RETIRED, segment)
                self._db.change("DELETE FROM superseded WHERE segment = ?", segment)


def _truncate_id(name: str | None) -> str | None:
    return name and name[:_MAX_ID_LENGTH]
