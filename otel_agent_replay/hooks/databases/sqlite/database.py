"""What is known about one SQLite connection, and how a statement runs on it."""

import sys
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from ....model.requests import QueryRequest
from ...patches import argument, with_argument
from ...session import Scope, current, within
from .scope import is_left_alone, statement_scope
from .statements import SQLITE_ERRORS, Statement
from .subclasses import RealConnection
from .values import Callback


class Last(Enum):
    """What a run or a tool last did on a connection."""

    SETUP = auto()
    LEFT_TRANSACTION_OPEN = auto()
    OTHER = auto()


class Database:
    """What is known about one connection."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.is_hidden = is_left_alone()
        # These are set only where the recording has no statements. A new file is one that it never opened.
        self.is_file = self.is_new = False
        self.is_stand_in = False  # a replay has opened an empty database in its place
        self.detect_types = argument(args, kwargs, 2, "detect_types", 0)
        self.attributes: dict[str, Any] = {}
        self.callbacks: dict[str, Callback] = {}
        self.put_off: list[Callable[[], Any]] = []  # what a stand-in need not be told
        self.in_transaction = False
        # A replay leaves out other requests and most tools, so each goes by its own statements alone.
        self.last: WeakKeyDictionary[object, Last] = WeakKeyDictionary()


def database_of(connection: Any) -> Database | None:
    return getattr(connection, "_agent_replay", None)


def scope_of(connection: Any) -> Scope | None:
    """Return the scope in which this connection's next statement is an effect, if it is one."""
    database = database_of(connection)
    if database is None or database.is_hidden:
        return None
    # On a copy of the file, `verify` would see neither what is written nor what was read in the recording.
    scope = current() if database.is_file else None
    if scope and scope.session.captures_writes and (database.is_new or scope.tool):
        return scope
    return statement_scope()


def make_real(connection: Any) -> None:
    """Open the database after all, for a statement that a replay lets run."""
    database = database_of(connection)
    if database is None or not database.is_stand_in:
        return
    database.is_stand_in = False
    # Initialising a connection again clears all its attributes.
    names = ("_agent_replay", "row_factory", "text_factory", "isolation_level")
    kept = {name: getattr(connection, name) for name in names} | getattr(connection, "__dict__", {})
    reopen = partial(RealConnection.__init__, connection)
    args, kwargs = with_argument(database.args, database.kwargs, 5, "factory", reopen)
    with within(None):  # only this function is sent through the overlay
        sys.modules["sqlite3"].connect(*args, **kwargs)
    for name, value in kept.items():
        setattr(connection, name, value)
    for register in database.put_off:
        register()


def begin_statement(connection: Any, scope: Scope, request: QueryRequest, **options: Any) -> Statement:
    database: Database = connection._agent_replay
    statement = Statement(scope, request, database.callbacks, database.attributes, **options)
    if not statement.is_served:
        make_real(connection)
    return statement


def _is_in_transaction(connection: Any) -> bool:
    try:
        return bool(RealConnection.in_transaction.__get__(connection))
    except SQLITE_ERRORS:  # it is closed
        return False


def run_statement(
    connection: Any,
    scope: Scope,
    statement: Statement,
    action: Callable[[], Any],
    *,
    is_setup: bool = False,
    size: int = 0,
) -> None:
    """Serve a statement or perform it, and note what it did to the transaction."""
    database: Database = connection._agent_replay

    def perform() -> None:
        try:
            action()
        finally:
            if _is_in_transaction(connection):
                statement.native["in_transaction"] = True

    try:
        if statement.is_served:
            statement.serve()
        else:
            statement.perform(perform, size=size)
    finally:
        owner = scope.parent or scope.session
        if not is_setup:
            database.in_transaction = "in_transaction" in statement.native
            database.last[owner] = Last.LEFT_TRANSACTION_OPEN if database.in_transaction else Last.OTHER
        elif database.last.get(owner) is not Last.LEFT_TRANSACTION_OPEN:
            database.last[owner] = Last.SETUP
