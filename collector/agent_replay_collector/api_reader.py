"""What the API and the dashboard share: how they read the store, and how they report an error."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from otel_agent_replay.backend import loader
from otel_agent_replay.backend.catch_up import catch_up
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.model.run import Run
from otel_agent_replay.store.catalog import run_names
from otel_agent_replay.store.layout import Layout
from otel_agent_replay.store.segments import derive
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes import inbox
from otel_agent_replay.wire import spool
from otel_agent_replay.wire.strict_json import json_text

from . import access_log
from .api_errors import ApiError
from .queries import Queries

T = TypeVar("T")
Handler = Callable[[Request], Awaitable[Response]]

_log = logging.getLogger(__package__)

JSON = "application/json"
_CATCH_UP_SECONDS = 10
_READERS = 2


class ApiReader:
    def __init__(self, home: str) -> None:
        self.home = home
        self._layout, self._queries = Layout(home), Queries(home)
        self._readers, self._catching_up = asyncio.Semaphore(_READERS), asyncio.Lock()
        self._passes: set[asyncio.Task[None]] = set()

    async def in_turn(self, work: Callable[[], T]) -> T:
        """For work that calls `load` or `run`, so that few runs are in memory at once."""
        async with self._readers:
            return await asyncio.to_thread(work)

    def load(self, name: str) -> loader.LoadedRun:
        if run_names.is_name(name) and (loaded := loader.load_stored(name, self._layout.home)):
            access_log.saw(loaded.trace_id)
            return loaded
        if name.strip().lower() == "last":
            raise ApiError(
                "no_such_run", "There is no run on the collector yet. Record one: agent-replay run agent.py"
            )
        raise ApiError(
            "no_such_run",
            f"There is no run {name[:100]!r} on the collector. `agent-replay ls --all` lists the runs.",
        )

    def run(self, name: str) -> Run:
        derive.label(run := loader.assembled(self.load(name)))
        return run

    async def query(self, request: Request, asked: dict[str, Any], *, is_costly: bool) -> Response:
        async def answer() -> bytes:
            await self._caught_up()
            return await self._queries.answer(asked, is_costly=is_costly)

        answering, leaving = asyncio.create_task(answer()), asyncio.create_task(_left(request))
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
            if not answering.done():
                raise ClientDisconnect
            return Response(answering.result(), media_type=JSON)
        finally:
            answering.cancel()
            leaving.cancel()

    async def _caught_up(self) -> None:
        """What was acknowledged before a query is in its answer, unless the collector is far behind."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                await self._catching_up.acquire()
                self._passes.add(task := asyncio.create_task(asyncio.to_thread(self._catch_up)))
                task.add_done_callback(self._passes.discard)
                task.add_done_callback(lambda _: self._catching_up.release())
                await asyncio.shield(task)

    def _catch_up(self) -> None:
        if inbox.waiting(self._layout, urgent=True) or spool.waiting(self._layout.home):
            with Store(self._layout.home) as store:
                catch_up(store)


async def _left(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        continue


def answering(handler: Handler) -> Handler:
    async def answer(request: Request) -> Response:
        try:
            return await handler(request)
        except ClientDisconnect:
            return Response(status_code=400)
        except AgentReplayError as error:
            failure = ApiError.of(error)
        except Exception:
            _log.exception("agent-replay: %s failed.", request.url.path)
            failure = ApiError("fault", "The collector failed to answer. Its log says why.")
        headers = {"retry-after": "2"} if failure.status == 503 else None
        return Response(json_text(failure.to_json()), failure.status, headers, JSON)

    return answer
