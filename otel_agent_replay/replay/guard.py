"""Stops whatever the hooks did not answer. It guards against accidents, and is no sandbox."""

import os
import shlex
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..hooks import callers, processes
from ..hooks.databases.drivers import WAY_OUT
from ..hooks.guarded_calls import LOOKUPS, is_remote, reaches_a_stranger
from ..hooks.patches import patch
from ..hooks.session import is_unguarded
from . import landlock, redirects, seccomp
from . import overlay as overlay_module
from .overlay import Overlay

_CHANGES = {
    **dict.fromkeys(("os.remove", "os.rmdir"), "delete"),
    **dict.fromkeys(("os.chmod", "os.chown", "os.chflags", "os.truncate", "os.utime", "os.mkdir"), "change"),
    **dict.fromkeys(("os.rename", "os.link", "os.symlink"), "move or link"),
}
_REDIRECTED = (overlay_module.__file__, redirects.__file__)
_MINDS_ITS_CHILDREN = ("subprocess", "multiprocessing", "asyncio", "concurrent", "otel_agent_replay")


class Guard:
    def __init__(self, overlay: Overlay, refuse: Callable[[str, str | None], None]) -> None:
        self._overlay, self._refuse = overlay, refuse
        self._looking_up = 0
        self._checks: dict[str, Callable[[str, tuple[Any, ...]], None]] = {
            "open": self._open,
            "os.kill": self._signal,
            "os.killpg": self._signal,
            "webbrowser.open": lambda _, args: refuse(f"open {args[0]} in a browser", WAY_OUT),
            **dict.fromkeys(_CHANGES, self._change),
            **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), self._connect),
            **dict.fromkeys(
                ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"), self._look_up
            ),
            **dict.fromkeys(
                ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "pty.spawn"),
                self._start,
            ),
        }

    def install(self, *, in_the_kernel: bool) -> None:
        """The kernel's backstops cannot be lifted for one tool."""
        checks = self._checks

        def audit(event: str, args: tuple[Any, ...]) -> None:
            if event in checks and not is_unguarded():
                checks[event](event, args)

        sys.addaudithook(audit)
        for name in LOOKUPS:
            patch(socket, name, self._local_lookup)
        if not in_the_kernel:
            return
        with suppress(ValueError):  # not on the main thread
            signal.signal(signal.SIGSYS, self._trapped)
            seccomp.trap_internet_connections()
        landlock.allow_writes_only_in(self._overlay.real_folders)

    def _local_lookup(self, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._looking_up += 1  # the C library may try a connection, which is trapped and does no harm
        try:
            return wrapped(*args, **kwargs)
        finally:
            self._looking_up -= 1

    def _trapped(self, *_: object) -> None:
        if not self._looking_up:
            self._refuse("open a network connection from native code", WAY_OUT)

    def _connect(self, event: str, args: tuple[Any, ...]) -> None:
        family, address = args[0].family, args[1]
        own = family == socket.AF_UNIX and any(
            callers.module_of(f).startswith("multiprocessing") for f in callers.stack()
        )
        if address is not None and not own:
            where = ":".join(map(str, address[:2])) if isinstance(address, tuple) else repr(address)
            self._refuse(f"connect to {where}", WAY_OUT)

    def _look_up(self, event: str, args: tuple[Any, ...]) -> None:
        if is_remote(args[0]):
            self._refuse(f"connect to {os.fsdecode(args[0])}", WAY_OUT)

    def _start(self, event: str, args: tuple[Any, ...]) -> None:
        if not processes.is_vetted():
            command = (
                args[0] if event in ("os.system", "pty.spawn") else args[2 if event == "os.spawn" else 1]
            )
            words = [command] if isinstance(command, str | bytes) else command
            self._refuse(f"run {shlex.join(map(os.fsdecode, words))}", WAY_OUT)

    def _signal(self, event: str, args: tuple[Any, ...]) -> None:
        minded = callers.module_of(sys._getframe(2)).startswith(_MINDS_ITS_CHILDREN)
        if not minded and reaches_a_stranger(*args):
            self._refuse(f"send signal {int(args[1])} to process {args[0]}", WAY_OUT)

    def _open(self, event: str, args: tuple[Any, ...]) -> None:
        if args[2] & redirects.WRITING:
            self._check_write("write to", args[0])

    def _change(self, event: str, args: tuple[Any, ...]) -> None:
        for path in args[: 2 if _CHANGES[event].startswith("move") else 1]:
            self._check_write(_CHANGES[event], path)

    def _check_write(self, verb: str, path: Any) -> None:
        """Only calls that went round the overlay, such as `io.FileIO`, get as far as a refusal."""
        if isinstance(path, int) or sys._getframe(3).f_code.co_filename in _REDIRECTED:
            return
        name = os.fsdecode(path)
        is_bytecode = "__pycache__" in name or ".pyc" in os.path.basename(name)
        # With PYTHONPYCACHEPREFIX, the folders that an import makes have any name.
        is_bytecode |= "importlib._bootstrap" in sys._getframe(3).f_code.co_filename
        if not (is_bytecode or self._overlay.is_real(self._overlay.resolve(name))):
            self._refuse(f"{verb} {name}", WAY_OUT)
