"""Hooks for PyMySQL, which record the packets that it reads and give them back to it in a replay.

Its `Connection` sends every command with `_execute_command` and reads every packet with `_read_packet`, both
above TLS. Each result of a statement is one query.
"""

import io
import re
import sys
from collections import deque
from typing import Any

from ...config.limits import BODY_BYTES
from ...model.effect import ReadKind
from ...model.requests import QueryRequest
from .. import callers, playback, real_clock
from ..ambient import settle
from ..containment import contained
from ..handshakes import Handshake, OfflineSocket, replayed_scope
from ..patches import argument, patch
from ..session import END, Scope, current, replay_session
from . import drivers
from .pymysql_packets import EMPTY_RESULT, MORE_RESULTS, ResultReader, framed, packets_of
from .queries import TOO_LONG, Query

_SYSTEM = "mysql"
_STATE = "_agent_replay_state"
_INTERNALS = ("_execute_command", "_read_packet", "_force_close", "_sock", "connect", "thread_id")
_USE_DATABASE, _QUERY, _PING = 2, 3, 14  # the protocol's commands
# What connecting leaves on a connection.
_GREETING = (
    *("protocol_version", "server_version", "server_thread_id", "server_capabilities", "server_language"),
    *("server_charset", "server_status", "host_info"),
)
_SESSION_SETTING = re.compile(
    r"\s*(?:USE\s|SET\s+(?!\s|@\w|@*GLOBAL|@*PERSIST|PASSWORD))[^;]*;?\s*", re.IGNORECASE
)
# Whatever these functions ask, they ask once for each connection or pool.
_SETUP_FUNCTIONS = {
    ("sqlalchemy.pool.base", "__connect"),
    ("django.db.backends.base.base", "connect"),
    ("django.db.backends.mysql.base", "mysql_server_data"),
}
_DJANGO_SAVEPOINT = re.compile(r"(?<=SAVEPOINT )`s\d+_x\d+`$")  # a thread's id, and a connection's counter


class _State:
    """What the hooks remember about one connection."""

    def __init__(self) -> None:
        self.is_connecting = False
        self.is_fresh = True  # it has sent nothing but set-up
        self.exchange: _Exchange | None = None


class _Exchange:
    """One result that the driver is reading, from the server or from the recording."""

    def __init__(self, scope: Scope, connection: Any, request: QueryRequest, **options: Any) -> None:
        """`options` are those of `Query`."""
        self.scope, self._request, self._is_setup = scope, request, options.get("is_setup", False)
        self._parameters: dict[str, Any] = request.get("parameters") or {}
        self.reader, self.is_open = ResultReader(), True
        self.handshake = _setup_handshake(connection, request["statement"]) if self._is_setup else None
        attributes = {"server.address": connection.host, "db.namespace": _text(connection.db)}
        self._query = Query(scope, request, attributes=attributes, **options)
        self._packets: deque[bytes] | None = None
        scope.session.state.unfinished[id(self)] = self.finish

    def following(self, connection: Any) -> "_Exchange":
        """Begin the next result of the same statement."""
        request = self._request.copy()
        request["parameters"] = self._parameters | {"result": self._parameters.get("result", 1) + 1}
        return _Exchange(self.scope, connection, request, writes=False, is_setup=self._is_setup)

    def add(self, packet: bytes) -> None:
        try:
            if self.is_open and self.reader.add(packet):
                self.finish()
        except Exception:
            with contained(self.scope.session, "reading a result"):  # entered late, since it takes time
                raise

    def finish(self, error: BaseException | None = None) -> None:
        """End the query with what has been read, which is not all if the agent stopped early."""
        if not self.is_open:
            return
        self.is_open = False
        session = self.scope.session
        session.state.unfinished.pop(id(self), None)
        with contained(session, "recording a result"):
            if error is None:
                self._finish_result()
                return
            if self.handshake and session.is_live:
                self.handshake.fail(error)
            elif self.reader.size:
                self._split()
            self._query.fail(error)

    def _finish_result(self) -> None:
        result = self.reader.result()
        if "file" in result["native"]:
            self.scope.session.gap(
                "The file that LOAD DATA LOCAL sent was not recorded. A replay needs it on the disk, and "
                "does not notice a change to it. Insert its rows with executemany() instead."
            )
        self._query.finish(result, size=self.reader.size)

    def _split(self) -> None:
        """End the query with the rows so far, and begin one for the rest, which can then hold an error."""
        self._finish_result()
        request = self._request.copy()
        request["parameters"] = self._parameters | {"remaining rows": True}
        self._query, self.reader = Query(self.scope, request, writes=False), ResultReader()

    def next_packet(self, connection: Any) -> bytes:
        """Return the next recorded packet, or raise the error that came in its place."""
        answer = self._query.answer
        assert answer
        if self._packets is None:
            if self.handshake:
                self.handshake.replay_failure()
            result = answer.outcome.value
            if result and self._is_setup and "AUTOCOMMIT" not in self._request["statement"].upper():
                # It may have been recorded on another connection, in or out of a transaction.
                status = (
                    connection.server_status & ~MORE_RESULTS
                    | result["native"].get("status", 0) & MORE_RESULTS
                )
                result = result | {"native": result["native"] | {"status": status}}
            self._packets = deque(packets_of(result) if result else ())
        if not self._packets:
            if self.reader.size:
                self._split()
                answer = self._query.answer or answer
            playback.result(answer)
            answer.overrun()
        # An unbuffered cursor is read while other effects come and go, so only its end has a turn.
        if len(self._packets) == 1:
            answer.wait_for_turn(END)
        return self._packets.popleft()


