"""Records and replays the requests of an ASGI app. Each server has a file that applies this to its app."""

import asyncio
import sys
import traceback
from typing import Any

from ...model.effect import EntryKind
from ...wire.lossless_json import unpack_bytes
from ...wire.own_errors import suppress_own
from ..asgi_connections import describe_connection, rebuild_connection
from ..containment import contained
from ..lanes import Lane, in_lane
from ..patches import hide_our_frames, patch, with_argument
from ..session import RunEntry, Session, current, replay_session, within
from . import ServerRequest, is_crash, note_error, show_response, websocket


class RecordedAsgiApp:
    """Wraps the app, and gives each HTTP request a run of its own."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, connection: dict[str, Any], receive: Any, send: Any) -> None:
        scope, request = current(), None
        unrelated_error = sys.exception()  # the server itself may have been started in an `except` block
        if scope is not None and connection["type"] == "http":
            with contained(scope.session, "starting a request"):
                entry = RunEntry(
                    EntryKind.ASGI,
                    f"{connection['method']} {connection['path']}",
                    describe_connection(connection),
                )
                request = ServerRequest(scope.session.enter(entry, {}), entry.data)

        async def receive_and_record() -> Any:
            message = await receive()
            if request and message["type"] == "http.request":
                request.received(message.get("body", b""))
            return message

        async def record_and_send(message: dict[str, Any]) -> None:
            if request:
                request.status = message.get("status", request.status)
                request.sent(bytes(message.get("body", b"")))
                if message.get("status") == 500 and sys.exception() is not unrelated_error:
                    _note_handled_error(request.scope.session)
            await send(message)

        try:
            if request is None:
                if scope is not None and connection["type"] == "websocket":
                    await websocket.converse(self._app, connection, receive, send)
                else:
                    await self._app(connection, receive, send)
                return
            with within(request.scope), in_lane(Lane()):
                await self._app(connection, receive_and_record, record_and_send)
        except BaseException as error:
            hide_our_frames(error)
            if request:
                request.end(error)
            raise
        request.end(None)


def _note_handled_error(session: Session) -> None:
    """Keep the exception that a framework answers with a 500 and does not raise again, as Litestar does."""
    error = sys.exception()
    with contained(session, "noting a request's exception"):
        if is_crash(error):
            session.state.error = error


async def _replay_request(app: Any, data: dict[str, Any], state: dict[str, Any]) -> None:
    """Call the app with a recorded request, and print its response."""
    body = unpack_bytes(data.get("body", {}))
    connection = rebuild_connection("http", data, state, body)
    incoming = [{"type": "http.request", "body": body, "more_body": False}]
    outgoing: list[dict[str, Any]] = []
    answered = asyncio.Event()

    async def receive() -> dict[str, Any]:
        if incoming:
            return incoming.pop()
        await answered.wait()
        return {"type": "http.disconnect"}

    async def send(message: dict[str, Any]) -> None:
        outgoing.append(message)
        if message["type"] == "http.response.body" and not message.get("more_body"):
            answered.set()

    try:
        await app(connection, receive, send)
    except Exception as error:
        hide_our_frames(error)
        traceback.print_exception(error)
    status = next((message["status"] for message in outgoing if "status" in message), 500)
    show_response(status, (message.get("body", b"") for message in outgoing))


async def replay_requests(session: Session, app: RecordedAsgiApp, state: dict[str, Any]) -> None:
    """Call the app with each recorded request. `state` is what its lifespan gave."""
    for entry in session.entries(EntryKind.ASGI):
        if entry.kind == EntryKind.WEBSOCKET:
            await websocket.replay(app, entry, state)
        elif entry.kind == EntryKind.GRADIO:
            from ..jobs.gradio import replay_event

            await replay_event(entry)
        else:
            await _replay_request(app, entry.data, state)


async def replay_with_lifespan(session: Session, app: RecordedAsgiApp) -> None:
    """Start the app up, call it with each recorded request, and shut it down, as a server would."""
    state: dict[str, Any] = {}
    events, replies = asyncio.Queue[dict[str, Any]](), asyncio.Queue[dict[str, Any]]()

    async def run_lifespan() -> None:
        connection = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}, "state": state}
        with suppress_own(Exception):  # an app that has no lifespan may raise
            await app(connection, events.get, replies.put)
        replies.put_nowait({"type": "ended"})

    async def announce(event: str) -> bool:
        """Tell the app of an event, wait for its reply, and return False if it failed."""
        events.put_nowait({"type": event})
        reply = await replies.get()
        if has_failed := reply["type"] == f"{event}.failed":
            print(reply.get("message", ""), file=sys.stderr)
        return not has_failed

    lifespan = asyncio.create_task(run_lifespan())
    if await announce("lifespan.startup"):
        await replay_requests(session, app, state)
        if not lifespan.done():
            await announce("lifespan.shutdown")


def _run_quart(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Keep a replay from watching the source files for ever, as `Quart.run` does by default."""
    if replay_session():
        args, kwargs = with_argument(args, kwargs, 3, "use_reloader", False)
    return wrapped(*args, **kwargs)


def install_quart(module: Any) -> None:
    patch(module.Quart, "handle_exception", note_error)
    patch(module.Quart, "run", _run_quart)
