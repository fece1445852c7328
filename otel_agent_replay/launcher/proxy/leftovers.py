"""Serves the processes that a command leaves running, whose variables still lead to the proxy.

As a program, it passes their requests on unrecorded until the last of them has ended.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from . import tunnels
from .server import ProxyServer

_GRACE_SECONDS = 1.0
_OPEN_REQUEST_SECONDS = 600  # as long as the providers' SDKs wait for an answer
_POLL_SECONDS = 0.02
_EXEC_SECONDS = 0.005  # while a process is in `exec`, its environment reads as empty


def _any_running(password: str) -> bool:
    """True if the environment of some process holds the proxy's password."""
    if _is_in_an_environment(password):
        return True
    time.sleep(_EXEC_SECONDS)
    return _is_in_an_environment(password)


def _is_in_an_environment(password: str) -> bool:
    if not os.path.exists("/proc/self/environ"):
        with suppress(OSError):
            listing = subprocess.run(["ps", "-A", "-E", "-ww", "-o", "command="], capture_output=True)
            return password.encode() in listing.stdout
        return False
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{name}/environ", "rb") as file:
            if password.encode() in file.read():
                return True
    return False


def wait_briefly(password: str) -> bool:
    """Give a last request in the background time to end. Return True if some process still runs."""
    deadline = time.monotonic() + _GRACE_SECONDS
    while _any_running(password):
        if time.monotonic() > deadline:
            return True
        time.sleep(_POLL_SECONDS)
    return False


def hand_over(server: ProxyServer) -> None:
    """Start a process that takes over the server's socket and its tunnels."""
    listening = server.socket.dup()
    sockets = [listening, *server.detach_tunnels()]
    descriptors = [each.fileno() for each in sockets]
    successor = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, *map(str, descriptors)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=descriptors,
        start_new_session=True,
    )
    assert successor.stdin
    with successor.stdin:
        pickle.dump((server.routes, server.forwarding), successor.stdin)
    successor.returncode = 0  # it outlives this process
    for each in sockets:
        each.close()


def wait_for_open_requests(server: ProxyServer, warn: Callable[[str], None]) -> None:
    """Serve the requests that have begun to their end, unless a signal asks this process to stop."""
    started, signals = time.monotonic(), list[int]()
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: signals.append(received))
    has_warned = False
    while (count := server.open_requests()) and not signals:
        waited = time.monotonic() - started
        if waited > _OPEN_REQUEST_SECONDS:
            warn(f"{count} request(s) of a background process were cut after {_OPEN_REQUEST_SECONDS} s.")
            return
        if waited > _GRACE_SECONDS and not has_warned:
            warn(f"Waiting for {count} request(s) of a background process. Ctrl-C cuts them.")
            has_warned = True
        time.sleep(_POLL_SECONDS)


def _serve() -> None:
    routes, forwarding = pickle.load(sys.stdin.buffer)
    listening, *ends = (socket.socket(fileno=int(word)) for word in sys.argv[1:])
    for pair in zip(ends[::2], ends[1::2], strict=True):
        tunnels.resume(*pair)
    ProxyServer(None, listening, routes, forwarding).start()
    while _any_running(forwarding.password):
        time.sleep(_GRACE_SECONDS)


if __name__ == "__main__":
    _serve()
