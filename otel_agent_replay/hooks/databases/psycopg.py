"""Hooks for Psycopg 3.

Its sync and async classes share generators, which send a statement and gather its results, and which
`Connection.wait` runs. The hooks on those private generators see the statements and results, and the one on
`wait` ends the effects.
"""

import inspect
import select
import sys
import weakref
from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from typing import Any

from ...model.requests import QueryResult
from ...wire.own_errors import raise_if_thrown_in
from .. import callers, playback
from ..containment import contained
from ..patches import Wrapper, argument, patch
from ..session import process_session, within
from . import connection_setup
from .drivers import hook_connect, was_unrecorded
from .postgres import cells, results
from .postgres.link import Link, Statement, without_connection
from .postgres.results import (
    ERROR_FIELDS,
    SETTINGS,
    TRANSACTION_STATUS,
    VALUE_SETTINGS,
    described,
    native,
    text,
)

_NAME = "psycopg.connect"
_LINK = "_agent_replay_link"
_CONNECT_OPTIONS = ("autocommit", "prepare_threshold", "context", "row_factory", "cursor_factory")
# libpq's numbers for the status of a result, and of a connection.
_TUPLES_OK, _COPY_OUT, _COPY_IN, _FATAL_ERROR, _PIPELINE_SYNC, _PIPELINE_ABORTED = 2, 3, 4, 7, 10, 11
_CONNECTION_BAD = 1
_VALUE_SETTINGS = [name.encode() for name in VALUE_SETTINGS]
_FLUSH_SECONDS = 5

_Steps = Generator[Any, Any, Any]
_Args = tuple[Any, ...]
_Keywords = dict[str, Any]

_links: "weakref.WeakValueDictionary[int, _Link]" = weakref.WeakValueDictionary()  # by the id of its `pgconn`


class _Link(Link):
    """A connection, with the statements that it has sent and not yet settled."""

    def attach(self, connection: Any) -> None:
        self.pgconn = pgconn = connection.pgconn
        self.current: Statement | None = None  # outside a pipeline
        self.queued: deque[tuple[int, Statement]] = deque()  # in one, each with the number of its result
        self.results_seen = 0  # in pipelines
        self.done: list[Statement] = []
        self.is_executing = False  # within `_maybe_prepare_gen`
        _links[id(pgconn)] = vars(connection)[_LINK] = self
        if not self.stand_in:
            with contained(self.host, "describing a connection"):
                found = {name: pgconn.parameter_status(name.encode()) for name in SETTINGS}
                settings = {name: text(value) for name, value in found.items() if value is not None}
                self.connected(settings, pgconn.backend_pid)

    def begin_query(self, cursor: Any, query: Any, binary: bool | None) -> Statement:
        parameters = None
        with contained(self.host, "describing a query"):
            values = zip(query.params or (), query.types, query.formats or (), strict=False)
            parameters = cells.stored_parameters(list(values))
        if cursor.format if binary is None else binary:
            return self.begin(text(query.query), parameters, binary=True)
        return self.begin(text(query.query), parameters) if parameters else self.begin_merged(query.query)

    def queue(self, pipeline: Any, statement: Statement) -> None:
        """Note a statement that has just joined a pipeline, which pairs results with requests by order."""
        self.queued.append((self.results_seen + len(pipeline.result_queue) - 1, statement))
        if self.stand_in and any(
            native(each.answer.outcome.value or QueryResult()).get("noticed_after") == behind
            for behind, (_, each) in enumerate(reversed(self.queued))
            if each.answer
        ):
            # In the recording, an earlier statement's error had arrived by now.
            pipeline.command_queue.append(self._wait_for_error)

    def _wait_for_error(self) -> None:
        self.pgconn.send_flush_request()
        self.pgconn.flush()
        select.select([self.pgconn.socket], [], [], _FLUSH_SECONDS)

    def received(self, statement: Statement | None, found: list[Any]) -> None:
        """Complete a statement with libpq's results."""
        if statement is None:
            return
        with contained(self.host, "reading a query's result"):
            if not self.stand_in:
                for result in found:
                    _add_result(statement, result)
            self.close(statement)

    def close(self, statement: Statement) -> None:
        pgconn = self.pgconn
        if statement is self.current:
            self.current = None
        self.done.append(statement)
        if pgconn.status == _CONNECTION_BAD:
            native(statement.result)["closed"] = True
            self.complete(statement, None, None)
            return
        status = None if pgconn.pipeline_status else TRANSACTION_STATUS.get(pgconn.transaction_status)
        settings = _value_settings(tuple(map(pgconn.parameter_status, _VALUE_SETTINGS)))
        self.complete(statement, status, settings)

    def raised(self, error: BaseException) -> None:
        """Complete the current statement with what the driver raised for it."""
        if statement := self.current:
            result = getattr(error, "pgresult", None)
            if result is not None and result.error_field(ord("C")):
                self.received(statement, [result])
            else:
                statement.error = without_connection(error)
                self.close(statement)

    def take_done(self, error: BaseException | None) -> list[Statement]:
        """Return the statements that are over, now that `wait` has returned or raised."""
        if error is not None:
            with contained(self.host, "reading a query's error"):
                self.raised(error)
                if not isinstance(error, Exception):  # psycopg cancels the statement, and waits for its end
                    for statement in self.done[-1:]:
                        statement.error = error
                while self.queued and self.pgconn.status == _CONNECTION_BAD:
                    self.done.append(statement := self.queued.popleft()[1])
                    statement.error = without_connection(error)
        done, self.done = self.done, []
        if self.stand_in and done and not (self.current or self.queued):
            self.stand_in.replies.clear()  # of a statement that the driver never sent
        return done


