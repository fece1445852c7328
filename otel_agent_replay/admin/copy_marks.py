"""Claims the destination of a copy, and marks it as unfinished until it is done."""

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


def unfinished(source: Layout, destination: Layout, key: Key | None) -> AbstractContextManager[None]:
    """Until the block has succeeded, no other command uses the destination."""
    place = source.root if source.cluster else os.path.realpath(source.home)
    job = json.dumps({"version": VERSION, "source": place, "check": key and key.check}).encode()
    return (_in_catalog if destination.cluster else _in_folder)(destination, job)


@contextmanager
def _in_folder(destination: Layout, job: bytes) -> Iterator[None]:
    path = os.path.join(destination.home, store_key.COPYING)
    make_private_folder(destination.home)
    if (found := files.content(path)) is None:
        if set(os.listdir(destination.home)) - {store_key.COPYING + files.PARTIAL}:
            raise AgentReplayError(f"{destination.home} is not empty. Choose a new folder.")
        with files.replacing(path) as file:
            file.write(job)
    elif found != job:
        raise _anothers(destination, "delete that folder")
    store_key.key_of(destination.home, create=True)
    with files.locked(destination.lock("copy"), wait=False) as alone:
        if not alone or not os.path.exists(path):
            raise _taken(destination)
        yield
        files.remove(path)


@contextmanager
def _in_catalog(destination: Layout, job: bytes) -> Iterator[None]:
    with Store(destination.home) as store, store.locked("copy", wait=False) as alone:
        if not alone:
            raise _taken(destination)
        if (found := shared_flags.in_catalog(store.database, store_key.COPYING)) is None:
            if not _is_unused(store):
                raise AgentReplayError(
                    f"{destination.root} has been used. Choose an unused prefix and an empty database."
                )
            shared_flags.put_in_catalog(store.database, store_key.COPYING, job)
        elif found != job:
            raise _anothers(destination, "choose another prefix and database")
        yield
        shared_flags.remove(destination, store.database, store_key.COPYING)


def _is_unused(store: Store) -> bool:
    """A collector that has started there has made the salt, and may be acknowledging spans."""
    kept = "segments", "tombstones", "audit_batches", "tokens", "webhooks"
    return not (
        any(store.database.rows(f"SELECT 1 FROM {table} LIMIT 1") for table in kept)
        or shared_flags.in_catalog(store.database, shared_flags.SALT)
    )


def _taken(destination: Layout) -> AgentReplayError:
    return AgentReplayError(f"Another process is copying to {destination.root}. Wait for it.")


def _anothers(destination: Layout, advice: str) -> AgentReplayError:
    return AgentReplayError(
        f"{destination.root} is an unfinished copy of another store, or with another key. "
        f"Run the command that began it, or {advice}."
    )
