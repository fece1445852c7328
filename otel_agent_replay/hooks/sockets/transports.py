"""Hooks for the connections of an event loop, asyncio's own or uvloop.

A recording puts a pair of proxies between the real transport and the agent's protocol, above TLS. A replay
gives the protocol a transport that leads to a peer.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..patches import argument, patch, with_argument
from ..session import Scope, current, is_hidden, within
from ..unrecorded_calls import MOVE_INTO_TOOL_ADVICE, is_infrastructure_call
from . import blocking
from .certificates import RecordedTls, as_tuples, facts_of
from .lookups import address_text
from .peer import Peer
from .tap import Tap
from .turns import Event, Origin
from .wires import addresses_of

_BLOCK_BYTES = 256 * 1024
_sleep = asyncio.sleep  # saved before a replay patches it


def _feed(protocol: Any, data: bytes) -> None:
    if isinstance(protocol, asyncio.BufferedProtocol):
        vars(asyncio.protocols)["_feed_data_to_buffered_proto"](protocol, data)
    else:
        protocol.data_received(data)


class TappedTransport(asyncio.Transport):
    """What the agent's protocol has in place of the real transport."""

    def __init__(self, tap: Tap, protocol: Any, inner: Any = None) -> None:
        self.tap, self.protocol, self.inner = tap, protocol, inner
        self.opening: list[tuple[Origin, Event]] = []  # what to record once the connection is made
        self.early: list[Callable[[], object]] = []  # what arrived with TLS, before `start_tls` returned

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def __repr__(self) -> str:
        return repr(self.inner)

    def opened(self, error: BaseException | None = None) -> None:
        """Record how connecting or starting TLS has ended."""
        events, self.opening = self.opening, []
        for origin, event in events[: 1 if error else None]:
            if error:
                self.tap.event(origin, event, error=error)
            elif event == Event.CONNECT:
                self.tap.event(origin, event, addresses_of(self.inner.get_extra_info))
            else:
                self.tap.event(origin, event, facts_of(self.inner.get_extra_info("ssl_object")))

    def write(self, data: Any) -> None:
        is_open = not self.inner.is_closing()
        self.inner.write(data)
        self.tap.will_send()
        self.tap.sent(memoryview(data).cast("B") if is_open and data else b"")

    def write_eof(self) -> None:
        self.inner.write_eof()
        if scope := current():
            self.tap.event(Origin(scope), Event.SHUTDOWN)

    def close(self) -> None:
        self.tap.close()
        self.inner.close()

    def abort(self) -> None:
        self.tap.close()
        self.inner.abort()

    def get_protocol(self) -> Any:
        return self.protocol

    def set_protocol(self, protocol: Any) -> None:
        self.protocol = protocol


def _delegate(name: str) -> Any:
    return property(lambda self: getattr(self.inner, name))


# `asyncio.Transport` defines these, so `__getattr__` would not be asked.
for _name in (
    *("get_extra_info", "is_closing", "is_reading", "pause_reading", "resume_reading", "can_write_eof"),
    *("set_write_buffer_limits", "get_write_buffer_size", "get_write_buffer_limits"),
):
    setattr(TappedTransport, _name, _delegate(_name))


class TappedProtocol(asyncio.Protocol):
    """What the real transport has in place of the agent's protocol."""

    def __init__(self, outer: TappedTransport, scope: Scope | None = None) -> None:
        self._outer, self._scope = outer, scope

    def connection_made(self, transport: Any) -> None:
        # Python 3.15 runs a transport's callbacks in a context that it copied before it made the protocol.
        if self._scope and is_hidden():
            within(self._scope).__enter__()
        self._outer.inner = transport
        self._outer.opened()
        self._outer.protocol.connection_made(self._outer)

    def data_received(self, data: bytes) -> None:
        outer = self._outer
        if outer.opening:
            outer.early.append(lambda: self.data_received(data))
            return
        outer.tap.received(bytes(data))
        _feed(outer.protocol, data)

    def eof_received(self) -> Any:
        if self._outer.opening:
            self._outer.early.append(self.eof_received)
            return None
        self._outer.tap.received(b"")
        return self._outer.protocol.eof_received()

    def connection_lost(self, error: Exception | None) -> None:
        outer = self._outer
        if not outer.opening:
            outer.tap.received(b"", error if isinstance(error, OSError) else None)
            outer.tap.close()
        outer.protocol.connection_lost(error)

    def pause_writing(self) -> None:
        self._outer.protocol.pause_writing()

    def resume_writing(self) -> None:
        self._outer.protocol.resume_writing()


