"""Makes a run of each WebSocket conversation with an ASGI app.

Each message from the client is an effect, so a replay gives it in its turn among the model's answers. What
the app sends is the run's response, a line for each message, and is compared at the end.
"""

import asyncio
import traceback
from typing import Any

from ...model.effect import Effect, EntryKind
from ...model.kinds import Kind
from ...model.requests import SocketRequest
from ...wire.lossless_json import pack_bytes, unpack_bytes
from ...wire.own_errors import suppress_own
from .. import playback
from ..asgi_connections import describe_connection, rebuild_connection
from ..containment import contained
from ..jobs.values import encode
from ..lanes import Lane, call_site, in_lane
from ..patches import hide_our_frames
from ..session import RunEntry, ServedOutcome, Session, current, process_session, within
from . import ServerRequest, show_response

_CLIENT_LEFT = {"type": "websocket.disconnect", "code": 1000, "reason": ""}
_ACCEPTED, _DENIED = 101, 403
_CANCELLATION_SECONDS = 1.0
# Streamlit's page talks to its server here. Each pass through its script is a run instead.
_FRAMEWORK_PATHS = ("/_stcore/stream",)


class _Conversation:
    """Stands between the app and the server's `receive` and `send`."""

    def __init__(self, host: Session, connection: dict[str, Any], receive: Any, send: Any) -> None:
        self._receive, self._send, self._path = receive, send, connection["path"]
        self._data = describe_connection(connection)
        self._data["subprotocols"] = list(connection.get("subprotocols", ()))
        entry = RunEntry(EntryKind.WEBSOCKET, f"WEBSOCKET {self._path}", self._data)
        self.request = ServerRequest(host.enter(entry, {}), self._data)
        self._sent_count = 0

    async def receive(self) -> Any:
        scope = self.request.scope
        session = scope.session
        if session.ended:
            return await self._receive()
        request = SocketRequest(protocol="websocket", address=self._path, url="websocket:client")
        effect = Effect(Kind.SOCKET, "the WebSocket's client", request, site=call_site(scope))
        if not (session.is_live or session.expects(scope, effect)):
            await asyncio.sleep(0)
            return dict(_CLIENT_LEFT)  # as after a fix, which reads on where the recording crashed
        call, start = session.begin(scope, effect), _loop_time()
        try:
            if call.answer is None:
                with within(None):
                    message = await self._receive()
            else:
                message = await _served(call.answer, is_last=not session.expects(scope, effect))
        except BaseException as error:
            hide_our_frames(error)
            call.finish({"waited": _loop_time() - start}, error=error)
            raise
        content = message.get("bytes")
        call.finish({**message, "bytes": pack_bytes(bytes(content))} if content is not None else {**message})
        return message

    async def send(self, message: dict[str, Any]) -> None:
        session, scope = self.request.scope.session, current()
        # In a chat room, other conversations send here too. They are not there in a replay of this one.
        is_own = scope is not None and scope.session is session
        if is_own:
            self._sent_count += 1
            with contained(session, "recording a message"):
                self.request.status = self.request.status or _status_of(message)
                self.request.sent(_line_of(message))
        number = self._sent_count
        try:
            with within(None):
                await self._send(message)
        except Exception as error:  # usually because the client has left
            hide_our_frames(error)
            if is_own and "failed_send" not in self._data:
                self._data["failed_send"] = {"number": number, "error": encode(error)}
            raise


def _loop_time() -> float:
    with within(None):
        return asyncio.get_running_loop().time()


async def _served(answer: ServedOutcome, *, is_last: bool) -> dict[str, Any]:
    """Return a recorded message in its turn."""
    if is_last and playback.was_interrupted(answer):
        # A crash may have ended this wait. If the app now waits for longer, the client leaves.
        waited = (answer.outcome.value or {}).get("waited", 0)
        with suppress_own(TimeoutError):
            await asyncio.wait_for(asyncio.Event().wait(), waited + _CANCELLATION_SECONDS)
        return dict(_CLIENT_LEFT)
    message = dict(await playback.async_result(answer))
    return message | {"bytes": unpack_bytes(message["bytes"])} if message.get("bytes") else message


def _status_of(message: dict[str, Any]) -> int:
    """Return the status with which the app's first message answers the handshake."""
    return int(message.get("status") or (_ACCEPTED if message["type"] == "websocket.accept" else _DENIED))


def _line_of(message: dict[str, Any]) -> bytes:
    """Return what a message of the app's adds to the response."""
    if message["type"] == "websocket.close":
        return f"[closed {message.get('code', 1000)}] {message.get('reason') or ''}".strip().encode() + b"\n"
    if message["type"] != "websocket.send":
        return bytes(message.get("body", b""))  # of a refusal
    text = message.get("text")
    return (bytes(message["bytes"]) if text is None else text.encode(errors="replace")) + b"\n"


async def converse(app: Any, connection: dict[str, Any], receive: Any, send: Any) -> None:
    """Call the app in a run of its own."""
    host, conversation = process_session(), None
    if host and not connection["path"].endswith(_FRAMEWORK_PATHS):
        with contained(host, "starting a conversation"):
            conversation = _Conversation(host, connection, receive, send)
    if conversation is None:
        await app(connection, receive, send)
        return
    request = conversation.request
    try:
        with within(request.scope), in_lane(Lane()):
            await app(connection, conversation.receive, conversation.send)
    except BaseException as error:
        # Starlette tells a handler that the client has left by raising, and many let that end them.
        request.end(None if type(error).__name__ == "WebSocketDisconnect" else error)
        raise
    request.end(None)


async def replay(app: Any, entry: RunEntry, state: dict[str, Any]) -> None:
    """Call the app with a recorded conversation, and print what it sends."""
    data, failure = entry.data, entry.data.get("failed_send")
    connection = rebuild_connection("websocket", data, state) | {"subprotocols": data["subprotocols"]}
    del connection["method"]
    outgoing: list[dict[str, Any]] = []

    async def receive() -> dict[str, Any]:
        return dict(_CLIENT_LEFT)

    async def send(message: dict[str, Any]) -> None:
        if failure and entry.decoder and len(outgoing) + 1 >= failure["number"]:
            raise entry.decoder.decode(failure["error"])
        outgoing.append(message)

    try:
        await app(connection, receive, send)
    except Exception as error:
        hide_our_frames(error)
        if type(error).__name__ != "WebSocketDisconnect":
            traceback.print_exception(error)
    show_response(_status_of(outgoing[0]) if outgoing else 500, map(_line_of, outgoing))
