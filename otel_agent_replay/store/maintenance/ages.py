"""Reads two facts that retention needs and the catalog lacks: a trace's agent, and its last activity."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...errors import warn
from ...wire import annotations
from ..catalog.catalog import CatalogEntry
from ..errors import Conflict, DamagedSegment
from ..segments import parquet, periods
from ..store import Store

# The names of annotation spans. They are added after a run, and do not make it younger.
_ANNOTATION_NAMES = {f"agent_replay.{kind}" for kind in annotations.KINDS}


@dataclass(slots=True)
class Age:
    """When a trace was last active, and whether any of its spans never ended."""

    last_ns: int
    unfinished: bool = False


def agents_of(store: Store, entries: Iterable[CatalogEntry]) -> dict[str, str | None]:
    """Return each trace's agent, or None if it is not a run. A trace whose file is damaged is left out."""
    result: dict[str, str | None] = {}
    for segment, segment_entries in _by_segment(entries).items():
        if columns := _read_columns(store, "runs", segment, ["trace_id", "agent"]):
            agents = dict(zip(*columns, strict=True))
            result |= {entry.trace_id: agents.get(entry.trace_id) for entry in segment_entries}
    return result


def ages_of(store: Store, entries: Iterable[CatalogEntry]) -> dict[str, Age]:
    """Return each trace's age. For one whose file is damaged, its start counts as its last activity.

    Times that are far in the future are ignored, or a wrong clock would keep a trace from ever expiring.
    """
    plausible_ns = periods.latest_plausible_ns()
    result: dict[str, Age] = {}
    for segment, segment_entries in _by_segment(entries).items():
        ages = {entry.trace_id: Age(entry.started_ns) for entry in segment_entries}
        columns = _read_columns(store, "spans", segment, ["trace_id", "name", "start_ns", "end_ns"])
        for trace_id, name, start_ns, end_ns in zip(*columns, strict=True):
            if (age := ages.get(trace_id)) and name not in _ANNOTATION_NAMES:
                age.last_ns = max(
                    [age.last_ns, *(each for each in (start_ns, end_ns or 0) if each <= plausible_ns)]
                )
                age.unfinished |= end_ns is None
        result |= ages
    return result


def _by_segment(entries: Iterable[CatalogEntry]) -> dict[str, list[CatalogEntry]]:
    grouped: dict[str, list[CatalogEntry]] = {}
    for entry in entries:
        grouped.setdefault(entry.segment, []).append(entry)
    return grouped


def _read_columns(store: Store, table: str, segment: str, columns: list[str]) -> list[list[Any]]:
    """Return the values of some columns of a file. If the file is damaged, warn and return none."""
    try:
        data = parquet.read(store.layout, table, segment, columns)
    except DamagedSegment as error:
        if not store.catalog.entries_in(segment):  # a compaction has moved its traces
            raise Conflict from None
        warn(str(error))
        return []
    return [data[name].to_pylist() for name in columns]
