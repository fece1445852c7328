"""Hooks for asyncpg.

A subclass of its private `Protocol` shows a tap all that is written and read, above TLS. In a replay, that
protocol's transport is the stand-in, with no socket.
"""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from typing import Any

from ...model.requests import QueryResult
from .. import playback
from ..containment import contained
from ..patches import argument, hide_our_frames, patch
from ..session import Scope, current, process_session, replay_session, within
from ..unrecorded_calls import MOVE_INTO_TOOL_ADVICE, refuse_in_replay
from . import connection_setup
from .drivers import hook_connect, note_early_connections, was_unrecorded
from .postgres.link import Link, Statement
from .postgres.results import native
from .postgres.stand_in import StandIn
from .postgres.tap import WireTap

_CONNECT, _POOL = "asyncpg.connect", "asyncpg.Pool.initialize"
# The protocol's coroutines that wait for the server's answer to a statement.
_REQUESTS = ("prepare", "bind_execute", "bind_execute_many", "execute", "query", "copy_in", "copy_out")
_CONNECT_ARGUMENTS = {"addr", "loop", "params", "config", "connection_class", "record_class"}

_Args = tuple[Any, ...]
_Keywords = dict[str, Any]


class _TappedTransport:
    """What the protocol writes to. It shows the tap each message before that is sent."""

    def __init__(self, transport: Any, owner: "_Tapped") -> None:
        self._transport, self._owner = transport, owner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: Any) -> None:
        self._owner.scope = current()
        self._owner.show(WireTap.sent, data)
        self._transport.write(data)

    def writelines(self, buffers: list[Any]) -> None:
        self._owner.scope = current()
        for data in buffers:
            self._owner.show(WireTap.sent, data)
        self._transport.writelines(buffers)


