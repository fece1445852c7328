"""Hooks for the connection of aiohttp's `ws_connect`, whose request the HTTP hooks let through.

It may come from the pool, where the HTTP hooks opened it unseen, so it is followed from the handshake on.
"""

from typing import Any

from ..http.aiohttp import is_websocket
from ..patches import argument, patch
from ..session import Scope, current, within
from .peer import Peer
from .tap import Tap
from .transports import PeerTransport, TappedProtocol, TappedTransport
from .turns import Event, Origin


def _opening(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Scope | None, str]:
    """Return the scope and the address of a WebSocket's request. For any other, the scope is None."""
    request, scope = argument(args, kwargs, 0, "req"), current()
    if scope is None or not is_websocket(request):
        return None, ""
    return scope, f"{request.url.host}:{request.url.port}"


async def _connect(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope, address = _opening(args, kwargs)
    if scope is None or not scope.session.is_live:
        return await wrapped(*args, **kwargs)
    tap, origin = Tap(scope, address), Origin(scope)
    try:
        with within(None):
            connection = await wrapped(*args, **kwargs)
    except BaseException as error:
        tap.event(origin, Event.CONNECT, error=error)
        raise
    protocol = connection.protocol
    inner = protocol.transport
    if isinstance(inner, TappedTransport):  # an earlier handshake on it was refused
        inner.tap.close()
        inner = inner.inner
    protocol.transport = outer = TappedTransport(tap, protocol, inner)
    inner.set_protocol(TappedProtocol(outer))
    outer.opening = [(origin, Event.CONNECT)]
    outer.opened()
    return connection


async def _create_connection(
    wrapped: Any, connector: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    scope, address = _opening(args, kwargs)
    if scope is None or scope.session.is_live:
        return await wrapped(*args, **kwargs)
    peer = Peer(scope, address)
    await peer.async_event(scope, Event.CONNECT)
    protocol = connector._factory()  # the private factory that makes aiohttp's `ResponseHandler`
    PeerTransport(peer, protocol)
    protocol.force_close()  # keeps it out of the pool
    return protocol


def install(module: Any) -> None:
    patch(module.BaseConnector, "connect", _connect)
    for connector in module.TCPConnector, module.UnixConnector:
        patch(connector, "_create_connection", _create_connection)
