"""Gives a run a gap if it uses a connection that was opened while nothing was being recorded.

That happens with `capture()` alone. How the connection began is unknown, so it cannot be replayed.
"""

import gc
import os
import socket
import stat
import sys
from contextlib import suppress
from functools import cache
from typing import Any

from ...wire.own_errors import suppress_own
from ...wire.values.tracebacks import PACKAGE
from .. import callers
from ..patches import hide_our_frames
from ..session import current, is_hidden, process_session
from ..unrecorded_calls import is_infrastructure_call, warn_if_outside_tool
from .lookups import address_text

_METHODS = ("send", "sendall", "sendmsg", "sendfile", "recv", "recv_into")
_CONSEQUENCE = "and was opened outside capture(), so it is not recorded and a replay stops there"
# A call that passes through one of these is recorded by that hook, or is the recorder's own.
_OTHER_HOOKS = tuple(
    PACKAGE + name for name in ("hooks/http", "hooks/databases", "hooks/libraries", "hooks/mcp", "shipper")
)


def _belongs_to_another_hook() -> bool:
    for frame in callers.stack():
        if callers.is_user(frame):
            return False
        if frame.f_code.co_filename.startswith(_OTHER_HOOKS):
            return True
    return False


def _watched_method(cls: Any, name: str) -> Any:
    def method(sock: Any, *args: Any, **kwargs: Any) -> Any:
        scope = current()
        if scope and scope.tool is None and not (_belongs_to_another_hook() or is_infrastructure_call()):
            with suppress_own(OSError):
                address = address_text(sock.getpeername())
                warn_if_outside_tool(scope, f"The connection to {address}", _CONSEQUENCE)
        try:
            return getattr(cls, name)(sock, *args, **kwargs)
        except BaseException as error:
            hide_our_frames(error)
            raise

    return method


def _release(sock: Any) -> bool:
    """Stop watching, for an HTTP hook that records the rest."""
    sock.__class__ = type(sock).__base__
    return False


@cache
def _watched_class(cls: Any) -> Any:
    members = {"__slots__": (), "__module__": cls.__module__, "__qualname__": cls.__qualname__}
    methods = {name: _watched_method(cls, name) for name in _METHODS}
    return type(cls.__name__, (cls,), members | methods | {"_agent_replay_release": _release})


def watch(sock: Any) -> None:
    """Watch a client's socket that connects, or starts TLS, outside any run."""
    if not is_hidden():
        _watch(sock)


def _watch(sock: Any) -> None:
    session = process_session()
    is_new = session and session.is_live and not hasattr(type(sock), "_agent_replay_release")
    if is_new and sock.type == socket.SOCK_STREAM and not _belongs_to_another_hook():
        with suppress(TypeError):  # its class allows no subclass
            sock.__class__ = _watched_class(sock.__class__)


def _has_sockets() -> bool:
    with suppress_own(OSError):
        for name in os.listdir("/dev/fd"):
            with suppress_own(OSError):
                if int(name) > 2 and stat.S_ISSOCK(os.fstat(int(name)).st_mode):
                    return True
    return False


def install() -> None:
    """Watch the clients' sockets that are connected already."""
    if not _has_sockets():
        return
    classes: list[Any] = [socket.socket]
    if gevent := sys.modules.get("gevent.socket"):
        classes.append(gevent.socket)
    for cls in classes:
        classes += cls.__subclasses__()
    # An object refers to its class.
    sockets = [each for each in gc.get_referrers(*classes) if type(each) in classes]
    listening = set()
    for sock in sockets:
        with suppress_own(OSError):
            if sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                listening.add(_port_or_path(sock))
    for sock in sockets:
        with suppress_own(OSError):
            if sock.getpeername() and _port_or_path(sock) not in listening:
                _watch(sock)


def _port_or_path(sock: Any) -> Any:
    return name[1] if isinstance(name := sock.getsockname(), tuple) else name
