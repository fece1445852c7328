"""Hooks for the connections of redis-py and its fork valkey-py, synchronous and asyncio.

A recording copies the bytes that the client's parser reads. A replay gives the connection a socket that
leads nowhere, and puts each recorded reply in it, so the client's own parser builds every value and error.
"""

import asyncio
import math
import socket
import time
from collections.abc import Callable
from typing import Any

from .. import playback, real_clock
from ..containment import contained
from ..patches import argument, patch
from ..session import Scope, current, within
from .redis_queries import Awaited, Conversation, Event, rendered

_ATTRIBUTE = "_agent_replay_conversation"
_CONNECTION_CLASSES = ("Connection", "SSLConnection", "UnixDomainSocketConnection")
_hooked_classes: set[type] = set()

_Args = tuple[Any, ...]
_Kwargs = dict[str, Any]


class _SocketTee:
    """Stands between a synchronous parser and its socket, and copies what it reads."""

    def __init__(self, sock: Any, received: bytearray) -> None:
        self._sock, self._received = sock, received

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sock, name)

    def recv(self, size: int, flags: int = 0) -> Any:
        data = self._sock.recv(size, flags)
        if not flags & socket.MSG_PEEK:
            self._received += data
        return data

    def recv_into(self, buffer: Any, *args: Any) -> Any:
        size = self._sock.recv_into(buffer, *args)
        self._received += buffer[:size]
        return size