class _StandInTransport(asyncio.Transport):
    def __init__(self, stand_in: StandIn, protocol: Any, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self._stand_in, self._protocol, self._loop = stand_in, protocol, loop
        self._is_closing = False

    def write(self, data: Any) -> None:
        if answer := self._stand_in.receive(data):
            self._loop.call_soon(self._protocol.data_received, answer)
        if self._stand_in.has_hung_up:
            self.close()

    def writelines(self, list_of_data: Any) -> None:
        self.write(b"".join(list_of_data))

    def close(self) -> None:
        if not (self._is_closing or self._loop.is_closed()):
            self._is_closing = True
            self._loop.call_soon(self._protocol.connection_lost, None)

    def abort(self) -> None:
        self.close()

    def is_closing(self) -> bool:
        return self._is_closing

    def pause_reading(self) -> None: ...

    def resume_reading(self) -> None: ...


class _Tapped:
    """The methods that go on top of asyncpg's protocol."""

    tap: WireTap | None = None
    # That of the last code to use the connection. The app's listeners run in it, as they do in a replay. The
    # transport would call them in the context in which it was made, which is hidden from the hooks.
    scope: Scope | None = None

    def connection_made(self, transport: Any) -> None:
        if self.tap is None and (host := process_session()):
            self.tap = WireTap(Link(host, "", {}))  # it gets its real link once the server has let it in
        super().connection_made(_TappedTransport(transport, self))  # type: ignore[misc]

    def data_received(self, data: bytes) -> None:
        with within(self.scope):
            self.show(WireTap.received, data)
            super().data_received(data)  # type: ignore[misc]

    def connection_lost(self, error: Exception | None) -> None:
        scope, self.scope = self.scope, None
        with within(scope):
            super().connection_lost(error)  # type: ignore[misc]

    def show(self, method: Callable[[WireTap, Any], None], data: Any) -> None:
        if tap := self.tap:
            with contained(tap.link.host, "following a connection to Postgres"):
                self.tap = None  # after a fault it would be out of step for good
                method(tap, data)
                self.tap = tap


def _request(method: Any) -> Callable[..., Coroutine[Any, Any, Any]]:
    """Wrap one of `_REQUESTS`, to end the effects that begin as it writes."""

    async def request(self: Any, *args: Any, **kwargs: Any) -> Any:
        tap = self.tap
        try:
            if tap is None or tap.begun:  # asyncpg refuses a request while another is in progress
                return await method(self, *args, **kwargs)
            try:
                value = await method(self, *args, **kwargs)
            except BaseException as error:
                with contained(tap.link.host, "reading a query's error"):
                    _note_error(tap, error, argument(args, kwargs, 0, "state"), is_closed=self.is_closed())
                await _settle(tap)
                raise
            await _settle(tap)
            return value
        except BaseException as error:
            hide_our_frames(error)
            raise

    return request


async def _settle(tap: WireTap) -> None:
    begun, tap.begun = tap.begun, []
    await tap.link.async_settle(begun)


def _note_error(tap: WireTap, error: BaseException, state: Any, *, is_closed: bool) -> None:
    refused = [statement for statement in tap.begun if "error" in statement.result]
    if refused and isinstance(error, sys.modules["asyncpg"].PostgresError):
        if is_closed:
            native(refused[-1].result)["closed"] = True
    elif tap.begun:
        # An exception from the arguments of `executemany` follows statements that went well.
        if is_closed or isinstance(error, TimeoutError) or not isinstance(error, Exception):
            for statement in tap.begun:
                statement.error = error if _is_unanswered(statement) else None
    elif (name := getattr(state, "name", None)) is not None and (description := tap.description(name)):
        tap.link.note_description(state.query, description)  # it was the description that refused an argument


def _is_unanswered(statement: Statement) -> bool:
    details = native(statement.result)
    return not ("tag" in details or "suspended" in details or details.get("copy") == "in")


def _all_recorded_types(sql: str) -> QueryResult | None:
    """In a replay, answer a look-up of types with those of every recorded one.

    asyncpg asks only for the types that a connection has not met yet, which depends on earlier requests.
    """
    scope, introspection = current(), sys.modules["asyncpg.introspection"]
    queries = [getattr(introspection, name, None) for name in ("INTRO_LOOKUP_TYPES", "INTRO_LOOKUP_TYPES_13")]
    if scope is None or sql not in queries:
        return None
    found = [result for result in scope.session.recorded_results(sql) if result.get("rows")]
    return found[0] | {"rows": [row for result in found for row in result["rows"]]} if found else None


async def _connect(wrapped: Any, _: Any, args: _Args, kwargs: _Keywords) -> Any:
    """Wrap `_connect_addr`, which tries one address."""
    host, address, parameters = process_session(), kwargs["addr"], kwargs["params"]
    if host is None:
        return await wrapped(*args, **kwargs)
    place = {"host": address} if isinstance(address, str) else {"host": address[0], "port": address[1]}
    password = parameters.password if isinstance(parameters.password, str) else None
    # Where no database is named, asyncpg takes the name of the user, who may be another in a replay.
    database = "" if parameters.database == parameters.user else parameters.database
    link = Link.to(host, place | {"user": parameters.user, "password": password, "dbname": database})
    link.source["binary"] = True
    if "connection" in link.source:
        link.source["connection"]["sslmode"] = parameters.sslmode.name.replace("_", "-")
    try:
        if answer := link.begin_connecting():
            link.start_stand_in(await playback.async_result(answer))
            return await _connect_to_stand_in(link, **kwargs)
        with within(None):
            connection = await wrapped(*args, **kwargs)
    except BaseException as error:
        is_signal = type(error).__name__ == "_NextHostSignal"  # it stands for its cause
        link.connection_failed(error.__cause__ if is_signal and error.__cause__ else error)
        raise
    connection._protocol.scope = current()
    if tap := connection._protocol.tap:
        tap.link = link
        with contained(host, "describing a connection"):
            link.connected(dict(tap.settings), connection.get_server_pid())
    return connection


async def _connect_to_stand_in(
    link: Link, *, addr: Any, loop: Any, params: Any, config: Any, connection_class: Any, record_class: Any
) -> Any:
    """Do what asyncpg's private `__connect_addr` does once it has a transport."""
    assert link.stand_in
    connected = loop.create_future()
    protocol = sys.modules["asyncpg.protocol"].Protocol(addr, connected, params, record_class, loop)
    protocol.tap = WireTap(link)
    protocol.tap.local_answer = _all_recorded_types
    transport = _StandInTransport(link.stand_in, protocol, loop)
    protocol.connection_made(transport)
    await connected
    connection = connection_class(protocol, transport, loop, addr, config, params)
    protocol.set_connection(connection)
    return connection


def _parse_arguments(wrapped: Any, _: Any, args: _Args, kwargs: _Keywords) -> Any:
    """Keep a replay from loading certificates, which this machine may not have."""
    if (scope := current()) and not scope.session.is_live:
        kwargs = kwargs | {"ssl": False, "direct_tls": False}
    with within(None):
        return wrapped(*args, **kwargs)


async def _cancel(wrapped: Any, connection: Any, args: _Args, kwargs: _Keywords) -> Any:
    """Wrap the function that opens a second connection to cancel a statement. A stand-in has answered it."""
    scope, host = current(), process_session()
    session = scope.session if scope else host
    if session is None or session.is_live:
        with within(None):
            return await wrapped(*args, **kwargs)
    return None


def _drop_if_server_was_gone(connection: Any) -> None:
    """In a replay, end an idle connection where the recording failed to open another in its place.

    asyncpg learns between statements that a connection has broken, so the recording has nothing of that.
    """
    tap = getattr(getattr(connection, "_protocol", None), "tap", None)
    if tap and tap.link.stand_in and tap.link.is_about_to_fail_connecting():
        connection.terminate()


def _check_open(wrapped: Any, connection: Any, args: _Args, kwargs: _Keywords) -> Any:
    if connection_setup.is_setup() and connection._proxy is None:  # the ping of another library's pool
        _drop_if_server_was_gone(connection)
    return wrapped(*args, **kwargs)


def _take_from_pool(wrapped: Any, holder: Any, args: _Args, kwargs: _Keywords) -> Any:
    _drop_if_server_was_gone(holder._con)
    return wrapped(*args, **kwargs)


def _is_hooked() -> bool:
    return issubclass(getattr(sys.modules.get("asyncpg.protocol"), "Protocol", object), _Tapped)


def _hook_protocol() -> None:
    """Put the hooks in place, if the installed release has all that they rely on."""
    protocols, utilities = sys.modules.get("asyncpg.protocol"), sys.modules.get("asyncpg.connect_utils")
    base = getattr(protocols, "Protocol", object)
    code = getattr(getattr(utilities, "_connect_addr", None), "__code__", None)
    arguments = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]) if code else None
    if (
        arguments == _CONNECT_ARGUMENTS
        and all(hasattr(base, name) for name in _REQUESTS)
        and all(hasattr(utilities, name) for name in ("_cancel", "_parse_connect_arguments"))
    ):
        members = {name: _request(getattr(base, name)) for name in _REQUESTS} | {
            "__module__": base.__module__
        }
        vars(protocols)["Protocol"] = type(base.__name__, (_Tapped, base), members)
        patch(utilities, "_connect_addr", _connect)
        patch(utilities, "_parse_connect_arguments", _parse_arguments)
        patch(utilities, "_cancel", _cancel)


