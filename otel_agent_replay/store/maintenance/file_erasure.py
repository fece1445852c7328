"""Clears the files of erased traces. Each step can be repeated, so whoever comes next finishes the job.

An erasure is decided by one transaction, `Catalog.bury`. From then on no reader sees its traces.
"""

import os
import time
from contextlib import AbstractContextManager

from ...config import limits
from ...errors import warn
from ...wire import files, spool
from ...wire.spool import outbox
from ..alerts.deliveries import Deliveries
from ..errors import DamagedSegment
from ..objects.local import ListedObject, Objects
from ..store import Store
from ..writes import manifest
from . import ledger

_ABANDONED_SECONDS = 5


def exclusively(store: Store) -> AbstractContextManager[bool]:
    return store.locked(manifest.ERASURE_LOCK)


def finish(store: Store, pending: list[str], *, wait: bool) -> None:
    """`pending` must have been read before the spool and inbox were last taken in, which drops its spans."""
    from .compaction import rewrite  # Arrow is slow to import

    with store.locked("clearing", wait=wait) as alone:
        if not alone or not (left := set(pending).intersection(store.catalog.tombstones.pending())):
            return
        ledger.note_erased(store, left)
        manifest.publish(store)
        _clear_side_files(store, left)
        Deliveries(store).forget(left)
        damage = None
        for segment in store.catalog.tombstones.segments_to_rewrite():
            try:
                rewrite(store, segment)
            except DamagedSegment as error:  # which must not keep the other segments waiting
                damage = error
        if damage:
            raise damage
        # A compaction that began before the erasure, or was killed, has a copy that it will never commit.
        with store.locked(manifest.WRITERS):
            manifest.clear_uncommitted(store)
        manifest.publish(store)
        store.database.empty_log()
        store.catalog.tombstones.settle(left)
    if store.layout.objects.keeps_versions(store.layout.root):
        warn(
            f"The bucket of {store.layout.root} has versioning, so it still holds earlier versions of what "
            "was erased. A lifecycle rule that expires noncurrent versions removes them."
        )


def tidy(store: Store, unreadable_before_ns: int | None) -> None:
    """What expires without being a trace: the ties of erased traces, and damaged inbox files."""
    store.catalog.tombstones.untie(time.time_ns() - limits.ERASED_TIES_DAYS * 86_400 * 10**9)
    if unreadable_before_ns:
        store.layout.objects.remove(
            each.path
            for each in store.layout.objects.listing(store.layout.inbox)
            if each.path.endswith(".damaged") and each.changed_ns < unreadable_before_ns
        )


def _clear_side_files(store: Store, erased: set[str]) -> None:
    layout, local = store.layout, Objects()
    layout.objects.remove(each.path for each in layout.objects.listing(layout.inbox) if _is_unreadable(each))
    for each in local.listing(spool.folder(layout.home)):
        if _is_unreadable(each):
            files.remove(each.path)
        elif os.path.basename(each.path).partition(".")[0] in erased:
            files.remove(each.path)
            outbox.forget(each.path)
    for each in local.listing(os.path.join(layout.home, "proofs")):
        trace_id, is_named, _ = os.path.basename(each.path).partition("-")
        if trace_id in erased or not is_named:
            files.remove(each.path)


def _is_unreadable(file: ListedObject) -> bool:
    """Nobody can tell whose spans a damaged or half-written file holds."""
    is_stale = file.changed_ns < time.time_ns() - _ABANDONED_SECONDS * 10**9
    return file.path.endswith(".damaged") or (file.path.endswith(files.PARTIAL) and is_stale)
