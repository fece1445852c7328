"""Which segments count, where each trace lies, and whether it is trusted. It holds no content.

A commit names the segment that it read each trace from, and fails with `Conflict` if that is no
longer where the trace lies.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from ...model.terms import Term
from ..errors import Conflict
from .database import Database
from .holds import Holds
from .tombstones import Tombstones

ONLY_MACHINE = 1
"""The number of an embedded store's machine. Those of a shared store have random ones."""

# Other tracing can put anything where an id belongs, and Postgres indexes only short texts.
_ID_CHARACTERS = 256

Witness = Callable[[list[str]], None]
"""Hears which stored traces are going, within the transaction that takes them out."""


class SegmentState(Term):
    """The stages of a segment's life, in order."""

    WRITING = "writing"  # registered, but not committed
    LIVE = "live"
    RETIRED = "retired"  # no current trace is in it, and its files can be deleted


WRITING, LIVE = SegmentState.WRITING, SegmentState.LIVE


class CatalogEntry(NamedTuple):
    """A row of `traces`."""

    trace_id: str
    segment: str
    started_ns: int
    is_run: int
    origin: str | None
    host: str | None
    trusted: int  # the machine from whose spool all its spans came, or 0
    spool_file: str | None  # set while that file still has a writer
    spool_bytes: int | None  # how much of it has been taken in
    run: str | None = None  # the trace that names its run, if it was stitched to one


class CatalogSnapshot(NamedTuple):
    """The live segments, oldest first, and the traces in them that a later segment replaces."""

    segments: list[str]
    superseded: list[tuple[str, str]]


