"""Hooks for the client of aiohttp 3.12 and later.

A client middleware sees each request, and the connection's protocol object sees the raw response. A replay
gives the protocol a fake transport, so aiohttp's own parser still builds the response.
"""

import asyncio
import sys
from contextvars import ContextVar
from functools import partial
from typing import Any

from ...model.effect import End
from .. import playback
from ..patches import argument, hide_our_frames, on_import, patch
from ..session import END, ServedOutcome, current, within
from . import http1, telemetry
from .exchange import Exchange

_READER_ATTRIBUTE = "_agent_replay_reader"  # the attribute that links a protocol to its current response
# The reader for the request that this task is making. The middleware sets it for the hooks further down.
_current_reader: ContextVar[http1.ResponseReader | None] = ContextVar("agent_replay_reader", default=None)


class _PlaybackTransport(asyncio.Transport):
    """A transport that discards the request, and feeds a recorded response to the protocol."""

    def __init__(self, protocol: Any, exchange: Exchange) -> None:
        super().__init__()
        self._protocol, self._closing = protocol, False
        self._reading = asyncio.Event()
        self._reading.set()
        self._task = asyncio.get_running_loop().create_task(self._play(exchange))

    async def _play(self, exchange: Exchange) -> None:
        try:
            if answer := exchange.call.answer:
                await self._play_answer(answer, exchange.method)
            else:
                self._protocol.data_received(http1.render_head(telemetry.ACCEPTED, [["content-length", "0"]]))
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # a divergence must reach whoever reads the response
            if payload := self._protocol._payload:  # the private stream that the response's body is read from
                payload.set_exception(error)

    async def _play_answer(self, answer: ServedOutcome, method: str) -> None:
        head, chunks, terminator = http1.render(answer.outcome, method)
        self._protocol.data_received(head)
        for position, chunk in enumerate(chunks, 1):
            await self._reading.wait()
            await answer.async_wait_for_turn(position)
            for _ in range(3):  # let the agent take one chunk before the next arrives
                await asyncio.sleep(0)
            self._protocol.data_received(chunk)
        if answer.outcome.end in (End.CLOSED, End.UNFINISHED):
            await answer.async_stall()
        await answer.async_wait_for_turn(END)
        if terminator:
            self._protocol.data_received(terminator)
        self.close()

    def write(self, data: Any) -> None: ...

    def pause_reading(self) -> None:
        self._reading.clear()

    def resume_reading(self) -> None:
        self._reading.set()

    def is_closing(self) -> bool:
        return self._closing

    def close(self) -> None:
        if not self._closing:
            self._closing = True
            self._task.cancel()
            self._task.get_loop().call_soon(self._protocol.connection_lost, None)

    abort = close


def is_websocket(request: Any) -> bool:
    """True for the handshake of a WebSocket, which the socket hooks record with its messages."""
    return bool(request.headers.get("upgrade", "").lower() == "websocket")


async def _middleware(request: Any, handler: Any) -> Any:
    """Start an exchange for each request, including each one that follows a redirect."""
    scope = current()
    if scope is None or is_websocket(request):
        return await handler(request)
    exchange = Exchange(scope, request.method, str(request.url), request.headers.items())
    token = _current_reader.set(http1.ResponseReader(exchange))
    try:
        if not exchange.is_telemetry:
            await _begin(exchange, request.body)
        if answer := exchange.call.answer:
            await playback.async_head(answer)
        with within(None):
            return await handler(request)
    except BaseException as error:
        hide_our_frames(error)
        exchange.finish(error)
        raise
    finally:
        _current_reader.reset(token)


async def _begin(exchange: Exchange, body: Any) -> None:
    """Begin the effect now if the body is in memory, or if this is a replay.

    A recording sees any other body as it is written, so that it never reads ahead of aiohttp.
    """
    # aiohttp's payload classes keep what they were made from in the private `_value`.
    value = body if isinstance(body, bytes) else getattr(body, "_value", None)
    if isinstance(value, bytes | bytearray | memoryview):
        exchange.sent(value)
        exchange.begin()
    elif not exchange.scope.session.is_live:
        task_options: dict[str, Any] = {"eager_start": True} if sys.version_info >= (3, 12) else {}
        # aiohttp writes a body in a task of its own, which starts eagerly where Python allows. This does the
        # same, because a read of the clock is recorded under the frames that called it.
        await asyncio.Task(
            body.write(_BodyCollector(exchange)), loop=asyncio.get_running_loop(), **task_options
        )
        exchange.begin()


