"""Decides on each system call that could reach outside the command, and reports those that it blocks."""

import errno
import os
import select
import socket
import struct
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from .. import listeners, process_tree
from ..listeners import Owner
from . import file_changes, shared_memory, socket_addresses
from .syscalls import HeldCall, SyscallFilter

CALLS = (*socket_addresses.CALLS, "kill")

_ALLOW = 0
_POLL_SECONDS = 0.05
_SERVER_START_SECONDS = 15  # for the command to start a server of its own on a port that it has tried

_NETWORK_ADVICE = (
    "Only model calls and plain HTTP that pass through the proxy are recorded. "
    "Send this through `http_proxy`, or leave it out, and record again."
)
_FILE_ADVICE = (
    "This machine allows no overlay, so the agent can write only in a copy of its project, by relative "
    "paths, and in TMPDIR. Replay it where user namespaces are allowed."
)


class BlockReport(Protocol):
    """Is told what was blocked. An action completes the sentence "The agent tried to ..."."""

    def block(self, action: str, advice: str) -> None:
        """End the replay."""

    def suspect(self, action: str, advice: str) -> None:
        """Let the agent go on, but end the replay as blocked unless `acquit` is called."""

    def acquit(self, action: str) -> None: ...


class Supervisor:
    """Lets the command reach the proxy, its own servers and its own processes, and nothing else."""

    def __init__(
        self,
        calls: SyscallFilter,
        report: BlockReport,
        proxy_port: int,
        writable: Sequence[str],
        scratch: str,
    ) -> None:
        self._scratch = scratch
        self._calls, self._report, self._proxy_port, self._writable = calls, report, proxy_port, writable
        self._awaited_ports: dict[int, tuple[str, float]] = {}  # each with its action and its deadline
        self.agent_pid = 0

    def run(self) -> None:
        """Answer calls for as long as this process lives. After that, the kernel fails them."""
        waiting = select.poll()
        waiting.register(self._calls.fd, select.POLLIN)
        while True:
            if waiting.poll(_POLL_SECONDS * 1000) and (held := self._calls.receive()):
                self._calls.answer(held, self._decide(held))
            self._check_awaited_ports()
            self._reap_orphans()

    def _decide(self, held: HeldCall) -> int:
        """Return the error number with which a call fails, or `_ALLOW`."""
        try:
            if held.name == "kill":
                return self._decide_signal(held.integer(0), held.integer(1))
            if held.name in file_changes.CALLS:
                return self._decide_change(held)
            errors = (self._decide_address(held, each) for each in socket_addresses.named_by(held))
            return next(filter(None, errors), _ALLOW)
        except (OSError, ValueError, OverflowError, struct.error):  # it has gone, or hides its memory
            if self._calls.is_waiting(held):
                self._report.suspect(f"make a call of {held.name} that could not be read", _NETWORK_ADVICE)
            return errno.EACCES

    def _decide_address(self, held: HeldCall, address: bytes) -> int:
        if socket_addresses.family(address) == socket.AF_UNIX:
            return self._decide_unix_socket(held, address[2:])
        if not (endpoint := socket_addresses.endpoint(address)):
            return _ALLOW  # the kernel's own, or a request to disconnect
        host, port = endpoint
        is_tcp = os.getxattr(f"/proc/{held.pid}/fd/{held.integer(0)}", "system.sockprotoname")[:3] == b"TCP"
        if is_tcp and (str(host), port) == ("127.0.0.1", self._proxy_port):
            return _ALLOW
        is_local = host.is_loopback or host.is_unspecified
        if is_local and listeners.owner(port, "tcp" if is_tcp else "udp") == Owner.COMMAND:
            self._stop_awaiting(port)
            return _ALLOW
        action = f"connect to {endpoint}" if is_tcp else f"send a datagram to {endpoint}"
        if port == socket_addresses.DNS_PORT:
            self._report.block(f"look up a host's name at {endpoint}", _NETWORK_ADVICE)
        elif not is_local:
            self._report.block(action, _NETWORK_ADVICE)
        # To sort a name's addresses, the C library connects a UDP socket to each, and sends nothing.
        elif port and port not in self._awaited_ports and listeners.owner(port, "tcp") != Owner.COMMAND:
            self._awaited_ports[port] = action, time.monotonic() + _SERVER_START_SECONDS
            self._report.suspect(action, _NETWORK_ADVICE)
        return errno.ECONNREFUSED

    def _decide_unix_socket(self, held: HeldCall, name: bytes) -> int:
        if name.startswith(b"\0"):  # an abstract name, which is no file
            shown = path = os.fsdecode(name.replace(b"\0", b"@"))
        else:
            shown = os.fsdecode(name.partition(b"\0")[0])
            path = os.path.join(os.readlink(f"/proc/{held.pid}/cwd"), shown)
            if not os.path.exists(f"/proc/{held.pid}/root{path}"):
                return errno.ENOENT
            path = os.path.realpath(path)
        if path in listeners.own_unix_sockets():
            return _ALLOW
        if not socket_addresses.is_system_socket(shown):
            self._report.block(f"connect to the socket {shown}", _NETWORK_ADVICE)
        return errno.ECONNREFUSED

    def _decide_signal(self, target: int, number: int) -> int:
        """`target` is a process, or the negative of a group. 0 is the caller's group, and -1 is everyone."""
        if not number or not target or not _exists(target):  # the kernel then gives the caller its error
            return _ALLOW
        for pid in os.getpid(), *process_tree.descendants(os.getpid()):
            with suppress(OSError):
                if target != -1 and target in (pid, -os.getpgid(pid)):
                    return _ALLOW
        if target == -1 or _exists(target):  # it may have been a descendant that has just ended
            self._report.block(f"signal the process {target}", "A replay may signal only what it started.")
        return errno.ESRCH

    def _decide_change(self, held: HeldCall) -> int:
        for path in file_changes.changed_paths(held):
            is_writable = any(map(Path(path).is_relative_to, self._writable))
            if not (is_writable or shared_memory.admit(self._scratch, path)):
                if not file_changes.is_bookkeeping(path):
                    self._report.suspect(f"change {path}", _FILE_ADVICE)
                return errno.EACCES
        return _ALLOW

    def _stop_awaiting(self, port: int) -> None:
        if awaited := self._awaited_ports.pop(port, None):
            self._report.acquit(awaited[0])

    def _check_awaited_ports(self) -> None:
        """End the replay of an agent that waits for a service, which it could do for ever."""
        for port, (action, deadline) in list(self._awaited_ports.items()):
            if time.monotonic() > deadline:
                if listeners.owner(port, "tcp") != Owner.COMMAND:
                    self._report.block(action, _NETWORK_ADVICE)
                self._stop_awaiting(port)

    def _reap_orphans(self) -> None:
        with suppress(ChildProcessError):
            while self.agent_pid and (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
                if ended.si_pid == self.agent_pid:  # the main thread waits for that one
                    break
                os.waitpid(ended.si_pid, 0)


def _exists(target: int) -> bool:
    with suppress(OSError):
        os.kill(target, 0)
        return True
    return False