class Catalog:
    def __init__(self, database: Database, machine: int = ONLY_MACHINE) -> None:
        self._db, self.machine = database, machine
        self.holds, self.tombstones = Holds(database), Tombstones(database)

    def entry(self, trace_id: str) -> CatalogEntry | None:
        return next(iter(self._entries("trace_id = ?", trace_id)), None)

    def entries(self, trace_ids: Collection[str]) -> list[CatalogEntry]:
        """Those that are stored, in the order asked for."""
        query = f"SELECT {', '.join(CatalogEntry._fields)} FROM traces WHERE trace_id IN ({{}})"
        found = {row[0]: CatalogEntry(*row) for row in self._db.rows_for(query, trace_ids)}
        return [found[key] for key in trace_ids if key in found]

    def trusts(self, entry: CatalogEntry) -> bool:
        return entry.trusted == self.machine

    def spool_name(self, name: str) -> str:
        """What `spool_file` is for a file of this machine's spool."""
        return name if self.machine == ONLY_MACHINE else f"{self.machine}/{name}"

    def newest(self) -> CatalogEntry | None:
        return next(iter(self.latest(1)), None)

    def oldest(self) -> CatalogEntry | None:
        return next(iter(self._entries("is_run = 1 AND origin IS NULL ORDER BY started_ns LIMIT 1")), None)

    def latest(self, count: int, since_ns: int = 0, until_ns: int = 2**63 - 1) -> list[CatalogEntry]:
        """The newest runs that are not replays or forks."""
        condition = "is_run = 1 AND origin IS NULL AND started_ns >= ? AND started_ns < ?"
        return self._entries(f"{condition} ORDER BY started_ns DESC LIMIT ?", since_ns, until_ns, count)

    def named(self, prefix: str) -> list[CatalogEntry]:
        """The runs with a trace id, replay id or alias that starts so, newest first."""
        matches = "SELECT trace_id FROM names WHERE name >= ? AND name < ?"
        return self._entries(f"trace_id IN ({matches}) ORDER BY started_ns DESC", prefix, prefix + "z")

    def hosted_by(self, host: str) -> list[CatalogEntry]:
        return self._entries("host = ? ORDER BY started_ns, trace_id", host)

    def stitched_to(self, run: str) -> list[CatalogEntry]:
        return self._entries("run = ? ORDER BY started_ns, trace_id", run)

    def derived_from(self, origin: str) -> list[CatalogEntry]:
        return self._entries("origin = ?", origin)

    def started_before(self, moment_ns: int) -> list[CatalogEntry]:
        """A stitched run is listed once."""
        return self._entries("run IS NULL AND started_ns < ?", moment_ns)

    def started_between(self, since_ns: int, until_ns: int) -> list[CatalogEntry]:
        return self._entries("started_ns >= ? AND started_ns < ?", since_ns, until_ns)

    def count_started_before(self, moment_ns: int) -> int:
        query = "SELECT count(*) FROM traces WHERE run IS NULL AND started_ns < ?"
        return int(self._db.rows(query, moment_ns)[0][0])

    def names_of(self, trace_id: str) -> list[str]:
        return [name for (name,) in self._db.rows("SELECT name FROM names WHERE trace_id = ?", trace_id)]

    def ties_of(self, trace_ids: Collection[str]) -> list[Sequence[Any]]:
        return self._db.rows_for("SELECT * FROM ties WHERE trace_id IN ({})", trace_ids)

    def ties_with(self, keys: Collection[int], start_ns: int, end_ns: int) -> list[Sequence[Any]]:
        query = "SELECT * FROM ties WHERE hash IN ({}) AND start_ns >= ? AND start_ns < ?"
        return self._db.rows_for(query, keys, start_ns, end_ns)

    def stitched_to_any(self, runs: Collection[str]) -> list[tuple[str, str]]:
        """Pairs of a run and a trace that was stitched to it."""
        query = "SELECT run, trace_id FROM traces WHERE run IN ({}) ORDER BY started_ns, trace_id"
        return self._db.rows_for(query, runs)

    def segments_with_replays(self) -> list[str]:
        return [
            name for (name,) in self._db.rows("SELECT DISTINCT segment FROM traces WHERE origin IS NOT NULL")
        ]

    def held_in(self, segment: str) -> list[CatalogEntry]:
        return self._entries("segment = ?", segment)

    def everything(self) -> list[CatalogEntry]:
        return self._entries("true")

    def still_recording(self) -> list[CatalogEntry]:
        """On this machine. Another's spool cannot be seen, so its runs are like those sent to a collector."""
        own = self.spool_name("")
        return [e for e in self._entries("spool_file IS NOT NULL") if (e.spool_file or "").startswith(own)]

    def segments(self, *states: SegmentState) -> dict[str, int]:
        """Segments in these states, oldest first, each with its size before compression."""
        rows = self._db.rows("SELECT name, state, bytes FROM segments ORDER BY name")
        return {name: size for name, state, size in rows if state in states}

    def snapshot(self) -> CatalogSnapshot:
        rows = self._db.rows(
            "SELECT name, trace_id FROM segments LEFT JOIN superseded ON segment = name "
            "WHERE state = ? ORDER BY name, trace_id",
            SegmentState.LIVE,
        )
        return CatalogSnapshot(list(dict.fromkeys(name for name, _ in rows)), [row for row in rows if row[1]])

    def announce(self, segment: str) -> None:
        """Note a segment before its files are written, so that they can be cleared after a crash."""
        self._db.change("INSERT INTO segments VALUES (?, ?, 0)", segment, SegmentState.WRITING)

    def commit(
        self,
        segment: str,
        size: int,
        versions: Sequence[tuple[CatalogEntry, list[str], Sequence[Any]]],
        inputs: dict[str, str],
        alongside: Callable[[], None] = lambda: None,
    ) -> None:
        """Make new versions current, with their names and ties. `inputs` places those they replace."""
        entries = [e._replace(origin=_clipped(e.origin), host=_clipped(e.host)) for e, _, _ in versions]
        named = {(_clipped(name), entry.trace_id) for entry, names, _ in versions for name in names}
        with self._db.transaction():
            self._go_live(segment, size)
            self._withdraw({e.trace_id: inputs[e.trace_id] for e in entries if e.trace_id in inputs})
            insert = "INSERT INTO traces VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
            if self._db.change_each(insert, entries) < len(entries):
                raise Conflict
            self._db.change_each("INSERT INTO names VALUES (?, ?)", sorted(named))
            self._add_ties(tie for _, _, ties in versions for tie in ties)
            self._retire_unused(inputs.values())
            alongside()

    def commit_merge(self, made: list[tuple[str, int, dict[str, str]]]) -> None:
        """Move every trace of some segments, unchanged, into others, each given with its size and inputs."""
        move = "UPDATE traces SET segment = ? WHERE trace_id = ? AND segment = ?"
        with self._db.transaction():
            for segment, size, inputs in made:
                self._go_live(segment, size)
                if self._db.change_each(move, [(segment, *place) for place in inputs.items()]) < len(inputs):
                    raise Conflict
            self._retire_unused(source for *_, inputs in made for source in inputs.values())

    def give_up(self, segment: str, alongside: Witness) -> int:
        """Retire a segment with the traces in it, and say how many they were."""
        with self._db.transaction():
            entries = self.held_in(segment)
            alongside([entry.trace_id for entry in entries])
            self._withdraw({entry.trace_id: segment for entry in entries})
            self._retire_unused([segment])
        return len(entries)

    def bury(
        self,
        trace_ids: Collection[str],
        ties: Iterable[Sequence[Any]] = (),
        alongside: Witness = lambda _: None,
    ) -> None:
        """Erase traces for good, stored or not. Their ties stay, to tell a late trace of the same run."""
        if not trace_ids:
            return
        with self._db.transaction():
            entries = self.entries(trace_ids)
            alongside([entry.trace_id for entry in entries])
            self._withdraw({entry.trace_id: entry.segment for entry in entries}, keep_ties=True)
            self.tombstones.add(trace_ids)
            self._add_ties(ties)
            self._retire_unused(entry.segment for entry in entries)

    def abandon(self, segment: str) -> bool:
        """Retire a segment, unless it has been committed."""
        update = "UPDATE segments SET state = ? WHERE name = ? AND state = ?"
        return bool(self._db.change(update, SegmentState.RETIRED, segment, SegmentState.WRITING))

    def forget(self, segment: str) -> None:
        """Drop the record of a segment whose files are gone."""
        self._db.change("DELETE FROM segments WHERE name = ? AND state <> ?", segment, SegmentState.LIVE)

    def _entries(self, condition: str, *parameters: object) -> list[CatalogEntry]:
        query = f"SELECT {', '.join(CatalogEntry._fields)} FROM traces WHERE {condition}"
        return [CatalogEntry(*row) for row in self._db.rows(query, *parameters)]

    def _go_live(self, segment: str, size: int) -> None:
        update = "UPDATE segments SET state = ?, bytes = ? WHERE name = ? AND state = ?"
        if not self._db.change(update, SegmentState.LIVE, size, segment, SegmentState.WRITING):
            raise Conflict

    def _add_ties(self, ties: Iterable[Sequence[Any]]) -> None:
        self._db.change_each("INSERT INTO ties VALUES (?, ?, ?, ?, ?, ?, ?, ?)", ties)

    def _withdraw(self, places: dict[str, str], *, keep_ties: bool = False) -> None:
        going = "DELETE FROM traces WHERE trace_id = ? AND segment = ?"
        if self._db.change_each(going, places.items()) < len(places):
            raise Conflict
        for table in ["names"] if keep_ties else ["names", "ties"]:
            self._db.change_each(f"DELETE FROM {table} WHERE trace_id = ?", [(key,) for key in places])
        self._db.change_each("INSERT INTO superseded (trace_id, segment) VALUES (?, ?)", places.items())

    def _retire_unused(self, segments: Iterable[str]) -> None:
        for segment in set(segments):
            if not self._db.rows("SELECT 1 FROM traces WHERE segment = ? LIMIT 1", segment):
                self._db.change("UPDATE segments SET state = ? WHERE name = ?", SegmentState.RETIRED, segment)
                self._db.change("DELETE FROM superseded WHERE segment = ?", segment)


def _clipped(name: str | None) -> str | None:
    return name and name[:_ID_CHARACTERS]