class _BodyCollector:
    """Takes the place of aiohttp's stream writer in a replay, to collect a streamed request body."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    async def write(self, chunk: bytes) -> None:
        self._exchange.sent(chunk)


def _write(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if reader := _current_reader.get():
        reader.exchange.sent(argument(args, kwargs, 0, "chunk"))
    return wrapped(*args, **kwargs)


def _write_eof(wrapped: Any, writer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    writing = _write(wrapped, writer, args, kwargs)
    if reader := _current_reader.get():
        reader.exchange.begin()
    return writing


async def _generate_body(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Write a streamed body in the agent's scope.

    The agent's code yields it, so the hooks must see that code.
    """
    reader = _current_reader.get()
    with within(reader.exchange.scope if reader else current()):
        return await wrapped(*args, **kwargs)


def _request(wrapped: Any, session: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Add our middleware after the agent's own, so that it sees the request as it is sent."""
    # A request's `middlewares` replace the session's, which are in the private `_middlewares`.
    agent_middlewares = session._middlewares if kwargs.get("middlewares") is None else kwargs["middlewares"]
    return wrapped(*args, **kwargs | {"middlewares": (*(agent_middlewares or ()), _middleware)})


def _build_middlewares(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Build our middleware into the innermost handler, where it adds no frame of aiohttp's to a traceback."""
    if len(args) != 2 or args[1][-1:] != (_middleware,):
        return wrapped(*args, **kwargs)
    return wrapped(partial(_middleware, handler=args[0]), args[1][:-1])


async def _connect(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Link the connection's protocol to this request. A pooled connection is linked anew each time."""
    connection = await wrapped(*args, **kwargs)
    reader = _current_reader.get()
    vars(connection.protocol)[_READER_ATTRIBUTE] = (
        None if reader is None or reader.exchange.is_telemetry else reader
    )
    return connection


async def _create_connection(
    wrapped: Any, connector: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """In a replay, connect the protocol to a fake transport and open no socket."""
    reader = _current_reader.get()
    if reader is None or reader.exchange.scope.session.is_live:
        return await wrapped(*args, **kwargs)
    protocol = connector._factory()  # the private factory that makes aiohttp's `ResponseHandler`
    protocol.connection_made(_PlaybackTransport(protocol, reader.exchange))
    protocol.force_close()  # keeps it out of the pool, since the transport plays only one response
    return protocol


def _data_received(wrapped: Any, protocol: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # Until the private `_parser` is set, aiohttp only buffers the data, and later passes it here again.
    if (
        (reader := vars(protocol).get(_READER_ATTRIBUTE))
        and protocol._parser
        and not reader.exchange.finished
    ):
        reader.feed(bytes(args[0]))
    return wrapped(*args, **kwargs)


def _connection_lost(wrapped: Any, protocol: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if reader := vars(protocol).get(_READER_ATTRIBUTE):
        reader.at_end_of_file()
    return wrapped(*args, **kwargs)


def _close(wrapped: Any, protocol: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if reader := vars(protocol).get(_READER_ATTRIBUTE):
        reader.finish(end=End.CLOSED)
    return wrapped(*args, **kwargs)


def _install(aiohttp: Any) -> None:
    if not hasattr(aiohttp, "ClientMiddlewareType"):
        raise RuntimeError("aiohttp 3.12 or later is needed")
    handler = aiohttp.client_proto.ResponseHandler
    patch(aiohttp.ClientSession, "_request", _request)
    patch(aiohttp.client, "build_client_middlewares", _build_middlewares)
    patch(aiohttp.BaseConnector, "connect", _connect)
    for connector in aiohttp.TCPConnector, aiohttp.UnixConnector:
        patch(connector, "_create_connection", _create_connection)
    patch(aiohttp.http.StreamWriter, "write", _write)
    patch(aiohttp.http.StreamWriter, "write_eof", _write_eof)
    patch(aiohttp.AsyncIterablePayload, "write_with_length", _generate_body)
    patch(handler, "data_received", _data_received)
    patch(handler, "connection_lost", _connection_lost)
    patch(handler, "close", _close)


def install() -> None:
    on_import("aiohttp", _install)
