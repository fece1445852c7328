"""Derives everything again from the spans: runs, steps, messages, costs, and a lost catalog."""

import os
from contextlib import suppress
from itertools import chain, groupby

from ...config import limits
from ...errors import warn
from ...wire import files
from ..alerts.webhooks import Webhooks
from ..audit.user_actions import give_up
from ..catalog.catalog import SegmentState
from ..errors import CatalogLost
from ..layout import Layout, new_segment_name
from ..segments import parquet
from ..store import Store
from ..writes import manifest
from ..writes.writer import from_outside, revise, unchanged
from . import file_erasure, ledger
from .work_parts import Spread, in_turn

_PART_BYTES = 8 * limits.MIB

Period = tuple[int, int]
"""Nanoseconds since the epoch, up to but not including the second."""

ALWAYS: Period = (-(2**63), 2**63 - 1)


def rebuild(home: str, period: Period = ALWAYS, spread: Spread = in_turn) -> None:
    """Only the traces that started in the period are derived again."""
    try:
        _rebuild(home, period, spread)
    except CatalogLost:
        _set_aside(Layout(home))
        _rebuild(home, period, spread)


def derive_again(store: Store, trace_ids: list[str]) -> None:
    revise(store, trace_ids, unchanged)


def _set_aside(layout: Layout) -> None:
    """The spans cannot bring the audit log back, so what is left of it is never deleted."""
    kept = f"{layout.catalog}.damaged-{new_segment_name()}"
    files.remove(layout.catalog + "-shm")
    for suffix in "-wal", "":
        with suppress(FileNotFoundError):
            os.replace(layout.catalog + suffix, kept + suffix)
    warn(f"The audit log begins anew. What is left of the old one is in {kept}.")


def _rebuild(home: str, period: Period, spread: Spread) -> None:
    with Store(home, create=True, recovering=True) as store:
        with file_erasure.exclusively(store):
            ledger.restore(store)
        for segment in store.catalog.segments(SegmentState.LIVE):
            path = store.layout.file("spans", segment)
            if not store.layout.objects.exists(path) and (lost := give_up(store, segment)):
                warn(f"{path} is gone, and with it {lost:,} trace(s).")
        # Traces are listed first, since a compaction may move them while this goes on.
        spread(store, derive_again, _parts(store, period))
        if strays := manifest.strays(store):
            for segment in reversed(strays):  # newest first, since a finished span is never replaced
                _adopt(store, segment)
            warn(
                "The catalog had no record of some runs, so they now count as imported, and the audit log "
                "has only what their spans say. "
                "To replay one, give its command: agent-replay replay RUN -- COMMAND"
            )
        Webhooks(store).warn_if_lost()
        files.remove(store.layout.views_stamp)
        manifest.publish(store)


def _parts(store: Store, period: Period) -> list[list[str]]:
    """Each is a range of trace ids in one segment, and so in one stretch of time and few row groups."""
    sizes, parts = store.catalog.segments(SegmentState.LIVE), []
    entries = sorted(store.catalog.started_between(*period), key=lambda e: (e.segment, e.run or e.trace_id))
    for segment, held in groupby(entries, lambda entry: entry.segment):
        # The traces of a stitched run stay together, or their parts would conflict.
        runs = [[e.trace_id for e in run] for _, run in groupby(held, lambda e: e.run or e.trace_id)]
        stride = -(-len(runs) // max(1, round(sizes.get(segment, 0) / _PART_BYTES)))
        parts += [list(chain(*runs[at : at + stride])) for at in range(0, len(runs), stride)]
    return parts


def _adopt(store: Store, segment: str) -> None:
    traces = parquet.read_spans(store.layout, segment, parquet.trace_ids(store.layout, segment))
    revise(store, traces, lambda trace_id, stored: from_outside(traces[trace_id], stored))
    manifest.remove_files(store.layout, segment)
