"""Decides whether a SQLite statement is an effect, or simply runs."""

import contextvars
import gc
import os
from functools import cache
from typing import Any
from urllib.parse import unquote, urlsplit

from ....model.effect import ReadKind
from ... import callers
from ...patches import argument
from ...session import MISSING, Scope, Session, current, process_session

# The key of the read by which a recording says that it holds SQLite's statements. No file has that name.
_FORMAT_KEY = ":statements:"
# These keep data of their own in SQLite while they run the agent.
_DEVELOPER_TOOLS = ("coverage", "IPython", "testmon")

_early_hosts: set[Session] = set()


def database_path(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """Return the absolute path that `sqlite3.connect` would open, or None for a database in memory."""
    database = argument(args, kwargs, 0, "database")
    name = os.fsdecode(database) if isinstance(database, str | bytes | os.PathLike) else ""
    if name.startswith("file:") and argument(args, kwargs, 7, "uri"):
        name = "" if "mode=memory" in name else unquote(urlsplit(name).path)
    return None if name in ("", ":memory:") else os.path.abspath(name)


def note_early_connections(real_class: type) -> None:
    """Report connections from before the hooks were installed. An object of a C class cannot be hooked."""
    host = process_session()
    if host is None or not host.is_live:
        return
    classes = [real_class, *real_class.__subclasses__()]
    if any(type(each) in classes for each in gc.get_referrers(*classes)):
        _early_hosts.add(host)
        _recording_format(host)
        host.gap(
            "A SQLite connection was opened before recording began, so its queries were not recorded, and a "
            "replay runs them on a copy of today's file. Start the app with `agent-replay run --capture`."
        )


def is_left_alone() -> bool:
    """True if no statement of the connection that is being opened is to be an effect."""
    if callers.module_of(callers.caller()).partition(".")[0] in _DEVELOPER_TOOLS:
        return True
    scope, host = current(), process_session()
    note = _recording_format(host) if host else MISSING
    # A replay cannot tell the early connections from others that are opened outside any request or job.
    return note is not MISSING and note["early"] and (scope is None or scope.session is host)


@cache
def _recording_format(host: Session) -> Any:
    """Note in a process's run that SQLite's statements are recorded. A replay gets that note, or MISSING."""
    if host.is_live:
        # With `capture()` alone, there is no scope outside its blocks.
        note = {"everywhere": contextvars.Context().run(current) is not None, "early": host in _early_hosts}
    elif (note := host.recorded_read(Scope(host), ReadKind.DATABASE, _FORMAT_KEY)) is MISSING:
        return MISSING
    host.record_read(Scope(host), ReadKind.DATABASE, _FORMAT_KEY, note)
    return note


def statement_scope() -> Scope | None:
    """Return the scope in which a statement is an effect, or None if it simply runs."""
    scope, host = current(), process_session()
    if scope is None or host is None or scope.session.is_live:
        return scope
    note = _recording_format(host)
    return scope if note is not MISSING and (note["everywhere"] or scope.session is not host) else None
