"""Claims the destination of a copy, and marks it as unfinished until the copy is complete."""

import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from ..errors import AgentReplayError
from ..store.catalog import shared_flags
from ..store.layout import Layout
from ..store.store import Store
from ..wire import files, store_key
from ..wire.encryption import Key
from ..wire.files import make_private_folder

VERSION = 1


def claim_destination(source: Layout, destination: Layout, key: Key | None) -> AbstractContextManager[None]:
    """Return a context in which to copy. No other command uses the destination until it exits normally.

    The marker names the source and the key, so that only the same copy can resume after an interruption.
    """
    source_location = source.root if source.cluster else os.path.realpath(source.home)
    marker = json.dumps({"version": VERSION, "source": source_location, "check": key and key.check}).encode()
    return (
        _claim_shared_store(destination, marker)
        if destination.cluster
        else _claim_folder(destination, marker)
    )


@contextmanager
def _claim_folder(destination: Layout, marker: bytes) -> Iterator[None]:
    path = os.path.join(destination.home, store_key.COPYING)
    make_private_folder(destination.home)
    if (existing := files.read_if_exists(path)) is None:
        if set(os.listdir(destination.home)) - {store_key.COPYING + files.PARTIAL}:
            raise AgentReplayError(f"{destination.home} is not empty. Choose a new folder.")
        with files.replacing(path) as file:
            file.write(marker)
    elif existing != marker:
        raise _other_copy_error(destination, "delete that folder")
    store_key.key_of(destination.home, create=True)
    with files.locked(destination.lock("copy"), wait=False) as got_lock:
        if not got_lock or not os.path.exists(path):
            raise _busy_error(destination)
        yield
        files.remove(path)


@contextmanager
def _claim_shared_store(destination: Layout, marker: bytes) -> Iterator[None]:
    with Store(destination.home) as store, store.locked("copy", wait=False) as got_lock:
        if not got_lock:
            raise _busy_error(destination)
        if (existing := shared_flags.in_catalog(store.database, store_key.COPYING)) is None:
            if not _is_unused(store):
                raise AgentReplayError(
                    f"{destination.root} has been used. Choose an unused prefix and an empty database."
                )
            shared_flags.put_in_catalog(store.database, store_key.COPYING, marker)
        elif existing != marker:
            raise _other_copy_error(destination, "choose another prefix and database")
        yield
        shared_flags.remove(destination, store.database, store_key.COPYING)


def _is_unused(store: Store) -> bool:
    """True if the shared store has never been used.

    The salt counts as use: a collector creates it when it starts, and may already be acknowledging spans.
    """
    tables = "segments", "tombstones", "audit_batches", "tokens", "webhooks"
    return not (
        any(store.database.rows(f"SELECT 1 FROM {table} LIMIT 1") for table in tables)
        or shared_flags.in_catalog(store.database, shared_flags.SALT)
    )


def _busy_error(destination: Layout) -> AgentReplayError:
    return AgentReplayError(f"Another process is copying to {destination.root}. Wait for it.")


def _other_copy_error(destination: Layout, advice: str) -> AgentReplayError:
    return AgentReplayError(
        f"{destination.root} is an unfinished copy of another store, or with another key. "
        f"Run the command that began it, or {advice}."
    )
