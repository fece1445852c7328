"""`copy`: makes a new store with the same runs. This is how a store gets a key or moves to a bucket."""

import os
import shutil
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from .. import config
from ..backend.catch_up import catch_up_or_raise
from ..errors import AgentReplayError
from ..store import temporary
from ..store.catalog.catalog import EMBEDDED_MACHINE
from ..store.errors import DamagedSegment, EncryptionMismatch
from ..store.layout import Layout, override_cluster
from ..store.maintenance import store_copy
from ..store.store import MACHINE_ID_FILE, Store, machine_number
from ..store.writes import held_back, inbox, tails
from ..wire import files, spool, store_key
from ..wire.encryption import Key
from ..wire.spool import reader as spool_reader
from ..wire.spool.lines import LineCodec
from .copy_marks import claim_destination

_MAX_TRIES = 3
# The prefixes of the names that belong in a store's folder.
_STORE_FILES = (
    *("holds.json", "erased.txt", "tokens.required", "webhooks.active", "redaction.salt", MACHINE_ID_FILE),
    *("spool", "inbox", "segments", "locks", "proofs", "catalog.sqlite", "manifest.jsonl", "traces."),
    *("discovered.json", "journal", store_key.MARKER),
)


@dataclass(slots=True)
class CopyResult:
    """What was copied, and where."""

    source: str
    destination: str
    encrypted: bool
    has_new_key: bool = False  # the copy's key, or its lack of one, differs from the source's
    runs: int = 0
    notes: list[str] = field(default_factory=list)


class _SourceSnapshot(NamedTuple):
    """What the source held at one moment. Two equal snapshots mean that it did not change in between."""

    committed: store_copy.CopyState
    spool_sizes: dict[str, int]  # by path
    inbox_requests: list[inbox.InboxRequest]


def copy(location: str, key: Key | None, catalog: str | None = None) -> CopyResult:
    """Copy the configured store to a folder, or with `catalog` to a bucket. `key` is the new store's key."""
    with ExitStack() as cleanup:
        # The settings may already name the new bucket and catalog. The source is then the plain folder.
        if catalog and config.store() in (location, "", None):
            cleanup.enter_context(override_cluster(config.home(), None))
        source = Layout(config.home())
        cleanup.enter_context(store_key.using_key(source.home, _source_key(source)))
        home = cleanup.enter_context(temporary.folder()) if catalog else os.path.abspath(location)
        cleanup.enter_context(override_cluster(home, (location, catalog) if catalog else None))
        cleanup.enter_context(store_key.using_key(home, key))
        _check_locations(source, destination := Layout(home))
        with claim_destination(source, destination, key):
            machines = _machine_numbers(source, destination)
            for _ in range(_MAX_TRIES):
                result = CopyResult(source.root, destination.root, encrypted=key is not None)
                if _try_copy(source, destination, machines, result):
                    result.has_new_key = store_key.stored_key_check(source.home) != (key and key.check)
                    return result
            raise AgentReplayError(
                f"{source.root} kept changing, so the copy is not finished. "
                "Stop its collector and recorders, and run the same command again."
            )


def _source_key(source: Layout) -> Key | None:
    if source.cluster or os.path.exists(os.path.join(source.home, store_key.COPYING)):
        with Store(source.home):  # opening it raises an error if it is an unfinished copy
            return store_key.key_of(source.home)
    # If the source is not encrypted, a configured key is meant for the copy.
    return store_key.key_of(source.home) if store_key.stored_key_check(source.home) else None


def _machine_numbers(source: Layout, destination: Layout) -> tuple[int, int]:
    """Return this machine's number in the source and in the destination.

    The machine goes on using its own folder, so the runs that it recorded stay trusted.
    """
    if not (source.cluster or destination.cluster):
        return EMBEDDED_MACHINE, EMBEDDED_MACHINE
    with suppress(OSError):
        machine_number(source)
        if destination.cluster:
            shutil.copy(os.path.join(source.home, MACHINE_ID_FILE), destination.home)
    number = machine_number(destination if destination.cluster else source)
    return number if source.cluster else EMBEDDED_MACHINE, number if destination.cluster else EMBEDDED_MACHINE


