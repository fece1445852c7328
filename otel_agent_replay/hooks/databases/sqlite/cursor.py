"""The class that takes the place of `sqlite3.Cursor`."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from ....config.limits import QUERY_ANSWER_BYTES
from ....model.effect import ReadKind
from ....model.requests import QueryRequest
from ... import real_clock
from ...session import MISSING, Scope, process_session
from .. import connection_setup
from .database import begin_statement, make_real, run_statement, scope_of
from .statements import SQLITE_ERRORS, Statement, traits
from .subclasses import RealCursor, StandsForBase, hook
from .values import Batch, bind, converted, defer_converters


def _statement_of(cursor: Any) -> Statement | None:
    return getattr(cursor, "_agent_replay", None)


def _forget(cursor: Any) -> None:
    """End the effect of the cursor's last statement."""
    if statement := _statement_of(cursor):
        cursor._agent_replay = None
        statement.finish()


def _scope_for(cursor: Any, sql: Any) -> Scope | None:
    """Prepare for the cursor's next statement, and return its scope if it is an effect."""
    _forget(cursor)
    scope = scope_of(cursor.connection) if isinstance(sql, str) else None
    if scope is None:
        make_real(cursor.connection)
    return scope


def _execute(
    cursor: Any,
    scope: Scope,
    request: QueryRequest,
    action: Callable[[], Any],
    *,
    is_script: bool = False,
    start_ns: int | None = None,
    size: int = 0,
) -> None:
    connection = cursor.connection
    sql = traits(request["statement"])
    request["statement"] = sql.text
    # Whichever request comes first creates the tables, as LangGraph's checkpointer does with a script.
    creates_tables = sql.is_schema and (is_script or scope.session is not process_session())
    is_setup = sql.is_setting or creates_tables or connection_setup.is_setup()
    if detect_types := connection._agent_replay.detect_types:
        request["options"] = {"detect_types": int(detect_types)}
        defer_converters()
    statement = begin_statement(
        connection, scope, request, writes=sql.writes, is_setup=is_setup, start_ns=start_ns
    )

    def perform() -> None:
        action()
        if not is_script:
            statement.columns = [column[0] for column in RealCursor.description.__get__(cursor) or ()]
        statement.count = statement.native["rowcount"] = RealCursor.rowcount.__get__(cursor)
        statement.native["lastrowid"] = RealCursor.lastrowid.__get__(cursor)

    cursor._agent_replay = statement
    try:
        run_statement(connection, scope, statement, perform, is_setup=is_setup, size=size)
    except BaseException:
        cursor._agent_replay = None
        if statement.is_served:
            with suppress(*SQLITE_ERRORS):
                RealCursor.execute(cursor, "")  # which clears `description`, as the failure did
        raise
    if not statement.is_served:
        statement.executed(partial(_fetch_raw, cursor, statement, RealCursor.fetchall))
    elif not is_script:
        # `sqlite3.Row` reads the columns' names from the cursor in C, so they must really be there.
        columns = ", ".join('0 as "{}"'.format(name.replace('"', '""')) for name in statement.columns)
        RealCursor.execute(cursor, columns and f"select {columns} where 0")


def _fetch_raw(cursor: Any, statement: Statement, fetch: Callable[[Any], list[Any]]) -> list[Any]:
    row_factory = RealCursor.row_factory.__get__(cursor)
    RealCursor.row_factory.__set__(cursor, None)
    try:
        return fetch(cursor)
    finally:
        RealCursor.row_factory.__set__(cursor, row_factory)
        statement.count = RealCursor.rowcount.__get__(cursor)


def _fetch(
    cursor: Any, wanted: int | None, fetch: Callable[[Any], list[Any]], *, is_loop: bool = False
) -> list[Any]:
    """Return `wanted` rows, or all. `fetch` gets those from the real cursor."""
    statement = _statement_of(cursor)
    if statement is None:
        return fetch(cursor)
    scope = scope_of(cursor.connection)
    statement.note_use(scope)
    if statement.has_own_rows:
        # A cursor that is closed, or is in the wrong thread, raises here. Its recorded error comes first.
        rows = statement.take(scope, wanted)
        fetch(cursor)
    elif scope is None or statement.is_done:
        return fetch(cursor)
    else:
        rows = statement.record(scope, wanted, partial(_fetch_raw, cursor, statement, fetch), is_loop=is_loop)
    text_factory, row_factory = cursor.connection.text_factory, RealCursor.row_factory.__get__(cursor)
    if text_factory is not str or cursor.connection._agent_replay.detect_types:
        rows = [[converted(cell, text_factory) for cell in row] for row in rows]
    return [tuple(row) if row_factory is None else row_factory(cursor, tuple(row)) for row in rows]


