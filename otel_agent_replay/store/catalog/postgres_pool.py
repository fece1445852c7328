"""A small pool of Postgres connections. A forked child inherits none of them."""

import atexit
import os
import re
import select
import threading
import weakref
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ... import config
from ...errors import AgentReplayError

Connection = psycopg.Connection[Any]

_MAX_IDLE = 4
# Default connection parameters, each with the environment variable that overrides it. Both ends drop the
# connection after half a minute of silence, which is what frees the locks of a machine that has died.
_DEFAULTS = {
    "application_name": ("PGAPPNAME", "agent-replay"),
    "connect_timeout": ("PGCONNECT_TIMEOUT", 5),
    "keepalives_idle": ("", 10),
    "keepalives_interval": ("", 5),
    "keepalives_count": ("", 4),
    "tcp_user_timeout": ("", 30_000),
}
_SESSION_SETUP = """
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4;
    SET tcp_user_timeout = 30000; SET default_transaction_isolation = 'read committed'; SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'"""

_idle: list[tuple[str, Connection]] = []
_opened_here: "weakref.WeakSet[Connection]" = weakref.WeakSet()
_pool_lock = threading.Lock()


def acquire(url: str) -> Connection:
    """Return an idle connection, or open a new one. Raise `psycopg.Error` if that fails."""
    while idle := _pop_idle(url):
        if is_usable(idle):
            return idle
        idle.close()
    parameters = _parse_url(url)
    defaults: dict[str, Any] = {
        name: value
        for name, (variable, value) in _DEFAULTS.items()
        if name not in parameters and variable not in os.environ
    }
    connection = psycopg.connect(
        url, autocommit=True, cursor_factory=psycopg.RawCursor, client_encoding="utf8", **defaults
    )
    with _pool_lock:
        _opened_here.add(connection)
    connection.execute(_SESSION_SETUP)
    return connection


def release(url: str, connection: Connection) -> None:
    """Return a connection to the pool, or close it. It must hold no lock."""
    if is_usable(connection) and connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
        with _pool_lock:
            _idle.append((url, connection))
            if len(_idle) <= _MAX_IDLE:
                return
            connection = _idle.pop(0)[1]
    connection.close()


def is_usable(connection: Connection) -> bool:
    """True if an idle connection is still open and belongs to this process.

    This needs no round trip: the server only writes to an idle connection when it is ending it.
    """
    if connection.closed or connection not in _opened_here:
        return False
    poller = select.poll()
    poller.register(connection.fileno(), select.POLLIN)
    return not poller.poll(0)


def display_name(url: str) -> str:
    """Return the URL for use in messages, without its password or any other parameter."""
    parameters = _parse_url(url)
    user = f"{parameters['user']}@" if parameters.get("user") else ""
    port = f":{parameters['port']}" if parameters.get("port") else ""
    return f"postgresql://{user}{parameters.get('host', '')}{port}/{parameters.get('dbname', '')}"


def cause_of(error: psycopg.Error, url: str) -> str:
    """Return the essential part of libpq's message, with the password masked."""
    first_line = " ".join(str(error).partition("\n")[0].split())
    cause = first_line.rpartition("failed: ")[2].removeprefix("FATAL: ")
    password = _parse_url(url).get("password")
    return cause.replace(password, "***") if password else cause


@lru_cache(maxsize=8)
def _parse_url(url: str) -> dict[str, Any]:
    """Return a URL's connection parameters. The error for a bad URL never quotes it."""
    # If a password has an unescaped @ or /, libpq takes part of it for the host or database, and would show
    # that part in its error messages.
    authority, _, rest = url.partition("://")[2].partition("/")
    is_ambiguous = authority.count("@") > 1 or "@" in re.sub(r"[?&]user=[^&]*", "", rest)
    with suppress(psycopg.Error, ValueError):  # their messages quote the URL too
        if not is_ambiguous and "\0" not in unquote(url):
            parameters = conninfo_to_dict(url)
            if re.fullmatch("[0-9,]*", str(parameters.get("port", ""))):
                return parameters
    raise AgentReplayError(
        f"{config.catalog.origin} is not an address that Postgres knows. Give "
        "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "and in a password write @ as %40, / as %2F and % as %25."
    )


def _pop_idle(url: str) -> Connection | None:
    with _pool_lock:
        matches = [index for index, (idle_url, _) in enumerate(_idle) if idle_url == url]
        return _idle.pop(matches[-1])[1] if matches else None


def _drop_inherited() -> None:
    """In a forked child, drop the parent's connections without disturbing them.

    The child must neither use them nor keep their locks alive after the parent exits. Closing one sends a
    message that would end the parent's session, so its descriptor is first pointed at /dev/null.
    """
    global _pool_lock
    _pool_lock = threading.Lock()
    with open(os.devnull, "wb") as devnull:
        for connection in list(_opened_here):
            if not connection.closed:
                os.dup2(devnull.fileno(), connection.fileno(), inheritable=False)
                connection.close()
    _opened_here.clear()
    _idle.clear()


def _close_idle() -> None:
    while _idle:
        _idle.pop()[1].close()


os.register_at_fork(after_in_child=_drop_inherited)
atexit.register(_close_idle)