@lru_cache(maxsize=16)
def _value_settings(values: tuple[bytes | None, ...]) -> dict[str, str]:
    return {name: text(value) for name, value in zip(VALUE_SETTINGS, values, strict=True) if value}


def _add_result(statement: Statement, result: Any) -> None:
    status = result.status
    if status == _FATAL_ERROR:
        statement.fail(_fields(result))
    elif status == _PIPELINE_ABORTED:
        statement.fail({"C": "aborted", "M": "An earlier statement of the pipeline failed."})
    elif status in (_COPY_IN, _COPY_OUT):
        formats = [result.binary_tuples, *map(result.fformat, range(result.nfields))]
        statement.start_copy("in" if status == _COPY_IN else "out", formats)
    else:
        if result.nfields or status == _TUPLES_OK:
            _describe(statement, result)
            _add_rows(statement, result)
        statement.complete(text(result.command_status or b""))


def _describe(statement: Statement, result: Any) -> None:
    columns = range(result.nfields)
    members = result.ftable, result.ftablecol, result.ftype, result.fsize, result.fmod, result.fformat
    types = zip(*[map(member, columns) for member in members], strict=True)
    statement.describe(described(tuple(map(result.fname, columns)), tuple(types)))


def _add_rows(statement: Statement, result: Any) -> None:
    value, columns, count = result.get_value, range(result.nfields), result.ntuples
    statement.add_rows(([value(row, column) for column in columns] for row in range(count)), count)


def _fields(result: Any) -> dict[str, str]:
    found = {letter: result.error_field(ord(letter)) for letter in ERROR_FIELDS}
    return {letter: text(value) for letter, value in found.items() if value is not None}


def _link_of(connection: Any) -> _Link:
    link: _Link | None = vars(connection).get(_LINK)
    if link is None:  # it was opened before the hooks were installed
        pgconn, host = connection.pgconn, process_session()
        assert host
        link = _Link(host, "" if connection.closed else text(pgconn.db), {})
        link.attach(connection)
    return link


# Connecting.


def _new_link(args: _Args, kwargs: _Keywords) -> tuple[_Link, dict[str, Any]] | None:
    """Return a link and the connection's parameters, or None if psycopg is about to reject those."""
    conninfo, host = sys.modules["psycopg.conninfo"], process_session()
    given = {name: value for name, value in kwargs.items() if name not in (*_CONNECT_OPTIONS, "conninfo")}
    try:
        parameters = conninfo.conninfo_to_dict(argument(args, kwargs, 0, "conninfo", ""), **given)
    except Exception as error:
        raise_if_thrown_in(error)
        return None
    if host is None:
        return None
    return _Link.to(host, parameters), parameters


