"""An open store: its folder, its catalog, and the traces in its segments."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Self, TypeVar

from ..errors import AgentReplayError
from ..model.span import Span
from ..wire import spool
from ..wire.files import make_private_folder
from ..wire.store_key import COPYING, key_of, unfinished_copy
from .catalog import shared_flags
from .catalog.catalog import ONLY_MACHINE, Catalog, CatalogEntry
from .catalog.connection import open_database
from .errors import Conflict, DamagedSegment
from .layout import Layout, is_placed

T = TypeVar("T")

MACHINE = "machine.id"

_ATTEMPTS = 50
_MACHINE_BYTES = 7


@dataclass(slots=True)
class StoredTrace:
    """The current version of a trace."""

    entry: CatalogEntry
    spans: list[Span]


def machine_of(layout: Layout) -> int:
    """This machine's number in a shared store."""
    name = os.urandom(_MACHINE_BYTES)  # with no folder it has no spool, and so trusts nothing
    with suppress(OSError):
        name = shared_flags.random_file(layout, MACHINE, _MACHINE_BYTES)
    return int.from_bytes(name) + ONLY_MACHINE + 1


class Store:
    """A store that does not exist reads as empty, and is made only if `create` is set."""

    def __init__(self, home: str, *, create: bool = False, recovering: bool = False) -> None:
        if os.path.exists(home) and not (os.path.isdir(home) and os.access(home, os.R_OK | os.X_OK)):
            raise AgentReplayError(
                f"The store, {home}, is not a folder that you can read. "
                "Check its permissions, or set AGENT_REPLAY_HOME to another folder."
            )
        self.layout = Layout(home)
        if self.layout.cluster:
            self._open_shared(home, recovering)
        else:
            self._open_embedded(home, create, recovering)

    def _open_shared(self, home: str, recovering: bool) -> None:
        self.database = open_database(self.layout, writable=True, recovering=recovering)
        if not is_placed(home) and shared_flags.in_catalog(self.database, COPYING):
            self.database.close()
            raise unfinished_copy(self.layout.root)
        self.writable = self.database.may_write
        with suppress(OSError):
            key_of(home, create=True)  # only now that the key is known to be the store's
        self.is_encrypted = key_of(home) is not None
        self.catalog = Catalog(self.database, machine_of(self.layout))

    def _open_embedded(self, home: str, create: bool, recovering: bool) -> None:
        if create:
            make_private_folder(home)
        self.is_encrypted = key_of(home, create=create and os.access(home, os.W_OK)) is not None
        in_use = (
            create
            or os.path.exists(self.layout.catalog)
            or any(map(os.path.isdir, [spool.folder(home), self.layout.inbox]))
        )
        self.writable = in_use and os.access(home, os.W_OK)
        if create and not self.writable:
            raise AgentReplayError(
                f"The store, {home}, is read-only. "
                "Check its permissions, or set AGENT_REPLAY_HOME to another folder."
            )
        self.database = open_database(self.layout, writable=self.writable, recovering=recovering)
        self.catalog = Catalog(self.database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def locked(self, name: str, *, shared: bool = False, wait: bool = True) -> AbstractContextManager[bool]:
        """Among all users of the store, on any machine. Gives False if it is taken and `wait` is off."""
        return self.database.locked(name, shared=shared, wait=wait)

    def read(self, trace_ids: Iterable[str]) -> dict[str, StoredTrace]:
        """Those of the traces that the store has, in the order asked for."""
        wanted = list(trace_ids)
        return self.retrying(lambda: self._read(wanted))

    def retrying(self, work: Callable[[], T]) -> T:
        """Do work on segments, again if another process replaces one of them meanwhile."""
        for _ in range(_ATTEMPTS):
            before = self.catalog.snapshot()
            try:
                return work()
            except Conflict:
                continue
            except DamagedSegment:
                if self.catalog.snapshot() == before:
                    raise
        raise AgentReplayError(f"Other processes kept changing the store, {self.layout.home}. Try again.")

    def _read(self, trace_ids: list[str]) -> dict[str, StoredTrace]:
        entries = self.catalog.entries(trace_ids)
        places: dict[str, list[str]] = {}
        for entry in entries:
            places.setdefault(entry.segment, []).append(entry.trace_id)
        spans: dict[str, list[Span]] = {}
        for segment, held in places.items():
            from .segments.parquet import read_spans

            spans |= read_spans(self.layout, segment, held)
        return {entry.trace_id: StoredTrace(entry, spans[entry.trace_id]) for entry in entries}
