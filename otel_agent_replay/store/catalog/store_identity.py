"""Pairs a shared store's catalog with its bucket.

Both hold the same random identity, so that neither is ever used with the other half of a different store.
"""

import json
import os
from contextlib import suppress
from typing import NamedTuple

from ...errors import AgentReplayError
from ...wire import encryption
from ...wire.store_key import key_of
from ..errors import TooNew, Unreachable
from ..layout import DURABLE_FLAGS, Layout
from .database import Database

VERSION = 1
IDENTITY = "store.json"

_BUCKET = "bucket"  # the row of `marks` with the bucket that the catalog was last used with
_REPLACES = "replaces"  # the row with the identity of the lost catalog that this one replaces
_verified: set[tuple[str, bytes | None]] = set()


class _Identity(NamedTuple):
    """The content of `store.json`."""

    id: str
    key_check: str | None  # identifies the store's encryption key, if it has one


def is_verified(layout: Layout, identity: bytes | None) -> bool:
    """True if this process has already verified the pairing. The bucket is read only once a process."""
    return (layout.root, identity) in _verified


def initial_marks(layout: Layout, catalog: str, *, recovering: bool) -> dict[str, bytes]:
    """Return the rows of `marks` that a new catalog starts with, including a new identity."""
    in_bucket = layout.objects.content(_path(layout, IDENTITY))
    if not recovering and (in_bucket is not None or layout.segments_on_disk()):
        raise AgentReplayError(
            f"{layout.root} holds a store, but {catalog} is empty. Set AGENT_REPLAY_CATALOG to that store's "
            "catalog. If it is lost, `agent-replay compact --rebuild` makes a new one from the stored spans."
        )
    marks = dict.fromkeys((name for name in DURABLE_FLAGS if layout.objects.exists(_path(layout, name))), b"")
    if in_bucket is not None:
        check_key(layout, in_bucket)
        marks[_REPLACES] = in_bucket
    key = key_of(layout.home)
    identity = {"version": VERSION, "id": os.urandom(16).hex(), "check": key and key.check}
    return marks | {IDENTITY: json.dumps(identity).encode() + b"\n"}


def verify_pairing(layout: Layout, database: Database, identity: bytes | None) -> None:
    """Check that the bucket belongs to this catalog, and write the identity to a new bucket.

    The caller must hold the set-up lock.
    """
    marks = dict(database.rows("SELECT name, content FROM marks WHERE name IN (?, ?)", _BUCKET, _REPLACES))
    expected, last_bucket = _parse(identity, database.name), marks.get(_BUCKET)
    assert identity
    path, is_same_bucket = _path(layout, IDENTITY), last_bucket == layout.root.encode()
    try:
        in_bucket = layout.objects.content(path)
    except Unreachable:
        if not is_same_bucket:
            raise
        # Trust the last pairing, so that a token can be revoked while the bucket is down.
        in_bucket = identity
    if in_bucket is None and last_bucket is not None and not _has_its_segments(layout, database):
        raise _mismatch_error(layout, database, last_bucket, "is not there")
    if in_bucket is None or (last_bucket is None and in_bucket == marks.get(_REPLACES)):
        with layout.objects.replacing(path) as file:
            file.write(identity)
    elif _parse(in_bucket, path).id != expected.id:
        raise _mismatch_error(layout, database, last_bucket, "is another store's")
    if not is_same_bucket and database.may_write:
        upsert = "INSERT INTO marks VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET content = excluded.content"
        database.change(upsert, _BUCKET, layout.root.encode())
    _verified.add((layout.root, identity))


def check_key(layout: Layout, identity: bytes | None) -> None:
    """Raise an error unless the configured encryption key, or the lack of one, matches the store."""
    key, check = key_of(layout.home), _parse(identity, _path(layout, IDENTITY)).key_check
    if key is None and check is not None:
        raise AgentReplayError(
            f"The store, {layout.root}, is encrypted, and needs its key. {encryption.SET_KEY_ADVICE}"
        )
    if key and check is None:
        raise AgentReplayError(
            f"A key is set, but the store, {layout.root}, is not encrypted. Unset the key."
        )
    if key and check != key.check:
        raise AgentReplayError(
            f"{key.origin} holds another key than the one for the store, {layout.root}. "
            "Give the key that the store was made with."
        )


def _has_its_segments(layout: Layout, database: Database) -> bool:
    """True if the bucket holds at least one segment that the catalog knows."""
    known = {name for (name,) in database.rows("SELECT name FROM segments")}
    return not known.isdisjoint(layout.segments_on_disk())


def _parse(identity: bytes | None, location: str) -> _Identity:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        fields = json.loads(identity or b"")
        if fields["version"] > VERSION:
            raise TooNew(location, fields["version"])
        return _Identity(fields["id"], fields["check"])
    raise AgentReplayError(f"The store's identity in {location} is damaged. Restore it from a backup.")


def _mismatch_error(
    layout: Layout, database: Database, last_bucket: bytes | None, problem: str
) -> AgentReplayError:
    history = f" It was last used with {last_bucket.decode(errors='replace')}." if last_bucket else ""
    return AgentReplayError(
        f"The catalog, {database.name}, does not belong with {layout.root}: {IDENTITY} {problem}.{history} "
        "Check AGENT_REPLAY_STORE, AGENT_REPLAY_CATALOG and AWS_ENDPOINT_URL. "
        "A new store needs both an unused prefix and an empty database."
    )


def _path(layout: Layout, name: str) -> str:
    return f"{layout.root}/{name}"
