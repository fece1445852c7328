"""When traces were last active, and whose they are. The catalog knows neither."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...errors import warn
from ...wire import annotations
from ..catalog.catalog import CatalogEntry
from ..errors import Conflict, DamagedSegment
from ..segments import parquet
from ..store import Store

# What is said about a run afterwards does not make it younger.
_AFTERWARDS = {f"agent_replay.{kind}" for kind in annotations.KINDS}


@dataclass(slots=True)
class Age:
    last_ns: int
    unfinished: bool = False


def agents_of(store: Store, entries: Iterable[CatalogEntry]) -> dict[str, str | None]:
    """None for a trace that is no run. One whose file is damaged is left out."""
    found: dict[str, str | None] = {}
    for segment, held in _by_segment(entries).items():
        if columns := _columns(store, "runs", segment, ["trace_id", "agent"]):
            agents = dict(zip(*columns, strict=True))
            found |= {entry.trace_id: agents.get(entry.trace_id) for entry in held}
    return found


def ages_of(store: Store, entries: Iterable[CatalogEntry]) -> dict[str, Age]:
    """A trace whose file is damaged is as old as its start."""
    found: dict[str, Age] = {}
    for segment, held in _by_segment(entries).items():
        ages = {entry.trace_id: Age(entry.started_ns) for entry in held}
        columns = _columns(store, "spans", segment, ["trace_id", "name", "start_ns", "end_ns"])
        for trace_id, name, start_ns, end_ns in zip(*columns, strict=True):
            if (age := ages.get(trace_id)) and name not in _AFTERWARDS:
                age.last_ns = max(age.last_ns, start_ns, end_ns or 0)
                age.unfinished |= end_ns is None
        found |= ages
    return found


def _by_segment(entries: Iterable[CatalogEntry]) -> dict[str, list[CatalogEntry]]:
    found: dict[str, list[CatalogEntry]] = {}
    for entry in entries:
        found.setdefault(entry.segment, []).append(entry)
    return found


def _columns(store: Store, table: str, segment: str, columns: list[str]) -> list[list[Any]]:
    try:
        read = parquet.read(store.layout, table, segment, columns)
    except DamagedSegment as error:
        if not store.catalog.held_in(segment):  # a compaction has moved its traces
            raise Conflict from None
        warn(str(error))
        return []
    return [read[name].to_pylist() for name in columns]
