"""Takes the spool and the inbox into the store. Recorders and receivers write only those."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..config import limits
from ..errors import AgentReplayError, warn
from ..model.span import Span
from ..store.audit.unfinished_steps import settle
from ..store.errors import DamagedSegment, Unavailable, Unreachable
from ..store.maintenance import file_erasure, merge_plan
from ..store.store import Store
from ..store.writes import inbox, manifest
from ..wire import files, spool
from ..wire.spool import reader as spool_reader

# A batch becomes one segment. Its files stay open, and its spans in memory, until that commits.
_BATCH_FILES = 128
_BATCH_BYTES = 16 * limits.MIB


@contextmanager
def current_store(home: str, *, create: bool = False) -> Iterator[Store]:
    with Store(home, create=create) as store:
        catch_up(store)
        yield store


def catch_up(store: Store, *, quick: bool = False) -> None:
    """If the store cannot be written, warn and leave the spool waiting."""
    home = store.layout.home
    if not store.writable:
        if waiting := len(spool.waiting(home)) + len(inbox.waiting(store.layout)):
            warn(
                f"{home} is read-only, so {waiting:,} newer recording(s) in its spool and inbox are left out."
            )
        return
    try:
        catch_up_or_raise(store, quick=quick)
    except Unreachable:  # a run that is missing from the answer would seem not to exist
        raise
    except (OSError, Unavailable, DamagedSegment) as error:
        warn(f"The store could not be brought up to date, so the newest runs may be left out. {error}")


def catch_up_or_raise(store: Store, *, quick: bool = False, wait: bool = True) -> None:
    """`quick` is for replay, which leaves a spool file each time and should not pay for those of
    earlier replays, nor for upkeep. Without `wait`, what another collector is taking in is left to it.
    """
    erased = store.catalog.tombstones.pending()
    quick = quick and not erased
    before = store.catalog.snapshot()
    if _waiting(store, quick) or store.catalog.still_recording():
        with files.locked(store.layout.lock("spool")):
            _take_in(store, quick)
    if inbox.waiting(store.layout):
        from ..store.writes.intake import take_inbox

        take_inbox(store, lambda: None if quick else _merge_if_due(store), wait=wait or bool(erased))
    manifest.publish(store)
    if not quick or store.catalog.snapshot() != before:
        manifest.refresh_views(store.layout)
    if erased:
        file_erasure.finish(store, erased, wait=False)
    if not quick:
        if wait or not store.layout.cluster:  # listing a bucket is too slow for each of a collector's passes
            _warn_of_strays(store)
        settle(store)
        _merge_if_due(store)


def _waiting(store: Store, quick: bool) -> list[str]:
    paths = spool.waiting(store.layout.home)
    return [path for path in paths if not (quick and path.endswith(spool.REPLAY_SUFFIX))]


def _take_in(store: Store, quick: bool) -> None:
    recording = store.catalog.still_recording()
    taken = {(os.path.basename(entry.spool_file or ""), entry.spool_bytes) for entry in recording}
    paths = _waiting(store, quick)[::-1]
    while paths:
        with ExitStack() as claims:
            batch: dict[str, tuple[spool.SpoolFile, list[Span]]] = {}
            size = 0
            while paths and len(batch) < _BATCH_FILES and size < _BATCH_BYTES:
                if found := _claim(paths.pop(), claims, taken):
                    batch[found[0].path] = found
                    size += found[0].size
            _commit(store, list(batch.values()))
    folder = spool.folder(store.layout.home)
    abandoned = [
        entry.trace_id
        for entry in store.catalog.still_recording()
        if not os.path.exists(os.path.join(folder, os.path.basename(entry.spool_file or "")))
    ]
    if abandoned:  # someone deleted the file, so what was taken in is all there will be
        from ..store.writes.writer import TraceVersion, revise

        revise(store, abandoned, lambda _, old: TraceVersion(old.spans, old.entry.trusted) if old else None)


def _claim(
    path: str, claims: ExitStack, taken: set[tuple[str, int | None]]
) -> tuple[spool.SpoolFile, list[Span]] | None:
    """Read a file that has news. If it is final, `claims` keeps it so."""
    with ExitStack() as claim:
        try:
            file = claim.enter_context(spool.claim(path))
            if file is None or (file.live and (os.path.basename(path), file.size) in taken):
                return None
            spans = spool_reader.read(path, live=file.live, on_damage=warn)
        except FileNotFoundError:
            return None
        except (OSError, AgentReplayError) as error:
            warn(f"A recording is left out. {error}")
            return None
        claims.push(claim.pop_all())
    return file, spans


def _commit(store: Store, batch: list[tuple[spool.SpoolFile, list[Span]]]) -> None:
    traces: dict[str, dict[str, Span]] = {}
    live: dict[str, tuple[str, int]] = {}
    for file, spans in batch:
        for span in spans:
            traces.setdefault(span.trace_id, {})[span.span_id] = span
            if file.live:
                live[span.trace_id] = (store.catalog.spool_name(os.path.basename(file.path)), file.size)
    if traces:
        from ..store.writes.writer import from_spool, revise

        revise(
            store,
            traces,
            lambda key, stored: from_spool(
                list(traces[key].values()), stored, live.get(key), store.catalog.machine
            ),
            traces,
        )
    for file, _ in batch:
        if not file.live:
            file.remove()


def _warn_of_strays(store: Store) -> None:
    if strays := manifest.strays(store):
        warn(
            f"{len(strays):,} segment(s) in {store.layout.root} are not in its catalog, so their runs are "
            "left out. `agent-replay compact --rebuild` takes them in."
        )


def _merge_if_due(store: Store) -> None:
    if merge_plan.is_due(store.catalog):
        with store.locked("compactor", wait=False) as first:
            if first:
                from ..store.maintenance.compaction import compact

                compact(store)
