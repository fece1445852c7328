"""What the API and the dashboard share: how they read the store, and how they report an error."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from otel_agent_replay.admin.local_backend import LocalAdminBackend
from otel_agent_replay.backend import loader
from otel_agent_replay.backend.catch_up import catch_up
from otel_agent_replay.backend.collector_client import WARNINGS_HEADER
from otel_agent_replay.backend.errors import NoSuchRun
from otel_agent_replay.backend.loaded_run import LoadedRun
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.model.run import Run
from otel_agent_replay.store.catalog import run_names
from otel_agent_replay.store.layout import Layout
from otel_agent_replay.store.segments import derive
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes import held_back, inbox, tails
from otel_agent_replay.wire import spool
from otel_agent_replay.wire.lossy_json import json_text

from . import access_log, request_warnings
from .api_errors import ApiError, ErrorCode
from .queries import Queries

T = TypeVar("T")
Handler = Callable[[Request], Awaitable[Response]]

_log = logging.getLogger(__package__)

JSON = "application/json"
_CATCH_UP_SECONDS = 10
_MAX_CONCURRENT_LOADS = 2
_BEHIND = "Acknowledged spans are still being stored, so this answer may lack some. Ask again soon."


class ApiRoute(NamedTuple):
    """One route of the JSON API."""

    method: str
    path: str  # under /api/v1
    handler: Handler


class ApiReader:
    """Reads the collector's store for the API and the dashboard.

    Single runs come from `backend`. Lists and SQL go to the confined query worker instead, because they can
    contain a client's SQL.
    """

    def __init__(self, home: str) -> None:
        self.backend = LocalAdminBackend(home)
        self._layout, self._queries = Layout(home), Queries(home)
        self._load_slots, self._catch_up_lock = asyncio.Semaphore(_MAX_CONCURRENT_LOADS), asyncio.Lock()
        self._catch_up_tasks: set[asyncio.Task[None]] = set()

    async def run_in_thread(self, work: Callable[[], T]) -> T:
        """Run work that calls `load` or `run`. Only a few run at once, to bound the memory in use."""
        async with self._load_slots:
            return await asyncio.to_thread(work)

    def load(self, name: str) -> LoadedRun:
        """Return a stored run's spans, and note the read for the audit log.

        A name is never taken for a path.
        """
        if run_names.is_name(name) and (loaded := self.backend.find_run(name)):
            access_log.note_run_loaded(loaded.trace_id)
            return loaded
        raise ApiError.from_error(NoSuchRun.named(name, "on the collector"))

    def run(self, name: str) -> Run:
        """Return a stored run, assembled and labelled."""
        run = loader.assemble_run(self.load(name))
        derive.label(run)
        return run

    async def query(self, request: Request, query: dict[str, Any], *, is_costly: bool) -> Response:
        """Respond with the query worker's result. The query is cancelled if the client disconnects."""

        async def answer() -> bytes:
            await self._wait_for_catch_up()
            return _with_warnings_field(await self._queries.answer(query, is_costly=is_costly))

        answer_task, disconnect_task = (
            asyncio.create_task(answer()),
            asyncio.create_task(_wait_for_disconnect(request)),
        )
        try:
            await asyncio.wait([answer_task, disconnect_task], return_when=asyncio.FIRST_COMPLETED)
            if not answer_task.done():
                raise ClientDisconnect
            return Response(answer_task.result(), media_type=JSON)
        finally:
            answer_task.cancel()
            disconnect_task.cancel()

    async def _wait_for_catch_up(self) -> None:
        """Wait until the spans acknowledged so far are in the store. If that takes long, say so instead."""
        try:
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                await self._catch_up_lock.acquire()
                # After a timeout the thread goes on, so the task itself releases the lock when it ends.
                task = asyncio.create_task(asyncio.to_thread(self._catch_up))
                self._catch_up_tasks.add(task)  # asyncio holds only a weak reference to a task
                task.add_done_callback(self._catch_up_tasks.discard)
                task.add_done_callback(lambda _: self._catch_up_lock.release())
                await asyncio.shield(task)
        except TimeoutError:
            request_warnings.note(_BEHIND)

    def _catch_up(self) -> None:
        layout = self._layout
        if (
            inbox.waiting(layout, urgent=True)
            or tails.waiting(layout, urgent=True)
            or held_back.sizes(layout, urgent=True)
            or spool.list_files(layout.home)
        ):
            with Store(layout.home, in_collector=True) as store:
                catch_up(store, rationed=True)


async def _wait_for_disconnect(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        continue


async def json_from_thread(work: Callable[[], object]) -> Response:
    """Run blocking work on a thread, and respond with its result as JSON."""
    body = json_text(await asyncio.to_thread(work)).encode()
    return Response(_with_warnings_field(body), media_type=JSON)


def _with_warnings_field(body: bytes) -> bytes:
    """Add the request's warnings, if it has any, to an encoded JSON object."""
    if (warnings := request_warnings.so_far()) and body.startswith(b"{"):
        return body[:-1] + f',"warnings":{json.dumps(warnings)}}}'.encode()
    return body


def with_error_responses(handler: Handler) -> Handler:
    """Wrap a handler so that every exception becomes a JSON error response, and warnings a header."""

    async def with_warnings(request: Request) -> Response:
        with request_warnings.collected() as warnings:
            response = await answer(request)
        if warnings:
            response.headers[WARNINGS_HEADER] = request_warnings.as_header(warnings)
        return response

    async def answer(request: Request) -> Response:
        try:
            return await handler(request)
        except ClientDisconnect:
            return Response(status_code=400)
        except AgentReplayError as error:
            failure = ApiError.from_error(error)
        except Exception:
            _log.exception("agent-replay: %s failed.", request.url.path)
            failure = ApiError(ErrorCode.FAULT, "The collector failed to answer. Its log says why.")
        headers = {"retry-after": "2"} if failure.status == 503 else None
        return Response(json_text(failure.to_json()), failure.status, headers, JSON)

    return with_warnings
