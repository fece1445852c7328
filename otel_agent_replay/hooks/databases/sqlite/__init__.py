"""Hooks for SQLite: puts our connection and cursor in place of its own, and decides what a replay opens.

A replay answers every statement from the recording, on an empty database in memory. Only code that the
recording did not watch runs for real, on the overlay's copy of the file.
"""

import os
from functools import partial
from typing import Any

from ....model.effect import ReadKind
from ....wire.lossless_json import unpack_bytes
from ....wire.own_errors import suppress_own
from ...ambient import paths
from ...lanes import Lane, call_site, in_lane, lane
from ...patches import argument, on_import, patch, with_argument
from ...session import MISSING, Scope, current, within
from .scope import database_path, is_left_alone, note_early_connections, statement_scope

__all__ = ["database_path", "install"]


def _connect(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from .connection import Connection
    from .database import database_of
    from .subclasses import with_hooks

    factory = with_hooks(argument(args, kwargs, 5, "factory", Connection), Connection)
    args, kwargs = with_argument(args, kwargs, 5, "factory", factory)
    scope = current()
    if scope is None or scope.session.is_live:
        return wrapped(*args, **kwargs)
    if statement_scope() and not is_left_alone():
        return factory(*args, **kwargs)  # as `connect` does, but the overlay is not asked for a copy
    with within(None):
        file = database_path(args, kwargs)
        has_snapshot = bool(file and _restore_snapshot(scope, file))
        connection = wrapped(*args, **kwargs)
    if file and (database := database_of(connection)):
        database.is_file, database.is_new = True, scope.session.captures_writes and not has_snapshot
    return connection


def _restore_snapshot(scope: Scope, file: str) -> bool:
    """Write the recording's copy of the whole database into the overlay. Return False if it never saw one."""
    session, key = scope.session, paths.key(scope, file)
    if (recorded := session.recorded_read(scope, ReadKind.DATABASE, key)) is MISSING:
        return False
    session.record_read(scope, ReadKind.DATABASE, key, recorded)
    if "signature" in recorded and (session.has_written(file) or recorded["signature"] != _signature(file)):
        session.refuse(
            f"read {key} through sqlite3.connect, which has changed and was not recorded",
            "Record the run again. A new recording holds the result of each query.",
        )
    if "content" in recorded:
        os.makedirs(os.path.dirname(file), exist_ok=True)
        # A log or journal left on the disk would otherwise be applied to the restored copy.
        for suffix, content in ("", unpack_bytes(recorded["content"])), ("-wal", b""), ("-journal", b""):
            with open(file + suffix, "wb") as copy:
                copy.write(content)
    return True


def _signature(file: str) -> list[int]:
    """Return the size and modification time of the database and of its write-ahead log, if not empty."""
    found = []
    for path in file, f"{file}-wal":
        with suppress_own(OSError):
            status = os.stat(path)
            found += [status.st_size, status.st_mtime_ns] if status.st_size else []
    return found


def _execute_in_callers_scope(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap aiosqlite's `_execute(fn, ...)`, which hands each call to the connection's one thread."""
    scope = current()
    callers_lane = Lane(lane().name, call_site(scope) if scope else None)

    def run(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        with within(scope), in_lane(callers_lane):
            return function(*args, **kwargs)

    return wrapped(partial(run, args[0]), *args[1:], **kwargs)


def install(module: Any) -> None:
    from .connection import Connection
    from .cursor import Cursor

    # When `sqlite3` is imported after the hooks are installed, it takes ours from `sqlite3.dbapi2`.
    if module.__name__ == "sqlite3" and module.Connection is not Connection:
        note_early_connections(module.Connection)
    module.Connection, module.Cursor = Connection, Cursor
    patch(module, "connect", _connect)
    if module.__name__ == "sqlite3":
        on_import(
            "aiosqlite.core", lambda core: patch(core.Connection, "_execute", _execute_in_callers_scope)
        )
