"""Keeps a replayed server off its real port, and ends a replay that waits in vain for a client or data."""

import socket
import time
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

from ..hooks.patches import on_import, patch
from ..hooks.servers import others
from ..hooks.sockets import peer as peers
from ..wire import attributes as names
from .context import ReplayContext

_cpu_time = time.process_time  # saved before the hooks patch it

_LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
_QUIET_SECONDS = 2.0
_LIVE_QUIET_SECONDS = 600.0  # a live call may take far longer than any that was recorded
_NO_DATA_ADVICE = (
    "The recording has nothing more on that connection until the agent sends what it sent then. "
    "To follow another exchange, record the run again."
)
_IDLE_CPU_SHARE = 0.05  # an idle server's housekeeping stays below this share of one core


class PortGuard:
    """Binds every internet socket to a free loopback port, but reports the address that was asked for."""

    def __init__(
        self,
        context: ReplayContext,
        *,
        refuse: Callable[[str, str], None],
        call_later: Callable[[float, Callable[[], None]], None],
        may_wait: Callable[[], bool],
    ) -> None:
        """`may_wait` returns True while the replay can go on although no client connects."""
        self._context, self._refuse, self._call_later, self._may_wait = context, refuse, call_later, may_wait
        self._requested_addresses: WeakKeyDictionary[socket.socket, tuple[Any, ...]] = WeakKeyDictionary()
        self._is_watching = False
        self._peers: list[peers.Peer] = []  # the open connections, while one watch covers them all

    def install(self) -> None:
        patch(socket.socket, "bind", self._bind)
        patch(socket.socket, "getsockname", self._getsockname)
        patch(socket.socket, "listen", self._listen)
        patch(socket.socket, "accept", self._accept)
        peers.watchers.append(self._add_peer)
        # uvloop listens through libuv, and never calls `socket.listen`.
        on_import("uvloop", lambda module: patch(module.Loop, "create_server", self._listen))
        on_import(
            "granian.server.common",
            lambda module: patch(module.AbstractServer, "_init_shared_socket", self._open_granian_socket),
        )

    def _bind(self, wrapped: Any, sock: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        address = args[0] if len(args) == 1 else None
        if sock.family not in _LOOPBACK or not isinstance(address, tuple) or len(address) < 2:
            return wrapped(*args, **kwargs)
        wrapped((_LOOPBACK[sock.family], 0))
        self._requested_addresses[sock] = address
        return None

    def _getsockname(self, wrapped: Any, sock: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        real = wrapped(*args, **kwargs)
        if (requested := self._requested_addresses.get(sock)) is None:
            return real
        wildcard = "0.0.0.0" if sock.family == socket.AF_INET else "::"
        host = real[0] if requested[0] == "localhost" else requested[0] or wildcard
        return host, requested[1] or real[1], *real[2:]

    def _listen(self, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        plan = self._context.plan
        had_clients = plan.hosted or any(names.ACCEPTS in span.attributes for span in plan.host)
        if had_clients and not self._is_watching and others.is_unhooked_server():
            self._is_watching = True
            self._watch_for_idling()
        return wrapped(*args, **kwargs)

    def _open_granian_socket(
        self, wrapped: Any, server: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Granian binds and listens in Rust. A server whose requests are recorded does not come here."""
        server.bind_addr, server.bind_port, server.bind_uds = _LOOPBACK[socket.AF_INET], 0, None
        return self._listen(wrapped, server, args, kwargs)

    def _accept(self, wrapped: Any, listener: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        accepted = wrapped(*args, **kwargs)
        if listener.family in _LOOPBACK:
            self._refuse("accept a connection", others.CAPTURE_HANDLER_ADVICE)
        return accepted

    def _watch_for_idling(self) -> None:
        """End the replay once the process has matched no effect, and used next to no CPU, for a while."""
        matched_count, cpu_seconds = len(self._context.matched), _cpu_time()

        def check() -> None:
            has_matched = len(self._context.matched) != matched_count
            has_computed = _cpu_time() - cpu_seconds > _QUIET_SECONDS * _IDLE_CPU_SHARE
            if has_matched or has_computed or self._may_wait():
                self._watch_for_idling()
            else:
                self._refuse("wait for a connection", others.CAPTURE_HANDLER_ADVICE)

        self._call_later(_QUIET_SECONDS, check)

    def _add_peer(self, peer: peers.Peer) -> None:
        self._peers.append(peer)
        if len(self._peers) == 1:
            self._watch_peers(0)

    def _watch_peers(self, quiet_seconds: float) -> None:
        """End the replay once a connection is open, and all has been quiet for longer than was recorded."""
        matched_count, cpu_seconds = len(self._context.matched), _cpu_time()

        def check() -> None:
            has_matched = len(self._context.matched) != matched_count
            has_computed = _cpu_time() - cpu_seconds > _QUIET_SECONDS * _IDLE_CPU_SHARE
            quiet = 0 if has_matched or has_computed else quiet_seconds + _QUIET_SECONDS
            for closed in [peer for peer in self._peers[1:] if peer.is_closed]:
                self._peers.remove(closed)
            if quiet > self._longest_quiet and (stuck := [each for each in self._peers if each.is_stuck()]):
                self._refuse(f"wait for data from {stuck[-1].address}", _NO_DATA_ADVICE)
            self._watch_peers(quiet)

        self._call_later(_QUIET_SECONDS, check)

    @cached_property
    def _longest_quiet(self) -> float:
        """The seconds for which the run may do nothing and still be following its recording."""
        plan = self._context.plan
        spans = [
            span for trace in (plan.host, *plan.hosted) for span in trace if span.trace_id == plan.target
        ]
        times = sorted(time_ns for span in spans for time_ns in (span.start_ns, span.end_ns) if time_ns)
        recorded = max((later - earlier for earlier, later in pairwise(times)), default=0) / 1e9
        is_live = plan.lets_tools_run or (plan.policy and plan.policy.live)
        return recorded + (_LIVE_QUIET_SECONDS if is_live else _QUIET_SECONDS)
