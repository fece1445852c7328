"""MCP clients, over any transport. A replay starts no server and opens no connection."""

import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from ..model.effect import Effect
from ..wire.values import Encoder, plain
from . import mcp_notifications, playback
from .lanes import call_site
from .mcp_notifications import NotificationLog
from .patches import argument, hide, on_import, patch, with_argument
from .session import Call, Scope, contained, current, within
from .tools import discovery
from .tools.state import is_data

# Releases differ in which of these they have.
_TRANSPORTS = {
    "mcp.client.stdio": ("stdio_client",),
    "mcp.client.sse": ("sse_client",),
    "mcp.client.streamable_http": ("streamable_http_client", "streamablehttp_client"),
    "mcp.client.websocket": ("websocket_client",),
}
_CALLBACKS_OF_RELEASE_1 = ("_received_request", "_received_notification")

_open: list["_Transport"] = []
_connections: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()
_numbers = count(1)


class _Transport:
    """Opening it is an effect. Its own process or HTTP is none, nor is what its background tasks do.

    If one of those fails, the agent is cancelled and gets the error as it leaves. That is an effect too.
    """

    def __init__(self, scope: Scope, server: Any, transport: Any) -> None:
        self._scope, self._server, self._transport = scope, server, transport
        self.connection = _new_connection(server)
        self.streams: Any = ()
        self._was_asking = False
        self._breaking = Effect("mcp", "break", {"method": "break", "url": f"mcp:{server}"}, background=True)
        self._break: Call | None = None

    async def __aenter__(self) -> Any:
        call = _begin(self._scope, self, "connect", {"server": self._server})
        try:
            if call.answer:
                await playback.async_result(call.answer)
            with within(None):
                streams = await self._transport.__aenter__()
        except BaseException as error:
            hide(error)
            call.finish(error=error)
            raise
        call.finish({})
        self.streams = streams
        _open.append(self)
        return streams

    def request_cut_short(self, scope: Scope) -> None:
        if scope.session is not self._scope.session or self._was_asking:
            return
        if scope.session.live:
            self._was_asking = True
        elif scope.session.expects(self._scope, self._breaking):
            self._was_asking, self._break = True, scope.session.begin(self._scope, self._breaking)
            self._transport.cancel()

    async def __aexit__(self, kind: Any, failure: BaseException | None, traceback: Any) -> Any:
        _open.remove(self)
        try:
            with within(None):
                handled = await self._transport.__aexit__(kind, failure, traceback)
            if self._break and self._break.answer:
                playback.result(self._break.answer)
            return handled
        except BaseException as error:
            hide(error)
            if isinstance(error, Exception) and not isinstance(failure, Exception):
                self._broke(error)
            raise

    def _broke(self, error: Exception) -> None:
        if self._was_asking:
            (self._break or self._scope.session.begin(self._scope, self._breaking)).finish(error=error)
        else:
            self._scope.session.gap(
                "The connection to an MCP server broke between requests, which a replay cannot "
                "bring about. It diverges at whatever was cut short."
            )


class _SilentServer:
    def __init__(self, *more: Any) -> None:
        self._more, self._stack = more, ExitStack()

    async def __aenter__(self) -> tuple[Any, ...]:
        import anyio

        never_sent, incoming = anyio.create_memory_object_stream[Any](0)
        outgoing, never_read = anyio.create_memory_object_stream[Any](float("inf"))
        for stream in never_sent, incoming, outgoing, never_read:
            self._stack.enter_context(stream)
        self.cancel = self._stack.enter_context(anyio.CancelScope()).cancel
        return incoming, outgoing, *self._more

    async def __aexit__(self, *failure: Any) -> Any:
        return self._stack.__exit__(*failure)


def _is_release_1() -> bool:
    return hasattr(getattr(sys.modules.get("mcp.shared.session"), "BaseSession", None), "send_request")


def _transport(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = current()
    if scope is None:
        return wrapped(*args, **kwargs)
    server = argument(args, kwargs, 0, "url", kwargs.get("server"))
    # The command itself is left out: it is often the path of this machine's Python.
    address = server if isinstance(server, str) else getattr(server, "args", None)
    if scope.session.live:
        return _Transport(scope, address, wrapped(*args, **kwargs))
    gives_session_id = _is_release_1() and wrapped.__name__.startswith("streamable")
    return _Transport(scope, address, _SilentServer(*([lambda: None] if gives_session_id else [])))


def _new_connection(server: Any = None) -> dict[str, Any]:
    return {"connection": f"{os.getpid()}.{next(_numbers)}", "server": plain(Encoder(is_data).encode(server))}


def _connection_of(sender: Any) -> dict[str, Any]:
    """What tells one server's requests from another's. A sender writes to its transport's stream."""
    if isinstance(sender, _Transport):
        return sender.connection
    if sender not in _connections:
        stream = getattr(sender, "_write_stream", None)
        known = [each.connection for each in _open if stream is not None and stream in each.streams]
        _connections[sender] = known[0] if known else _new_connection()
    return _connections[sender]


def _begin(scope: Scope, sender: Any, method: str, given: Any) -> Call:
    with contained(scope.session, "describing an MCP request"):
        details = dict(_connection_of(sender))
        # The handshake names the client's own version, and `_meta` holds trace ids.
        params = {
            name: item for name, item in dict(given or {}).items() if name not in ("_meta", "clientInfo")
        }
        encoded = Encoder(is_data).encode(params)
        if method != "tools/call":
            asked = {"method": method, "params": encoded}
            effect = Effect("mcp", method, asked, call_site(scope), details, background=True)
            return scope.session.begin(scope, effect)
        name, arguments = str(params.get("name")), encoded.pop("arguments", None) or {}
        waiting = [
            call for call in scope.session.state.pending.waiting(scope.tool) if call.name.endswith(name)
        ]
        pending = next(
            (call for call in waiting if call.arguments == params.get("arguments")),
            next((call for call in waiting if call.open), None),
        )
        if pending:
            pending.ran, pending.open = True, False
        call_id = pending.id if pending else None
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": plain(arguments),
            "mcp.method.name": method,
        }
        request, details = {"arguments": arguments, "mcp": encoded}, details | {"call_id": call_id}
        inner = scope.tool is not None and scope.tool.name.endswith(name)  # a wrapper is the step already
        return scope.session.begin(
            scope, Effect("tool", name, request, call_site(scope), details, attributes, inner)
        )
    return Call()


