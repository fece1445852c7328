"""The class that takes the place of `sqlite3.Connection`."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from ....model.effect import ReadKind
from ....model.requests import QueryRequest
from ...ambient import paths
from ...patches import argument, with_argument
from ...session import MISSING, Scope, process_session
from ...unrecorded_calls import MOVE_INTO_TOOL_ADVICE
from .cursor import Cursor
from .database import Database, Last, begin_statement, database_of, make_real, run_statement, scope_of
from .scope import database_path
from .statements import SQLITE_ERRORS, described, rebuilt
from .subclasses import RealConnection, RealCursor, StandsForBase, hook, with_hooks
from .values import Callback, Deferred


def _command(connection: Any, scope: Scope, name: str, action: Callable[[], Any], *, writes: bool) -> None:
    """Make an effect of a connection's method that gives no rows."""
    statement = begin_statement(
        connection, scope, QueryRequest(system="sqlite", statement=name), writes=writes
    )
    run_statement(connection, scope, statement, action)
    statement.executed(list)


def _end_transaction(connection: Any, name: str, action: Callable[[], Any]) -> None:
    """Commit or roll back. A pool does so whenever it takes a connection back, which is then no effect."""
    if scope := scope_of(connection):
        last = connection._agent_replay.last.get(scope.parent or scope.session)
        is_open = last is Last.LEFT_TRANSACTION_OPEN
        if is_open or (name == "COMMIT" and last is not Last.SETUP):
            _command(connection, scope, name, action, writes=is_open and name == "COMMIT")
            return
    action()


def _state(connection: Any, name: str) -> Any:
    """Return an attribute that other requests and tools also change, and so is recorded where it is read."""
    value = getattr(RealConnection, name).__get__(connection)
    if scope := scope_of(connection):
        key = f":{name}:"
        if (recorded := scope.session.recorded_read(scope, ReadKind.DATABASE, key)) is not MISSING:
            value = recorded["value"]
        elif name == "in_transaction" and not scope.session.is_live:
            value = connection._agent_replay.in_transaction
        scope.session.record_read(scope, ReadKind.DATABASE, key, {"value": value})
    return value


def _registering(method: str, at: int | None = None, keyword: str = "") -> Any:
    """Return a method that hands SQLite a function. Its calls are recorded if it is the argument `at`."""

    @hook
    def register(self: Any, /, *args: Any, **kwargs: Any) -> None:
        database = database_of(self)
        function = None if at is None else argument(args, kwargs, at, keyword)
        # A trace callback or an authorizer may be called for what it does, such as to print.
        if database and at is not None and (callable(function) if at == 0 else Callback.is_for(function)):
            # A function is known by its name and its number of arguments.
            name = "/".join(map(str, [*args, *kwargs.values()][:at])) or keyword
            database.callbacks[name] = Callback(name, function, is_aggregate=method == "create_aggregate")
            args, kwargs = with_argument(args, kwargs, at, keyword, database.callbacks[name])
        action = partial(getattr(RealConnection, method), self, *args, **kwargs)
        if database and database.is_stand_in:
            database.put_off.append(action)
        else:
            action()

    return register


def _unrecorded(method: str) -> Any:
    """Return a method whose result is not recorded, since its raw bytes cannot be redacted."""

    @hook
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if scope := scope_of(self):
            scope.session.refuse(f"use {method}() on a SQLite connection", MOVE_INTO_TOOL_ADVICE)
            if scope.tool is None:
                scope.session.gap(
                    f"What {method}() read from SQLite was not recorded, so a replay stops there. "
                    f"{MOVE_INTO_TOOL_ADVICE}"
                )
        make_real(self)
        return getattr(RealConnection, method)(self, *args, **kwargs)

    return call


class Connection(RealConnection, metaclass=StandsForBase):  # type: ignore[misc]
    __slots__ = ("_agent_replay",)
    __module__, __doc__ = "sqlite3", RealConnection.__doc__

    @hook
    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self._agent_replay = database = Database(args, kwargs)
        host = process_session()
        opened: dict[str, Any] = {"opened": True}
        scope, key = scope_of(self), None
        if (file := database_path(args, kwargs)) and (named_in := scope or (host and Scope(host))):
            database.attributes["db.namespace"] = key = paths.key(named_in, file)
        try:
            if scope and not scope.session.is_live:
                database.is_stand_in = True
                args, kwargs = with_argument(args, kwargs, 0, "database", ":memory:")
                recorded = scope.session.recorded_read(scope, ReadKind.DATABASE, key) if key else MISSING
                if recorded is not MISSING and "error" in recorded:
                    raise rebuilt(recorded["error"], recorded["codes"])
            super().__init__(*args, **kwargs)
            self._agent_replay = database  # which was cleared, if this is not the first initialisation
        except SQLITE_ERRORS as error:
            opened = dict(zip(("error", "codes"), described(error), strict=True))
            raise
        finally:
            if scope and key:
                scope.session.record_read(scope, ReadKind.DATABASE, key, opened)

    @hook
    def cursor(self, /, factory: Any = RealCursor) -> Any:
        return super().cursor(with_hooks(factory, Cursor))

    # SQLite's own shortcuts make a plain cursor, and do not call a subclass's `cursor`.

    @hook
    def execute(self, /, *args: Any) -> Any:
        return super().cursor(Cursor).execute(*args)

    @hook
    def executemany(self, /, *args: Any) -> Any:
        return super().cursor(Cursor).executemany(*args)

    @hook
    def executescript(self, /, *args: Any) -> Any:
        return super().cursor(Cursor).executescript(*args)

    @hook
    def commit(self) -> None:
        _end_transaction(self, "COMMIT", super().commit)

    @hook
    def rollback(self) -> None:
        _end_transaction(self, "ROLLBACK", super().rollback)

    @hook
    def __exit__(self, kind: Any, /, *rest: Any) -> Literal[False]:
        _end_transaction(self, "ROLLBACK" if kind else "COMMIT", partial(super().__exit__, kind, *rest))
        return False

    @hook
    def backup(self, /, target: Any, **options: Any) -> None:
        scope = scope_of(self)
        if scope and callable(progress := options.get("progress")):
            options["progress"] = self._agent_replay.callbacks["progress"] = Callback("progress", progress)

        def copy() -> None:
            make_real(self)
            make_real(target)
            RealConnection.backup(self, target, **options)

        # A replay need not fill the target, since the queries on that are recorded too.
        _command(self, scope, "BACKUP", copy, writes=True) if scope else copy()

    @property
    def text_factory(self) -> Any:
        factory = RealConnection.text_factory.__get__(self)
        return factory.__wrapped__ if type(factory) is Deferred else factory

    @text_factory.setter
    def text_factory(self, factory: Any) -> None:
        RealConnection.text_factory.__set__(self, factory if factory is str else Deferred(factory))

    in_transaction = property(partial(_state, name="in_transaction"))
    total_changes = property(partial(_state, name="total_changes"))
    create_function = _registering("create_function", 2, "func")
    create_aggregate = _registering("create_aggregate", 2, "aggregate_class")
    create_collation = _registering("create_collation", 1, "callback")
    set_trace_callback = _registering("set_trace_callback", 0, "trace_callback")
    create_window_function = _registering("create_window_function")
    set_authorizer = _registering("set_authorizer", 0, "authorizer_callback")
    set_progress_handler = _registering("set_progress_handler")
    blobopen = _unrecorded("blobopen")
    if hasattr(RealConnection, "serialize"):
        serialize = _unrecorded("serialize")