def install(module: Any) -> None:
    note_early_connections(module, module.Connection, module.Connection.is_closed)
    _hook_protocol()
    if _is_hooked() and replay_session():
        patch(module.Connection, "_check_open", _check_open)
    connection_setup.mark(getattr(module, "Connection", None), "_introspect_types", "_introspect_type")
    hook_connect(module, "connect", _CONNECT, unless=lambda *_: _is_hooked() and not was_unrecorded(_CONNECT))


def _acquire(wrapped: Any, pool: Any, args: _Args, kwargs: _Keywords) -> Any:
    if getattr(pool, "_queue", True) is None and pool._initialized and (host := process_session()):
        host.refuse("call asyncpg.Pool.acquire", MOVE_INTO_TOOL_ADVICE)
    return wrapped(*args, **kwargs)


def install_pool(module: Any) -> None:
    pool = getattr(module, "Pool", None)
    # The private `_initialize` opens the pool's connections. Where their queries were not recorded, a replay
    # leaves the pool empty, and stops at `_acquire`, through which every query takes a connection.
    hook_connect(pool, "_initialize", _POOL, unless=lambda *_: _is_hooked() and not was_unrecorded(_POOL))
    if _is_hooked():
        if replay_session():
            patch(pool, "_acquire", _acquire)
            patch(module.PoolConnectionHolder, "acquire", _take_from_pool)
        connection_setup.mark(pool, "_get_new_connection")  # it calls `init`
        connection_setup.mark(getattr(module, "PoolConnectionHolder", None), "release")  # it calls `reset`
    else:
        refuse_in_replay(pool, "_acquire", "asyncpg.Pool.acquire")
