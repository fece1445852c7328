"""Hooks for gRPC's synchronous calls, between its Python classes and its core in C.

The Python side starts batches of operations on a core call, and gets an event when each batch is done: from
`next_event` for a segregated call, or through a handler for a managed one. The hooks watch those batches and
events. In a replay a stand-in takes the core call's place, so futures, iterators and errors are gRPC's own.
"""

import contextvars
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from grpc._cython import cygrpc

from ...model.effect import End
from ..containment import contained
from ..handshakes import Handshake, replayed_scope
from ..http import telemetry
from ..patches import patch
from ..session import END, HEAD, Scope, current, within
from . import grpc as unrecorded
from .grpc_calls import CANCELLED, Codec, Rpc, Script, Status

_TYPES = cygrpc.OperationType
_RECEIVING = {_TYPES.receive_initial_metadata, _TYPES.receive_message, _TYPES.receive_status_on_client}
_CALLABLES = ("UnaryUnary", "UnaryStream", "SingleThreadedUnaryStream", "StreamUnary", "StreamStream")
_METHOD, _METADATA, _BATCHES, _HANDLER = 1, 4, 6, 7  # positions among the arguments that create a core call

_installing = threading.RLock()


class _WatchedCall:
    """Reports what passes through a core call, or through its stand-in."""

    def __init__(self, scope: Scope, codec: Codec, args: tuple[Any, ...], batches: list[Any]) -> None:
        operations = [operation for batch in batches for operation in batch]
        request = next((each._message for each in operations if each.type() == _TYPES.send_message), None)
        self.rpc = Rpc(scope, args[_METHOD], codec, args[_METADATA], request)
        self.inner: Any = None
        self._status: Status | None = None
        self._lock = threading.RLock()
        self._receiving = sum(each.type() in _RECEIVING for each in operations)

    def operate(self, operations: Any, handler: Any) -> Any:
        is_reading = False
        with self._lock:
            for operation in operations:
                if operation.type() == _TYPES.send_message:
                    self.rpc.sent(operation._message)
                elif operation.type() == _TYPES.send_close_from_client:
                    self.rpc.half_closed()
                else:
                    is_reading = True
            self._receiving += is_reading
        is_operating = self.inner.operate(operations, handler and partial(self.handle, handler))
        if is_reading and not is_operating:
            with self._lock:
                self._receiving -= 1
                self._finish_if_done()
        return is_operating

    def cancel(self, code: int, details: str) -> None:
        self.rpc.finish(self._status or Status(code, details), End.COMPLETE if self._status else End.CLOSED)
        self.inner.cancel(code, details)

    def next_event(self) -> Any:
        try:
            event = self.inner.next_event()
        except BaseException:  # as from Ctrl-C
            self.rpc.finish(None, End.UNFINISHED)
            raise
        self._note(event)
        return event

    def handle(self, handler: Callable[[Any], bool], event: Any) -> bool:
        self._note(event)
        return handler(event)

    def _note(self, event: Any) -> None:
        with contained(self.rpc.session, "recording a gRPC call"), self._lock:
            for done in event.batch_operations:
                kind = done.type()
                self._receiving -= kind in _RECEIVING
                if kind == _TYPES.receive_initial_metadata:
                    self.rpc.headers = done.initial_metadata()
                elif kind == _TYPES.receive_message and (message := done.message()) is not None:
                    self.rpc.received(message)
                elif kind == _TYPES.receive_status_on_client:
                    self._status = Status(
                        done.code(), done.details(), done.trailing_metadata(), done.error_string()
                    )
            self._finish_if_done()

    def _finish_if_done(self) -> None:
        if self._status and not self._receiving:  # the status can overtake the last message
            self.rpc.finish(self._status)


class _Result(NamedTuple):
    """A finished operation, with the methods of all the core's operation classes."""

    kind: int
    value: Any

    def type(self) -> int:
        return self.kind

    def message(self) -> Any:
        return self.value

    def initial_metadata(self) -> Any:
        return self.value

    def code(self) -> Any:
        return self.value.code

    def details(self) -> Any:
        return self.value.details

    def trailing_metadata(self) -> Any:
        return self.value.trailers

    def error_string(self) -> Any:
        return self.value.debug_text


class _Event(NamedTuple):
    batch_operations: list[_Result]


