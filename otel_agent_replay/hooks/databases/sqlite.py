"""SQLite outside any tool. A small database is kept as it was found, and a replay queries that copy."""

import os
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from ...config.limits import DATABASE_BYTES, MIB
from ...wire import attributes as names
from ...wire.jsontext import unpack
from ..ambient import paths
from ..ambient.files import stored_once
from ..patches import argument, on_import, patch
from ..session import MISSING, Scope, contained, current, within

_READS = ("select", "with")
_WRITES = ("insert", "update", "delete", "replace", "create", "drop", "alter")
_WAY_OUT = "Move the queries into a function marked with @otel_agent_replay.tool, and record again."


def file_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """The file that `sqlite3.connect` would open, if any."""
    database = argument(args, kwargs, 0, "database")
    name = os.fsdecode(database) if isinstance(database, str | bytes | os.PathLike) else ""
    if name.startswith("file:") and argument(args, kwargs, 7, "uri"):
        name = "" if "mode=memory" in name else unquote(urlsplit(name).path)
    return None if name in ("", ":memory:") else os.path.abspath(name)


def _signature(full: str) -> list[int]:
    found = []
    for path in full, f"{full}-wal":
        with suppress(OSError):
            status = os.stat(path)
            found += [status.st_size, status.st_mtime_ns] if status.st_size else []
    return found


def _connect(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = current()
    if scope is None:
        return wrapped(*args, **kwargs)
    with within(None):
        full = file_of(args, kwargs)
        databases = scope.session.state.databases
        # A copy is needed at the first connection, and again whenever a tool has written since.
        wanted = full is not None and scope.tool is None and databases.get(full, True)
        if full and scope.tool is None:
            wanted = _restore(scope, full) or wanted
        connection = wrapped(*args, **kwargs)
        with contained(scope.session, "recording a database"):
            if full and scope.tool is None:
                _keep(scope, full, connection if wanted else None)
            if scope.session.live:
                connection.set_trace_callback(_Tracer(full or f"memory {id(connection)}"))
    return connection


def _keep(scope: Scope, full: str, connection: Any) -> None:
    key = paths.key(scope, full)
    if connection is None:
        scope.session.remember(scope, "database", key, {})
        return
    scope.session.state.databases[full] = []
    signature, content = _signature(full), None
    if sum(signature[::2]) <= DATABASE_BYTES:
        content = _serialized(connection) if signature else b""
    if content is None or not scope.session.is_free_of_secrets(content):
        scope.session.remember(scope, "database", key, {"signature": signature})
        scope.session.gap(
            f"The SQLite database {key} is used outside any tool, and was not copied: it is larger than "
            f"{DATABASE_BYTES // MIB} MiB, was locked, or holds a secret. A replay "
            f"stops if it has changed. {_WAY_OUT}"
        )
    else:
        scope.session.remember(scope, "database", key, stored_once(scope, content))


def _serialized(connection: Any) -> bytes | None:
    import sqlite3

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


def _restore(scope: Scope, full: str) -> bool:
    """Put the recorded database into the overlay. Says whether it did."""
    session, key = scope.session, paths.key(scope, full)
    recorded = session.recall(scope, "database", key)
    if recorded is MISSING:
        return False
    if "signature" in recorded and (session.has_written(full) or recorded["signature"] != _signature(full)):
        session.refuse(
            f"read {key} through sqlite3.connect, which has changed and was not recorded", _WAY_OUT
        )
    if "content" not in recorded:
        return False
    os.makedirs(os.path.dirname(full), exist_ok=True)
    for suffix, content in ("", unpack(recorded["content"])), ("-wal", b""), ("-journal", b""):
        with open(full + suffix, "wb") as copy:
            copy.write(content)
    return True


class _Tracer:
    """Notices code outside the tools reading what a tool wrote, which only running that tool gives back."""

    def __init__(self, database: str) -> None:
        self._database = database

    def __call__(self, statement: str) -> None:
        scope, verb = current(), statement[:200].lstrip()[:7].lower()
        if scope is None:
            return
        databases = scope.session.state.databases
        if scope.parent is not None and verb.startswith(_WRITES):
            writers = databases.setdefault(self._database, [])
            writers += [] if scope.parent.span_id in writers[-1:] else [scope.parent.span_id]
        elif scope.parent is None and verb.startswith(_READS) and databases.get(self._database):
            scope.session.note({names.RERUN: tuple(databases[self._database])})
            databases[self._database] = []
            scope.session.gap(
                "Code outside the tools reads what a tool wrote to SQLite, so a replay runs that tool again, "
                f"under the guard and on a copy of the database. To have it answered instead: {_WAY_OUT}"
            )


def install() -> None:
    for module in "sqlite3.dbapi2", "sqlite3":
        on_import(module, lambda imported: patch(imported, "connect", _connect))
