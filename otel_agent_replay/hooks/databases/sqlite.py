"""Hooks for SQLite outside any tool.

A small database is recorded as it was found, and a replay queries that copy.
"""

import os
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from ...config.limits import DATABASE_BYTES, MIB
from ...model.effect import ReadKind
from ...wire import attributes as names
from ...wire.lossless_json import unpack_bytes
from ..ambient import paths
from ..ambient.files import store_once
from ..containment import contained
from ..patches import argument, patch
from ..session import MISSING, Scope, current, within

_READ_VERBS = ("select", "with")
_WRITE_VERBS = ("insert", "update", "delete", "replace", "create", "drop", "alter")
_ADVICE = "Move the queries into a function marked with @otel_agent_replay.tool, and record again."


def database_path(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """Return the absolute path that `sqlite3.connect` would open, or None for a database in memory."""
    database = argument(args, kwargs, 0, "database")
    name = os.fsdecode(database) if isinstance(database, str | bytes | os.PathLike) else ""
    if name.startswith("file:") and argument(args, kwargs, 7, "uri"):
        name = "" if "mode=memory" in name else unquote(urlsplit(name).path)
    return None if name in ("", ":memory:") else os.path.abspath(name)


def _signature(file: str) -> list[int]:
    """Return the size and modification time of the database and of its write-ahead log, if not empty."""
    found = []
    for path in file, f"{file}-wal":
        with suppress(OSError):
            status = os.stat(path)
            found += [status.st_size, status.st_mtime_ns] if status.st_size else []
    return found


def _connect(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = current()
    if scope is None:
        return wrapped(*args, **kwargs)
    with within(None):
        file = database_path(args, kwargs)
        database_writers = scope.session.state.database_writers
        # A copy is needed at the first connection, and again whenever a tool has written since.
        needs_copy = file is not None and scope.tool is None and database_writers.get(file, True)
        if file and scope.tool is None:
            needs_copy = _restore(scope, file) or needs_copy
        connection = wrapped(*args, **kwargs)
        with contained(scope.session, "recording a database"):
            if file and scope.tool is None:
                _record_database(scope, file, connection if needs_copy else None)
            if scope.session.is_live:
                connection.set_trace_callback(_StatementTracer(file or f"memory {id(connection)}"))
    return connection


def _record_database(scope: Scope, file: str, connection: Any) -> None:
    """Record the database as it is at this moment. Without a `connection`, record only that it was opened."""
    key = paths.key(scope, file)
    if connection is None:
        scope.session.record_read(scope, ReadKind.DATABASE, key, {})
        return
    scope.session.state.database_writers[file] = []
    signature, content = _signature(file), None
    if sum(signature[::2]) <= DATABASE_BYTES:  # the sizes
        content = _serialized(connection) if signature else b""
    if content is None or not scope.session.is_free_of_secrets(content):
        scope.session.record_read(scope, ReadKind.DATABASE, key, {"signature": signature})
        scope.session.gap(
            f"The SQLite database {key} is used outside any tool, and was not copied: it is larger than "
            f"{DATABASE_BYTES // MIB} MiB, was locked, or holds a secret. A replay "
            f"stops if it has changed. {_ADVICE}"
        )
    else:
        scope.session.record_read(scope, ReadKind.DATABASE, key, store_once(scope, content))


def _serialized(connection: Any) -> bytes | None:
    """Return the database's bytes, or None if it is locked or this build of SQLite cannot serialise."""
    import sqlite3

    # The base class's methods bypass any subclass that the agent passed as `factory`. The busy timeout is set
    # to zero meanwhile, so that recording never waits for a lock.
    execute = sqlite3.Connection.execute
    try:
        [timeout] = sqlite3.Cursor(connection).execute("pragma busy_timeout").fetchone()
        execute(connection, "pragma busy_timeout = 0")
        try:
            return sqlite3.Connection.serialize(connection)
        finally:
            execute(connection, f"pragma busy_timeout = {timeout:d}")
    except (sqlite3.Error, AttributeError):
        return None


def _restore(scope: Scope, file: str) -> bool:
    """In a replay, write the recorded database into the overlay. Return True if there was one to write."""
    session, key = scope.session, paths.key(scope, file)
    recorded = session.recorded_read(scope, ReadKind.DATABASE, key)
    if recorded is MISSING:
        return False
    if "signature" in recorded and (session.has_written(file) or recorded["signature"] != _signature(file)):
        session.refuse(f"read {key} through sqlite3.connect, which has changed and was not recorded", _ADVICE)
    if "content" not in recorded:
        return False
    os.makedirs(os.path.dirname(file), exist_ok=True)
    # A log or journal left on the disk would otherwise be applied to the restored copy.
    for suffix, content in ("", unpack_bytes(recorded["content"])), ("-wal", b""), ("-journal", b""):
        with open(file + suffix, "wb") as copy:
            copy.write(content)
    return True


class _StatementTracer:
    """A trace callback that notices code outside the tools reading what a tool wrote.

    Only running that tool again brings such data back, so the tool is marked to be run in a replay.
    """

    def __init__(self, database: str) -> None:
        self._database = database

    def __call__(self, statement: str) -> None:
        scope, verb = current(), statement[:200].lstrip()[:7].lower()
        if scope is None:
            return
        database_writers = scope.session.state.database_writers
        if scope.parent is not None and verb.startswith(_WRITE_VERBS):
            writers = database_writers.setdefault(self._database, [])
            if scope.parent.span_id not in writers[-1:]:
                writers.append(scope.parent.span_id)
        elif scope.parent is None and verb.startswith(_READ_VERBS) and database_writers.get(self._database):
            scope.session.note({names.RERUN: tuple(database_writers[self._database])})
            database_writers[self._database] = []
            scope.session.gap(
                "Code outside the tools reads what a tool wrote to SQLite, so a replay runs that tool again, "
                f"under the guard and on a copy of the database. To have it answered instead: {_ADVICE}"
            )


def install(module: Any) -> None:
    patch(module, "connect", _connect)