class _ReplayedCall:
    """Stands in for a core call, and finishes each batch when the recording says."""

    def __init__(self, script: Script, batches: list[Any]) -> None:
        self._script, self._changed = script, threading.Condition()
        self._batches = [[operation.type() for operation in batch] for batch in batches]
        self._cancellation: Status | None = None
        self._has_started = self._has_ended = False

    def operate(self, operations: Any, _: object) -> bool:
        with self._changed:
            if self._has_ended:
                return False
            self._batches.append([operation.type() for operation in operations])
            self._changed.notify()
            return True

    def cancel(self, code: int, details: str) -> None:
        with self._changed:
            self._cancellation = Status(code, details)
            self._changed.notify()

    def deliver(self, handler: Callable[[Any], object]) -> None:
        """Do the work of the channel's own thread, for a managed call."""
        while not self._has_ended:
            handler(self.next_event())

    def next_event(self) -> _Event:
        if not self._has_started:
            self._has_started = True
            self._script.answer.wait_for_turn(HEAD)
        batch = self._next_batch()
        results = [_Result(kind, self._result(kind)) for kind in sorted(batch)]  # the status comes last
        with self._changed:
            self._batches.remove(batch)
            self._has_ended = not self._batches
        return _Event(results)

    def _next_batch(self) -> list[int]:
        script = self._script
        with self._changed:
            while not (batch := next(filter(self._can_finish, self._batches), None)):
                is_waiting = any(_TYPES.receive_message in each for each in self._batches)
                if is_waiting and not script.has_responses and script.answer.outcome.end == End.UNFINISHED:
                    break
                # What a stream of requests waits for is up to the agent, so only its recording bounds it.
                if not self._changed.wait(script.patience if is_waiting else None):
                    script.give_up()
        return batch or script.answer.stall()

    def _can_finish(self, batch: list[int]) -> bool:
        script = self._script
        if self._cancellation:
            return True
        if _TYPES.receive_message in batch:
            return script.is_due
        if _TYPES.receive_status_on_client in batch:
            return script.is_due and not script.has_responses
        return True

    def _result(self, kind: int) -> Any:
        script = self._script
        if kind == _TYPES.receive_initial_metadata:
            return script.headers
        if kind == _TYPES.receive_message and script.has_responses and not self._cancellation:
            script.answer.wait_for_turn(script.position + 1)
            return script.next_response()
        if kind != _TYPES.receive_status_on_client:
            return None
        if not self._cancellation and script.answer.outcome.end == End.COMPLETE:
            script.answer.wait_for_turn(END)
            return script.status()
        with self._changed:  # the agent cancelled it after the response had come
            if not self._changed.wait_for(lambda: self._cancellation, script.patience):
                script.give_up()
        return self._cancellation or Status(CANCELLED)


class _Core:
    """Takes the place of a stub method's core channel, and of its function that makes managed calls."""

    def __init__(self, channel: Any, managed_call: Any, codec: Codec) -> None:
        self._channel, self._managed_call, self._codec = channel, managed_call, codec

    def __getattr__(self, name: str) -> Any:
        return getattr(self._channel, name)

    def segregated_call(self, *args: Any) -> Any:
        if (scope := current() or replayed_scope()) is None:
            return self._channel.segregated_call(*args)
        batches = [batch for batch, _ in args[_BATCHES]]
        call = _WatchedCall(scope, self._codec, args, batches)
        if script := call.rpc.script:
            call.inner = _ReplayedCall(script, batches)
        else:
            call.inner = _start(call.rpc, self._channel.segregated_call, args)
        return call

    def managed_call(self, *args: Any) -> Any:
        if (scope := current() or replayed_scope()) is None:
            return self._managed_call(*args)
        call = _WatchedCall(scope, self._codec, args, args[_BATCHES])
        handler = partial(call.handle, args[_HANDLER])
        if script := call.rpc.script:
            call.inner = _ReplayedCall(script, args[_BATCHES])
            deliver = partial(contextvars.copy_context().run, call.inner.deliver, handler)
            with within(None):
                threading.Thread(target=deliver, daemon=True).start()
        else:
            call.inner = _start(
                call.rpc, self._managed_call, (*args[:_HANDLER], handler, *args[_HANDLER + 1 :])
            )
        return call


def _start(rpc: Rpc, create: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    try:
        return create(*args)
    except BaseException as error:  # as on a closed channel, or for metadata that is not valid
        rpc.fail(error)
        raise


def _invoke(wrapped: Any, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Put a `_Core` into a stub's method when it is first called, since it may be older than the hooks."""
    if telemetry.is_uploading():
        return _upload(wrapped, method, args, kwargs)
    with _installing:
        if not isinstance(method._channel, _Core):
            codec = Codec(method._request_serializer, method._response_deserializer)
            core = _Core(method._channel, getattr(method, "_managed_call", None), codec)
            method._channel, method._request_serializer = core, codec
            if hasattr(method, "_managed_call"):
                method._managed_call = core.managed_call
    return wrapped(*args, **kwargs)


def _upload(wrapped: Any, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Let a telemetry exporter's call pass unrecorded, or in a replay answer it with an empty message."""
    if not replayed_scope():
        with within(None):
            return wrapped(*args, **kwargs)
    from grpc import StatusCode, _channel

    state = _channel._RPCState((), (), (), StatusCode.OK, "")
    state.response = (method._response_deserializer or bytes)(b"")
    call = _channel._MultiThreadedRendezvous(state, None, None, None)
    return {"__call__": state.response, "with_call": (state.response, call)}.get(wrapped.__name__, call)


def _subscribe(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """In a replay, tell whoever watches a channel that it is ready."""
    import grpc

    if not replayed_scope():
        wrapped(*args, **kwargs)
        return
    callback = args[0] if args else kwargs["callback"]
    threading.Thread(target=callback, args=[grpc.ChannelConnectivity.READY], daemon=True).start()


def _wait_until_ready(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    handshake = Handshake("grpc", "a gRPC channel", "connect")
    if replayed_scope():
        return handshake.replay_failure()
    with handshake.attempt():
        return wrapped(*args, **kwargs)


def install(channel: Any) -> None:
    owners = [vars(channel).get(f"_{name}MultiCallable") for name in _CALLABLES]
    members = {"_channel", "_request_serializer", "_response_deserializer"}
    has_internals = hasattr(cygrpc.SendMessageOperation, "_message") and hasattr(cygrpc, "_Metadatum")
    if not has_internals or not all(members <= set(getattr(each, "__slots__", ())) for each in owners):
        unrecorded.install_sync(channel)
        return
    for owner in owners:
        for name in {"__call__", "with_call", "future"} & set(vars(owner)):
            patch(owner, name, _invoke)
    patch(channel.Channel, "subscribe", _subscribe)


def install_readiness(utilities: Any) -> None:
    patch(utilities._ChannelReadyFuture, "result", _wait_until_ready)
