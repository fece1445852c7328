"""Lets a sandboxed query read a shared store without credentials or a connection of its own.

The query's process asks the collector over a socket. That process is not trusted, so it sends lines of
JSON. The collector is trusted, so it can reply with pickles.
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
from otel_agent_replay.store.layout import Layout, override_cluster
from otel_agent_replay.store.objects.downloads import RecentObjects
from otel_agent_replay.store.objects.local import Objects
from otel_agent_replay.store.segments import tables
from otel_agent_replay.store.store import Store

# The methods of `Catalog` that a query may call.
_ALLOWED_LOOKUPS = ("snapshot", "latest", "oldest", "named", "entries", "segments_with_replays")
_CACHE_BYTES = 16 * MIB  # the cache counts against the query's memory limit


def serve_store(home: str, connection: socket.socket) -> None:
    """Serve one query's requests, in the collector.

    This returns when the query ends, or asks for anything but the allowed catalog lookups and segment
    files.
    """
    with (
        suppress(OSError, ValueError, TypeError),
        connection,
        connection.makefile("rwb") as stream,
        ExitStack() as opened,
    ):
        store = None
        answer: tuple[Any, str | None]
        while request := stream.readline(MIB):
            name, *arguments = json.loads(request)
            try:
                store = store or opened.enter_context(Store(home))
                answer = _answer(store, name, arguments), None
            except AgentReplayError as error:
                answer = None, str(error)
            pickle.dump(answer, stream)
            stream.flush()


def _answer(store: Store, name: str, arguments: list[Any]) -> Any:
    """Serve one request. Raise `ValueError` if it is not allowed."""
    if name in _ALLOWED_LOOKUPS:
        return getattr(store.catalog, name)(*arguments)
    layout = store.layout
    segment_file = (
        rf"({'|'.join(re.escape(layout.folder(table)) for table in tables.TABLES)})/[\w-]+\.parquet"
    )
    if name not in ("content", "expect") or not all(re.fullmatch(segment_file, path) for path in arguments):
        raise ValueError(name)
    return layout.objects.content(*arguments) if name == "content" else layout.objects.expect(arguments)


class _CollectorProxy(Objects):
    """Stands in for both the bucket and the catalog, and forwards each call to the collector."""

    def __init__(self, connection: socket.socket) -> None:
        self._stream, self._lock = connection.makefile("rwb"), threading.Lock()
        self._recent = RecentObjects(partial(self._call, "content"), _CACHE_BYTES)
        for name in _ALLOWED_LOOKUPS:
            setattr(self, name, partial(self._call, name))

    def expect(self, paths: Iterable[str]) -> None:
        self._call("expect", *(path for path in paths if path not in self._recent))

    @contextmanager
    def reading(self, path: str, *, sparse: bool = False) -> Iterator[Any]:
        yield self._recent.file(path)

    def _call(self, *request: object) -> Any:
        try:
            with self._lock:
                self._stream.write(json.dumps(request).encode() + b"\n")
                self._stream.flush()
                answer, problem = pickle.load(self._stream)
        except (OSError, EOFError, pickle.UnpicklingError):
            problem = "The collector could not read its store. Its log says why."
        if problem:
            raise Unavailable(problem)
        return answer


class ProxiedStore(Store):
    """A store, in the query's process, whose bucket and catalog are reached through the collector."""

    def __init__(self, home: str, root: str, connection: socket.socket) -> None:
        proxy: Any = _CollectorProxy(connection)
        with override_cluster(home, (root, "")):
            self.layout, self.catalog = Layout(home, proxy), proxy
