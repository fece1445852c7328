"""Brings a store up to date, by moving what waits in its spool and inbox into it.

Recorders write only to the spool, and a collector's receivers only to the inbox. Whoever reads the store
next does this work.
"""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, NamedTuple

from ..config import limits
from ..errors import AgentReplayError, warn
from ..model.run import replay_id
from ..model.span import Span
from ..store.catalog.catalog import CatalogEntry
from ..store.errors import DamagedSegment, TooNew, Unavailable, Unreachable
from ..store.maintenance import file_erasure, merge_plan
from ..store.maintenance.unfinished_steps import log_overdue_steps
from ..store.segments.trace_version import TraceVersion
from ..store.store import Store
from ..store.writes import held_back, inbox, manifest, read_allowance, tails
from ..wire import files, spool
from ..wire.spool import reader as spool_reader

if TYPE_CHECKING:
    from ..store.writes.writer import Reviser

# Each batch becomes one segment. Its files stay open, and its spans in memory, until the segment commits.
_BATCH_FILES = 128
_BATCH_BYTES = 16 * limits.MIB


class _ClaimedFile(NamedTuple):
    """A spool file that this process has opened, with the spans that it read from it."""

    file: spool.SpoolFile
    spans: list[Span]


class _GrowingTraces:
    """Decides which of the long traces that are still growing one catch-up leaves as they are."""

    def __init__(self, store: Store, *, all_tails: bool, rationed: bool) -> None:
        self._layout, self._all_tails, self._rationed = store.layout, all_tails, rationed
        self._left_behind: list[str] = []

    def leaves(self, entry: CatalogEntry) -> bool:
        if not self._all_tails:
            return True
        if not self._rationed or read_allowance.spend(self._layout, entry.weight):
            return False
        self._left_behind.append(entry.run or entry.trace_id)
        return True

    def warn_if_behind(self) -> None:
        if self._left_behind:
            warn(
                f"The newest spans of {len(self._left_behind):,} long trace(s) are left out, since they are "
                "still growing and were read very often. They come in shortly, or at once with: "
                f"agent-replay show {replay_id(self._left_behind[0])}"
            )


@contextmanager
def current_store(home: str, *, create: bool = False, rationed: bool = False) -> Iterator[Store]:
    """Open a store and bring it up to date."""
    with Store(home, create=create) as store:
        catch_up(store, rationed=rationed)
        yield store


def catch_up(store: Store, *, quick: bool = False, rationed: bool = False) -> None:
    """Bring the store up to date. If it cannot be written, warn and leave the files waiting."""
    home = store.layout.home
    if not store.writable:
        in_inbox = len(inbox.waiting(store.layout)) + len(tails.waiting(store.layout))
        if waiting := len(spool.list_files(home)) + in_inbox:
            warn(
                f"{home} is read-only or its disk is full, so {waiting:,} newer recording(s) in its spool "
                "and inbox are left out."
            )
        return
    try:
        catch_up_or_raise(store, quick=quick, rationed=rationed)
    except Unreachable:  # not just a warning: a run that was left out would seem not to exist
        raise
    except (OSError, Unavailable, DamagedSegment, TooNew) as error:
        warn(f"The store could not be brought up to date, so the newest runs may be left out. {error}")


