"""Derives everything again from the spans: runs, steps, messages, costs, and a lost catalog."""

import math
import os
from contextlib import suppress
from itertools import chain, groupby

from ...config import limits
from ...errors import warn
from ...wire import files
from ..alerts.webhooks import Webhooks
from ..audit.user_actions import drop_lost_segment
from ..catalog.catalog import CatalogEntry, SegmentState
from ..errors import CatalogLost
from ..layout import Layout, new_segment_name
from ..segments import parquet
from ..store import Store
from ..writes import manifest
from ..writes.writer import merge_untrusted_spans, rewrite_traces, unchanged
from . import file_erasure, ledger
from .work_parts import TaskRunner, run_sequentially

_PART_BYTES = 8 * limits.MIB

RebuildPeriod = tuple[int, int]
"""A start and an end in nanoseconds since the epoch. The end is excluded."""

ALL_TIME: RebuildPeriod = (-(2**63), 2**63 - 1)


def rebuild(home: str, period: RebuildPeriod = ALL_TIME, spread: TaskRunner = run_sequentially) -> None:
    """Rebuild the traces that started in a period. A lost or damaged catalog is replaced first."""
    try:
        _rebuild(home, period, spread)
    except CatalogLost:
        _set_aside(Layout(home))
        _rebuild(home, period, spread)


def derive_again(store: Store, trace_ids: list[str]) -> None:
    """Recompute the derived rows of some traces. This is one task of a rebuild."""
    rewrite_traces(store, trace_ids, unchanged)


def _set_aside(layout: Layout) -> None:
    """Rename a damaged catalog. It is never deleted, since the spans cannot bring its audit log back."""
    backup = f"{layout.catalog}.damaged-{new_segment_name()}"
    files.remove(layout.catalog + "-shm")
    for suffix in "-wal", "":
        with suppress(FileNotFoundError):
            os.replace(layout.catalog + suffix, backup + suffix)
    warn(f"A new audit log was started. What is left of the old one is in {backup}.")


def _rebuild(home: str, period: RebuildPeriod, spread: TaskRunner) -> None:
    with Store(home, create=True, recovering=True) as store:
        with file_erasure.exclusive_lock(store):
            ledger.restore(store)
        for segment in store.catalog.segments(SegmentState.LIVE):
            path = store.layout.file("spans", segment)
            if not store.layout.objects.exists(path) and (lost := drop_lost_segment(store, segment)):
                warn(f"{path} is gone, and with it {lost:,} trace(s).")
        # The work is listed by trace and not by segment, since a compaction may move traces meanwhile.
        spread(store, derive_again, _split_work(store, period))
        if unknown := manifest.unknown_segments(store):
            # Go newest first, because the first finished version of a span is the one that stays.
            for segment in reversed(unknown):
                _import_segment(store, segment)
            warn(
                "The catalog had no record of some runs, so they now count as imported, and the audit log "
                "has only what their spans say. "
                "To replay one, give its command: agent-replay replay RUN -- COMMAND"
            )
        Webhooks(store).warn_if_lost()
        files.remove(store.layout.views_stamp)
        manifest.publish(store)


def _split_work(store: Store, period: RebuildPeriod) -> list[list[str]]:
    """Split the work into lists of trace ids.

    Each list is a range of ids in one segment, so it covers a short time and few row groups.
    """
    sizes, parts = store.catalog.segments(SegmentState.LIVE), []
    entries = sorted(
        store.catalog.started_between(*period), key=lambda entry: (entry.segment, _run_id(entry))
    )
    for segment, segment_entries in groupby(entries, lambda entry: entry.segment):
        # The traces of a stitched run stay together, or their parts would conflict.
        runs = [[entry.trace_id for entry in run] for _, run in groupby(segment_entries, _run_id)]
        part_count = max(1, round(sizes.get(segment, 0) / _PART_BYTES))
        stride = math.ceil(len(runs) / part_count)
        parts += [list(chain(*runs[start : start + stride])) for start in range(0, len(runs), stride)]
    return parts


def _run_id(entry: CatalogEntry) -> str:
    return entry.run or entry.trace_id


def _import_segment(store: Store, segment: str) -> None:
    """Store the spans of a segment that the catalog does not know as untrusted, then delete that segment."""
    traces = parquet.read_spans(store.layout, segment, parquet.trace_ids(store.layout, segment))
    rewrite_traces(store, traces, lambda trace_id, stored: merge_untrusted_spans(traces[trace_id], stored))
    manifest.remove_files(store.layout, segment)
