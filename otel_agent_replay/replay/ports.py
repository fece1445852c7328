"""Keeps a replayed server off its real port, and ends a replay that waits for a client in vain."""

import socket
import time
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from ..hooks.patches import on_import, patch
from ..hooks.servers import others
from ..wire import attributes as names

if TYPE_CHECKING:
    from .session import ReplayProcess

_LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
_QUIET_SECONDS = 2.0
_IDLE_SHARE = 0.05  # of a processor, which a server's housekeeping stays below
_used = time.process_time


class Ports:
    def __init__(self, replay: "ReplayProcess") -> None:
        self._replay = replay
        self._asked: WeakKeyDictionary[socket.socket, tuple[Any, ...]] = WeakKeyDictionary()
        self._watching = False

    def install(self) -> None:
        patch(socket.socket, "bind", self._bind)
        patch(socket.socket, "getsockname", self._name)
        patch(socket.socket, "listen", self._listen)
        patch(socket.socket, "accept", self._accept)
        on_import("uvloop", lambda module: patch(module.Loop, "create_server", self._listen))

    def _bind(self, wrapped: Any, bound: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        address = args[0] if len(args) == 1 else None
        if bound.family not in _LOOPBACK or not isinstance(address, tuple) or len(address) < 2:
            return wrapped(*args, **kwargs)
        wrapped((_LOOPBACK[bound.family], 0))
        self._asked[bound] = address
        return None

    def _name(self, wrapped: Any, bound: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        real = wrapped(*args, **kwargs)
        if (asked := self._asked.get(bound)) is None:
            return real
        anywhere = "0.0.0.0" if bound.family == socket.AF_INET else "::"
        host = real[0] if asked[0] == "localhost" else asked[0] or anywhere
        return host, asked[1] or real[1], *real[2:]

    def _listen(self, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        plan = self._replay.plan
        had_clients = plan.hosted or any(names.ACCEPTS in span.attributes for span in plan.host)
        if had_clients and not self._watching and others.is_unknown():
            self._watching = True
            self._watch()
        return wrapped(*args, **kwargs)

    def _accept(self, wrapped: Any, listener: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        accepted = wrapped(*args, **kwargs)
        if listener.family in _LOOPBACK:
            self._replay.top.refuse("accept a connection", others.WAY_OUT)
        return accepted

    def _watch(self) -> None:
        replay = self._replay
        steps, used = len(replay.claimed), _used()

        def look() -> None:
            busy = len(replay.claimed) != steps or _used() - used > _QUIET_SECONDS * _IDLE_SHARE
            if busy or replay.open_runs or replay.hosting.has_served or replay.interrupt_if_due():
                self._watch()
            else:
                replay.top.refuse("wait for a connection", others.WAY_OUT)

        replay.later(_QUIET_SECONDS, look)