def catch_up_or_raise(
    store: Store, *, quick: bool = False, wait: bool = True, all_tails: bool = True, rationed: bool = False
) -> None:
    """Move the spool and the inbox into the store, finish pending erasures, and do any due maintenance.

    `quick` skips the maintenance and the spool files of replays. It is for `replay`, which leaves such a
    file each time and must not be slowed down by earlier ones. Without `wait`, inbox files that another
    collector is working on are left to it. Without `all_tails`, long traces that are still growing keep
    their tails, which no reader may do. `rationed` is for lists and queries, which people poll: such traces
    keep their tails, with a warning, while the `read_allowance` is used up.
    """
    pending_erasures = store.catalog.tombstones.pending()
    quick = quick and not pending_erasures  # an erasure must reach every spool file
    growing = _GrowingTraces(
        store, all_tails=all_tails or bool(pending_erasures), rationed=rationed and not pending_erasures
    )
    before = store.catalog.snapshot() if quick else None
    has_inbox_files = not inbox.is_empty(store.layout)  # each listing of a bucket is a request
    blocked: set[str] = set()
    if has_inbox_files:
        blocked = _retry_held_back(store, remind=wait, is_erasing=bool(pending_erasures))
    if _waiting_spool_files(store, quick=quick) or store.catalog.still_recording():
        with files.locked(store.layout.lock("spool")):
            _ingest_spool(store, blocked, growing, quick=quick)
    if has_inbox_files and inbox.waiting(store.layout):
        from ..store.writes.intake import drain_inbox

        drain_inbox(
            store, lambda: None if quick else _compact_if_due(store), wait=wait or bool(pending_erasures)
        )
    if has_inbox_files and (to_fold := _tails_to_fold(store, growing)):
        from ..store.writes.intake import fold_tails

        fold_tails(store, to_fold, wait=wait or bool(pending_erasures))
    growing.warn_if_behind()
    # This comes last, since another process may have held spans back while this one waited.
    if has_inbox_files and wait:
        held_back.remind(store.layout, held_back.files(store.layout))
    manifest.publish_if_due(store)
    if not quick or store.catalog.snapshot() != before:
        try:
            manifest.refresh_views(store.layout)
        except Unavailable as error:  # only other programs need the views
            warn(str(error))
    if pending_erasures:
        try:
            file_erasure.purge_files(store, pending_erasures, wait=False)
        except (DamagedSegment, TooNew) as error:
            warn(f"Some bytes of erased runs are still on disk. {error}")
    if not quick:
        # A bucket, or a large folder, is too slow to list on every pass of a collector.
        if not (store.in_collector and manifest.is_large(store)) and (wait or not store.layout.cluster):
            _warn_of_unknown_segments(store)
        log_overdue_steps(store)
        _compact_if_due(store)


def _retry_held_back(store: Store, *, remind: bool, is_erasing: bool) -> set[str]:
    """Store what was held back if its obstacle may be gone. Return the traces that are still blocked."""
    if not held_back.sizes(store.layout):
        return set()
    with store.locked("held"):
        held_back.retry_unread(store.layout, remind=remind, at_once=is_erasing)
        if due := held_back.due(store, held_back.files(store.layout)):
            from ..store.writes.intake import retry_held

            retry_held(store, due)
    return {file.trace_id for file in held_back.files(store.layout)}


def _tails_to_fold(store: Store, growing: _GrowingTraces) -> dict[str, list[tails.Tail]]:
    by_trace = tails.to_fold(store.layout, everything=True)
    not_due = [trace_id for trace_id, found in by_trace.items() if not tails.are_due(found)]
    for entry in store.catalog.entries(not_due):
        if growing.leaves(entry):
            del by_trace[entry.trace_id]
    return by_trace


def _waiting_spool_files(store: Store, *, quick: bool) -> list[str]:
    paths = spool.list_files(store.layout.home)
    return [path for path in paths if not (quick and path.endswith(spool.REPLAY_SUFFIX))]


