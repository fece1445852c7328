"""Compacts or rebuilds the store on request."""

import os
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime

from .. import config
from ..backend.catch_up import catch_up
from ..errors import warn
from ..store.access.tokens import Tokens, read_tokens_flag
from ..store.catalog.catalog import SegmentState
from ..store.maintenance import compaction, store_rebuild
from ..store.maintenance.work_parts import TaskRunner, run_sequentially
from ..store.store import Store


@dataclass(slots=True)
class CompactionResult:
    """The state of the store after compaction."""

    location: str  # the store's folder or bucket
    segments_before: int
    segments: int
    size: int  # in bytes


def compact(
    *,
    rebuild: bool = False,
    since: datetime | None = None,
    until: datetime | None = None,
    spread: TaskRunner | None = None,
) -> CompactionResult | None:
    """Merge the store's small segments, or return None if there is no store.

    With `rebuild`, the runs between `since` and `until` are first derived again from their spans. `spread`
    runs the parts of the work on other machines.
    """
    home = config.home()
    if not (os.path.exists(home) or config.cluster()):
        return None
    if rebuild:
        store_rebuild.rebuild(home, _rebuild_period(since, until), spread or run_sequentially)
    with Store(home, create=True) as store, store.locked("compactor") if spread else nullcontext():
        catch_up(store)  # it skips its own compaction while the "compactor" lock is held
        if rebuild and read_tokens_flag(store.layout) is not None and not Tokens(store.database).all():
            warn(
                "The tokens were lost with the old catalog, so the collector refuses everyone. "
                "Make new ones: agent-replay token create --role ROLE"
            )
        before = len(store.catalog.segments(SegmentState.LIVE))
        compaction.compact(store, spread or run_sequentially)
        after = len(store.catalog.segments(SegmentState.LIVE))
        layout = store.layout
        if layout.cluster:
            size = sum(each.size for each in layout.objects.listing(layout.root))
        else:
            size = _folder_size(home)
    return CompactionResult(layout.root, segments_before=before, segments=after, size=size)


def _rebuild_period(since: datetime | None, until: datetime | None) -> store_rebuild.RebuildPeriod:
    first, last = store_rebuild.ALL_TIME

    def clamped_ns(time: datetime) -> int:
        return max(first, min(last, round(time.timestamp() * 10**6) * 1000))

    return clamped_ns(since) if since else first, clamped_ns(until) if until else last


def _folder_size(home: str) -> int:
    total = 0
    for folder, _, names in os.walk(home):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.path.getsize(os.path.join(folder, name))
    return total
