"""Calls of the standard library at which the guard stops a replay. A recording says so beforehand."""

import ipaddress
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from . import callers
from .databases.drivers import is_plumbing, warn
from .patches import argument, on_import, patch
from .session import contained, current, process_session, within

LOOKUPS = ("getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr")
_SPAWNS = ("posix_spawn", "posix_spawnp", "spawnv", "spawnve", "spawnvp", "spawnvpe")
_FIRST_PID = os.getpid()

Test = Callable[[tuple[Any, ...], dict[str, Any]], object]


def is_remote(host: Any) -> bool:
    """Whether looking this name up would ask a name server."""
    name = host.decode(errors="replace") if isinstance(host, bytes) else host
    with suppress(ValueError):
        ipaddress.ip_address(name)
        return False
    return isinstance(name, str) and name not in ("", "localhost", socket.gethostname())


def reaches_a_stranger(pid: int, number: int) -> bool:
    if number == 0 or pid == os.getpid():
        return False
    return not _is_child(pid)


def _is_child(pid: int) -> bool:
    without_reaping = os.WEXITED | os.WNOHANG | os.WNOWAIT
    if not hasattr(os, "waitid"):  # macOS has the call, which Python offers there from 3.13
        import ctypes

        siginfo = ctypes.create_string_buffer(256)
        return bool(ctypes.CDLL(None).waitid(os.P_PID, pid, siginfo, without_reaping) == 0)
    with suppress(OSError):
        os.waitid(os.P_PID, pid, without_reaping)
        return True
    return False


def _looks_up(args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    """A library goes on to connect, which is announced in its turn."""
    return callers.user_caller() and is_remote(argument(args, kwargs, 0, "host"))


def _signals(args: tuple[Any, ...], _: dict[str, Any]) -> object:
    is_valid = len(args) == 2 and all(isinstance(item, int) for item in args)
    return is_valid and callers.user_caller() and reaches_a_stranger(*args)


def _leaves_python(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """A process that becomes another Python is recorded on, and replayed from there."""
    with within(None), suppress(OSError, TypeError, ValueError):
        path = os.fsdecode(argument(args, kwargs, 0, "path"))
        with open(path, "rb") as program:
            first_line = program.readline(256)
        runner = first_line if first_line.startswith(b"#!") else os.fsencode(os.path.basename(path))
        return os.getpid() != _FIRST_PID or b"python" not in runner
    return False


def _announce(owner: Any, member: str, name: str, applies: Test = lambda *_: True) -> None:
    def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        scope = current()
        if scope is None or scope.tool is not None:
            return wrapped(*args, **kwargs)
        announced = False
        with contained(scope.session, f"noting a call of {name}"):
            if announced := bool(applies(args, kwargs) and not is_plumbing()):
                warn(scope, name)
        with within(None if announced else scope):  # one gap, however the call is made up
            return wrapped(*args, **kwargs)

    if hasattr(owner, member):
        patch(owner, member, wrapper)


def install() -> None:
    if (session := process_session()) and not session.live:
        return
    for member in "connect", "connect_ex":
        _announce(socket.socket, member, "socket.connect")
    _announce(socket.socket, "sendto", "socket.sendto")
    _announce(socket.socket, "sendmsg", "socket.sendmsg", lambda args, _: args[3:] and args[3] is not None)
    for member in LOOKUPS:
        _announce(socket, member, f"socket.{member}", _looks_up)
    for member in _SPAWNS:
        _announce(os, member, f"os.{member}")
    for member in "execv", "execve":
        _announce(os, member, f"os.{member}", _leaves_python)
    for member in "kill", "killpg":
        _announce(os, member, f"os.{member}", _signals)
    on_import("pty", lambda module: _announce(module, "spawn", "pty.spawn"))
    on_import("webbrowser", lambda module: _announce(module, "open", "webbrowser.open"))