async def _request(wrapped: Any, sender: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (scope := current()) is None:
        return await wrapped(*args, **kwargs)
    method, params = argument(args, kwargs, 0, "method"), argument(args, kwargs, 1, "params")
    options = argument(args, kwargs, 2, "opts") or {}
    heard = NotificationLog(scope, sender, options.get("on_progress"))
    if options.get("on_progress"):
        args, kwargs = with_argument(args, kwargs, 2, "opts", options | {"on_progress": heard.progress})
    return await _exchange(heard, method, params, lambda: wrapped(*args, **kwargs))


async def _typed_request(wrapped: Any, sender: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Release 1 has no raw request: models go in and come out."""
    if (scope := current()) is None:
        return await wrapped(*args, **kwargs)
    request = argument(args, kwargs, 0, "request").model_dump(by_alias=True, mode="json", exclude_none=True)
    heard = NotificationLog(scope, sender, on_progress := argument(args, kwargs, 4, "progress_callback"))
    if on_progress:
        args, kwargs = with_argument(args, kwargs, 4, "progress_callback", heard.progress)
    result = await _exchange(
        heard, request["method"], request.get("params"), lambda: wrapped(*args, **kwargs)
    )
    return result if scope.session.live else argument(args, kwargs, 1, "result_type").model_validate(result)


async def _exchange(
    heard: NotificationLog, method: str, params: Any, send: Callable[[], Awaitable[Any]]
) -> Any:
    scope = heard.scope
    call = _begin(scope, heard.sender, method, params)
    try:
        with heard:
            if answer := call.answer:
                await heard.again(answer)
                for transport in _open if playback.was_interrupted(answer) else ():
                    transport.request_cut_short(scope)
                given = answer.decoder.decode((await playback.async_result(answer))["result"])
            else:
                with within(None):
                    given = await send()
    except BaseException as error:
        for transport in () if isinstance(error, Exception) else _open:
            transport.request_cut_short(scope)
        call.finish(heard.outcome() or None, error=error)
        raise
    with contained(scope.session, "recording an MCP result"):
        is_raw = isinstance(given, dict)
        result = given if is_raw else given.model_dump(by_alias=True, mode="json", exclude_unset=True)
        encoded = Encoder(is_data).encode(result)
        attributes = {"gen_ai.tool.call.result": plain(encoded)} if method == "tools/call" else {}
        if result.get("isError"):
            said = " ".join(_texts(result.get("content"), "text"))
            attributes |= {"error.type": "ToolError", "error.message": said}
        for name in _texts(result.get("tools"), "name") if method == "tools/list" else ():
            discovery.served_elsewhere(name)
        call.finish({"result": encoded} | heard.outcome(), attributes=attributes)
    return given


def _texts(items: Any, member: str) -> list[str]:
    """The SDK has not checked the result yet, so it may have any shape."""
    found = (item.get(member) for item in items if isinstance(item, dict)) if isinstance(items, list) else ()
    return [text for text in found if isinstance(text, str)]


async def _asked_by_server(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A server's own requests, such as for sampling, belong to its work, which a replay leaves out."""
    with within(None):
        return await wrapped(*args, **kwargs)


def _install_session(module: Any) -> None:
    if _is_release_1():
        patch(module.ClientSession, "send_request", _typed_request)
    else:
        mcp_notifications.install_in(module.ClientSession)
    for name in _CALLBACKS_OF_RELEASE_1 if _is_release_1() else ("_on_request",):
        patch(module.ClientSession, name, _asked_by_server)


def _install_transport(module: Any) -> None:
    """Of two names, the older only calls the newer."""
    names = _TRANSPORTS[module.__name__]
    patch(module, next(filter(vars(module).get, names), names[0]), _transport)


def install() -> None:
    on_import("mcp.client.session", _install_session)
    on_import(
        "mcp.shared.direct_dispatcher",
        lambda module: patch(module.DirectDispatcher, "send_raw_request", _request),
    )
    on_import(
        "mcp.shared.jsonrpc_dispatcher",
        lambda module: patch(module.JSONRPCDispatcher, "send_raw_request", _request),
    )
    on_import("mcp.client._memory", lambda module: patch(module.InMemoryTransport, "_connect", _transport))
    for name in _TRANSPORTS:
        on_import(name, _install_transport)