def _ingest_spool(store: Store, blocked: set[str], growing: _GrowingTraces, *, quick: bool) -> None:
    """Write the spool files to the store in batches, except those of the `blocked` traces.

    The caller holds the spool lock.
    """
    recording = {os.path.basename(entry.spool_file or ""): entry for entry in store.catalog.still_recording()}

    def may_skip(file: spool.SpoolFile) -> bool:
        if not (file.live and (entry := recording.get(os.path.basename(file.path)))):
            return False
        return file.size == entry.spool_bytes or (
            tails.recording_may_wait(entry, file.path, file.size) and growing.leaves(entry)
        )

    paths = [
        path
        for path in reversed(_waiting_spool_files(store, quick=quick))
        if os.path.basename(path).partition(".")[0] not in blocked
    ]
    while paths:
        with ExitStack() as claims:
            batch: dict[str, _ClaimedFile] = {}
            size = 0
            while paths and len(batch) < _BATCH_FILES and size < _BATCH_BYTES:
                if claimed := _claim_and_read(paths.pop(), claims, may_skip):
                    batch[claimed.file.path] = claimed
                    size += claimed.file.size
            _commit_batch(store, list(batch.values()))
    folder = spool.folder(store.layout.home)
    abandoned = [
        entry.trace_id
        for entry in store.catalog.still_recording()
        if entry.trace_id not in blocked
        and not os.path.exists(os.path.join(folder, os.path.basename(entry.spool_file or "")))
    ]
    if abandoned:  # their spool files were deleted, so they can gain no more spans
        _rewrite_unblocked(
            store, abandoned, lambda _, old: TraceVersion(old.spans, old.entry.trusted) if old else None
        )


def _claim_and_read(
    path: str, claims: ExitStack, may_skip: Callable[[spool.SpoolFile], bool]
) -> _ClaimedFile | None:
    """Read a spool file, or return None if it is unreadable or may be skipped.

    The file stays claimed until `claims` is closed, so that a finished file cannot gain spans before it is
    removed.
    """
    with ExitStack() as claim:
        try:
            file = claim.enter_context(spool.claim(path))
            if file is None or may_skip(file):
                return None
            spans = spool_reader.read(path, live=file.live, on_damage=warn)
        except FileNotFoundError:
            return None
        except (OSError, AgentReplayError) as error:
            warn(f"A recording is left out. {error}")
            return None
        claims.push(claim.pop_all())
    return _ClaimedFile(file, spans)


def _commit_batch(store: Store, batch: list[_ClaimedFile]) -> None:
    """Store the spans, and then remove the files that are no longer being written."""
    traces: dict[str, dict[str, Span]] = {}
    live: dict[str, tuple[str, int]] = {}
    for file, spans in batch:
        for span in spans:
            traces.setdefault(span.trace_id, {})[span.span_id] = span
            if file.live:
                live[span.trace_id] = (store.catalog.spool_name(os.path.basename(file.path)), file.size)
    blocked: set[str] = set()
    if traces:
        from ..store.writes.writer import merge_trusted_spans

        blocked = _rewrite_unblocked(
            store,
            traces,
            lambda trace_id, stored: merge_trusted_spans(
                list(traces[trace_id].values()), stored, live.get(trace_id), store.catalog.machine
            ),
            traces,
        )
    for file, spans in batch:
        if not file.live and blocked.isdisjoint(span.trace_id for span in spans):
            file.remove()


def _rewrite_unblocked(
    store: Store, trace_ids: Collection[str], reviser: "Reviser", alertable: Collection[str] = ()
) -> set[str]:
    """Rewrite the traces that can be written. Mark the others as held back, and return them.

    Their spans stay in the spool, since they would lose their trust anywhere else.
    """
    from ..store.writes.writer import rewrite_traces

    blocked = held_back.write_unblocked(
        store, trace_ids, lambda group: rewrite_traces(store, group, reviser, alertable)
    )
    held_back.hold(store, blocked, {}, ())
    return set(blocked)


def _warn_of_unknown_segments(store: Store) -> None:
    if unknown := manifest.unknown_segments(store):
        warn(
            f"{len(unknown):,} segment(s) in {store.layout.root} are not in its catalog, so their runs are "
            "left out. `agent-replay compact --rebuild` takes them in."
        )


def _compact_if_due(store: Store) -> None:
    if merge_plan.is_due(store.catalog):
        with store.locked("compactor", wait=False) as got_lock:
            if got_lock:
                from ..store.maintenance.compaction import compact

                try:
                    compact(store)
                except (DamagedSegment, TooNew) as error:
                    warn(f"A segment was left out of compaction. {error}")
