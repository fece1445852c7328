"""Serves the processes that a command leaves running, whose variables still lead to the proxy.

As a program, it passes their requests on unrecorded until the last of them has ended.
"""

import os
import pickle
import socket
import subprocess
import sys
import time
from contextlib import suppress

from .server import ProxyServer

_GRACE_SECONDS = 1.0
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
    """Start a process that takes over the server's socket."""
    successor = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(server.socket.fileno())],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[server.socket.fileno()],
        start_new_session=True,
    )
    assert successor.stdin
    with successor.stdin:
        pickle.dump((server.routes, server.forwarding), successor.stdin)
    successor.returncode = 0  # it outlives this process


def _serve() -> None:
    routes, forwarding = pickle.load(sys.stdin.buffer)
    ProxyServer(None, socket.socket(fileno=int(sys.argv[1])), routes, forwarding).start()
    while _any_running(forwarding.password):
        time.sleep(_GRACE_SECONDS)


if __name__ == "__main__":
    _serve()
