"""Merges small segments, and drops the versions of traces that were replaced."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack

import pyarrow as pa

from ...config import limits
from ..catalog.catalog import CatalogEntry, SegmentState
from ..layout import Layout
from ..segments import parquet, periods, tables
from ..store import Store
from ..writes import manifest
from ..writes.writer import new_segment
from . import merge_plan
from .work_parts import Spread, in_turn

_RANGE_BYTES = 4 * limits.MIB
# Each new segment reads all its sources, so one of many days is split in several rounds.
_PIECES, _SPLITS = 8, 6


def compact(store: Store, spread: Spread = in_turn) -> None:
    for _ in range(
        len(store.catalog.segments(SegmentState.LIVE)) + _SPLITS
    ):  # bounded, however fast others add segments
        if not (groups := merge_plan.groups(store.catalog)):
            break
        spread(store, merge, groups)


def merge(store: Store, group: list[str]) -> None:
    """Replace some segments with one that has only their current rows, or in a shared store, one a day."""
    store.retrying(lambda: _merge(store, group))
    manifest.publish(store)
    pa.default_memory_pool().release_unused()


def rewrite(store: Store, segment: str) -> None:
    merge(store, [segment])


def _merge(store: Store, group: list[str]) -> None:
    entries = [entry for source in group for entry in store.catalog.held_in(source)]
    if not entries:  # they have been replaced meanwhile
        return
    with ExitStack() as begun:
        made = []
        for ending, held in _by_day(store.layout, entries) if store.layout.cluster else [("", entries)]:
            segment, inputs = (
                begun.enter_context(new_segment(store, ending)),
                {e.trace_id: e.segment for e in held},
            )
            size = sum(
                parquet.write(store.layout, table, segment, _merged(store, table, inputs), lasting=True)
                for table in tables.TABLES
            )
            made.append((segment, size, inputs))
        store.catalog.commit_merge(made)


def _by_day(layout: Layout, entries: list[CatalogEntry]) -> Iterator[tuple[str, list[CatalogEntry]]]:
    """The traces of each new segment, with the ending of its name. A stitched run stays whole."""
    began = {entry.trace_id: entry.started_ns for entry in entries}
    began |= {entry.trace_id: began[entry.run] for entry in entries if entry.run in began}
    days: dict[int, list[CatalogEntry]] = {}
    for entry in entries:
        days.setdefault(began[entry.trace_id] // periods.DAY_NS, []).append(entry)
    times = parquet.times_in(layout, list(dict.fromkeys(entry.segment for entry in entries)))
    ordered = sorted(days)
    stride = -(-len(ordered) // _PIECES)
    for at in range(0, len(ordered), stride):
        held = [entry for day in ordered[at : at + stride] for entry in days[day]]
        moments = (
            moment
            for entry in held
            for moment in times.get((entry.segment, entry.trace_id), [entry.started_ns])
        )
        yield periods.ending((began[entry.trace_id] for entry in held), moments), held


def _merged(store: Store, table: str, inputs: dict[str, str]) -> Iterator[parquet.Table]:
    """The current rows in order, a range of traces at a time, so that few are in memory."""
    pa.default_memory_pool().release_unused()  # what assembly or the last table left behind
    group = list(dict.fromkeys(inputs.values()))
    sources = [_Source(store.layout, table, name) for name in parquet.fetched(store.layout, table, group)]
    ordered = sorted(inputs)
    stride = max(1, len(ordered) * _RANGE_BYTES // max(sum(source.size for source in sources), 1))
    for start in range(0, len(ordered), stride):
        last = ordered[min(start + stride, len(ordered)) - 1]
        parts = (part for source in sources for part in source.up_to(last, inputs))
        yield pa.concat_tables([parquet.table_of(table, []), *parts]).sort_by("trace_id")  # a stable sort


class _Source:
    """One file of a segment, read a row group at a time."""

    def __init__(self, layout: Layout, table: str, segment: str) -> None:
        sizes = parquet.group_sizes(layout, table, segment)
        self.size, self._segment = sum(sizes), segment
        self._groups = (parquet.read_group(layout, table, segment, number) for number in range(len(sizes)))
        self._at = 0
        self._advance()

    def up_to(self, last: str, inputs: dict[str, str]) -> Iterator[parquet.Table]:
        """The next rows, as far as those of a trace, if `inputs` places them here."""
        while self._rows is not None:
            end = bisect_right(self._ids, last, self._at)
            current = pa.array(
                [inputs.get(key) == self._segment for key in self._ids[self._at : end]], pa.bool_()
            )
            yield self._rows.slice(self._at, end - self._at).filter(current)
            self._at = end
            if end < len(self._ids):
                return
            self._advance()

    def _advance(self) -> None:
        self._rows, self._at = next(self._groups, None), 0
        self._ids: list[str] = [] if self._rows is None else self._rows["trace_id"].to_pylist()
