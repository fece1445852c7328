"""Compacts or rebuilds the store on request."""

import os
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime

from .. import config
from ..backend.catch_up import catch_up
from ..errors import warn
from ..store.access.tokens import Tokens, current_mark
from ..store.catalog.catalog import LIVE
from ..store.maintenance import compaction, store_rebuild
from ..store.maintenance.work_parts import Spread, in_turn
from ..store.store import Store


@dataclass(slots=True)
class CompactionResult:
    home: str
    segments_before: int
    segments: int
    size: int


def compact(
    *,
    rebuild: bool = False,
    since: datetime | None = None,
    until: datetime | None = None,
    spread: Spread | None = None,
) -> CompactionResult | None:
    """None if there is no store. With `spread`, the parts are done elsewhere."""
    home = config.home()
    if not (os.path.exists(home) or config.cluster()):
        return None
    if rebuild:
        store_rebuild.rebuild(home, _period(since, until), spread or in_turn)
    with Store(home, create=True) as store, store.locked("compactor") if spread else nullcontext():
        catch_up(store)  # which leaves the merging to whoever has that lock
        if rebuild and current_mark(store.layout) is not None and not Tokens(store.database).all():
            warn(
                "The tokens went with the old catalog, so the collector refuses everyone. "
                "Make new ones: agent-replay token create --role ROLE"
            )
        before = len(store.catalog.segments(LIVE))
        compaction.compact(store, spread or in_turn)
        after = len(store.catalog.segments(LIVE))
        layout = store.layout
        size = (
            sum(each.size for each in layout.objects.listing(layout.root)) if layout.cluster else _size(home)
        )
    return CompactionResult(layout.root, before, after, size)


def _period(since: datetime | None, until: datetime | None) -> store_rebuild.Period:
    first, last = store_rebuild.ALWAYS

    def within(time: datetime) -> int:
        return max(first, min(last, round(time.timestamp() * 10**6) * 1000))

    return within(since) if since else first, within(until) if until else last


def _size(home: str) -> int:
    total = 0
    for folder, _, names in os.walk(home):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.path.getsize(os.path.join(folder, name))
    return total
