"""Hooks for `grpc.aio`, between its call classes and the core call in C that each of them holds.

They lie below the interceptors. In a replay a stand-in takes the core call's place.
"""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import grpc
from grpc._cython import cygrpc

from ...model.effect import End
from ...wire.own_errors import suppress_own
from ..containment import contained
from ..handshakes import Handshake, replayed_scope
from ..patches import argument, patch
from ..session import END, HEAD, Scope, current, within
from . import grpc as unrecorded
from .grpc_calls import CANCELLED, OK, Codec, Rpc, Script, Status

_CALLS = ("UnaryUnaryCall", "UnaryStreamCall", "StreamUnaryCall", "StreamStreamCall")
_CHANNEL, _SERIALIZER, _DESERIALIZER = 5, 7, 8  # positions among the arguments of those classes
_CORE_METHODS = (
    *("unary_unary", "initiate_unary_stream", "stream_unary", "initiate_stream_stream", "_status"),
    *("send_serialized_message", "send_receive_close", "receive_serialized_message", "_initial_metadata"),
)


class _WatchedCall:
    """Reports what passes through a core call, or through its stand-in."""

    def __init__(self, scope: Scope, method: bytes, codec: Codec, inner: Any) -> None:
        self._new_rpc, self._inner = partial(Rpc, scope, method, codec), inner
        self._rpc: Rpc | None = None
        self._receiving = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def __repr__(self) -> str:
        return repr(self._inner)

    def _begin(self, metadata: Any, request: bytes | None) -> None:
        self._rpc = rpc = self._new_rpc(metadata, request)
        if rpc.script:
            self._inner.script = rpc.script
        self._inner.add_done_callback(self._finish_if_done)

    async def unary_unary(self, request: bytes, metadata: Any, *rest: Any) -> Any:
        self._begin(metadata, request)
        return await self._receive(self._inner.unary_unary(request, metadata, *rest), is_only=True)

    async def initiate_unary_stream(self, request: bytes, metadata: Any, *rest: Any) -> None:
        self._begin(metadata, request)
        await self._receive(self._inner.initiate_unary_stream(request, metadata, *rest))

    async def stream_unary(self, metadata: Any, *rest: Any) -> Any:
        self._begin(metadata, None)
        return await self._receive(self._inner.stream_unary(metadata, *rest), is_only=True)

    async def initiate_stream_stream(self, metadata: Any, *rest: Any) -> None:
        self._begin(metadata, None)
        await self._receive(self._inner.initiate_stream_stream(metadata, *rest))

    async def receive_serialized_message(self) -> Any:
        return await self._receive(self._inner.receive_serialized_message())

    async def send_serialized_message(self, message: bytes) -> None:
        if self._rpc:
            self._rpc.sent(message)
        await self._inner.send_serialized_message(message)

    async def send_receive_close(self) -> None:
        if self._rpc:
            self._rpc.half_closed()
        await self._inner.send_receive_close()

    async def _receive(self, operation: Awaitable[Any], *, is_only: bool = False) -> Any:
        """Wait for what may be a response. The only response of a call counts if the call succeeded."""
        self._receiving += 1
        try:
            message = await operation
            if self._rpc and isinstance(message, bytes) and (not is_only or self._inner.is_ok()):
                self._rpc.received(message)
            return message
        except Exception as error:  # as for metadata that is not valid
            if self._rpc:
                self._rpc.fail(error)
            raise
        finally:
            self._receiving -= 1
            self._finish_if_done()

    def _finish_if_done(self) -> None:
        rpc, inner = self._rpc, self._inner
        if rpc and inner.done() and not self._receiving:  # the status can overtake the last message
            with contained(rpc.session, "recording a gRPC call"):
                rpc.headers, done = inner._initial_metadata, inner._status
                status = Status(
                    done.code(), done.details(), done.trailing_metadata(), done.debug_error_string()
                )
                rpc.finish(status, End.CLOSED if inner.is_locally_cancelled() else End.COMPLETE)