class PeerTransport(asyncio.Transport):
    """The transport of a replay."""

    def __init__(self, peer: Peer, protocol: Any, sock: Any = None) -> None:
        super().__init__()
        self.peer, self._protocol, self._sock = peer, protocol, sock
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._is_paused = self._is_closing = False
        peer.on_change = self._wake
        # `create_task` would count it among the agent's lanes.
        self._task = asyncio.Task(self._play(), loop=self._loop)
        protocol.connection_made(self)

    def _wake(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._changed.set)

    async def _play(self) -> None:
        peer = self.peer
        while not self._is_closing:
            peer.will_read(None)
            if self._is_paused or not peer.pieces:
                await self._changed.wait()
                self._changed.clear()
                continue
            piece = peer.pieces[0]
            await _sleep(piece.pause())
            if piece.answer:
                await piece.answer.async_wait_for_turn(piece.position)
            if self._is_paused or not peer.pieces:
                continue
            try:
                if data := peer.pieces.popleft().deliver():
                    _feed(self._protocol, data)
                    for _ in range(3):  # let the agent take one piece before the next arrives
                        await _sleep(0)
                elif not self._protocol.eof_received() or "cipher" in peer.facts:
                    self.close()
            except Exception as error:
                self.close(error)

    def write(self, data: Any) -> None:
        self.peer.send(bytes(memoryview(data)))

    def write_eof(self) -> None:
        if scope := current():
            self.peer.event(scope, Event.SHUTDOWN)

    def can_write_eof(self) -> bool:
        return "cipher" not in self.peer.facts

    def close(self, error: Exception | None = None) -> None:
        if not self._is_closing:
            self._is_closing = True
            self.peer.close()
            if self._sock:
                self._sock.close()
            if not self._loop.is_closed():
                self._task.cancel()
                self._loop.call_soon(self._protocol.connection_lost, error)

    def abort(self) -> None:
        self.close()

    def is_closing(self) -> bool:
        return self._is_closing

    def is_reading(self) -> bool:
        return not (self._is_paused or self._is_closing)

    def pause_reading(self) -> None:
        self._is_paused = True

    def resume_reading(self) -> None:
        self._is_paused = False
        self._changed.set()

    def get_protocol(self) -> Any:
        return self._protocol

    def set_protocol(self, protocol: Any) -> None:
        self._protocol = protocol

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None: ...

    def get_write_buffer_limits(self) -> tuple[int, int]:
        return 0, 0

    def get_write_buffer_size(self) -> int:
        return 0

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        facts: Any = self.peer.facts
        if name == "socket":  # libraries set options on it, and ask it for the addresses
            self._sock = self._sock if isinstance(self._sock, _IdleSocket) else _IdleSocket(self, self._sock)
            return self._sock
        if name in ("ssl_object", "sslcontext") and "cipher" in facts:
            return RecordedTls(facts)
        return as_tuples(facts.get(name, default))


class _IdleSocket(socket.socket):
    """The socket of a replay's transport, which is never connected."""

    def __init__(self, transport: PeerTransport, replaced: Any) -> None:
        super().__init__()
        self._facts = transport.peer.facts
        if replaced:
            replaced.close()

    def getpeername(self) -> Any:
        return as_tuples(self._facts.get("peername"))

    def getsockname(self) -> Any:
        return as_tuples(self._facts.get("sockname"))


