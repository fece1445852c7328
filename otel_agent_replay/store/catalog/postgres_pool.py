"""Connections to Postgres. A few are kept for the next use, and a fork inherits none."""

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

_IDLE = 4
# Either end gives the other up after half a minute of silence, which is what frees a lost machine's locks.
_DEFAULTS = {
    "application_name": ("PGAPPNAME", "agent-replay"),
    "connect_timeout": ("PGCONNECT_TIMEOUT", 5),
    "keepalives_idle": ("", 10),
    "keepalives_interval": ("", 5),
    "keepalives_count": ("", 4),
    "tcp_user_timeout": ("", 30_000),
}
_SESSION = """
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4;
    SET tcp_user_timeout = 30000; SET default_transaction_isolation = 'read committed'; SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'"""

_idle: list[tuple[str, Connection]] = []
_all: "weakref.WeakSet[Connection]" = weakref.WeakSet()
_changing = threading.Lock()


def take(url: str) -> Connection:
    """Raises `psycopg.Error`."""
    while kept := _kept(url):
        if is_sound(kept):
            return kept
        kept.close()
    given = _parsed(url)
    added: dict[str, Any] = {
        name: value
        for name, (variable, value) in _DEFAULTS.items()
        if name not in given and variable not in os.environ
    }
    made = psycopg.connect(
        url, autocommit=True, cursor_factory=psycopg.RawCursor, client_encoding="utf8", **added
    )
    with _changing:
        _all.add(made)
    made.execute(_SESSION)
    return made


def give_back(url: str, connection: Connection) -> None:
    """It must hold no lock."""
    if is_sound(connection) and connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
        with _changing:
            _idle.append((url, connection))
            if len(_idle) <= _IDLE:
                return
            connection = _idle.pop(0)[1]
    connection.close()


def is_sound(connection: Connection) -> bool:
    """A server has something to say to an idle connection only when it ends it."""
    if connection.closed or connection not in _all:
        return False
    waiting = select.poll()
    waiting.register(connection.fileno(), select.POLLIN)
    return not waiting.poll(0)


def name_of(url: str) -> str:
    """What to call it in a message: without a password, or any other parameter."""
    given = _parsed(url)
    user, port = given.get("user"), given.get("port")
    place = f"{f'{user}@' if user else ''}{given.get('host', '')}{f':{port}' if port else ''}"
    return f"postgresql://{place}/{given.get('dbname', '')}"


def cause_of(error: psycopg.Error, url: str) -> str:
    said = " ".join(str(error).partition("\n")[0].split()).rpartition("failed: ")[2]
    password = _parsed(url).get("password")
    return said.removeprefix("FATAL: ").replace(password, "***") if password else said.removeprefix("FATAL: ")


@lru_cache(maxsize=8)
def _parsed(url: str) -> dict[str, Any]:
    # With a bare @ or / in a password, libpq takes part of that for a host or a database, and quotes it.
    authority, _, rest = url.partition("://")[2].partition("/")
    is_ambiguous = authority.count("@") > 1 or "@" in re.sub(r"[?&]user=[^&]*", "", rest)
    with suppress(psycopg.Error, ValueError):  # whose message quotes the address too
        if not is_ambiguous and "\0" not in unquote(url):
            given = conninfo_to_dict(url)
            if re.fullmatch("[0-9,]*", str(given.get("port", ""))):
                return given
    raise AgentReplayError(
        f"{config.catalog.origin} is not an address that Postgres knows. Give "
        "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "and in a password write @ as %40, / as %2F and % as %25."
    )


def _kept(url: str) -> Connection | None:
    with _changing:
        places = [at for at, (own, _) in enumerate(_idle) if own == url]
        return _idle.pop(places[-1])[1] if places else None


def _disown() -> None:
    """A child must neither speak on its parent's connections, nor keep their locks alive after it."""
    global _changing
    _changing = threading.Lock()
    with open(os.devnull, "wb") as nothing:
        for connection in list(_all):
            if not connection.closed:
                os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
                connection.close()
    _all.clear()
    _idle.clear()


def _close_idle() -> None:
    while _idle:
        _idle.pop()[1].close()


os.register_at_fork(after_in_child=_disown)
atexit.register(_close_idle)
