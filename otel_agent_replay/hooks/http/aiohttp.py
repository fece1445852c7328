"""aiohttp 3.12 and later. A client middleware sees the request, and the protocol sees the raw response."""

import asyncio
import sys
from contextvars import ContextVar
from functools import partial
from typing import Any

from .. import playback
from ..patches import argument, hide, on_import, patch
from ..session import END, ServedOutcome, current, within
from . import http1, telemetry
from .exchange import Exchange

_READER = "_agent_replay_reader"
_reader: ContextVar[http1.ResponseReader | None] = ContextVar("agent_replay_reader", default=None)


class _Nowhere(asyncio.Transport):
    """A transport that swallows the request and plays a recorded response."""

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
        except BaseException as error:  # a divergence belongs to whoever reads the response
            if payload := self._protocol._payload:
                payload.set_exception(error)

    async def _play_answer(self, answer: ServedOutcome, method: str) -> None:
        head, chunks, ending = http1.render(answer.outcome, method)
        self._protocol.data_received(head)
        for position, chunk in enumerate(chunks, 1):
            await self._reading.wait()
            await answer.async_turn(position)
            for _ in range(3):  # let the agent take one chunk before the next arrives
                await asyncio.sleep(0)
            self._protocol.data_received(chunk)
        if answer.outcome.end in ("closed", "unfinished"):
            await answer.async_stall()
        await answer.async_turn(END)
        if ending:
            self._protocol.data_received(ending)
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


async def _middleware(request: Any, handler: Any) -> Any:
    scope = current()
    if scope is None:
        return await handler(request)
    exchange = Exchange(scope, request.method, str(request.url), request.headers.items())
    token = _reader.set(http1.ResponseReader(exchange))
    try:
        if not exchange.is_telemetry:
            await _begin(exchange, request.body)
        if answer := exchange.call.answer:
            await playback.async_head(answer)
        with within(None):
            return await handler(request)
    except BaseException as error:
        hide(error)
        exchange.finish(error)
        raise
    finally:
        _reader.reset(token)


async def _begin(exchange: Exchange, body: Any) -> None:
    """A body that is not in memory is seen as it is written, so that a recording never reads ahead."""
    value = body if isinstance(body, bytes) else getattr(body, "_value", None)
    if isinstance(value, bytes | bytearray | memoryview):
        exchange.sent(value)
        exchange.begin()
    elif not exchange.scope.session.live:
        eagerly: dict[str, Any] = {"eager_start": True} if sys.version_info >= (3, 12) else {}
        # In a task like aiohttp's own, since reads of the clock are known by their callers.
        await asyncio.Task(body.write(_Collector(exchange)), loop=asyncio.get_running_loop(), **eagerly)
        exchange.begin()


class _Collector:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    async def write(self, chunk: bytes) -> None:
        self._exchange.sent(chunk)


def _write(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if reader := _reader.get():
        reader.exchange.sent(argument(args, kwargs, 0, "chunk"))
    return wrapped(*args, **kwargs)


def _write_eof(wrapped: Any, writer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    writing = _write(wrapped, writer, args, kwargs)
    if reader := _reader.get():
        reader.exchange.begin()
    return writing


async def _generate_body(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What yields the body is the agent's code, so the hooks must see it."""
    reader = _reader.get()
    with within(reader.exchange.scope if reader else current()):
        return await wrapped(*args, **kwargs)


def _request(wrapped: Any, session: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    theirs = session._middlewares if kwargs.get("middlewares") is None else kwargs["middlewares"]
    return wrapped(*args, **kwargs | {"middlewares": (*(theirs or ()), _middleware)})


def _chain(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Puts our middleware into the handler, where it adds none of aiohttp's frames to a traceback."""
    if len(args) != 2 or args[1][-1:] != (_middleware,):
        return wrapped(*args, **kwargs)
    return wrapped(partial(_middleware, handler=args[0]), args[1][:-1])


async def _connect(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    connection = await wrapped(*args, **kwargs)
    reader = _reader.get()
    vars(connection.protocol)[_READER] = None if reader is None or reader.exchange.is_telemetry else reader
    return connection


async def _create_connection(
    wrapped: Any, connector: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    reader = _reader.get()
    if reader is None or reader.exchange.scope.session.live:
        return await wrapped(*args, **kwargs)
    protocol = connector._factory()
    protocol.connection_made(_Nowhere(protocol, reader.exchange))
    protocol.force_close()
    return protocol


def _data_received(wrapped: Any, protocol: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (reader := vars(protocol).get(_READER)) and protocol._parser and not reader.exchange.finished:
        reader.feed(bytes(args[0]))
    return wrapped(*args, **kwargs)


def _connection_lost(wrapped: Any, protocol: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if reader := vars(protocol).get(_READER):
        reader.at_end_of_file()
    return wrapped(*args, **kwargs)


def _close(wrapped: Any, protocol: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if reader := vars(protocol).get(_READER):
        reader.finish(end="closed")
    return wrapped(*args, **kwargs)


def _install(aiohttp: Any) -> None:
    if not hasattr(aiohttp, "ClientMiddlewareType"):
        raise RuntimeError("aiohttp 3.12 or later is needed")
    handler = aiohttp.client_proto.ResponseHandler
    patch(aiohttp.ClientSession, "_request", _request)
    patch(aiohttp.client, "build_client_middlewares", _chain)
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
