"""Receives OTLP over gRPC."""

import asyncio
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import grpc

from otel_agent_replay.config import limits
from otel_agent_replay.store.access.tokens import TokenRole
from otel_agent_replay.wire.otlp.signals import OtlpSignal

from . import access, compression, refusals
from .receiver import Receiver
from .refusals import Refusal

_SERVICES = {
    OtlpSignal.TRACES: "opentelemetry.proto.collector.trace.v1.TraceService",
    OtlpSignal.LOGS: "opentelemetry.proto.collector.logs.v1.LogsService",
}
_OPTIONS = [
    ("grpc.max_receive_message_length", limits.REQUEST_BYTES),
    ("grpc.so_reuseport", 0),  # or a second collector on the port would silently get half the spans
    ("grpc.per_message_decompression", 0),  # gRPC would inflate a bomb before checking its size
    ("grpc.http2.bdp_probe", 0),  # larger windows would let senders fill memory before their turn
    ("grpc.http2.max_ping_strikes", 0),  # exporters choose their own keep-alive
]
_STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}

# A message's size is unknown until gRPC holds three copies of it, so senders take turns to be read. A large
# message keeps the turn until it is stored. A slow sender loses the turn and continues in parallel with the
# others, up to a limit on the number of readers.
_TURN_SECONDS = 1.0
_MAX_READERS = 8
_LARGE_BYTES = 16 * limits.MIB
_QUEUE_SECONDS, _QUEUE_LENGTH = 5.0, 256


def server_for(receiver: Receiver, gate: access.TokenGate) -> Any:
    """Return a gRPC server with the trace and log services, but no port yet."""
    server, service = grpc.aio.server(options=_OPTIONS), _Service(receiver, gate)
    for signal, name in _SERVICES.items():
        # On the wire this is the same as a unary method, but the handler decides when to read.
        export = grpc.stream_unary_rpc_method_handler(partial(service.export, signal))
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, {"Export": export})])
    return server


class _Service:
    """Handles the `Export` calls of both signals."""

    def __init__(self, receiver: Receiver, gate: access.TokenGate) -> None:
        self._receiver, self._gate = receiver, gate
        self._turn, self._readers = asyncio.Lock(), asyncio.Semaphore(_MAX_READERS)
        self._queued = 0

    async def export(self, signal: OtlpSignal, _: object, context: Any) -> bytes:
        try:
            role = await self._authorise(dict(context.invocation_metadata() or ()))
            # Shielded, because a sender that hangs up must not free its share of memory while a worker
            # thread still holds the message.
            response = await asyncio.shield(self._receive(signal, context, role))
        except Refusal as error:
            response = error.with_traceback(None)  # the traceback would keep the message in memory
        if isinstance(response, Refusal):
            self._receiver.count_request("grpc", signal, response)
            details = [("grpc-status-details-bin", response.status().SerializeToString())]
            if response.reason.retryable:  # the Python exporter looks for the delay in this trailer
                details.append(("google.rpc.retryinfo-bin", refusals.retry_info().SerializeToString()))
            await context.abort(_STATUS_CODES[response.reason.code], str(response), tuple(details))
        self._receiver.count_request("grpc", signal, None)
        encoded: bytes = response.SerializeToString()
        return encoded

    async def _authorise(self, metadata: dict[str, str]) -> TokenRole:
        """Return the caller's role, or raise `Refusal`. Without tokens, all but a web page may ingest."""
        keys = await self._gate.keys()
        if keys.required:
            token = keys.bearer(metadata.get("authorization", ""), TokenRole.INGEST)
            access.require_role(token, TokenRole.INGEST)
            return token.role
        if "origin" in metadata:
            raise access.cross_origin_refusal()
        return TokenRole.INGEST

    async def _receive(self, signal: OtlpSignal, context: Any, role: TokenRole) -> Any:
        """Wait for a turn, read the message and store it."""
        async with AsyncExitStack() as reader_slot, AsyncExitStack() as turn:
            await self._wait_for_turn(reader_slot, turn)
            message = await self._read(context, turn)
            if len(message) <= _LARGE_BYTES:
                await turn.aclose()
                await reader_slot.aclose()
            with self._receiver.in_flight.share() as grow:
                grow(len(message))
                return await self._receiver.export(
                    signal, message, compression.detect(message), lambda: role == TokenRole.ADMIN
                )

    async def _read(self, context: Any, turn: AsyncExitStack) -> bytes:
        """Read the message, and give up the turn if that is slow."""
        reading = asyncio.ensure_future(context.read())
        if not (await asyncio.wait([reading], timeout=_TURN_SECONDS))[0]:
            await turn.aclose()
        try:
            message = await asyncio.wait_for(reading, limits.REQUEST_SECONDS)
        except TimeoutError:
            raise refusals.too_slow() from None
        # GRPC has already sent its own error, if the sender is still there.
        if not isinstance(message, bytes):
            raise Refusal(refusals.MALFORMED, "The call ended without a message of an allowed size.")
        return message

    async def _wait_for_turn(self, reader_slot: AsyncExitStack, turn: AsyncExitStack) -> None:
        """Acquire a reader's slot and then the turn, or raise `Refusal` if too many calls are waiting."""
        if self._queued >= _QUEUE_LENGTH:
            raise refusals.too_busy()
        self._queued += 1
        try:
            async with asyncio.timeout(_QUEUE_SECONDS):
                await reader_slot.enter_async_context(self._readers)
                await turn.enter_async_context(self._turn)
        except TimeoutError:
            raise refusals.too_busy() from None
        finally:
            self._queued -= 1
