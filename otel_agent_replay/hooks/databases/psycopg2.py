"""Hooks for psycopg2.

Its classes are written in C and cannot be patched, so each connection and cursor is made of a subclass. The
hooks lie below the app's own subclass, next to the C class. They read raw cells from libpq, through ctypes.
"""

import ctypes
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cache, wraps
from typing import Any, Literal

from ...wire.own_errors import raise_if_thrown_in
from .. import playback
from ..containment import contained
from ..patches import argument, hide_our_frames, patch
from ..session import process_session, within
from . import connection_setup
from .drivers import hook_connect, note_early_connections, was_unrecorded
from .postgres.link import Link, Statement, without_connection
from .postgres.results import ERROR_FIELDS, SETTINGS, TRANSACTION_STATUS, VALUE_SETTINGS, described, text

_NAME = "psycopg2.connect"
_COLUMN_FUNCTIONS = ("PQftable", "PQftablecol", "PQftype", "PQfsize", "PQfmod", "PQfformat")

_links: "weakref.WeakKeyDictionary[Any, Link]" = weakref.WeakKeyDictionary()  # by connection
_turns: "weakref.WeakKeyDictionary[Any, AbstractContextManager[Any]]" = weakref.WeakKeyDictionary()
_NO_TURNS = nullcontext()


@cache
def _libpq() -> Any:
    """Return the functions of the libpq that psycopg2 is linked with, or None if they cannot be reached."""
    extension = sys.modules.get("psycopg2._psycopg")
    try:
        with within(None):
            library = ctypes.PyDLL(getattr(extension, "__file__", ""))
        for name in ("PQntuples", "PQnfields", "PQfname", "PQgetvalue", "PQgetisnull", *_COLUMN_FUNCTIONS):
            getattr(library, name)
    except (AttributeError, OSError):
        return None
    library.PQfname.restype = library.PQgetvalue.restype = ctypes.c_char_p
    library.PQftable.restype = library.PQftype.restype = ctypes.c_uint
    return library if hasattr(getattr(extension, "cursor", None), "pgresult_ptr") else None


def _add_result(statement: Statement, cursor: Any) -> None:
    libpq = _libpq()
    if cursor.description is not None and cursor.pgresult_ptr:
        result = ctypes.c_void_p(cursor.pgresult_ptr)
        columns, count = range(libpq.PQnfields(result)), libpq.PQntuples(result)
        members = [getattr(libpq, name) for name in _COLUMN_FUNCTIONS]
        types = tuple([tuple([member(result, column) for member in members]) for column in columns])
        statement.describe(described(tuple([libpq.PQfname(result, column) for column in columns]), types))
        value, is_null = libpq.PQgetvalue, libpq.PQgetisnull
        rows = (
            [value(result, row, at) or (None if is_null(result, row, at) else b"") for at in columns]
            for row in range(count)
        )
        statement.add_rows(rows, count)
    statement.complete(cursor.statusmessage or "")


def _codec(connection: Any) -> str:
    return str(sys.modules["psycopg2.extensions"].encodings.get(connection.encoding, "utf-8"))


def _as_bytes(value: Any, connection: Any) -> bytes:
    return value.encode(_codec(connection), "replace") if isinstance(value, str) else bytes(value)


def _follow_transaction(connection: Any) -> None:
    """Call this before a statement is sent, since psycopg2 begins and abandons transactions from C.

    Even in autocommit, `with` begins one. If there turns out to be none, the statement's result ends it.
    """
    if not connection.closed and connection.get_transaction_status() == 0:
        modes = {"isolation": connection.isolation_level, "readonly": connection.readonly}
        transaction = _links[connection].transaction
        transaction.end()
        transaction.begin(" ".join(f"{name} {mode}" for name, mode in modes.items() if mode))
        transaction.is_assumed = connection.autocommit


def _begin(connection: Any, sql: bytes) -> Statement:
    return _links[connection].begin_merged(sql)


def _end(connection: Any, statement: Statement, error: BaseException | None) -> None:
    """End a statement, to which any result has been added."""
    link = _links[connection]
    with contained(link.host, "reading a query's result"):
        if getattr(error, "pgcode", None) and not connection.closed:
            found = {letter: getattr(error.diag, name, None) for letter, name in ERROR_FIELDS.items()}  # type: ignore[union-attr]
            statement.fail({key: text(_as_bytes(value, connection)) for key, value in found.items() if value})
        elif error is not None:
            statement.error = without_connection(error)
        if not connection.closed:
            status = TRANSACTION_STATUS.get(connection.get_transaction_status())
            link.complete(statement, status, _settings(connection, VALUE_SETTINGS))
    if link.stand_in:
        link.stand_in.replies.clear()  # if psycopg2 refused to send it
    link.settle([statement])


