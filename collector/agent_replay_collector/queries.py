"""Has queries answered by `query_worker.py`, a few at a time."""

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
from otel_agent_replay.store.query.results import to_cell
from otel_agent_replay.wire import encryption

from .api_errors import ApiError

_TURN_SECONDS = 2 * limits.QUERY_SECONDS
_START_SECONDS = 10
_IDLE_SECONDS = 600
_INHERITED = ("PATH", "PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH", "HOME", "LANG", "LC_ALL", "TZ")
# Arrow's own allocators reserve far more than they use, and that would count against the limit.
_ALLOCATORS = {"ARROW_DEFAULT_MEMORY_POOL": "system", "MALLOC_ARENA_MAX": "1", "OPENBLAS_NUM_THREADS": "1"}
_BUSY = "The collector is busy with other queries. Try again in a moment."


class _Lane:
    def __init__(self) -> None:
        self.turn, self.waiting = asyncio.Lock(), 0


class Queries:
    """Plain lists have a lane of their own, so that nobody's SQL holds them up."""

    def __init__(self, home: str) -> None:
        self._layout = Layout(home)
        self._warned: set[str] = set()
        self._lanes = {False: _Lane(), True: _Lane()}
        self._worker: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._retirement: asyncio.TimerHandle | None = None

    async def answer(self, asked: dict[str, Any], *, is_costly: bool) -> bytes:
        """The JSON body of the answer. Cancelling this ends the query."""
        lane = self._lanes[is_costly]
        if lane.waiting >= limits.QUERIES_WAITING:
            raise ApiError("busy", _BUSY)
        lane.waiting += 1
        try:
            await asyncio.wait_for(lane.turn.acquire(), _TURN_SECONDS)
        except TimeoutError:
            raise ApiError("busy", _BUSY) from None
        finally:
            lane.waiting -= 1
        try:
            return await self._exchange(json.dumps(to_cell(asked)).encode())
        finally:
            lane.turn.release()

    async def _exchange(self, request: bytes) -> bytes:
        loop = asyncio.get_running_loop()
        ours, theirs = socket.socketpair()
        # macOS may shut a socket whose sender closes it before it has arrived.
        with ours, ExitStack() as on_their_way:
            on_their_way.enter_context(theirs)
            self._hand_over([theirs.fileno(), *on_their_way.enter_context(self._lending())])
            ours.setblocking(False)
            started, chunks = loop.time(), []
            with suppress(TimeoutError, ConnectionError):
                async with asyncio.timeout(_START_SECONDS + limits.QUERY_SECONDS):
                    await loop.sock_recv(ours, 1)
                    on_their_way.close()
                    await loop.sock_sendall(ours, request + b"\n")
                    while chunk := await loop.sock_recv(ours, limits.MIB):
                        chunks.append(chunk)
        code, _, rest = b"".join(chunks).partition(b"\n")
        chunks.clear()
        if not rest.endswith(b"\0"):  # it was killed
            raise too_slow() if loop.time() - started >= limits.QUERY_SECONDS else too_hungry()
        if not code.startswith(b"ok "):
            raise ApiError(code.decode(), json.loads(rest[:-1]))
        for warning in set(json.loads(code[3:])) - self._warned:
            self._warned.add(warning)
            warn(warning)
        return rest[:-1]

    @contextmanager
    def _lending(self) -> Iterator[list[int]]:
        """For a shared store, gives the socket through which one query reads it."""
        if not self._layout.cluster:
            yield []
            return
        from .shared_store import lend

        ours, theirs = socket.socketpair()
        with theirs:
            threading.Thread(target=lend, args=[self._layout.home, ours], name="lender", daemon=True).start()
            yield [theirs.fileno()]

    def _settings(self) -> dict[str, str]:
        """For a shared store, only its key, since the config file may name the catalog."""
        if not self._layout.cluster:
            return settings.pinned() | encryption.pinned()
        key_file = config.key_file() and os.path.abspath(config.key_file())
        in_file = {config.key.variable: config.key(), config.key_file.variable: key_file}
        return encryption.pinned() or {name: value for name, value in in_file.items() if value}

    def _hand_over(self, descriptors: list[int]) -> None:
        if self._worker and self._worker[0].poll() is not None:
            self._retire()
        if not self._worker:
            ours, theirs = socket.socketpair()
            with theirs:
                environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
                environment |= {settings.FILE_VARIABLE: ""} | self._settings()
                places = self._layout.home, self._layout.root
                command = [sys.executable, "-P", "-m", f"{__package__}.query_worker", *places]
                process = subprocess.Popen(
                    command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, env=environment | _ALLOCATORS
                )
            ours.setblocking(False)
            self._worker = process, ours
        try:
            socket.send_fds(self._worker[1], [b"q"], descriptors)
        except OSError:
            self._retire()
            raise ApiError("busy", _BUSY) from None
        if self._retirement:
            self._retirement.cancel()
        self._retirement = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._retire)

    def _retire(self) -> None:
        """A collector that nobody queries gets the memory back."""
        if self._worker:
            (process, control), self._worker = self._worker, None
            control.close()
            process.kill()
            process.wait()


def too_slow() -> ApiError:
    return _too_costly(f"took more than {limits.QUERY_SECONDS} seconds")


def too_hungry() -> ApiError:
    return _too_costly(f"needs more than {limits.QUERY_MEMORY_BYTES // limits.MIB} MiB of memory")


def too_large() -> ApiError:
    return _too_costly(f"gives more than {limits.QUERY_RESULT_BYTES // limits.MIB} MiB")


def _too_costly(how: str) -> ApiError:
    return ApiError(
        "too_costly",
        f"The query {how}, the limit on a collector. Ask for fewer rows or columns, or run it on the "
        "collector's machine without AGENT_REPLAY_SERVER.",
    )
