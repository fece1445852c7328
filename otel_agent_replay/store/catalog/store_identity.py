"""A catalog and a bucket hold the same identity, so that neither is ever used with another store's."""

import json
import os
from contextlib import suppress
from typing import Any

from ...errors import AgentReplayError
from ...wire import encryption
from ...wire.store_key import key_of
from ..errors import TooNew, Unreachable
from ..layout import DURABLE_FLAGS, Layout
from .database import Database

VERSION = 1
IDENTITY = "store.json"

_BUCKET = "bucket"  # the mark that says where the identity was last seen
_REPLACES = "replaces"  # the identity of the lost catalog that this one was made for
_settled: set[tuple[str, bytes | None]] = set()


def is_settled(layout: Layout, identity: bytes | None) -> bool:
    """The bucket is asked once in a process."""
    return (layout.root, identity) in _settled


def new_identity(layout: Layout, catalog: str, recovering: bool) -> dict[str, bytes]:
    """The marks of a new catalog."""
    theirs = layout.objects.content(_path(layout, IDENTITY))
    if not recovering and (theirs is not None or layout.segments_on_disk()):
        raise AgentReplayError(
            f"{layout.root} holds a store, but {catalog} is empty. Set AGENT_REPLAY_CATALOG to that store's "
            "catalog. If it is lost, `agent-replay compact --rebuild` makes a new one from the stored spans."
        )
    found = dict.fromkeys((name for name in DURABLE_FLAGS if layout.objects.exists(_path(layout, name))), b"")
    if theirs is not None:
        check_key(layout, theirs)
        found[_REPLACES] = theirs
    key = key_of(layout.home)
    identity = {"version": VERSION, "id": os.urandom(16).hex(), "check": key and key.check}
    return found | {IDENTITY: json.dumps(identity).encode() + b"\n"}


def settle(layout: Layout, database: Database, identity: bytes | None) -> None:
    """Refuses another store's bucket. The caller has the lock."""
    marks = dict(database.rows("SELECT name, content FROM marks WHERE name IN (?, ?)", _BUCKET, _REPLACES))
    ours, seen_in = _read(identity, database.name), marks.get(_BUCKET)
    assert identity
    path, is_same_place = _path(layout, IDENTITY), seen_in == layout.root.encode()
    try:
        theirs = layout.objects.content(path)
    except Unreachable:
        if not is_same_place:
            raise
        theirs = identity  # a token can be revoked while the bucket is down
    if theirs is None and seen_in is not None and not _has_its_segments(layout, database):
        raise _mismatch(layout, database, seen_in, "is not there")
    if theirs is None or (seen_in is None and theirs == marks.get(_REPLACES)):
        with layout.objects.replacing(path) as file:
            file.write(identity)
    elif _read(theirs, path)["id"] != ours["id"]:
        raise _mismatch(layout, database, seen_in, "is another store's")
    if not is_same_place and database.may_write:
        upsert = "INSERT INTO marks VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET content = excluded.content"
        database.change(upsert, _BUCKET, layout.root.encode())
    _settled.add((layout.root, identity))


def check_key(layout: Layout, identity: bytes | None) -> None:
    key, check = key_of(layout.home), _read(identity, _path(layout, IDENTITY))["check"]
    if key is None and check is not None:
        raise AgentReplayError(
            f"The store, {layout.root}, is encrypted, and needs its key. {encryption.HOW_TO_GIVE}"
        )
    if key and check is None:
        raise AgentReplayError(
            f"A key is set, but the store, {layout.root}, is not encrypted. Unset the key."
        )
    if key and check != key.check:
        raise AgentReplayError(
            f"{key.origin} holds another key than that of the store, {layout.root}. "
            "Give the key that the store was made with."
        )


def _has_its_segments(layout: Layout, database: Database) -> bool:
    known = {name for (name,) in database.rows("SELECT name FROM segments")}
    return not known.isdisjoint(layout.segments_on_disk())


def _read(identity: bytes | None, place: str) -> dict[str, Any]:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        found = json.loads(identity or b"")
        if found["version"] > VERSION:
            raise TooNew(place, found["version"])
        return {"id": found["id"], "check": found["check"]}
    raise AgentReplayError(f"The store's identity in {place} is damaged. Restore it from a backup.")


def _mismatch(layout: Layout, database: Database, seen_in: bytes | None, how: str) -> AgentReplayError:
    last = f" It was last used with {seen_in.decode(errors='replace')}." if seen_in else ""
    return AgentReplayError(
        f"The catalog, {database.name}, does not belong with {layout.root}: {IDENTITY} {how}.{last} "
        "Check AGENT_REPLAY_STORE, AGENT_REPLAY_CATALOG and AWS_ENDPOINT_URL. "
        "A new store needs both an unused prefix and an empty database."
    )


def _path(layout: Layout, name: str) -> str:
    return f"{layout.root}/{name}"