def _stand_in_arguments(link: _Link, result: Any, parameters: dict[str, Any], kwargs: _Keywords) -> _Keywords:
    from .postgres.listener import listen

    address = listen(
        link.start_stand_in(result), link.host, libpq_version=sys.modules["psycopg.pq"].version()
    )
    kept = {name: value for name, value in kwargs.items() if name in _CONNECT_OPTIONS}
    return kept | address | {name: parameters[name] for name in ("dbname", "user") if name in parameters}


def _connect(wrapped: Any, _: Any, args: _Args, kwargs: _Keywords) -> Any:
    if not (found := _new_link(args, kwargs)):
        return wrapped(*args, **kwargs)
    link, parameters = found
    try:
        if answer := link.begin_connecting():
            args, kwargs = (), _stand_in_arguments(link, playback.result(answer), parameters, kwargs)
        with within(None):
            connection = wrapped(*args, **kwargs)
    except BaseException as error:
        link.connection_failed(without_connection(error))
        raise
    link.attach(connection)
    return connection


async def _async_connect(wrapped: Any, _: Any, args: _Args, kwargs: _Keywords) -> Any:
    if not (found := _new_link(args, kwargs)):
        return await wrapped(*args, **kwargs)
    link, parameters = found
    try:
        if answer := link.begin_connecting():
            result = await playback.async_result(answer)
            args, kwargs = (), _stand_in_arguments(link, result, parameters, kwargs)
        with within(None):
            connection = await wrapped(*args, **kwargs)
    except BaseException as error:
        link.connection_failed(without_connection(error))
        raise
    link.attach(connection)
    return connection


def _is_for_stand_in(parameters: dict[str, Any]) -> bool:
    """True for an address that older releases would take for a host's name, and look up."""
    return str(parameters.get("host")).startswith("@agent-replay-")


def _attempts(wrapped: Any, _: Any, args: _Args, kwargs: _Keywords) -> Any:
    return [args[0]] if _is_for_stand_in(args[0]) else wrapped(*args, **kwargs)


async def _async_attempts(wrapped: Any, _: Any, args: _Args, kwargs: _Keywords) -> Any:
    return [args[0]] if _is_for_stand_in(args[0]) else await wrapped(*args, **kwargs)


def _cancel(wrapped: Any, connection: Any, args: _Args, kwargs: _Keywords) -> Any:
    """Wrap a method that opens a second connection to cancel a statement. A stand-in has answered that."""
    pgconn = args[0] if isinstance(connection, type) else connection.pgconn  # 3.1 has a class method
    link = _links.get(id(pgconn))
    return None if link and link.stand_in else wrapped(*args, **kwargs)


async def _async_cancel(wrapped: Any, connection: Any, args: _Args, kwargs: _Keywords) -> Any:
    return None if _link_of(connection).stand_in else await wrapped(*args, **kwargs)


# Ending effects.


def _wait(wrapped: Any, connection: Any, args: _Args, kwargs: _Keywords) -> Any:
    link = _link_of(connection)
    try:
        value = wrapped(*args, **kwargs)
    except BaseException as error:
        link.settle(link.take_done(error))
        raise
    link.settle(link.take_done(None))
    return value


async def _async_wait(wrapped: Any, connection: Any, args: _Args, kwargs: _Keywords) -> Any:
    link = _link_of(connection)
    try:
        value = await wrapped(*args, **kwargs)
    except BaseException as error:
        await link.async_settle(link.take_done(error))
        raise
    await link.async_settle(link.take_done(None))
    return value


# Statements and their results.


def _execute(wrapped: Any, cursor: Any, args: _Args, kwargs: _Keywords) -> _Steps:
    """Wrap `_maybe_prepare_gen`. The effect is the same whether or not the statement gets prepared."""
    link, pipeline = _link_of(cursor._conn), cursor._conn._pipeline
    statement = link.begin_query(cursor, args[0], kwargs.get("binary"))
    link.current, link.is_executing = statement, True
    try:
        value = yield from wrapped(*args, **kwargs)
    finally:
        link.is_executing = False
    if pipeline:
        link.current = None
        link.queue(pipeline, statement)
    return value