def _check_locations(source: Layout, destination: Layout) -> None:
    if not (
        source.cluster or any(map(os.path.exists, [source.catalog, source.inbox, spool.folder(source.home)]))
    ):
        raise AgentReplayError(
            f"There is no store in {source.home}. Set AGENT_REPLAY_HOME to the one to copy."
        )
    real = [os.path.realpath(layout.home) for layout in (source, destination)]
    if not destination.cluster and os.path.commonpath(real) in real:
        raise AgentReplayError(f"{destination.home} overlaps the store itself. Choose a folder outside it.")


def _try_copy(source: Layout, destination: Layout, machines: tuple[int, int], result: CopyResult) -> bool:
    """Copy the store once, and return False if the source changed meanwhile.

    A run could then have moved from the spool into a segment without being copied from either.
    """
    before = _snapshot(source)
    state, recordings, inbox_requests = before
    erased = {row[0] for row in state.tables.get("tombstones", ())}
    for folder in spool.folder(destination.home), os.path.join(destination.home, "inbox"):
        shutil.rmtree(folder, ignore_errors=True)
    try:
        store_copy.copy_committed(source, destination, state, machines)
        for path in recordings:
            if os.path.basename(path).partition(".")[0] not in erased:
                _copy_recording(path, destination, result)
        for request in inbox_requests:
            try:
                inbox.put(destination, request.signal, inbox.read(source, request))
            except EncryptionMismatch as error:
                result.notes.append(f"A request was left out. {error}")
            except ValueError as error:
                result.notes.append(f"{request.path} is damaged ({error}), and was left out.")
    except (DamagedSegment, FileNotFoundError):
        if _snapshot(source) == before:
            raise
        return False
    if _snapshot(source) != before:
        return False
    with Store(destination.home, create=True) as store:
        catch_up_or_raise(store)
        result.runs = sum(entry.is_run for entry in store.catalog.everything())
    if foreign_files := sorted(name for name in os.listdir(source.home) if not name.startswith(_STORE_FILES)):
        result.notes.append(f"These are not part of a store, and were left out: {', '.join(foreign_files)}.")
    result.notes += [
        f"{path} could not be read, and was left out."
        for path in held_back.sizes(source)
        if path.endswith(".unread")
    ]
    if unknown := set(source.segments_on_disk()) - state.known:
        result.notes.append(
            f"{len(unknown):,} segment(s) are not in the source's catalog, and were left out. "
            "`agent-replay compact --rebuild` takes them in."
        )
    return True


def _snapshot(source: Layout) -> _SourceSnapshot:
    sizes = {}
    for path in spool.list_files(source.home):
        with suppress(FileNotFoundError):
            sizes[path] = os.path.getsize(path)
    state, requests = store_copy.state_of(source), inbox.waiting(source)
    # A tail or a held file is copied as an ordinary request, and holds older spans than any that waits.
    older = [file.request for file in held_back.files(source)] + [
        tail.request for tail in tails.waiting(source)
    ]
    return _SourceSnapshot(state, sizes, older + requests)


def _copy_recording(path: str, destination: Layout, result: CopyResult) -> None:
    """Copy a spool file line by line, re-encoding each record with the destination's key."""
    with spool.claim(path) as file:
        if file is None or file.live:
            result.notes.append(
                f"{path} is still being recorded. What it gains from now on is not in the copy."
            )
    if file is None:
        return
    target = os.path.join(spool.folder(destination.home), os.path.basename(path))
    source_codec, target_codec = LineCodec(path), LineCodec(target)
    with open(path, "rb") as lines, files.replacing(target) as copied:
        copied.write(b"\n" + target_codec.header() + b"\n")
        for number, line in enumerate(lines, 1):
            try:
                if not line.isspace() and "spool" not in (record := source_codec.record(line)):
                    copied.write(target_codec.line(record) + b"\n")
            except spool_reader.DAMAGE_ERRORS:
                copied.write(b"damaged\n")  # the run gets a gap here, as it would in the source
                result.notes.append(f"{path} is damaged at line {number}.")