def _state(connection: Any) -> _State:
    state: _State | None = vars(connection).get(_STATE)
    if state is None:
        state = vars(connection)[_STATE] = _State()
    return state


def _text(value: Any) -> Any:
    return bytes(value).decode(errors="surrogateescape") if isinstance(value, bytes | bytearray) else value


def _address(connection: Any) -> str:
    return str(connection.unix_socket or f"{connection.host}:{connection.port}")


def _setup_handshake(connection: Any, statement: str) -> Handshake:
    """Return where a broken connection is recorded, if set-up met it. A new connection is not pinged."""
    return Handshake(_SYSTEM, _address(connection), statement, is_optional=True)


def _connect(wrapped: Any, connection: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Record connecting as a whole, with the statements that the connection's options stand for."""
    options = ("db", "charset", "sql_mode", "init_command", "autocommit_mode")
    step = {"connect": {name: str(_text(getattr(connection, name, None))) for name in options}}
    handshake = Handshake(_SYSTEM, _address(connection), step)
    state = vars(connection)[_STATE] = _State()
    if replayed_scope():
        connection._closed = False
        vars(connection).update(handshake.replay(), _sock=OfflineSocket(), _rfile=None, _current_timeout=None)
        return
    state.is_connecting = True
    try:
        with handshake.attempt():
            wrapped(*args, **kwargs)
    finally:
        state.is_connecting = False
    handshake.keep({name: value for name, value in vars(connection).items() if name in _GREETING})


def _is_setup(scope: Scope, state: _State, command: int, statement: str) -> bool:
    if command == _PING:
        return True
    if _SESSION_SETTING.fullmatch(statement):
        # It prepares a connection if it comes first. A replay's may be new where the recorded one was not.
        if scope.session.is_live:
            return state.is_fresh
        recorded = scope.session.next_recorded(scope, lambda each: not each.background)
        return recorded is None or recorded.request.get("statement") != statement
    if not state.is_fresh and "@@" not in statement[:200]:
        return False
    frames = callers.stack()
    state.is_fresh = any(
        (callers.module_of(each), each.f_code.co_name) in _SETUP_FUNCTIONS for each in frames
    )
    return state.is_fresh


def _begin(scope: Scope, connection: Any, command: int, sql: Any, start_ns: int) -> None:
    state = _state(connection)
    with contained(scope.session, "describing a query"):
        sql = TOO_LONG if len(sql) > BODY_BYTES else sql
        text = sql if isinstance(sql, str) else bytes(sql).decode(connection.encoding, "surrogateescape")
        prefix = {_QUERY: "", _USE_DATABASE: "USE ", _PING: "PING"}.get(command, f"COMMAND {command} ")
        statement = prefix + (_DJANGO_SAVEPOINT.sub("`savepoint`", text) if text.endswith("`") else text)
        is_setup = _is_setup(scope, state, command, statement)
        request = QueryRequest(system=_SYSTEM, statement=statement)
        if is_setup:  # or a pool's own ROLLBACK could be taken for one of the agent's
            request["parameters"] = {"setup": True}
        state.exchange = _Exchange(scope, connection, request, is_setup=is_setup, start_ns=start_ns)


def _execute_command(wrapped: Any, connection: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    state, replayed = _state(connection), replayed_scope()
    scope = replayed or current()
    if state.is_connecting or connection._sock is None:
        wrapped(*args, **kwargs)
        return
    if (replayed is not None) != isinstance(connection._sock, OfflineSocket):
        # A tool that may run for real shares this connection with the rest of the replay.
        connection._force_close()
        connection.connect()
        state = _state(connection)
    command, sql = argument(args, kwargs, 0, "command"), argument(args, kwargs, 1, "sql")
    is_draining = state.exchange is not None
    start_ns = 0 if is_draining else real_clock.time_ns()
    try:
        wrapped(*args, **kwargs)  # it first reads what is left of the earlier result
    except BaseException as error:
        if scope and not is_draining and connection._sock is None:  # the command could not be sent
            _begin(scope, connection, command, sql, start_ns)
            if state.exchange:
                state.exchange.finish(error)
        raise
    state.exchange = None
    if scope:
        _begin(scope, connection, command, sql, start_ns)


def _read_packet(wrapped: Any, connection: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    state = _state(connection)
    exchange = state.exchange
    if exchange and not exchange.is_open and exchange.reader.has_more and not exchange.scope.session.ended:
        exchange = state.exchange = exchange.following(connection)
    is_replayed = isinstance(connection._sock, OfflineSocket)
    if exchange is None or not exchange.is_open:
        if exchange and is_replayed:  # it was left unread by a run that has ended
            connection._rfile = io.BytesIO(framed(EMPTY_RESULT, connection._next_seq_id))
        return wrapped(*args, **kwargs)
    packet_type = argument(args, kwargs, 0, "packet_type") or sys.modules["pymysql.protocol"].MysqlPacket

    def read(packet: bytes, encoding: str) -> Any:
        exchange.add(packet)
        return packet_type(packet, encoding)

    state.exchange = None  # the driver closes a broken connection before it raises the error
    try:
        if is_replayed:
            connection._rfile = io.BytesIO(framed(exchange.next_packet(connection), connection._next_seq_id))
        return wrapped(read)
    except BaseException as error:
        if exchange.is_open:  # so this is no error packet
            exchange.finish(error)
            if is_replayed:
                connection._force_close()
        raise
    finally:
        state.exchange = exchange if exchange.is_open or exchange.reader.has_more else None


def _force_close(wrapped: Any, connection: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if exchange := _state(connection).exchange:
        exchange.finish()
    return wrapped(*args, **kwargs)


def _thread_id(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record the server's number for a connection, since the greeting that is kept may be another's."""
    number, scope = wrapped(*args, **kwargs), current()
    return settle(scope, ReadKind.LIBRARY_UUID, "pymysql.thread_id", number) if scope else number


def install(module: Any) -> None:
    owner = module.connections.Connection
    if not all(hasattr(owner, name) for name in _INTERNALS):
        drivers.install_connect(module)
        return
    patch(owner, "connect", _connect)
    patch(owner, "_execute_command", _execute_command)
    patch(owner, "_read_packet", _read_packet)
    patch(owner, "_force_close", _force_close)
    patch(owner, "thread_id", _thread_id)
    if replay_session():
        name = "pymysql.connect"
        drivers.hook_connect(module, "connect", name, unless=lambda *_: not drivers.was_unrecorded(name))