def _send(wrapped: Any, cursor: Any, args: _Args, kwargs: _Keywords) -> Any:
    """Wrap `_execute_send`, which a stream, a COPY and a server-side cursor call directly."""
    link = _link_of(cursor._conn)
    if not link.is_executing:
        link.current = link.begin_query(cursor, args[0], kwargs.get("binary"))
    return wrapped(*args, **kwargs)


def _check_results(wrapped: Any, cursor: Any, args: _Args, kwargs: _Keywords) -> Any:
    link = _link_of(cursor._conn)
    link.received(link.current, args[0])
    return wrapped(*args, **kwargs)


def _command(wrapped: Any, connection: Any, args: _Args, kwargs: _Keywords) -> _Steps:
    """Wrap `_exec_command`, which steers transactions and server-side cursors."""
    link, command = _link_of(connection), args[0]
    if connection.closed:
        return (yield from wrapped(*args, **kwargs))
    if isinstance(command, str):
        command = command.encode(connection.info.encoding)
    sql = text(command if isinstance(command, bytes) else command.as_bytes(connection))
    if sql.startswith("DEALLOCATE "):
        statement = link.unrecorded(results.tagged("DEALLOCATE"))
    else:
        statement = link.begin(
            sql, **({"binary": True} if argument(args, kwargs, 1, "result_format") else {})
        )
    link.current = statement
    try:
        result = yield from wrapped(*args, **kwargs)
    except Exception as error:  # the caller may swallow it
        link.raised(error)
        raise
    if connection._pipeline:
        link.current = None
        link.queue(connection._pipeline, statement)
    else:
        link.received(statement, [result])
    return result


def _process_results(wrapped: Any, pipeline: Any, args: _Args, kwargs: _Keywords) -> Any:
    link, found = _link_of(pipeline._conn), args[1]
    number, link.results_seen = link.results_seen, link.results_seen + 1
    has_failed = found[-1].status == _FATAL_ERROR
    # If preparing a statement fails, that error comes just before the statement's own result.
    if link.queued and link.queued[0][0] <= number + has_failed:
        statement = link.queued.popleft()[1]
        is_sending = pipeline.result_queue and pipeline.result_queue[-1] is not None
        if has_failed and is_sending and any(f.f_code.co_name == "_communicate_gen" for f in callers.stack()):
            native(statement.result)["noticed_after"] = len(link.queued)
        link.received(statement, found)
    elif has_failed:
        link.unseen("An error at the end of a pipeline")
    return wrapped(*args, **kwargs)


def _describe_cursor(wrapped: Any, cursor: Any, args: _Args, kwargs: _Keywords) -> _Steps:
    """Wrap `_describe_gen`, which follows a DECLARE that went well."""
    link = _link_of(cursor._conn)
    if declared := link.current:
        declared.complete("DECLARE CURSOR")
        link.received(declared, [])
    link.current = link.begin(f'DESCRIBE "{cursor.name}"', describes=True)
    return (yield from wrapped(*args, **kwargs))


def _stream_rows(wrapped: Any, cursor: Any, args: _Args, kwargs: _Keywords) -> _Steps:
    link = _link_of(cursor._conn)
    result = yield from wrapped(*args, **kwargs)
    if statement := link.current:
        with contained(link.host, "reading a query's result"):
            if "columns" not in statement.result:
                _describe(statement, result) if result else statement.describe(described((), ()))
            if result:
                _add_rows(statement, result)
            else:
                statement.complete(f"SELECT {len(statement.result['rows'])}")
                link.close(statement)
    return result


def _check_copy(wrapped: Any, cursor: Any, args: _Args, kwargs: _Keywords) -> Any:
    link = _link_of(cursor._conn)
    if link.current and args[0].status == _COPY_OUT:
        _add_result(link.current, args[0])
    else:
        link.received(link.current, [args[0]])
    return wrapped(*args, **kwargs)


def _copy_from(wrapped: Any, _: Any, args: _Args, kwargs: _Keywords) -> _Steps:
    piece = yield from wrapped(*args, **kwargs)
    if (link := _links.get(id(args[0]))) and link.current:
        if isinstance(piece, memoryview):
            link.current.add_rows([[bytes(piece)]], 1)
        else:
            link.received(link.current, [piece])
    return piece


