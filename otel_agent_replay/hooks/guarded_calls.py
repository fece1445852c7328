"""Warns, while recording, about the standard library calls at which the guard will stop a replay.

Opening a browser is recorded instead.
"""

import ipaddress
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..model.effect import Effect
from ..model.kinds import Kind
from ..model.requests import ProcessRequest
from ..wire.own_errors import suppress_own
from . import callers, playback
from .containment import contained
from .lanes import call_site
from .patches import argument, on_import, patch
from .session import Call, current, replay_session, within
from .unrecorded_calls import is_infrastructure_call, warn_if_outside_tool

HOST_LOOKUP_FUNCTIONS = ("getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr")
_SPAWNS = ("posix_spawn", "posix_spawnp", "spawnv", "spawnve", "spawnvp", "spawnvpe")
_ORIGINAL_PID = os.getpid()

_ArgumentTest = Callable[[tuple[Any, ...], dict[str, Any]], bool]


def is_remote(host: Any) -> bool:
    """True if looking this host up would ask a name server."""
    name = host.decode(errors="replace") if isinstance(host, bytes) else host
    with suppress(ValueError):
        ipaddress.ip_address(name)
        return False
    return isinstance(name, str) and name not in ("", "localhost", socket.gethostname())


def signals_unrelated_process(pid: int, signal_number: int) -> bool:
    """True if this signal would reach a process other than this one or one of its children."""
    if signal_number == 0 or pid == os.getpid():  # signal 0 only tests that the process exists
        return False
    return not _is_child(pid)


def _is_child(pid: int) -> bool:
    """True if `pid` is a child of this process. `waitid` fails for any other, and here reaps nothing."""
    without_reaping = os.WEXITED | os.WNOHANG | os.WNOWAIT
    if not hasattr(os, "waitid"):  # macOS has the system call, but Python exposes it there only from 3.13
        import ctypes

        siginfo = ctypes.create_string_buffer(256)
        return bool(ctypes.CDLL(None).waitid(os.P_PID, pid, siginfo, without_reaping) == 0)
    with suppress_own(OSError):
        os.waitid(os.P_PID, pid, without_reaping)
        return True
    return False


def _is_outside_signal(args: tuple[Any, ...], _: dict[str, Any]) -> bool:
    """True if the user's code signals a process that it did not start."""
    is_valid = len(args) == 2 and all(isinstance(item, int) for item in args)
    return is_valid and callers.user_caller() is not None and signals_unrelated_process(*args)


def _ends_recording(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """True if this `exec` ends the recording.

    It does not when the original process becomes another Python, which goes on being recorded and is replayed
    from there.
    """
    with within(None), suppress_own(OSError, TypeError, ValueError):
        path = os.fsdecode(argument(args, kwargs, 0, "path"))
        with open(path, "rb") as program:
            first_line = program.readline(256)
        runner = first_line if first_line.startswith(b"#!") else os.fsencode(os.path.basename(path))
        return os.getpid() != _ORIGINAL_PID or b"python" not in runner
    return False


def _has_address(args: tuple[Any, ...], _: dict[str, Any]) -> bool:
    """True if `sendmsg` is given a destination, and so needs no earlier `connect`."""
    return len(args) > 3 and args[3] is not None


def _warn_on_call(owner: Any, member: str, name: str, applies: _ArgumentTest = lambda *_: True) -> None:
    """Hook a function, if it exists, to warn about each call outside a tool for which `applies` is true."""

    def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        scope = current()
        if scope is None or scope.tool is not None:
            return wrapped(*args, **kwargs)
        warned = False
        with contained(scope.session, f"noting a call of {name}"):
            if warned := bool(applies(args, kwargs) and not is_infrastructure_call()):
                warn_if_outside_tool(scope, name)
        with within(None if warned else scope):  # one gap only, even if this call makes other hooked calls
            return wrapped(*args, **kwargs)

    if hasattr(owner, member):
        patch(owner, member, wrapper)


def _open_in_browser(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record `webbrowser.open` as one process, whichever program it starts on this machine."""
    scope, url = current(), argument(args, kwargs, 0, "url")
    if scope is None or not isinstance(url, str):
        return wrapped(*args, **kwargs)
    call = Call()
    with contained(scope.session, "describing a process"):
        request = ProcessRequest(command=["webbrowser", url])
        call = scope.session.begin(scope, Effect(Kind.PROCESS, "webbrowser", request, site=call_site(scope)))
    try:
        with within(None):
            has_opened = playback.result(call.answer)["opened"] if call.answer else wrapped(*args, **kwargs)
    except BaseException as error:
        call.finish(error=error)
        raise
    call.finish({"opened": bool(has_opened)})
    return has_opened


def install() -> None:
    """Install the hooks. A replay needs no warnings, because its guard stops those calls."""
    on_import("webbrowser", lambda module: patch(module, "open", _open_in_browser))
    if replay_session():
        return
    _warn_on_call(socket.socket, "sendto", "socket.sendto")
    _warn_on_call(socket.socket, "sendmsg", "socket.sendmsg", _has_address)
    for member in _SPAWNS:
        _warn_on_call(os, member, f"os.{member}")
    for member in "execv", "execve":
        _warn_on_call(os, member, f"os.{member}", _ends_recording)
    for member in "kill", "killpg":
        _warn_on_call(os, member, f"os.{member}", _is_outside_signal)
    on_import("pty", lambda module: _warn_on_call(module, "spawn", "pty.spawn"))
