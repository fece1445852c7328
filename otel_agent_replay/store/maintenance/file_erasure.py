"""Removes erased traces from the store's files.

An erasure takes effect in one transaction, `Catalog.erase`, after which no reader sees the traces. Each
step here can be repeated, so the next process finishes an erasure that was interrupted.
"""

import os
import re
import shutil
import time
from contextlib import AbstractContextManager, suppress

from ...config import limits
from ...errors import warn
from ...wire import files, spool
from ...wire.home import journal_folder
from ...wire.spool import outbox
from ..alerts.deliveries import Deliveries
from ..objects.local import ListedObject, Objects
from ..segments.periods import DAY_NS
from ..store import Store
from ..writes import manifest
from . import ledger
from .work_parts import run_sequentially

_ABANDONED_SECONDS = 5
_TRACE_ID = re.compile("[0-9a-f]{32}")


def exclusive_lock(store: Store) -> AbstractContextManager[bool]:
    """Hold the erasure lock exclusively, which keeps every writer of traces out."""
    return store.locked(manifest.ERASURE_LOCK)


def purge_files(store: Store, pending: list[str], *, wait: bool) -> None:
    """Remove the `pending` traces from every file. With `wait` off, do nothing if another process is at it.

    `pending` must have been read before the spool and inbox were last drained, since draining is what
    discards these traces' spans there.
    """
    from .compaction import merge  # Arrow is slow to import

    with store.locked("clearing", wait=wait) as has_lock:
        if not has_lock or not (erased := set(pending).intersection(store.catalog.tombstones.pending())):
            return
        ledger.record_erased(store, erased)
        manifest.publish(store)
        _clear_side_files(store, erased)
        Deliveries(store).forget(erased)
        run_sequentially(store, merge, [[name] for name in store.catalog.tombstones.segments_to_rewrite()])
        # A compaction that began before the erasure, or was killed, has an uncommitted copy of the rows.
        # Wait for running writers, then delete such copies.
        with store.locked(manifest.WRITERS_LOCK):
            manifest.clear_uncommitted(store)
        manifest.publish(store)
        store.database.empty_log()
        store.catalog.tombstones.mark_purged(erased)
    if store.layout.objects.keeps_versions(store.layout.root):
        warn(
            f"The bucket of {store.layout.root} has versioning, so it still holds earlier versions of what "
            "was erased. A lifecycle rule that expires noncurrent versions removes them."
        )


def expire_leftovers(store: Store, damaged_before_ns: int | None) -> None:
    """Delete the old ties of erased traces, and damaged inbox files from before the given time."""
    store.catalog.tombstones.expire_ties(time.time_ns() - limits.ERASED_TIES_DAYS * DAY_NS)
    if damaged_before_ns:
        store.layout.objects.remove(
            file.path
            for file in store.layout.objects.listing(store.layout.inbox)
            if file.path.endswith(".damaged") and file.changed_ns < damaged_before_ns
        )


def _clear_side_files(store: Store, erased: set[str]) -> None:
    """Delete the inbox, spool, proof and journal files of erased traces, and any that are damaged."""
    layout, local = store.layout, Objects()
    # A tail or a held file has its trace in its name, so it is found even if it cannot be opened.
    layout.objects.remove(
        file.path
        for file in layout.objects.listing(layout.inbox)
        if _is_damaged(file) or not erased.isdisjoint(_TRACE_ID.findall(os.path.basename(file.path)))
    )
    for file in local.listing(spool.folder(layout.home)):
        if _is_damaged(file):
            files.remove(file.path)
        elif os.path.basename(file.path).partition(".")[0] in erased:
            files.remove(file.path)
            outbox.forget(file.path)
    for file in local.listing(os.path.join(layout.home, "proofs")):
        trace_id, has_trace_id, _ = os.path.basename(file.path).partition("-")
        if trace_id in erased or not has_trace_id:
            files.remove(file.path)
    if os.path.isdir(journal := journal_folder(layout.home)):
        for trace_id in erased.intersection(os.listdir(journal)):
            with suppress(FileNotFoundError):  # the command that wrote it may have just finished
                shutil.rmtree(journal_folder(layout.home, trace_id))


def _is_damaged(file: ListedObject) -> bool:
    """True for a damaged file or an abandoned half-written one, which could hold any trace's spans."""
    is_stale = file.changed_ns < time.time_ns() - _ABANDONED_SECONDS * 10**9
    return file.path.endswith(".damaged") or (file.path.endswith(files.PARTIAL) and is_stale)
