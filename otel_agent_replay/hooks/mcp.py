"""Hooks for MCP clients, over any transport. A replay starts no server and opens no connection.

In release 2 of the `mcp` package, every request passes through a dispatcher's `send_raw_request` as plain
data. In release 1 it passes through the session's `send_request` as a pydantic model.
"""

import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from itertools import count
from typing import Any, cast
from weakref import WeakKeyDictionary

from ..model.effect import Effect
from ..model.kinds import Kind
from ..model.requests import McpDetails, McpRequest, ToolDetails, ToolRequest
from ..wire.values import Encoder, plain
from . import mcp_notifications, playback
from .containment import contained
from .lanes import call_site
from .mcp_notifications import NotificationLog
from .patches import argument, async_hidden_call, hide_our_frames, patch, with_argument
from .session import Call, Scope, current, within
from .tools import discovery
from .tools.state import is_data

# The functions that open a transport, by module. Releases differ in which of them they have.
_TRANSPORTS = {
    "mcp.client.stdio": ("stdio_client",),
    "mcp.client.sse": ("sse_client",),
    "mcp.client.streamable_http": ("streamable_http_client", "streamablehttp_client"),
    "mcp.client.websocket": ("websocket_client",),
}
_CALL_TOOL = "tools/call"
# The private methods of `ClientSession` that handle what a server sends unasked. The notifications of
# release 2 are recorded, by `mcp_notifications`.
_CALLBACKS_OF_RELEASE_1 = ["_received_request", "_received_notification"]
_CALLBACKS_OF_RELEASE_2 = ["_on_request"]

_open_transports: list["_HookedTransport"] = []
_connections: WeakKeyDictionary[Any, McpDetails] = WeakKeyDictionary()  # by dispatcher or session
_connection_numbers = count(1)


class _HookedTransport:
    """Wraps a transport's context manager, so that opening it is an effect.

    The transport's own process or HTTP requests are hidden from the hooks, and so are its background tasks.
    If one of those tasks fails, anyio cancels the agent's request, and the agent gets the error as it leaves
    the `async with`. That is recorded as a `break` effect.
    """

    def __init__(self, scope: Scope, server: Any, transport: Any) -> None:
        self._scope, self._server, self._inner = scope, server, transport
        self.connection = _new_connection(server)
        self.streams: Any = ()
        self._had_open_request = False
        request = McpRequest(method="break", url=f"mcp:{server}")
        self._break_effect = Effect(Kind.MCP, "break", request, background=True)
        self._break_call: Call | None = None

    async def __aenter__(self) -> Any:
        call = _begin(self._scope, self, "connect", {"server": self._server})
        try:
            if call.answer:
                await playback.async_result(call.answer)
            with within(None):
                streams = await self._inner.__aenter__()
        except BaseException as error:
            hide_our_frames(error)
            call.finish(error=error)
            raise
        call.finish({})
        self.streams = streams
        _open_transports.append(self)
        return streams

    def on_request_cancelled(self, scope: Scope) -> None:
        """Note that a request was cancelled. A replay breaks the transport here if the recording did."""
        if scope.session is not self._scope.session or self._had_open_request:
            return
        if scope.session.is_live:
            self._had_open_request = True
        elif scope.session.expects(self._scope, self._break_effect):
            self._had_open_request, self._break_call = (
                True,
                scope.session.begin(self._scope, self._break_effect),
            )
            self._inner.cancel()

    async def __aexit__(self, kind: Any, failure: BaseException | None, traceback: Any) -> Any:
        _open_transports.remove(self)
        try:
            with within(None):
                handled = await self._inner.__aexit__(kind, failure, traceback)
            if self._break_call and self._break_call.answer:
                playback.result(self._break_call.answer)
            return handled
        except BaseException as error:
            hide_our_frames(error)
            if isinstance(error, Exception) and not isinstance(failure, Exception):
                self._record_break(error)
            raise

    def _record_break(self, error: Exception) -> None:
        """Record the transport's failure as an effect, or as a gap if no request was waiting on it."""
        if self._had_open_request:
            (self._break_call or self._scope.session.begin(self._scope, self._break_effect)).finish(
                error=error
            )
        else:
            self._scope.session.gap(
                "The connection to an MCP server broke between requests, which a replay cannot "
                "bring about. It diverges at whatever was cut short."
            )