class _ReplayedCall:
    """Stands in for a core call, and does what the recording says."""

    script: Script

    def __init__(self, deadline: float | None) -> None:
        self._deadline = deadline
        self._initial_metadata: Any = None
        self._status: Any = None
        self._is_locally_cancelled = False
        self._callbacks: list[Callable[[], object]] = []
        self._changed = asyncio.Event()
        self._ending: asyncio.Task[None] | None = None

    def __repr__(self) -> str:
        return f"<_AioCall of a replayed RPC that {'has ended' if self.done() else 'is in progress'}>"

    def done(self) -> bool:
        return self._status is not None

    def is_ok(self) -> bool:
        return self.done() and bool(self._status.code() == OK)

    def cancelled(self) -> bool:
        return self.done() and bool(self._status.code() == CANCELLED)

    def is_locally_cancelled(self) -> bool:
        return self._is_locally_cancelled

    def time_remaining(self) -> float | None:
        return None if self._deadline is None else max(0, self._deadline - time.time())

    def add_done_callback(self, callback: Callable[[], object]) -> None:
        if self.done():
            callback()
        else:
            self._callbacks.append(callback)

    def cancel(self, details: str) -> None:
        self._is_locally_cancelled = True
        self._end(Status(CANCELLED, details))

    async def initial_metadata(self) -> Any:
        await self._until(lambda: self._initial_metadata is not None)
        return self._initial_metadata

    async def status(self) -> Any:
        await self._until(self.done, is_bounded=False)
        return self._status

    async def initiate_stream_stream(self, metadata: Any, on_sent: Callable[[], object], *_: Any) -> None:
        await self.script.answer.async_wait_for_turn(HEAD)
        self._initial_metadata = self.script.headers
        on_sent()
        self._note_change()

    async def initiate_unary_stream(self, request: bytes, metadata: Any, *_: Any) -> None:
        await self.initiate_stream_stream(metadata, lambda: None)

    async def stream_unary(self, metadata: Any, on_sent: Callable[[], object], *_: Any) -> Any:
        await self.initiate_stream_stream(metadata, on_sent)
        response = await self.receive_serialized_message()
        await self._until(self.done)
        return response if self.is_ok() else None

    async def unary_unary(self, request: bytes, metadata: Any, *_: Any) -> Any:
        return await self.stream_unary(metadata, lambda: None)

    async def send_serialized_message(self, message: bytes = b"") -> None:
        self._note_change()
        await asyncio.sleep(0)

    send_receive_close = send_serialized_message

    async def receive_serialized_message(self) -> Any:
        script = self.script
        if not script.has_responses and script.answer.outcome.end == End.UNFINISHED:
            await script.answer.async_stall()
        await self._until(lambda: script.has_responses and script.is_due)
        if self.done():
            return cygrpc.EOF
        await script.answer.async_wait_for_turn(script.position + 1)
        response = script.next_response()
        self._note_change()
        return response

    async def _until(self, is_ready: Callable[[], bool], *, is_bounded: bool = True) -> None:
        """Wait until that is true or the call has ended."""
        while not (self.done() or is_ready()):
            self._changed.clear()
            is_bounded = is_bounded and self._ending is None and hasattr(self, "script")
            with suppress_own(TimeoutError):
                async with asyncio.timeout(self.script.patience if is_bounded else None):
                    await self._changed.wait()
                continue
            if self._ending is None:
                self.script.give_up()

    def _note_change(self) -> None:
        self._changed.set()
        script = self.script
        if self._ending is None and not self.done() and script.is_due and not script.has_responses:
            with within(None):  # it stays in the call's own lane
                self._ending = asyncio.ensure_future(self._end_in_turn())

    async def _end_in_turn(self) -> None:
        await self.script.answer.async_wait_for_turn(END)
        self._end(self.script.status())

    def _end(self, status: Status) -> None:
        if not self.done():
            self._status = cygrpc.AioRpcStatus(*status)
            self._initial_metadata = self._initial_metadata or ()
            self._changed.set()
            callbacks, self._callbacks = self._callbacks, []
            for callback in callbacks:
                callback()


class _Core:
    """Takes the place of the core channel while a call is made."""

    def __init__(self, scope: Scope, channel: Any, codec: Codec) -> None:
        self._scope, self._channel, self._codec = scope, channel, codec

    def call(self, method: bytes, deadline: float | None, *rest: Any) -> _WatchedCall:
        is_real = self._scope.session.is_live or self._channel.closed()  # a closed one raises its error
        inner = self._channel.call(method, deadline, *rest) if is_real else _ReplayedCall(deadline)
        return _WatchedCall(self._scope, method, self._codec, inner)


def _new_call(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if scope := current() or replayed_scope():
        changed, codec = list(args), Codec(args[_SERIALIZER], args[_DESERIALIZER])
        changed[_CHANNEL], changed[_SERIALIZER] = _Core(scope, args[_CHANNEL], codec), codec
        args = tuple(changed)
    wrapped(*args, **kwargs)


async def _channel_ready(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    handshake = Handshake("grpc", "a gRPC channel", "connect")
    if replayed_scope():
        return await handshake.async_replay_failure()
    with handshake.attempt():
        return await wrapped(*args, **kwargs)


def _get_state(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return grpc.ChannelConnectivity.READY if replayed_scope() else wrapped(*args, **kwargs)


async def _wait_for_state_change(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if not replayed_scope():
        await wrapped(*args, **kwargs)
    elif argument(args, kwargs, 0, "last_observed_state") is grpc.ChannelConnectivity.READY:
        await asyncio.Event().wait()  # a replayed channel stays ready


def install(channel: Any) -> None:
    owners = [vars(channel).get(name) for name in _CALLS]
    expected = {
        _CHANNEL: "channel",
        _SERIALIZER: "request_serializer",
        _DESERIALIZER: "response_deserializer",
    }
    has_internals = all(hasattr(cygrpc._AioCall, name) for name in _CORE_METHODS) and all(
        owner and expected.items() <= set(enumerate(inspect.signature(owner).parameters)) for owner in owners
    )
    if not has_internals:
        unrecorded.install_async(channel)
        return
    for owner in owners:
        patch(owner, "__init__", _new_call)
    patch(channel.Channel, "channel_ready", _channel_ready)
    patch(channel.Channel, "get_state", _get_state)
    patch(channel.Channel, "wait_for_state_change", _wait_for_state_change)
