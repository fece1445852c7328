"""Takes files out of the spool: those that were sent, replays, and the oldest when there are too many."""

import os
from contextlib import closing, suppress

from ..config import limits
from ..model.run import replay_id
from ..wire import attributes as names
from ..wire import files, spool
from ..wire.home import catalog_path, lock_path
from ..wire.parts import digest
from ..wire.spool import outbox
from ..wire.spool import reader as spool_reader
from .shipper import waiting

_DROPPED = (
    "This run was dropped where it was recorded, because the spool there was full while the collector "
    "took nothing. Keep the collector reachable from that machine, or record with --capture."
)
_CATALOG_SECONDS = 10
_KEPT = (names.KIND, names.FORMAT, names.CONTEXT_ONLY, "gen_ai.operation.name", "gen_ai.agent.name")


def remove(home: str, path: str, size: int | None = None) -> bool:
    """Unless it has a writer. Given the `size` that was sent, it also stays if more is needed of it."""
    with files.locked(lock_path(home, "spool")), spool.claim(path) as file:
        if file is None or file.live or size not in (None, file.size):
            return False
        if size is not None and _is_being_taken_in(home, path):
            return False
        file.remove()
        outbox.forget(path)
    return True


def _is_being_taken_in(home: str, path: str) -> bool:
    """True if the store in `home` has read the start of this spool file, and so needs the rest of it.

    This asks the catalog directly, because the recorder's own distribution has no `store` package.
    """
    if not os.path.exists(catalog := catalog_path(home)):
        return False
    import sqlite3

    try:
        with closing(sqlite3.connect(catalog, timeout=_CATALOG_SECONDS)) as database:
            query = "SELECT 1 FROM traces WHERE spool_file = ?"
            return bool(database.execute(query, [os.path.basename(path)]).fetchone())
    except sqlite3.Error:  # when in doubt the file stays, and the next pass asks again
        return True


def tidy(home: str) -> None:
    """Remove replays, and the progress of files that a reader has taken in."""
    with suppress(FileNotFoundError):
        for path in [entry.path for entry in os.scandir(spool.folder(home))]:
            if path.endswith(spool.REPLAY_SUFFIX) and spool.shipping_name(path):
                remove(home, path)
            elif path.endswith(outbox.SUFFIX) and not os.path.exists(
                file := path.removesuffix(outbox.SUFFIX)
            ):
                outbox.forget(file)


def make_room(home: str, most_bytes: int = limits.SPOOL_BYTES) -> list[str]:
    """Drop the oldest runs that have ended, and give their ids. Each leaves a span that says so."""
    counts = spool.counts_path(home)
    sizes = {path: _size(path) for path in waiting(home)}
    excess, dropped = sum(sizes.values()) - most_bytes, []
    for path in sorted(sizes, key=_worth) if excess > 0 else ():
        with suppress(FileNotFoundError):
            root = None if spool.holds_counts(path) else spool_reader.first_span(path)
            if excess <= 0 or not remove(home, path):
                continue
            excess -= sizes[path]
            dropped.append(replay_id(root.trace_id) if root else os.path.basename(path))
            if root:
                started = {"trace": root.trace_id, "start": root.start_ns}
                kept = {key: root.attributes[key] for key in _KEPT if key in root.attributes}
                note = {"span": digest(root.span_id, 8), "parent": root.span_id, "end": root.start_ns}
                gap = {names.KIND: "note", names.GAP: _DROPPED, names.BLOCKS_REPLAY: True}
                with suppress(OSError), closing(spool.SpoolWriter(counts)) as writer:
                    writer.write(started | {"span": root.span_id, "name": root.name, "attributes": kept})
                    writer.write(started | note | {"name": "note", "attributes": gap})
    return dropped


def has_news(home: str, path: str) -> bool:
    """Whether a sender would find anything to do."""
    if path.endswith(spool.REPLAY_SUFFIX):
        return False
    with files.locked(lock_path(home, "spool")), spool.claim(path) as file:
        name = spool.shipping_name(path)
    if file is None or name is None:
        return False
    sent = outbox.progress(path, name)
    return sent.offset < file.size or not (file.live or sent.last)


def changed_at(path: str) -> float:
    try:
        return os.path.getmtime(path)
    except FileNotFoundError:
        return 0


def _worth(path: str) -> tuple[bool, float]:
    return spool.holds_counts(path), changed_at(path)


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except FileNotFoundError:
        return 0
