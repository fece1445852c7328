"""Sends queries to the sandboxed worker in `query_worker.py`, and limits how many run at once."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from otel_agent_replay import config
from otel_agent_replay.config import limits, settings
from otel_agent_replay.errors import warn
from otel_agent_replay.store.layout import Layout
from otel_agent_replay.store.query.memory import ALLOCATOR_SETTINGS
from otel_agent_replay.store.query.results import to_cell
from otel_agent_replay.wire import encryption

from . import request_warnings
from .api_errors import ApiError, ErrorCode
from .query_limits import out_of_memory, timed_out

_QUEUE_SECONDS = 2 * limits.QUERY_SECONDS
_START_SECONDS = 10
_IDLE_SECONDS = 600
_INHERITED_VARIABLES = ("PATH", "PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH", "HOME", "LANG", "LC_ALL", "TZ")
_BUSY = "The collector is busy with other queries. Try again in a moment."


class _QueryQueue:
    """A queue of queries, of which one runs at a time."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()  # held by the query that is running
        self.waiting = 0


class Queries:
    """Runs queries in the worker.

    Cheap listings have their own queue, so that users' SQL cannot delay them.
    """

    def __init__(self, home: str) -> None:
        self._layout = Layout(home)
        self._warned: set[str] = set()
        self._queues = {False: _QueryQueue(), True: _QueryQueue()}  # by whether the query is costly
        self._worker: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    async def answer(self, request: dict[str, Any], *, is_costly: bool) -> bytes:
        """Run a query, and return the response's JSON body. Cancelling this call ends the query."""
        queue = self._queues[is_costly]
        if queue.waiting >= limits.QUERIES_WAITING:
            raise ApiError(ErrorCode.BUSY, _BUSY)
        queue.waiting += 1
        try:
            await asyncio.wait_for(queue.lock.acquire(), _QUEUE_SECONDS)
        except TimeoutError:
            raise ApiError(ErrorCode.BUSY, _BUSY) from None
        finally:
            queue.waiting -= 1
        try:
            return await self._exchange(json.dumps(to_cell(request)).encode())
        finally:
            queue.lock.release()

    async def _exchange(self, request: bytes) -> bytes:
        """Send one request over a new socket, and parse the reply.

        `query_worker.py` describes the protocol.
        """
        loop = asyncio.get_running_loop()
        ours, theirs = socket.socketpair()
        # Keep the worker's ends open until it acknowledges them. macOS may shut down a socket that its
        # sender closes while it is still in transit.
        with ours, ExitStack() as in_transit:
            in_transit.enter_context(theirs)
            self._send_to_worker([theirs.fileno(), *in_transit.enter_context(self._store_proxy())])
            ours.setblocking(False)
            started, chunks = loop.time(), []
            with suppress(TimeoutError, ConnectionError):
                async with asyncio.timeout(_START_SECONDS + limits.QUERY_SECONDS):
                    await loop.sock_recv(ours, 1)
                    in_transit.close()
                    await loop.sock_sendall(ours, request + b"\n")
                    while chunk := await loop.sock_recv(ours, limits.MIB):
                        chunks.append(chunk)
        code, _, body = b"".join(chunks).partition(b"\n")
        chunks.clear()
        if not body.endswith(b"\0"):  # the worker's child was killed, by the time limit or for memory
            raise timed_out() if loop.time() - started >= limits.QUERY_SECONDS else out_of_memory()
        if not code.startswith(b"ok "):
            raise ApiError(code.decode(), json.loads(body[:-1]))
        for warning in json.loads(code[3:]):
            request_warnings.note(warning)
            if warning not in self._warned:
                self._warned.add(warning)
                warn(warning)
        return body[:-1]

    @contextmanager
    def _store_proxy(self) -> Iterator[list[int]]:
        """For a shared store, yield the descriptor of a socket through which one query can read the store."""
        if not self._layout.cluster:
            yield []
            return
        from .shared_store import serve_store

        ours, theirs = socket.socketpair()
        with theirs:
            threading.Thread(
                target=serve_store, args=[self._layout.home, ours], name="store-proxy", daemon=True
            ).start()
            yield [theirs.fileno()]

    def _settings(self) -> dict[str, str]:
        """Return the settings for the worker's environment.

        For a shared store it gets only the encryption key, since the config file may hold the catalog's
        address.
        """
        if not self._layout.cluster:
            return settings.pinned() | encryption.child_variables()
        key_file = config.key_file() and os.path.abspath(config.key_file())
        from_config = {config.key.variable: config.key(), config.key_file.variable: key_file}
        return encryption.child_variables() or {name: value for name, value in from_config.items() if value}

    def _send_to_worker(self, descriptors: list[int]) -> None:
        """Pass a query's sockets to the worker, and start the worker if it is not running."""
        if self._worker and self._worker[0].poll() is not None:
            self._stop_worker()
        if not self._worker:
            ours, theirs = socket.socketpair()
            with theirs:
                environment = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
                environment |= {settings.FILE_VARIABLE: ""} | self._settings()
                folders = self._layout.home, self._layout.root
                command = [sys.executable, "-P", "-m", f"{__package__}.query_worker", *folders]
                process = subprocess.Popen(
                    command,
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    env=environment | ALLOCATOR_SETTINGS,
                )
            ours.setblocking(False)
            self._worker = process, ours
        try:
            socket.send_fds(self._worker[1], [b"q"], descriptors)
        except OSError:
            self._stop_worker()
            raise ApiError(ErrorCode.BUSY, _BUSY) from None
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._stop_worker)

    def _stop_worker(self) -> None:
        """Stop the worker. This also happens after an idle period, to free its memory."""
        if self._worker:
            (process, control), self._worker = self._worker, None
            control.close()
            process.kill()
            process.wait()
