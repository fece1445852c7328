"""`copy`: a new store with the same runs, which is how a store gets a key, or moves to a bucket."""

import os
import shutil
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from .. import config
from ..backend.catch_up import catch_up_or_raise
from ..errors import AgentReplayError
from ..store import temporary
from ..store.catalog.catalog import ONLY_MACHINE
from ..store.errors import DamagedSegment
from ..store.layout import Layout, placing
from ..store.maintenance import store_copy
from ..store.store import MACHINE, Store, machine_of
from ..store.writes import inbox
from ..wire import files, spool, store_key
from ..wire.encryption import Key
from ..wire.spool import reader as spool_reader
from ..wire.spool.lines import LineCodec
from .copy_marks import unfinished

_ROUNDS = 3
_OWN = (
    *("holds.json", "erased.txt", "tokens.required", "webhooks.active", "redaction.salt", MACHINE),
    *("spool", "inbox", "segments", "locks", "proofs", "catalog.sqlite", "manifest.jsonl", "traces."),
    *("discovered.json", store_key.MARKER),
)


@dataclass(slots=True)
class CopyResult:
    source: str
    destination: str
    encrypted: bool
    has_new_key: bool = False
    runs: int = 0
    notes: list[str] = field(default_factory=list)


def copy(place: str, key: Key | None, catalog: str | None = None) -> CopyResult:
    """`place` is a folder, or with `catalog` a bucket. `key` is the new store's."""
    with ExitStack() as held:
        if catalog and config.store() in (place, "", None):  # the settings may name the new store already
            held.enter_context(placing(config.home(), None))
        source = Layout(config.home())
        held.enter_context(store_key.using(source.home, _key_of(source)))
        home = held.enter_context(temporary.folder()) if catalog else os.path.abspath(place)
        held.enter_context(placing(home, (place, catalog) if catalog else None))
        held.enter_context(store_key.using(home, key))
        _check_places(source, destination := Layout(home))
        with unfinished(source, destination, key):
            machines = _machines(source, destination)
            for _ in range(_ROUNDS):
                done = CopyResult(source.root, destination.root, key is not None)
                if _try(source, destination, machines, done):
                    done.has_new_key = store_key.check_of(source.home) != (key and key.check)
                    return done
            raise AgentReplayError(
                f"{source.root} kept changing, so the copy is not finished. "
                "Stop its collector and recorders, and run the same command again."
            )


def _key_of(source: Layout) -> Key | None:
    if source.cluster or os.path.exists(os.path.join(source.home, store_key.COPYING)):
        with Store(source.home):  # which refuses an unfinished copy
            return store_key.key_of(source.home)
    # A key that is set for a clear store is meant for its copy.
    return store_key.key_of(source.home) if store_key.check_of(source.home) else None


def _machines(source: Layout, destination: Layout) -> tuple[int, int]:
    """This machine's number in each. It goes on using its folder, so its own runs stay trusted."""
    if not (source.cluster or destination.cluster):
        return ONLY_MACHINE, ONLY_MACHINE
    with suppress(OSError):
        machine_of(source)
        if destination.cluster:
            shutil.copy(os.path.join(source.home, MACHINE), destination.home)
    number = machine_of(destination if destination.cluster else source)
    return number if source.cluster else ONLY_MACHINE, number if destination.cluster else ONLY_MACHINE


def _check_places(source: Layout, destination: Layout) -> None:
    if not (
        source.cluster or any(map(os.path.exists, [source.catalog, source.inbox, spool.folder(source.home)]))
    ):
        raise AgentReplayError(
            f"There is no store in {source.home}. Set AGENT_REPLAY_HOME to the one to copy."
        )
    real = [os.path.realpath(layout.home) for layout in (source, destination)]
    if not destination.cluster and os.path.commonpath(real) in real:
        raise AgentReplayError(f"{destination.home} overlaps the store itself. Choose a folder outside it.")


def _try(source: Layout, destination: Layout, machines: tuple[int, int], done: CopyResult) -> bool:
    """Whether the source stayed as it was. If not, a run may have moved from its spool unseen."""
    before = _look_at(source)
    state, recordings, deliveries = before
    erased = {row[0] for row in state.tables.get("tombstones", ())}
    for folder in spool.folder(destination.home), os.path.join(destination.home, "inbox"):
        shutil.rmtree(folder, ignore_errors=True)
    try:
        store_copy.copy_committed(source, destination, state, machines)
        for path in recordings:
            if os.path.basename(path).partition(".")[0] not in erased:
                _copy_recording(path, destination, done)
        for delivery in deliveries:
            try:
                inbox.drop(destination, delivery.signal, inbox.read(source, delivery))
            except ValueError as error:
                done.notes.append(f"{delivery.path} is damaged ({error}), and was left out.")
    except (DamagedSegment, FileNotFoundError):
        if _look_at(source) == before:
            raise
        return False
    if _look_at(source) != before:
        return False
    with Store(destination.home, create=True) as store:
        catch_up_or_raise(store)
        done.runs = sum(entry.is_run for entry in store.catalog.everything())
    if others := sorted(name for name in os.listdir(source.home) if not name.startswith(_OWN)):
        done.notes.append(f"These are no part of a store, and were left out: {', '.join(others)}.")
    if strays := set(source.segments_on_disk()) - state.known:
        done.notes.append(
            f"{len(strays):,} segment(s) are not in the source's catalog, and were left out. "
            "`agent-replay compact --rebuild` takes them in."
        )
    return True


def _look_at(source: Layout) -> tuple[store_copy.CopyState, dict[str, int], list[inbox.InboxRequest]]:
    sizes = {}
    for path in spool.waiting(source.home):
        with suppress(FileNotFoundError):
            sizes[path] = os.path.getsize(path)
    return store_copy.state_of(source), sizes, inbox.waiting(source)


def _copy_recording(path: str, destination: Layout, done: CopyResult) -> None:
    with spool.claim(path) as file:
        if file is None or file.live:
            done.notes.append(
                f"{path} is still being recorded. What it gains from now on is not in the copy."
            )
    if file is None:
        return
    target = os.path.join(spool.folder(destination.home), os.path.basename(path))
    theirs, ours = LineCodec(path), LineCodec(target)
    with open(path, "rb") as lines, files.replacing(target) as copied:
        copied.write(b"\n" + ours.header() + b"\n")
        for number, line in enumerate(lines, 1):
            try:
                if not line.isspace() and "spool" not in (record := theirs.record(line)):
                    copied.write(ours.line(record) + b"\n")
            except spool_reader.DAMAGE:
                copied.write(b"damaged\n")  # which becomes a gap in its run, as it would have
                done.notes.append(f"{path} is damaged at line {number}.")
