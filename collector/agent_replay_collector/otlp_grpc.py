"""OTLP/gRPC."""

import asyncio
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import grpc

from otel_agent_replay.admin.tokens import INGEST
from otel_agent_replay.config import limits

from . import access, compression, refusals
from .receiver import Receiver
from .refusals import Refusal

_SERVICES = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
}
_OPTIONS = [
    ("grpc.max_receive_message_length", limits.REQUEST_BYTES),
    ("grpc.so_reuseport", 0),  # or a second collector would silently get half of the spans
    ("grpc.per_message_decompression", 0),  # gRPC would inflate a bomb before it measured it
    ("grpc.http2.bdp_probe", 0),  # which would let senders fill memory before their turn
    ("grpc.http2.max_ping_strikes", 0),  # exporters choose their own keep-alive
]
_CODES = {code.value[0]: code for code in grpc.StatusCode}

# A message's size is unknown until gRPC holds three copies of it, so senders take turns. A large message
# keeps the turn until it is stored. A slow sender gives it up and goes on beside the others, up to a limit.
_TURN_SECONDS, _READERS, _LARGE_BYTES = 1.0, 8, 16 * limits.MIB
_QUEUE_SECONDS, _QUEUE_LENGTH = 5.0, 256


def server_for(receiver: Receiver, gate: access.Gate) -> Any:
    server, service = grpc.aio.server(options=_OPTIONS), _Service(receiver, gate)
    for signal, name in _SERVICES.items():
        # On the wire this is the same as a unary method, but the handler decides when to read.
        export = grpc.stream_unary_rpc_method_handler(partial(service.export, signal))
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, {"Export": export})])
    return server


class _Service:
    def __init__(self, receiver: Receiver, gate: access.Gate) -> None:
        self._receiver, self._gate = receiver, gate
        self._turn, self._readers = asyncio.Lock(), asyncio.Semaphore(_READERS)
        self._queued = 0

    async def export(self, signal: str, _: object, context: Any) -> bytes:
        try:
            await self._admit(dict(context.invocation_metadata() or ()))
            # A sender that hangs up must not free its share of memory while a worker still holds it.
            response = await asyncio.shield(self._take(signal, context))
        except Refusal as error:
            response = error.with_traceback(None)  # which holds the message
        if isinstance(response, Refusal):
            self._receiver.answered("grpc", signal, response)
            details = [("grpc-status-details-bin", response.status().SerializeToString())]
            if response.reason.retryable:  # where the Python exporter looks
                details.append(("google.rpc.retryinfo-bin", refusals.retry_info().SerializeToString()))
            await context.abort(_CODES[response.reason.code], str(response), tuple(details))
        self._receiver.answered("grpc", signal, None)
        encoded: bytes = response.SerializeToString()
        return encoded

    async def _admit(self, metadata: dict[str, str]) -> None:
        keys = await self._gate.keys()
        if keys.required:
            access.require(keys.bearer(metadata.get("authorization", ""), INGEST), INGEST)
        elif "origin" in metadata:
            raise access.foreign_page()

    async def _take(self, signal: str, context: Any) -> Any:
        async with AsyncExitStack() as place, AsyncExitStack() as turn:
            await self._queue(place, turn)
            message = await self._read(context, turn)
            if len(message) <= _LARGE_BYTES:
                await turn.aclose()
                await place.aclose()
            with self._receiver.in_flight.share() as grow:
                grow(len(message))
                return await self._receiver.export(signal, message, compression.coding_of(message))

    async def _read(self, context: Any, turn: AsyncExitStack) -> bytes:
        reading = asyncio.ensure_future(context.read())
        if not (await asyncio.wait([reading], timeout=_TURN_SECONDS))[0]:
            await turn.aclose()
        try:
            message = await asyncio.wait_for(reading, limits.REQUEST_SECONDS)
        except TimeoutError:
            raise refusals.too_slow() from None
        if not isinstance(message, bytes):  # gRPC has already answered, if anyone is left to hear it
            raise Refusal(refusals.MALFORMED, "The call ended without a message of an allowed size.")
        return message

    async def _queue(self, place: AsyncExitStack, turn: AsyncExitStack) -> None:
        if self._queued >= _QUEUE_LENGTH:
            raise refusals.too_busy()
        self._queued += 1
        try:
            async with asyncio.timeout(_QUEUE_SECONDS):
                await place.enter_async_context(self._readers)
                await turn.enter_async_context(self._turn)
        except TimeoutError:
            raise refusals.too_busy() from None
        finally:
            self._queued -= 1
