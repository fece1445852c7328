"""Servers whose requests are not recorded. A run says so once one of them has taken a connection."""

import socket
from typing import Any
from weakref import WeakSet

from ...wire import attributes as names
from .. import callers
from ..patches import on_import, patch
from ..session import contained, current, process_session

WAY_OUT = "Decorate its handler with @otel_agent_replay.capture(), or serve with uvicorn, and record again."
_RECORDED = ("uvicorn", "gunicorn", "waitress", "werkzeug", "wsgiref", "django.core.servers")
_PLUMBING = ("multiprocessing.connection", "multiprocessing.forkserver", "debugpy", "pydevd", "_pydev")

_listening: WeakSet[socket.socket] = WeakSet()


def is_unknown() -> bool:
    """Whether the server that is starting to listen is one that no hook knows."""
    return not any(callers.module_of(frame).startswith(_RECORDED + _PLUMBING) for frame in callers.stack())


def _announce() -> None:
    if (scope := current()) and scope.tool is None:
        scope.session.note({names.ACCEPTS: True})
        scope.session.gap(
            "The program is a server whose requests are not recorded, so nothing makes them again and a "
            f"replay stops if it waits for one. {WAY_OUT}"
        )


def _listen(wrapped: Any, listener: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if scope := current():
        with contained(scope.session, "noting a server"):
            if is_unknown():
                _listening.add(listener)
    return wrapped(*args, **kwargs)


def _accept(wrapped: Any, listener: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    accepted = wrapped(*args, **kwargs)
    if listener in _listening:
        _listening.discard(listener)
        _announce()
    return accepted


def _create_server(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """uvloop accepts in C, where that cannot be seen."""
    if is_unknown():
        _announce()
    return wrapped(*args, **kwargs)


def install() -> None:
    if (session := process_session()) and not session.live:
        return
    patch(socket.socket, "listen", _listen)
    patch(socket.socket, "accept", _accept)
    on_import("uvloop", lambda module: patch(module.Loop, "create_server", _create_server))