def _settings(connection: Any, names: Iterable[str]) -> dict[str, str]:
    return {name: value for name in names if (value := connection.get_parameter_status(name)) is not None}


def _send(cursor: Any, sql: bytes, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a method of a cursor that sends one statement."""
    connection = cursor.connection
    if cursor.closed or connection not in _links:
        return method(*args, **kwargs)
    _follow_transaction(connection)
    statement = _begin(connection, sql)
    try:
        value = method(*args, **kwargs)
    except BaseException as error:
        _end(connection, statement, error)
        raise
    with contained(_links[connection].host, "reading a query's result"):
        _add_result(statement, cursor)
    _end(connection, statement, None)
    return value


class _CopiedFile:
    """Stands between a COPY and its file, and passes for that file when psycopg2 checks its class."""

    def __init__(self, file: Any, connection: Any, statement: Statement) -> None:
        self._file, self._connection, self._link = file, connection, _links[connection]
        self.statement = statement
        self._direction: Literal["in", "out"] | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._file.__class__

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._file, name)
        return {"read": self._read, "write": self._write}.get(name, member)

    def _read(self, size: int) -> Any:
        if self._direction is None:
            self._direction = "in"
            self.statement.start_copy("in", [0])
            self._link.complete(self.statement, None, None)
            self._link.settle([self.statement])
        try:
            data = self._file.read(size)
        except BaseException:
            self.statement = self._link.begin_copy_data(is_abandoned=True)
            raise
        with contained(self._link.host, "reading a COPY's data"):
            self._link.add_copy_data(_as_bytes(data, self._connection))
        if not data:
            self.statement = self._link.begin_copy_data(is_abandoned=False)
        return data

    def _write(self, data: Any) -> Any:
        with contained(self._link.host, "reading a COPY's data"):
            self.start_going_out()
            self.statement.add_rows([[_as_bytes(data, self._connection)]], 1)
        return self._file.write(data)

    def start_going_out(self) -> None:
        if self._direction is None:
            self._direction = "out"
            self.statement.start_copy("out", [0])


def _copy(cursor: Any, sql: bytes, file: Any, send: Callable[[Any], Any]) -> Any:
    connection = cursor.connection
    if cursor.closed or connection not in _links:
        return send(file)
    _follow_transaction(connection)
    copied = _CopiedFile(file, connection, _begin(connection, sql))
    try:
        value = send(copied)
    except BaseException as error:
        _end(connection, copied.statement, error)
        raise
    copied.start_going_out()  # if no row has gone either way
    copied.statement.complete(f"COPY {cursor.rowcount}")
    _end(connection, copied.statement, None)
    return value


def _hidden(method: Callable[..., Any]) -> Callable[..., Any]:
    """Keep our frames out of what a method raises.

    In a replay, threads that share a connection also take turns, since its stand-in answers in order.
    """

    @wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            with _turns.get(self if isinstance(self, _Connection) else self.connection, _NO_TURNS):
                return method(self, *args, **kwargs)
        except BaseException as error:
            hide_our_frames(error)
            raise

    return call


class _Cursor:
    """The hooks of a cursor. Their parameters have psycopg2's names."""

    __slots__ = ()

    @_hidden
    def execute(self: Any, query: Any, vars: Any = None) -> Any:
        base = _extensions().cursor
        if self.closed or not query:
            return base.execute(self, query, vars)
        sql = base.mogrify(self, query, vars)  # and it is this that is sent, so that adapters run only once
        declared = b'DECLARE "%s" CURSOR FOR ' % self.name.encode() if self.name else b""
        return _send(self, declared + sql, base.execute, self, sql)

    @_hidden
    def executemany(self: Any, query: Any, vars_list: Any) -> Any:
        base, connection = _extensions().cursor, self.connection
        if self.closed or connection not in _links or not isinstance(vars_list, Iterable):
            return base.executemany(self, query, vars_list)
        is_live = not _links[connection].stand_in
        sending: list[Statement | None] = []  # a recording learns the text once psycopg2 has made it

        def end(error: BaseException | None) -> None:
            statement = sending.pop() or _begin(connection, self.query)
            if error is None:
                statement.complete(self.statusmessage or "")
            _end(connection, statement, error)

        def one_by_one() -> Iterator[Any]:
            for values in vars_list:
                _follow_transaction(connection)
                sending.append(None if is_live else _begin(connection, base.mogrify(self, query, values)))
                yield values
                end(None)

        try:
            return base.executemany(self, query, one_by_one())
        except BaseException as error:
            if sending and (not is_live or getattr(error, "pgcode", None) or connection.closed):
                end(error)
            raise

    @_hidden
    def callproc(self: Any, procname: Any, parameters: Any = None, /) -> Any:
        base = _extensions().cursor
        if self.closed:
            return base.callproc(self, procname, parameters)
        is_named = isinstance(parameters, dict)
        arguments = [f"{name} := %({name})s" if is_named else "%s" for name in parameters or ()]
        sql = base.mogrify(self, f"SELECT * FROM {procname}({', '.join(arguments)})", parameters)
        return _send(self, sql, base.callproc, self, procname, parameters)

    @_hidden
    def copy_expert(self: Any, sql: Any, file: Any, *args: Any, **kwargs: Any) -> Any:
        base = _extensions().cursor
        statement = b"" if self.closed or not sql else base.mogrify(self, sql)
        return _copy(self, statement, file, lambda file: base.copy_expert(self, sql, file, *args, **kwargs))

    @_hidden
    def copy_from(self: Any, file: Any, table: Any, *args: Any, **kwargs: Any) -> Any:
        method, sql = _extensions().cursor.copy_from, _copy_statement(table, "FROM STDIN", args, kwargs)
        return _copy(self, sql, file, lambda file: method(self, file, table, *args, **kwargs))

    @_hidden
    def copy_to(self: Any, file: Any, table: Any, *args: Any, **kwargs: Any) -> Any:
        method, sql = _extensions().cursor.copy_to, _copy_statement(table, "TO STDOUT", args, kwargs)
        return _copy(self, sql, file, lambda file: method(self, file, table, *args, **kwargs))


def _copy_statement(table: Any, direction: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
    """Return the equivalent of what `copy_from` or `copy_to` puts together in C."""
    columns = argument(args, kwargs, 3 if direction.startswith("FROM") else 2, "columns")
    listed = f" ({', '.join(map(str, columns))})" if isinstance(columns, list | tuple) else ""
    separator, null = argument(args, kwargs, 0, "sep", "\t"), argument(args, kwargs, 1, "null", "\\N")
    return f"COPY {table}{listed} {direction} WITH DELIMITER AS '{separator}' NULL AS '{null}'".encode()


def _move(cursor: Any, command: str, method: str, *args: Any) -> Any:
    sql = f'{command} FROM "{cursor.name}"'.encode()
    return _send(cursor, sql, getattr(_extensions().cursor, method), cursor, *args)


class _NamedCursor(_Cursor):
    """The hooks of a cursor on the server, which each fetch goes to."""

    __slots__ = ()

    @_hidden
    def fetchone(self: Any) -> Any:
        return _move(self, "FETCH FORWARD 1", "fetchone")

    @_hidden
    def fetchmany(self: Any, size: Any = None) -> Any:
        return _move(self, f"FETCH FORWARD {self.arraysize if size is None else size}", "fetchmany", size)

    @_hidden
    def fetchall(self: Any) -> Any:
        return _move(self, "FETCH FORWARD ALL", "fetchall")

    @_hidden
    def scroll(self: Any, value: Any, mode: str = "relative") -> Any:
        return _move(self, f"MOVE {str(mode).upper()} {value}", "scroll", value, mode)

    @_hidden
    def __next__(self: Any) -> Any:
        next_row = _extensions().cursor.__next__
        if self.rownumber < self.rowcount:  # the last fetch has rows left
            return next_row(self)
        row = _send(
            self, f'FETCH FORWARD {self.itersize} FROM "{self.name}"'.encode(), _or_end, next_row, self
        )
        if row is StopIteration:
            raise StopIteration
        return row


def _or_end(next_row: Callable[[Any], Any], cursor: Any) -> Any:
    try:
        return next_row(cursor)
    except StopIteration:
        return StopIteration


def _end_transaction(connection: Any, verb: str) -> None:
    method = getattr(_extensions().connection, verb.lower())
    is_open = not connection.closed and connection.status == _extensions().STATUS_BEGIN
    if not is_open or connection not in _links:
        method(connection)
        return
    statement = _links[connection].begin(verb)
    try:
        method(connection)
    except BaseException as error:
        _end(connection, statement, error)
        raise
    statement.complete(verb)
    _end(connection, statement, None)


def _unseen(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self in _links:
            _links[self].unseen(f"psycopg2's {name}()")
        return getattr(_extensions().connection, name)(self, *args, **kwargs)

    return _hidden(method)


class _Connection:
    """The hooks of a connection."""

    __slots__ = ()
    lobject, tpc_begin = _unseen("lobject"), _unseen("tpc_begin")
    tpc_commit, tpc_rollback = _unseen("tpc_commit"), _unseen("tpc_rollback")

    def __init__(self, dsn: str, *args: Any, **kwargs: Any) -> None:
        """Connect. A subclass's own `__init__` may go on to send queries."""
        try:
            _open(self, dsn, args, kwargs)
        except BaseException as error:
            hide_our_frames(error)
            raise

    @_hidden
    def cursor(self: Any, name: Any = None, cursor_factory: Any = None, *args: Any, **kwargs: Any) -> Any:
        extensions = _extensions()
        factory = cursor_factory or self.cursor_factory or extensions.cursor
        if isinstance(factory, type) and issubclass(factory, extensions.cursor):
            factory = _hooked(factory, extensions.cursor, _Cursor if name is None else _NamedCursor)
        elif self in _links:
            _links[self].unseen("A psycopg2 cursor_factory that is no class")
        return extensions.connection.cursor(self, name, factory, *args, **kwargs)

    def cancel(self) -> None:
        if self not in _turns:  # a stand-in has already given the statement its recorded answer
            _extensions().connection.cancel(self)

    @_hidden
    def commit(self) -> None:
        _end_transaction(self, "COMMIT")

    @_hidden
    def rollback(self) -> None:
        _end_transaction(self, "ROLLBACK")


def _open(connection: Any, dsn: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    extensions, host = _extensions(), process_session()
    try:
        parameters = extensions.parse_dsn(dsn)
    except Exception as error:
        raise_if_thrown_in(error)
        parameters = None  # connecting raises psycopg2's own error for it
    if host is None or parameters is None:
        extensions.connection.__init__(connection, dsn, *args, **kwargs)
        return
    link = Link.to(host, parameters)
    try:
        if answer := link.begin_connecting():
            from .postgres.listener import listen

            stand_in = link.start_stand_in(playback.result(answer))
            address = listen(stand_in, host, libpq_version=extensions.libpq_version())
            dsn = extensions.make_dsn(dbname=parameters.get("dbname"), user=parameters.get("user"), **address)
        with within(None):
            extensions.connection.__init__(connection, dsn, *args, **kwargs)
    except BaseException as error:
        link.connection_failed(without_connection(error))
        raise
    _links[connection] = link
    if link.stand_in:
        _turns[connection] = threading.RLock()
    else:
        with contained(host, "describing a connection"):
            link.connected(_settings(connection, SETTINGS), connection.get_backend_pid())


def _extensions() -> Any:
    return sys.modules["psycopg2.extensions"]


def _hooked(cls: type, base: Any, hooks: Any) -> type:
    """Return a class that passes for `cls`, and has `hooks` between it and psycopg2's `base`."""
    if issubclass(cls, hooks):
        return cls
    if cls is base:
        return _hooked_base(base, hooks)
    # The app's class keeps it, since some make a class for each cursor, which a cache would keep alive.
    attribute = f"_agent_replay{hooks.__name__}"
    if attribute not in vars(cls):
        setattr(cls, attribute, _subclass(cls, (cls, _hooked_base(base, hooks))))
    return vars(cls)[attribute]  # type: ignore[no-any-return]


@cache
def _hooked_base(base: type, hooks: type) -> type:
    return _subclass(base, (hooks, base))


def _subclass(model: type, bases: tuple[type, ...]) -> type:
    members = {name: getattr(model, name) for name in ("__module__", "__qualname__", "__doc__")}
    return type(model)(model.__name__, bases, members | {"__slots__": ()})


def _can_record(factory: Any, kwargs: dict[str, Any]) -> bool:
    is_class = factory is None or (
        isinstance(factory, type) and issubclass(factory, _extensions().connection)
    )
    # A connection for replication has a class of its own in C, which passes the hooks by.
    if is_class and factory and issubclass(factory, sys.modules["psycopg2._psycopg"].ReplicationConnection):
        return False
    return is_class and not (kwargs.get("async") or kwargs.get("async_")) and _libpq() is not None


def _connect(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    factory, base = kwargs.get("connection_factory"), _extensions().connection
    if _can_record(factory, kwargs):
        kwargs = kwargs | {"connection_factory": _hooked(factory or base, base, _Connection)}
    return wrapped(*args, **kwargs)


def _is_recorded(_: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return _can_record(kwargs.get("connection_factory"), kwargs) and not was_unrecorded(_NAME)


def install(module: Any) -> None:
    if not hasattr(module, "_connect"):
        hook_connect(module, "connect", _NAME)
        return
    # `connect` looks this private function up on each call, so it does not matter who has imported `connect`.
    patch(module, "_connect", _connect)
    hook_connect(module, "_connect", _NAME, unless=_is_recorded)
    note_early_connections(module, _extensions().connection, lambda connection: connection.closed)


def install_extras(module: Any) -> None:
    connection_setup.mark(module, "register_hstore", "register_composite")
    connection_setup.mark(getattr(module, "HstoreAdapter", None), "get_oids")