async def _create_connection(
    is_unix: bool, wrapped: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    scope, sock = current(), kwargs.get("sock")
    if scope is None or is_infrastructure_call():
        return await wrapped(*args, **kwargs)
    events = [Event.TLS] if kwargs.get("ssl") else []
    if sock is not None:  # it is a client's only if it was followed as it connected
        connection = blocking.take_over(sock)
    else:
        events.insert(0, Event.CONNECT)
        place = argument(args, kwargs, 1, "path" if is_unix else "host")
        connection = _new_connection(scope, place if is_unix else (place, argument(args, kwargs, 2, "port")))
    factory = argument(args, kwargs, 0, "protocol_factory")
    if isinstance(connection, Peer):
        for event in events:
            await connection.async_event(scope, event)
        protocol = factory()
        return PeerTransport(connection, protocol, sock), protocol
    if not isinstance(connection, Tap):
        return await wrapped(*args, **kwargs)
    outer = TappedTransport(connection, None)
    outer.opening = [(Origin(scope), event) for event in events]

    def make_protocol() -> TappedProtocol:
        # The loop calls this once the socket is connected. It runs the protocol's callbacks in the context
        # that it has then, so the scope is put back for the rest of the call.
        within(scope).__enter__()
        outer.protocol = factory()
        return TappedProtocol(outer, scope)

    args, kwargs = with_argument(args, kwargs, 0, "protocol_factory", make_protocol)
    try:
        with within(None):
            await wrapped(*args, **kwargs)
    except BaseException as error:
        outer.opened(error)
        raise
    return outer, outer.protocol


def _new_connection(scope: Scope, place: Any) -> Tap | Peer | None:
    """Return None for bad arguments, for which the real call raises."""
    try:
        address = address_text(place)
    except TypeError:
        return None
    if scope.session.is_live:
        return Tap(scope, address)
    if not Peer.is_recorded(scope, address):
        scope.session.refuse(f"connect to {address}", MOVE_INTO_TOOL_ADVICE)
    return Peer(scope, address)


async def _create_internet_connection(
    wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    return await _create_connection(False, wrapped, args, kwargs)


async def _create_unix_connection(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return await _create_connection(True, wrapped, args, kwargs)


async def _start_tls(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    outer, protocol = argument(args, kwargs, 0, "transport"), argument(args, kwargs, 1, "protocol")
    scope = current()
    if isinstance(outer, PeerTransport):
        outer.set_protocol(protocol)
        try:
            if scope:
                await outer.peer.async_event(scope, Event.TLS)
        except BaseException:
            outer.close()
            raise
        return outer
    if not isinstance(outer, TappedTransport):
        return await wrapped(*args, **kwargs)
    outer.set_protocol(protocol)
    outer.opening = [(Origin(scope), Event.TLS)] if scope else []
    args, kwargs = with_argument(args, kwargs, 0, "transport", outer.inner)
    args, kwargs = with_argument(args, kwargs, 1, "protocol", TappedProtocol(outer))
    try:
        outer.inner = await wrapped(*args, **kwargs)
    except BaseException as error:
        outer.opened(error)
        raise
    outer.opened()
    while outer.early:
        outer.early.pop(0)()
    return outer


async def _sendfile(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Send a file through `write`, since the kernel would send it past the tap."""
    transport, file = argument(args, kwargs, 0, "transport"), argument(args, kwargs, 1, "file")
    if not isinstance(transport, TappedTransport | PeerTransport):
        return await wrapped(*args, **kwargs)
    if offset := argument(args, kwargs, 2, "offset", 0):
        file.seek(offset)
    count, total = argument(args, kwargs, 3, "count"), 0
    while block := file.read(_BLOCK_BYTES if count is None else min(_BLOCK_BYTES, count - total)):
        transport.write(block)
        total += len(block)
        while transport.get_write_buffer_size() > _BLOCK_BYTES and not transport.is_closing():
            await _sleep(0.001)
    return total


def install_loop(loop_class: Any) -> None:
    patch(loop_class, "create_connection", _create_internet_connection)
    patch(loop_class, "create_unix_connection", _create_unix_connection)
    patch(loop_class, "start_tls", _start_tls)


def install() -> None:
    install_loop(asyncio.SelectorEventLoop)
    patch(asyncio.SelectorEventLoop, "sendfile", _sendfile)