class _Nowhere:
    """A replay's socket, or its stream writer and transport. It discards what is sent."""

    def __init__(self) -> None:
        self.transport, self.unread = self, bytearray()

    def recv(self, size: int) -> bytes:
        data = bytes(self.unread[:size])
        del self.unread[:size]
        return data

    def recv_into(self, buffer: Any) -> int:
        data = self.recv(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def getpeername(self) -> tuple[str, int]:
        return "127.0.0.1", 0

    def get_extra_info(self, name: str) -> Any:
        return self.getpeername() if name == "peername" else None

    def _ignore(self, *_: object) -> None: ...

    async def _async_ignore(self) -> None: ...

    sendall = settimeout = gettimeout = shutdown = close = write = writelines = is_closing = _ignore
    drain = wait_closed = _async_ignore


def _conversation(connection: Any) -> Conversation:
    conversation: Conversation | None = vars(connection).get(_ATTRIBUTE)
    if conversation is None:
        conversation = vars(connection)[_ATTRIBUTE] = Conversation(connection)
    return conversation


def _scope_of(connection: Any) -> Scope | None:
    """Return the current scope, unless the connection has a way of its own to connect, as fakeredis has."""
    if _ATTRIBUTE in vars(connection):
        return current()
    owner = next(each for each in type(connection).__mro__ if "_connect" in vars(each))
    return current() if owner in _hooked_classes else None


def _followed(connection: Any) -> Conversation | None:
    """Return the connection's conversation, unless the hooks have never seen it in use."""
    return _conversation(connection) if _scope_of(connection) else vars(connection).get(_ATTRIBUTE)


def _watch_socket(connection: Any, conversation: Conversation) -> None:
    # hiredis's parser has the socket in `_sock`. The Python one has it in its `_buffer`.
    parser = connection._parser
    reader = parser._buffer if hasattr(getattr(parser, "_buffer", None), "_sock") else parser
    sock = getattr(reader, "_sock", None)
    if sock is not None and type(sock) is not _SocketTee:
        reader._sock = _SocketTee(sock, conversation.received)


def _watch_stream(connection: Any, conversation: Conversation) -> None:
    stream = connection._reader  # an `asyncio.StreamReader`, whose `_buffer` has what is unread
    if stream is None or "feed_data" in vars(stream):
        return
    received, feed_data = conversation.received, stream.feed_data
    received += stream._buffer

    def copy_and_feed(data: bytes) -> None:
        received.extend(data)
        feed_data(data)

    stream.feed_data = copy_and_feed


def _go_offline(connection: Any) -> _Nowhere:
    _conversation(connection).is_offline = True
    connection.health_check_interval = 0  # the clock decides when those are sent
    return _Nowhere()


def _note_sent(
    scope: Scope, conversation: Conversation, packed: Any, start_ns: int, error: BaseException | None = None
) -> None:
    def note() -> None:
        parts = [packed] if isinstance(packed, bytes | str) else packed
        data = b"".join([part.encode() if isinstance(part, str) else part for part in parts])
        conversation.sent(scope, data, start_ns, error)

    if not scope.session.is_live:
        note()
        return
    with contained(scope.session, "describing a Redis command"):
        note()


def _take_awaited(conversation: Conversation, *, may_time_out: bool = False) -> Awaited | None:
    """Return what a read is for. A subscriber's poll is no query until it has found a message."""
    if conversation.awaited:
        return conversation.awaited.popleft()
    scope = current()
    if scope and conversation.subscription is not None and not may_time_out:
        return conversation.await_message(scope)
    return None


def _note_read(
    conversation: Conversation, awaited: Awaited | None, kwargs: _Kwargs, error: BaseException | None
) -> None:
    """Record the reply that the parser has consumed, or else why there was none."""
    scope = awaited.scope if awaited else current()
    wants_push = bool(kwargs.get("push_request"))
    if scope is None:
        conversation.take_replies(wants_push=wants_push)
        return
    with contained(scope.session, "reading a Redis reply"):
        # An error that is the reply is raised too, but then the parser has consumed it.
        is_reply = error is None or not _is_transport_error(error)
        replies, size = conversation.take_replies(wants_push=wants_push) if is_reply else ([], 0)
        is_subscriber = conversation.subscription is not None
        is_cancelled = error is not None and not isinstance(error, Exception)
        if awaited is None and is_subscriber and not is_cancelled:
            awaited = conversation.await_message(scope)
        if awaited and replies:
            conversation.answered(awaited, replies, size)
        elif awaited and awaited.query:
            if error is None:
                scope.session.gap(
                    "A Redis reply had been read ahead before the recording began, so a replay stops there. "
                    "Open the connection inside the recorded code, and record again."
                )
            awaited.query.fail(error or ConnectionError("The reply was not recorded."))


def _is_transport_error(error: BaseException) -> bool:
    """True if a read was cancelled or timed out, so that a reply which has arrived since is still unread."""
    return not isinstance(error, Exception) or type(error).__name__ == "TimeoutError"


def _serve(conversation: Conversation, awaited: Awaited, result: Any) -> bytes:
    if awaited.query is None:
        return conversation.setup_reply(awaited.command)
    awaited.query.finish(result)
    return rendered(result)


def _has_wrong_socket(scope: Scope, conversation: Conversation) -> bool:
    """True if a tool that ran for real has left a real socket in the pool, or finds a replay's there."""
    return conversation.is_offline == scope.session.is_live


def _pause(timeout: float | None) -> float:
    return 1 if timeout is None else timeout


# The synchronous client.


def _attempt(scope: Scope, connection: Any, event: Event, attempt: Callable[[], Any]) -> Any:
    """Make one stage of connecting. It is a query only if it fails, since a pool may spare a replay it."""
    conversation = _conversation(connection)
    query = None
    if conversation.fails_next(scope, event):
        query = conversation.failure_to_connect(scope, event)
    try:
        return playback.result(query.answer) if query and query.answer else attempt()
    except BaseException as error:
        (query or conversation.failure_to_connect(scope, event)).fail(error)
        raise


def _connect(wrapped: Any, connection: Any, args: _Args, kwargs: _Kwargs) -> Any:
    if (scope := current()) is None:
        return wrapped(*args, **kwargs)

    def attempt() -> Any:
        if not scope.session.is_live:
            return _go_offline(connection)
        with within(None):
            return wrapped(*args, **kwargs)

    return _attempt(scope, connection, Event.CONNECT, attempt)


def _handshake(wrapped: Any, connection: Any, args: _Args, kwargs: _Kwargs) -> Any:
    scope = _scope_of(connection)
    if scope is None or (conversation := _conversation(connection)).is_in_handshake:
        return wrapped(*args, **kwargs)
    _learn_password(scope, connection)
    conversation.is_in_handshake = True
    try:
        result = _attempt(scope, connection, Event.HANDSHAKE, lambda: wrapped(*args, **kwargs))
    finally:
        conversation.is_in_handshake = False
    conversation.record_setup()
    return result


def _learn_password(scope: Scope, connection: Any) -> None:
    if isinstance(password := getattr(connection, "password", None), str):
        scope.session.learn_secret("password", password)


def _send(wrapped: Any, connection: Any, args: _Args, kwargs: _Kwargs) -> Any:
    if (scope := _scope_of(connection)) is None:
        return wrapped(*args, **kwargs)
    conversation, packed = _conversation(connection), argument(args, kwargs, 0, "command")
    if connection._sock and _has_wrong_socket(scope, conversation):
        connection.disconnect()
    start_ns, failed_attempts = real_clock.time_ns(), conversation.failed_attempts
    try:
        result = wrapped(*args, **kwargs)  # it may first connect, and send commands of its own
    except BaseException as error:
        if failed_attempts == conversation.failed_attempts and not conversation.is_in_handshake:
            _note_sent(scope, conversation, packed, start_ns, error)
        raise
    _note_sent(scope, conversation, packed, start_ns)
    return result


def _can_read(wrapped: Any, connection: Any, args: _Args, kwargs: _Kwargs) -> Any:
    scope, conversation = current(), _followed(connection)
    if conversation is None:
        return wrapped(*args, **kwargs)
    if scope and not scope.session.is_live and not connection._sock:
        connection.connect()
    is_subscriber = conversation.subscription is not None
    if conversation.is_offline:
        if scope is None or not is_subscriber:
            return _check_pooled(scope, conversation)
        if (has_message := conversation.has_message(scope)) is None:
            time.sleep(_pause(argument(args, kwargs, 0, "timeout", 0)))
        return bool(has_message)
    _watch_socket(connection, conversation)
    try:
        result = wrapped(*args, **kwargs)
    except Exception as error:
        if scope and is_subscriber and (query := conversation.await_message(scope).query):
            query.fail(error)
        raise
    conversation.empty_polls += is_subscriber and not result
    return result


def _check_pooled(scope: Scope | None, conversation: Conversation) -> bool:
    """Answer a pool's test of a connection. If the recording connected again in vain, it was broken."""
    if scope and not conversation.awaited and conversation.fails_next(scope, Event.CONNECT, Event.HANDSHAKE):
        raise ConnectionResetError("The connection was closed by the server.")
    return bool(conversation.awaited)


def _read(wrapped: Any, connection: Any, args: _Args, kwargs: _Kwargs) -> Any:
    if (conversation := _followed(connection)) is None:
        return wrapped(*args, **kwargs)
    awaited = _take_awaited(conversation)
    if conversation.is_offline:
        if awaited:
            answer = awaited.query and awaited.query.answer
            try:
                connection._sock.unread += _serve(conversation, awaited, answer and playback.result(answer))
            except BaseException as error:
                if awaited.query:
                    awaited.query.fail(error)
                if kwargs.get("disconnect_on_error", True):
                    connection.disconnect()
                raise
        return wrapped(*args, **kwargs)
    _watch_socket(connection, conversation)
    received = conversation.received
    try:
        result = wrapped(*args, **kwargs)
    except BaseException as error:
        _note_failed_read(conversation, received, awaited, kwargs, error)
        raise
    _note_read(conversation, awaited, kwargs, None)
    return result


def _note_failed_read(
    conversation: Conversation, received: bytearray, awaited: Awaited | None, kwargs: _Kwargs, error: Any
) -> None:
    """Record a read that raised. The client may have disconnected since, so it gives what was `received`."""
    later, conversation.received = conversation.received, received
    _note_read(conversation, awaited, kwargs, error)
    conversation.received = later


def _disconnect(wrapped: Any, connection: Any, args: _Args, kwargs: _Kwargs) -> Any:
    if conversation := vars(connection).get(_ATTRIBUTE):
        conversation.disconnected()
    return wrapped(*args, **kwargs)


def _check_health(wrapped: Any, connection: Any, args: _Args, kwargs: _Kwargs) -> Any:
    with within(None if _scope_of(connection) else current()):
        return wrapped(*args, **kwargs)


# The asyncio client.


async def _async_attempt(scope: Scope, connection: Any, event: Event, attempt: Callable[[], Any]) -> Any:
    conversation = _conversation(connection)
    query = None
    if conversation.fails_next(scope, event):
        query = conversation.failure_to_connect(scope, event)
    try:
        return await (playback.async_result(query.answer) if query and query.answer else attempt())
    except BaseException as error:
        (query or conversation.failure_to_connect(scope, event)).fail(error)
        raise


async def _async_connect(wrapped: Any, connection: Any, args: _Args, kwargs: _Kwargs) -> Any:
    if (scope := current()) is None:
        return await wrapped(*args, **kwargs)

    async def attempt() -> Any:
        if not scope.session.is_live:
            connection._reader, connection._writer = asyncio.StreamReader(), _go_offline(connection)
            return None
        with within(None):
            return await wrapped(*args, **kwargs)

    return await _async_attempt(scope, connection, Event.CONNECT, attempt)


async def _async_handshake(wrapped: Any, connection: Any, args: _Args, kwargs: _Kwargs) -> Any:
    scope = _scope_of(connection)
    if scope is None or (conversation := _conversation(connection)).is_in_handshake:
        return await wrapped(*args, **kwargs)
    _learn_password(scope, connection)
    conversation.is_in_handshake = True
    try:
        result = await _async_attempt(scope, connection, Event.HANDSHAKE, lambda: wrapped(*args, **kwargs))
    finally:
        conversation.is_in_handshake = False
    conversation.record_setup()
    return result


async def _async_send(wrapped: Any, connection: Any, args: _Args, kwargs: _Kwargs) -> Any:
    if (scope := _scope_of(connection)) is None:
        return await wrapped(*args, **kwargs)
    conversation, packed = _conversation(connection), argument(args, kwargs, 0, "command")
    if connection.is_connected and _has_wrong_socket(scope, conversation):
        await connection.disconnect(nowait=True)
    start_ns, failed_attempts = real_clock.time_ns(), conversation.failed_attempts
    try:
        result = await wrapped(*args, **kwargs)
    except BaseException as error:
        if failed_attempts == conversation.failed_attempts and not conversation.is_in_handshake:
            _note_sent(scope, conversation, packed, start_ns, error)
        raise
    _note_sent(scope, conversation, packed, start_ns)
    return result


async def _async_can_read(wrapped: Any, connection: Any, args: _Args, kwargs: _Kwargs) -> Any:
    if (conversation := _followed(connection)) and conversation.is_offline:
        return _check_pooled(current(), conversation)
    if conversation:
        _watch_stream(connection, conversation)
    return await wrapped(*args, **kwargs)


async def _async_read(wrapped: Any, connection: Any, args: _Args, kwargs: _Kwargs) -> Any:
    if (conversation := _followed(connection)) is None:
        return await wrapped(*args, **kwargs)
    # With a timeout of its own, a read returns None if nothing arrives. That is how a subscriber polls.
    timeout, scope = argument(args, kwargs, 1, "timeout"), current()
    is_poll = timeout not in (None, math.inf) and conversation.subscription is not None
    if conversation.is_offline:
        if scope and is_poll and not (has_message := conversation.has_message(scope)):
            await asyncio.sleep(timeout if has_message is None else 0)
            return None
        if awaited := _take_awaited(conversation):
            answer = awaited.query and awaited.query.answer
            try:
                result = answer and await playback.async_result(answer)
                if connection._reader:
                    connection._reader.feed_data(_serve(conversation, awaited, result))
            except BaseException as error:
                if awaited.query:
                    awaited.query.fail(error)
                if kwargs.get("disconnect_on_error", True):
                    await connection.disconnect(nowait=True)
                raise
        return await wrapped(*args, **kwargs)
    awaited = _take_awaited(conversation, may_time_out=is_poll)
    _watch_stream(connection, conversation)
    received = conversation.received
    try:
        result = await wrapped(*args, **kwargs)
    except BaseException as error:
        _note_failed_read(conversation, received, awaited, kwargs, error)
        raise
    if is_poll and result is None:
        conversation.empty_polls += 1
    else:
        _note_read(conversation, awaited, kwargs, None)
    return result


async def _async_disconnect(wrapped: Any, connection: Any, args: _Args, kwargs: _Kwargs) -> Any:
    return await _disconnect(wrapped, connection, args, kwargs)


async def _async_check_health(wrapped: Any, connection: Any, args: _Args, kwargs: _Kwargs) -> Any:
    with within(None if _scope_of(connection) else current()):
        return await wrapped(*args, **kwargs)


def _install(module: Any, connect: Any, hooks: dict[str, Any]) -> None:
    base = getattr(module, "AbstractConnection", module.Connection)  # it has had this name since 4.6
    for name, hook in hooks.items():
        if hasattr(base, name):
            patch(base, name, hook)
    for name in _CONNECTION_CLASSES:
        if "_connect" in vars(getattr(module, name)):
            patch(getattr(module, name), "_connect", connect)
            _hooked_classes.add(getattr(module, name))


def install_sync(module: Any) -> None:
    hooks = {
        "on_connect": _handshake,
        "on_connect_check_health": _handshake,
        "send_packed_command": _send,
        "can_read": _can_read,
        "read_response": _read,
        "disconnect": _disconnect,
        "_send_ping": _check_health,
    }
    _install(module, _connect, hooks)


def install_async(module: Any) -> None:
    hooks = {
        "on_connect": _async_handshake,
        "on_connect_check_health": _async_handshake,
        "send_packed_command": _async_send,
        "can_read": _async_can_read,
        "can_read_destructive": _async_can_read,
        "read_response": _async_read,
        "disconnect": _async_disconnect,
        "_send_ping": _async_check_health,
    }
    _install(module, _async_connect, hooks)
