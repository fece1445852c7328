"""Notices servers whose requests are not recorded. The run gets a gap once one accepts a connection."""

import socket
from typing import Any
from weakref import WeakSet

from ...wire import attributes as names
from .. import callers
from ..containment import contained
from ..patches import on_import, patch
from ..session import current, replay_session

CAPTURE_HANDLER_ADVICE = (
    "Decorate the function that its handler calls with @otel_agent_replay.capture(), and pass it plain "
    "values, not the request. Or serve an ASGI app with uvicorn. Then record again."
)
SERVER_GAP = "The program is a server whose requests are not recorded"  # how that gap's sentence starts
# Tornado is not among these, since only some of its servers and handlers are recorded.
_HOOKED_SERVERS = (
    *("daphne", "gunicorn", "hypercorn.asyncio", "uvicorn"),
    *("django.core.servers", "waitress", "werkzeug", "wsgiref"),
)
_INFRASTRUCTURE_MODULES = (
    "multiprocessing.connection",
    "multiprocessing.forkserver",
    "debugpy",
    "pydevd",
    "_pydev",
)

_unknown_listeners: WeakSet[socket.socket] = WeakSet()


def is_unhooked_server() -> bool:
    """True if no hook knows the server that is starting to listen."""
    return not any(
        callers.module_of(frame).startswith(_HOOKED_SERVERS + _INFRASTRUCTURE_MODULES)
        for frame in callers.stack()
    )


def warn() -> None:
    """Note that the program serves requests that are not recorded, unless a tool is the server."""
    if (scope := current()) and scope.tool is None:
        scope.session.note({names.ACCEPTS: True})
        scope.session.gap(
            f"{SERVER_GAP}, so nothing makes them again and a replay stops if it waits for one. "
            f"{CAPTURE_HANDLER_ADVICE}"
        )


def mark_recorded(listener: socket.socket) -> None:
    """Note that a hook has taken on the requests of a socket that is already listening."""
    _unknown_listeners.discard(listener)


def _listen(wrapped: Any, listener: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if scope := current():
        with contained(scope.session, "noting a server"):
            if is_unhooked_server():
                _unknown_listeners.add(listener)
    return wrapped(*args, **kwargs)


def _accept(wrapped: Any, listener: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    accepted = wrapped(*args, **kwargs)
    if listener in _unknown_listeners:
        _unknown_listeners.discard(listener)
        warn()
    return accepted


def _create_server(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Warn as soon as a uvloop server starts, because uvloop accepts connections in C, out of sight."""
    if is_unhooked_server():
        warn()
    return wrapped(*args, **kwargs)


def install() -> None:
    if replay_session():
        return
    patch(socket.socket, "listen", _listen)
    patch(socket.socket, "accept", _accept)
    on_import("uvloop", lambda module: patch(module.Loop, "create_server", _create_server))
