"""Removes files from the spool: those that were sent, replays, and the oldest when it is full."""

import os
from contextlib import closing, suppress

from ..config import limits
from ..model.run import replay_id
from ..model.span import Span
from ..wire import attributes as names
from ..wire import files, spool
from ..wire.attributes import DataKind
from ..wire.home import catalog_path, lock_path
from ..wire.parts import digest
from ..wire.spool import outbox
from ..wire.spool import reader as spool_reader
from ..wire.spool.lines import SpanRecord
from .shipper import files_to_ship

_DROPPED_GAP = (
    "This run was dropped where it was recorded, because the spool there was full while the collector "
    "took nothing. Keep the collector reachable from that machine, or record with --capture."
)
_CATALOG_TIMEOUT_SECONDS = 10
_PLACEHOLDER_ATTRIBUTES = (
    names.KIND,
    names.FORMAT,
    names.CONTEXT_ONLY,
    "gen_ai.operation.name",
    "gen_ai.agent.name",
)


def remove(home: str, path: str, *, sent_size: int | None = None) -> bool:
    """Delete a spool file unless it has a writer. True if it was deleted.

    `sent_size` is how much of it was sent. If that is given, the file also stays if it has grown since,
    or if the local store still needs it.
    """
    with files.locked(lock_path(home, "spool")), spool.claim(path) as file:
        if file is None or file.live:
            return False
        if sent_size is not None and (sent_size != file.size or _is_being_taken_in(home, path)):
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
        with closing(sqlite3.connect(catalog, timeout=_CATALOG_TIMEOUT_SECONDS)) as database:
            query = "SELECT 1 FROM traces WHERE spool_file = ?"
            return bool(database.execute(query, [os.path.basename(path)]).fetchone())
    except sqlite3.Error:  # when in doubt the file stays, and the next pass asks again
        return True


def tidy(home: str) -> None:
    """Remove replays, which are never shipped, and the saved progress of spool files that are gone."""
    with suppress(FileNotFoundError):
        for path in [entry.path for entry in os.scandir(spool.folder(home))]:
            if path.endswith(spool.REPLAY_SUFFIX) and spool.shipping_name(path):
                remove(home, path)
            elif path.endswith(outbox.SUFFIX):
                spool_path = path.removesuffix(outbox.SUFFIX)
                if not os.path.exists(spool_path):
                    outbox.forget(spool_path)


def make_room(home: str, max_bytes: int = limits.SPOOL_BYTES) -> list[str]:
    """Drop the oldest runs that have ended until the spool fits in `max_bytes`, and return their ids."""
    sizes = {path: _size(path) for path in files_to_ship(home)}
    excess = sum(sizes.values()) - max_bytes
    dropped = []
    for path in sorted(sizes, key=_drop_order):
        if excess <= 0:
            break
        with suppress(FileNotFoundError):
            root = None if spool.holds_counts(path) else spool_reader.first_span(path)
            if remove(home, path):
                excess -= sizes[path]
                dropped.append(replay_id(root.trace_id) if root else os.path.basename(path))
                if root:
                    _write_placeholder(home, root)
    return dropped


def _write_placeholder(home: str, root: Span) -> None:
    """Write a dropped run's root span to the counts file, with a note that says why the rest is missing."""
    attributes = {key: root.attributes[key] for key in _PLACEHOLDER_ATTRIBUTES if key in root.attributes}
    started: SpanRecord = {
        "trace": root.trace_id,
        "span": root.span_id,
        "name": root.name,
        "start": root.start_ns,
        "attributes": attributes,
    }
    note: SpanRecord = {
        "trace": root.trace_id,
        "span": digest(root.span_id, 8),
        "parent": root.span_id,
        "name": "note",
        "start": root.start_ns,
        "end": root.start_ns,
        "attributes": {names.KIND: DataKind.NOTE, names.GAP: _DROPPED_GAP, names.BLOCKS_REPLAY: True},
    }
    with suppress(OSError), closing(spool.SpoolWriter(spool.counts_path(home))) as writer:
        writer.write(started)
        writer.write(note)


def has_unsent_data(home: str, path: str) -> bool:
    """True if a spool file holds anything that the collector has not been sent, including its end."""
    if path.endswith(spool.REPLAY_SUFFIX):
        return False
    with files.locked(lock_path(home, "spool")), spool.claim(path) as file:
        name = spool.shipping_name(path)
    if file is None or name is None:
        return False
    sent = outbox.progress(path, name)
    return sent.offset < file.size or not (file.live or sent.last)


def changed_at(path: str) -> float:
    """Return a file's modification time, or 0 if it is gone."""
    try:
        return os.path.getmtime(path)
    except FileNotFoundError:
        return 0


def _drop_order(path: str) -> tuple[bool, float]:
    """Sort the oldest files first, and counts files last."""
    return spool.holds_counts(path), changed_at(path)


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except FileNotFoundError:
        return 0
