"""How a query reads a shared store with no keys and no connection of its own: it asks the collector.

The query's process sends lines of JSON, and is not trusted. The collector answers in pickles, and is.
"""

import json
import pickle
import re
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from otel_agent_replay.config.limits import MIB
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.store.errors import Unavailable
from otel_agent_replay.store.layout import Layout, placing
from otel_agent_replay.store.objects.downloads import RecentObjects
from otel_agent_replay.store.objects.local import Objects
from otel_agent_replay.store.segments import tables
from otel_agent_replay.store.store import Store

_LOOKUPS = ("snapshot", "latest", "oldest", "named", "entries", "segments_with_replays")
_KEPT_BYTES = 16 * MIB  # it counts against the query's memory


def lend(home: str, connection: socket.socket) -> None:
    """Answers until the query ends, or asks for anything but those lookups and the segments' files."""
    with (
        suppress(OSError, ValueError, TypeError),
        connection,
        connection.makefile("rwb") as line,
        ExitStack() as opened,
    ):
        store = None
        answer: tuple[Any, str | None]
        while asked := line.readline(MIB):
            name, *arguments = json.loads(asked)
            try:
                store = store or opened.enter_context(Store(home))
                answer = _answer(store, name, arguments), None
            except AgentReplayError as error:
                answer = None, str(error)
            pickle.dump(answer, line)
            line.flush()


def _answer(store: Store, name: str, arguments: list[Any]) -> Any:
    if name in _LOOKUPS:
        return getattr(store.catalog, name)(*arguments)
    layout = store.layout
    files = rf"({'|'.join(re.escape(layout.folder(table)) for table in tables.TABLES)})/[\w-]+\.parquet"
    if name not in ("content", "expect") or not all(re.fullmatch(files, path) for path in arguments):
        raise ValueError(name)
    return layout.objects.content(*arguments) if name == "content" else layout.objects.expect(arguments)


class _Lender(Objects):
    """Stands in for both the bucket and the catalog."""

    def __init__(self, connection: socket.socket) -> None:
        self._line, self._turn = connection.makefile("rwb"), threading.Lock()
        self._recent = RecentObjects(partial(self._ask, "content"), _KEPT_BYTES)
        for name in _LOOKUPS:
            setattr(self, name, partial(self._ask, name))

    def expect(self, paths: Iterable[str]) -> None:
        self._ask("expect", *(path for path in paths if path not in self._recent))

    @contextmanager
    def reading(self, path: str, *, little: bool = False) -> Iterator[Any]:
        yield self._recent.file(path)

    def _ask(self, *asked: object) -> Any:
        try:
            with self._turn:
                self._line.write(json.dumps(asked).encode() + b"\n")
                self._line.flush()
                answer, problem = pickle.load(self._line)
        except (OSError, EOFError, pickle.UnpicklingError):
            problem = "The collector could not read its store. Its log says why."
        if problem:
            raise Unavailable(problem)
        return answer


class BorrowedObjects(Store):
    def __init__(self, home: str, root: str, connection: socket.socket) -> None:
        lender: Any = _Lender(connection)
        with placing(home, (root, "")):
            self.layout, self.catalog = Layout(home, lender), lender