def _fetch_one(cursor: Any) -> list[Any]:
    return RealCursor.fetchmany(cursor, 1)  # type: ignore[no-any-return]


class Cursor(RealCursor, metaclass=StandsForBase):  # type: ignore[misc]
    __slots__ = ("_agent_replay",)
    __module__, __doc__ = "sqlite3", RealCursor.__doc__

    @hook
    def execute(self, sql: Any, parameters: Any = (), /) -> Any:
        if not (scope := _scope_for(self, sql)):
            return super().execute(sql, parameters)
        bound, request = bind(sql, parameters), QueryRequest(system="sqlite", statement=sql)
        if bound.stored:
            request["parameters"] = bound.stored
        _execute(self, scope, request, partial(super().execute, sql, bound.values))
        return self

    @hook
    def executemany(self, sql: Any, rows: Any, /) -> Any:
        if not (scope := _scope_for(self, sql)):
            return super().executemany(sql, rows)
        # A generator may have effects of its own, so the request is known only once it has been read.
        batch, session, start_ns = Batch(sql, rows), scope.session, real_clock.time_ns()
        values: list[Any] = []
        failure: BaseException | None = None
        try:
            if session.is_live:
                make_real(self.connection)
                super().executemany(sql, batch)
            else:
                taken = session.recorded_read(scope, ReadKind.DATABASE, ":executemany:")
                values += islice(batch, None if taken is MISSING else taken["stopped_at"])
        except BaseException as error:
            failure = error
        stopped_at = None if batch.is_exhausted else batch.count  # SQLite reads no further after an error
        session.record_read(scope, ReadKind.DATABASE, ":executemany:", {"stopped_at": stopped_at})

        def outcome() -> None:
            if not session.is_live:
                RealCursor.executemany(self, sql, values)
            if failure:
                raise failure

        request = QueryRequest(system="sqlite", statement=sql)
        request["batch"] = batch.stored if batch.size <= QUERY_ANSWER_BYTES else []
        try:
            _execute(self, scope, request, outcome, start_ns=start_ns, size=batch.size)
        finally:
            raised, failure = failure, None  # or its traceback would keep this cursor alive
            if raised and not session.is_live:
                raise raised from None
        return self

    @hook
    def executescript(self, sql: Any, /) -> Any:
        if not (scope := _scope_for(self, sql)):
            return super().executescript(sql)
        request = QueryRequest(system="sqlite", statement=sql)
        _execute(self, scope, request, partial(super().executescript, sql), is_script=True)
        return self

    @hook
    def fetchone(self) -> Any:
        return next(iter(_fetch(self, 1, _fetch_one)), None)

    @hook
    def fetchmany(self, /, size: Any = MISSING) -> list[Any]:
        size = self.arraysize if size is MISSING else size
        wanted = size if isinstance(size, int) and size > 0 else None
        return _fetch(self, wanted, lambda cursor: RealCursor.fetchmany(cursor, size))

    @hook
    def fetchall(self) -> list[Any]:
        return _fetch(self, None, RealCursor.fetchall)

    @hook
    def __next__(self) -> Any:
        for row in _fetch(self, 1, _fetch_one, is_loop=True):
            return row
        raise StopIteration

    @hook
    def close(self) -> None:
        super().close()
        if statement := _statement_of(self):
            statement.finish()
            statement.is_done = True

    def __del__(self) -> None:
        _forget(self)

    @property
    def lastrowid(self) -> Any:
        if statement := _statement_of(self):
            statement.note_use(scope_of(self.connection))
        return statement.native.get("lastrowid") if statement else super().lastrowid

    @property
    def rowcount(self) -> Any:
        if statement := _statement_of(self):
            statement.note_use(scope_of(self.connection))
        return statement.rowcount if statement and statement.is_served else super().rowcount