class _SilentServer:
    """Replaces a transport in a replay. Its streams accept every message and deliver none.

    `extra_items` are what the real transport yields after its two streams.
    """

    def __init__(self, *extra_items: Any) -> None:
        self._extra_items, self._stack = extra_items, ExitStack()

    async def __aenter__(self) -> tuple[Any, ...]:
        import anyio

        never_sent, incoming = anyio.create_memory_object_stream[Any](0)
        outgoing, never_read = anyio.create_memory_object_stream[Any](float("inf"))
        for stream in never_sent, incoming, outgoing, never_read:
            self._stack.enter_context(stream)
        self.cancel = self._stack.enter_context(anyio.CancelScope()).cancel
        return incoming, outgoing, *self._extra_items

    async def __aexit__(self, *failure: Any) -> Any:
        return self._stack.__exit__(*failure)


def _is_release_1() -> bool:
    return hasattr(getattr(sys.modules.get("mcp.shared.session"), "BaseSession", None), "send_request")


def _open_transport(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap a function that opens a transport."""
    scope = current()
    if scope is None:
        return wrapped(*args, **kwargs)
    server = argument(args, kwargs, 0, "url", kwargs.get("server"))
    # The command itself is left out: it is often the path of this machine's Python.
    address = server if isinstance(server, str) else getattr(server, "args", None)
    if scope.session.is_live:
        return _HookedTransport(scope, address, wrapped(*args, **kwargs))
    # In release 1, the streamable HTTP transport also yields a function that returns the session id.
    gives_session_id = _is_release_1() and wrapped.__name__.startswith("streamable")
    return _HookedTransport(scope, address, _SilentServer(*([lambda: None] if gives_session_id else [])))


def _new_connection(server: Any = None) -> McpDetails:
    return {
        "connection": f"{os.getpid()}.{next(_connection_numbers)}",
        "server": plain(Encoder(is_data).encode(server)),
    }


def _connection_of(sender: Any) -> McpDetails:
    """Return the details that tell this sender's requests from those to another server."""
    if isinstance(sender, _HookedTransport):
        return sender.connection
    if sender not in _connections:
        # A dispatcher, or a session of release 1, keeps its transport's stream in this private attribute.
        stream = getattr(sender, "_write_stream", None)
        known = [
            each.connection for each in _open_transports if stream is not None and stream in each.streams
        ]
        _connections[sender] = known[0] if known else _new_connection()
    return _connections[sender]


def _begin(scope: Scope, sender: Any, method: str, raw_params: Any) -> Call:
    """Start the effect for one request. A tool call is a step, and any other request is not."""
    with contained(scope.session, "describing an MCP request"):
        connection = _connection_of(sender)
        # These would differ in a replay: `clientInfo` has the client's version, and `_meta` has trace ids.
        params = {
            name: item for name, item in dict(raw_params or {}).items() if name not in ("_meta", "clientInfo")
        }
        if method == _CALL_TOOL:
            return scope.session.begin(scope, _tool_effect(scope, params, connection))
        request = McpRequest(method=method, params=Encoder(is_data).encode(params))
        effect = Effect(
            Kind.MCP, method, request, site=call_site(scope), details=connection.copy(), background=True
        )
        return scope.session.begin(scope, effect)
    return Call()


def _tool_effect(scope: Scope, params: dict[str, Any], connection: McpDetails) -> Effect:
    encoded = Encoder(is_data).encode(params)
    name, arguments = str(params.get("name")), encoded.pop("arguments", None) or {}
    call_id = _claim_pending_call(scope, name, params.get("arguments"))
    details = cast(ToolDetails, {**connection, "call_id": call_id})
    return Effect(
        Kind.TOOL,
        name,
        ToolRequest(arguments=arguments, mcp=encoded),
        site=call_site(scope),
        details=details,
        attributes={
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": plain(arguments),
            "mcp.method.name": _CALL_TOOL,
        },
        # If a local tool of the same name wraps this call, that tool is already the step.
        background=scope.tool is not None and scope.tool.name.endswith(name),
    )


def _claim_pending_call(scope: Scope, name: str, arguments: Any) -> str | None:
    """Mark the model's call that this request answers as run, and return its id."""
    # A framework may offer the tool to the model with the server's name as a prefix.
    waiting = [call for call in scope.session.state.pending.waiting(scope.tool) if call.name.endswith(name)]
    exact = [call for call in waiting if call.arguments == arguments]
    candidates = exact or [call for call in waiting if call.is_claimable]
    if not candidates:
        return None
    pending = candidates[0]
    pending.has_run, pending.is_claimable = True, False
    return pending.id


async def _send_raw_request(wrapped: Any, sender: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap a dispatcher's `send_raw_request`, in release 2."""
    if (scope := current()) is None:
        return await wrapped(*args, **kwargs)
    method, params = argument(args, kwargs, 0, "method"), argument(args, kwargs, 1, "params")
    options = argument(args, kwargs, 2, "opts") or {}
    notifications = NotificationLog(scope, sender, options.get("on_progress"))
    if options.get("on_progress"):
        args, kwargs = with_argument(
            args, kwargs, 2, "opts", options | {"on_progress": notifications.on_progress}
        )
    return await _perform_request(notifications, method, params, lambda: wrapped(*args, **kwargs))


async def _send_typed_request(
    wrapped: Any, sender: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Wrap a session's `send_request` in release 1, which takes and returns pydantic models."""
    if (scope := current()) is None:
        return await wrapped(*args, **kwargs)
    request = argument(args, kwargs, 0, "request").model_dump(by_alias=True, mode="json", exclude_none=True)
    notifications = NotificationLog(
        scope, sender, on_progress := argument(args, kwargs, 4, "progress_callback")
    )
    if on_progress:
        args, kwargs = with_argument(args, kwargs, 4, "progress_callback", notifications.on_progress)
    result = await _perform_request(
        notifications, request["method"], request.get("params"), lambda: wrapped(*args, **kwargs)
    )
    return (
        result if scope.session.is_live else argument(args, kwargs, 1, "result_type").model_validate(result)
    )


async def _perform_request(
    notifications: NotificationLog, method: str, params: Any, send: Callable[[], Awaitable[Any]]
) -> Any:
    """Record or replay one request, with the notifications that arrive while it is open."""
    scope = notifications.scope
    call = _begin(scope, notifications.sender, method, params)
    try:
        with notifications:
            if answer := call.answer:
                await notifications.replay(answer)
                if playback.was_interrupted(answer):
                    for transport in _open_transports:
                        transport.on_request_cancelled(scope)
                response = answer.decoder.decode((await playback.async_result(answer))["result"])
            else:
                with within(None):
                    response = await send()
    except BaseException as error:
        if not isinstance(error, Exception):  # a cancellation, which a failing transport may have caused
            for transport in _open_transports:
                transport.on_request_cancelled(scope)
        call.finish(notifications.outcome() or None, error=error)
        raise
    with contained(scope.session, "recording an MCP result"):
        is_raw = isinstance(response, dict)
        result = response if is_raw else response.model_dump(by_alias=True, mode="json", exclude_unset=True)
        encoded = Encoder(is_data).encode(result)
        attributes = {"gen_ai.tool.call.result": plain(encoded)} if method == _CALL_TOOL else {}
        if result.get("isError"):
            message = " ".join(_string_members(result.get("content"), "text"))
            attributes |= {"error.type": "ToolError", "error.message": message}
        if method == "tools/list":
            for name in _string_members(result.get("tools"), "name"):
                discovery.declare_remote(name)
        call.finish({"result": encoded} | notifications.outcome(), attributes=attributes)
    return response


def _string_members(items: Any, member: str) -> list[str]:
    """Return the string under `member` in each item.

    The SDK has not validated them, so any shape can occur.
    """
    found = (item.get(member) for item in items if isinstance(item, dict)) if isinstance(items, list) else ()
    return [text for text in found if isinstance(text, str)]


def install_session(module: Any) -> None:
    if _is_release_1():
        patch(module.ClientSession, "send_request", _send_typed_request)
        callbacks = _CALLBACKS_OF_RELEASE_1
    else:
        mcp_notifications.install_in(module.ClientSession)
        callbacks = _CALLBACKS_OF_RELEASE_2
    # A request from the server, such as for sampling, is part of its work, which a replay leaves out.
    for name in callbacks:
        patch(module.ClientSession, name, async_hidden_call)


def install_transport(module: Any) -> None:
    """Hook a module's transport.

    Where it has two names, the older only calls the newer, and is left alone.
    """
    names = _TRANSPORTS[module.__name__]
    patch(module, next(filter(vars(module).get, names), names[0]), _open_transport)


def install_direct_dispatcher(module: Any) -> None:
    patch(module.DirectDispatcher, "send_raw_request", _send_raw_request)


def install_jsonrpc_dispatcher(module: Any) -> None:
    patch(module.JSONRPCDispatcher, "send_raw_request", _send_raw_request)


def install_memory_transport(module: Any) -> None:
    patch(module.InMemoryTransport, "_connect", _open_transport)