def _copy_to(wrapped: Any, _: Any, args: _Args, kwargs: _Keywords) -> Any:
    if link := _links.get(id(args[0])):
        with contained(link.host, "reading a COPY's data"):
            link.add_copy_data(args[1])
    return wrapped(*args, **kwargs)


def _copy_end(wrapped: Any, _: Any, args: _Args, kwargs: _Keywords) -> _Steps:
    if link := _links.get(id(args[0])):
        link.current = link.begin_copy_data(is_abandoned=args[1] is not None)
    result = yield from wrapped(*args, **kwargs)
    if link:
        link.received(link.current, [result])
    return result


def _notice(wrapped: Any, _: Any, args: _Args, kwargs: _Keywords) -> Any:
    link = vars(connection).get(_LINK) if (connection := args[0]()) else None
    if link and (statement := link.current or (link.queued and link.queued[0][1])):
        with contained(link.host, "reading a notice"):
            statement.notice(_fields(args[1]))
    return wrapped(*args, **kwargs)


def _hook_places(module: Any) -> list[tuple[Any, str, Wrapper]] | None:
    """Return where each shared hook goes, or None if the installed release lacks any of the places."""
    methods: dict[str, dict[str, Callable[..., Any]]] = {
        "Cursor": {
            "_maybe_prepare_gen": _execute,
            "_execute_send": _send,
            "_check_results": _check_results,
            "_stream_fetchone_gen": _stream_rows,
            "_check_copy_result": _check_copy,
        },
        "ServerCursor": {"_describe_gen": _describe_cursor},
        "Pipeline": {"_process_results": _process_results},
        "Connection": {"_exec_command": _command, "_notice_handler": _notice},
    }
    places: list[tuple[Any, str, Wrapper]] = []
    with suppress(AttributeError, ImportError, KeyError, StopIteration):
        for class_name, hooks in methods.items():
            for name, hook in hooks.items():
                bases = getattr(module, class_name).__mro__
                places.append((next(base for base in bases if name in vars(base)), name, hook))
        client_cursor = import_module("psycopg.client_cursor").ClientCursorMixin  # it has a method of its own
        if "_execute_send" in vars(client_cursor):
            places.append((client_cursor, "_execute_send", _send))
        # The modules for COPY import these functions by name.
        for name, hook in ("copy_from", _copy_from), ("copy_to", _copy_to), ("copy_end", _copy_end):
            original = getattr(sys.modules["psycopg.generators"], name)
            modules = [each for path, each in list(sys.modules.items()) if path.startswith("psycopg.")]
            places += [(each, name, hook) for each in modules if vars(each).get(name) is original]
        return places
    return None


def _hook_class(connection: Any, module: Any, *, is_async: bool) -> None:
    is_hooked = hasattr(getattr(connection, "_exec_command", None), "__wrapped__")
    if is_hooked:
        patch(connection, "connect", _async_connect if is_async else _connect)
        patch(connection, "wait", _async_wait if is_async else _wait)
        for name in "cancel", "cancel_safe", "_try_cancel":
            if method := getattr(connection, name, None):
                patch(connection, name, _async_cancel if inspect.iscoroutinefunction(method) else _cancel)
        if hasattr(module, attempts := "conninfo_attempts_async" if is_async else "conninfo_attempts"):
            patch(module, attempts, _async_attempts if is_async else _attempts)
    hook_connect(connection, "connect", _NAME, unless=lambda *_: is_hooked and not was_unrecorded(_NAME))


def install_sync(module: Any) -> None:
    for owner, name, hook in _hook_places(module) or ():
        patch(owner, name, hook)
    type_info = getattr(sys.modules.get("psycopg._typeinfo"), "TypeInfo", None)
    connection_setup.mark(type_info, "_fetch", "_fetch_async")
    # `psycopg.connect` is this class's method, bound once the package has imported this module.
    _hook_class(getattr(module, "Connection", None), module, is_async=False)


def install_async(module: Any) -> None:
    _hook_class(getattr(module, "AsyncConnection", None), module, is_async=True)
