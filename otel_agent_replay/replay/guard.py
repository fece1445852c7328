"""Stops the side effects that the hooks did not answer. It guards against accidents, and is no sandbox."""

import os
import shlex
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from ..hooks import callers, processes
from ..hooks.guarded_calls import HOST_LOOKUP_FUNCTIONS, is_remote, signals_unrelated_process
from ..hooks.patches import patch
from ..hooks.session import is_unguarded
from ..hooks.unrecorded_calls import MOVE_INTO_TOOL_ADVICE
from ..installation import MODULE_NAME
from . import landlock, native_code, private_folders, redirects, seccomp
from . import overlay as overlay_module
from .overlay import Overlay

# Audit events that change a file, and the verb for each in a divergence.
_TWO_PATH_CHANGES = ("os.rename", "os.link", "os.symlink")
_CHANGE_VERBS = {
    **dict.fromkeys(("os.remove", "os.rmdir"), "delete"),
    **dict.fromkeys(("os.chmod", "os.chown", "os.chflags", "os.truncate", "os.utime", "os.mkdir"), "change"),
    **dict.fromkeys(_TWO_PATH_CHANGES, "move or link"),
}
# Audit events that start a process, and which of their arguments is the command.
_COMMAND_POSITIONS = {
    "subprocess.Popen": 1,
    "os.system": 0,
    "os.exec": 1,
    "os.posix_spawn": 1,
    "os.spawn": 2,
    "pty.spawn": 0,
}
_OVERLAY_FILES = (overlay_module.__file__, redirects.__file__)
# These modules signal only the processes that they have started.
_PROCESS_MANAGERS = ("subprocess", "multiprocessing", "asyncio", "concurrent", MODULE_NAME)


class Guard:
    """Watches Python's audit events for connections, processes, signals and writes, and refuses them."""

    def __init__(self, overlay: Overlay, refuse: Callable[[str, str | None], None]) -> None:
        """`refuse` takes a phrase for the action and advice for the user, and ends the replay."""
        self._overlay, self._refuse = overlay, refuse
        self._lookups_in_progress = 0
        self._checks: dict[str, Callable[[str, tuple[Any, ...]], None]] = {
            "open": self._check_open,
            "os.kill": self._check_signal,
            "os.killpg": self._check_signal,
            "webbrowser.open": lambda _, args: refuse(f"open {args[0]} in a browser", MOVE_INTO_TOOL_ADVICE),
            **dict.fromkeys(_CHANGE_VERBS, self._check_change),
            **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), self._check_connect),
            **dict.fromkeys(
                ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"), self._check_lookup
            ),
            **dict.fromkeys(_COMMAND_POSITIONS, self._check_process),
        }

    def install(self, *, in_the_kernel: bool, stop: Callable[[str], None]) -> None:
        """Install the audit hook and, with `in_the_kernel`, the Linux backstops for native code.

        `stop` ends the replay with no verdict, if the agent comes to native code that nothing holds.
        """
        checks = self._checks

        def audit(event: str, args: tuple[Any, ...]) -> None:
            if event in checks and not is_unguarded():
                checks[event](event, args)

        sys.addaudithook(audit)
        for name in HOST_LOOKUP_FUNCTIONS:
            patch(socket, name, self._local_lookup)
        scratch = self._overlay.scratch
        if in_the_kernel:
            patch(os, "kill", _kill)
            self._redirect_native_temporary_files()
        if not ((in_the_kernel and self._install_backstops()) or native_code.Marker.HELD.is_in(scratch)):
            checks |= dict.fromkeys(native_code.EVENTS, native_code.NativeCodeCheck(scratch, stop))

    def _install_backstops(self) -> bool:
        """Return True if the kernel now holds both sockets and files."""
        overlay, holds_sockets = self._overlay, False
        with suppress(ValueError):  # not on the main thread
            signal.signal(signal.SIGSYS, self._on_trapped_connect)
            holds_sockets = seccomp.trap_internet_connections()
        if holds_sockets:
            patch(socket.socket, "connect", _connect)
            patch(socket.socket, "sendmsg", _send_message)
        holds_files = landlock.allow_writes_only_in(overlay.real_folders, links_in=[overlay.temporary_folder])
        return holds_sockets and holds_files and native_code.Marker.SUPERVISED.is_in(overlay.scratch)

    def _redirect_native_temporary_files(self) -> None:
        """If the temporary folder is the real one, name another to C libraries. Python keeps the name."""
        overlay = self._overlay
        if not private_folders.is_private(overlay.scratch, overlay.temporary_folder):
            substitute = private_folders.substitute(overlay.scratch)
            if os.environ.get("TMPDIR") == substitute:  # a worker has inherited it
                os.environ["TMPDIR"] = overlay.temporary_folder
            os.putenv("TMPDIR", substitute)

    def _local_lookup(self, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Look up a local name. The C library may try a connection, which is trapped and does no harm."""
        self._lookups_in_progress += 1
        try:
            return wrapped(*args, **kwargs)
        finally:
            self._lookups_in_progress -= 1

    def _on_trapped_connect(self, *_: object) -> None:
        """Handle the SIGSYS that the seccomp filter raises."""
        if not self._lookups_in_progress:
            self._refuse("use the network from native code", MOVE_INTO_TOOL_ADVICE)

    def _check_connect(self, event: str, args: tuple[Any, ...]) -> None:
        if (address := args[1]) is not None and not _is_between_workers(args[0]):
            where = ":".join(map(str, address[:2])) if isinstance(address, tuple) else repr(address)
            self._refuse(f"connect to {where}", MOVE_INTO_TOOL_ADVICE)

    def _check_lookup(self, event: str, args: tuple[Any, ...]) -> None:
        if is_remote(args[0]):
            self._refuse(f"connect to {os.fsdecode(args[0])}", MOVE_INTO_TOOL_ADVICE)

    def _check_process(self, event: str, args: tuple[Any, ...]) -> None:
        if not processes.is_vetted():
            command = args[_COMMAND_POSITIONS[event]]
            words = [command] if isinstance(command, str | bytes) else command
            self._refuse(f"run {shlex.join(map(os.fsdecode, words))}", MOVE_INTO_TOOL_ADVICE)

    def _check_signal(self, event: str, args: tuple[Any, ...]) -> None:
        frames = callers.stack(sys._getframe(2))  # past this check and the audit hook
        caller = next((frame for frame in frames if not _wraps_kill(frame)), None)
        if not callers.module_of(caller).startswith(_PROCESS_MANAGERS) and signals_unrelated_process(*args):
            self._refuse(f"send signal {int(args[1])} to process {args[0]}", MOVE_INTO_TOOL_ADVICE)

    def _check_open(self, event: str, args: tuple[Any, ...]) -> None:
        if args[2] & redirects.WRITE_FLAGS:
            self._check_write("write to", args[0])

    def _check_change(self, event: str, args: tuple[Any, ...]) -> None:
        for path in args[: 2 if event in _TWO_PATH_CHANGES else 1]:
            self._check_write(_CHANGE_VERBS[event], path)

    def _check_write(self, verb: str, path: Any) -> None:
        """Refuse a write that has bypassed the overlay, such as one through `io.FileIO`."""
        if isinstance(path, int):
            return
        caller_file = sys._getframe(3).f_code.co_filename  # past this method, the check and the audit hook
        if caller_file in _OVERLAY_FILES:
            return
        name = os.fsdecode(path)
        is_bytecode = "__pycache__" in name or ".pyc" in os.path.basename(name)
        # With PYTHONPYCACHEPREFIX, the folders that an import makes have any name.
        is_bytecode |= "importlib._bootstrap" in caller_file
        overlay = self._overlay
        if not (is_bytecode or overlay.is_real(full := overlay.resolve(name)) or overlay.is_linked(full)):
            self._refuse(f"{verb} {name}", MOVE_INTO_TOOL_ADVICE)


def _is_between_workers(sock: socket.socket) -> bool:
    return sock.family == socket.AF_UNIX and any(
        callers.module_of(frame).startswith("multiprocessing") for frame in callers.stack()
    )


# The kernel's backstops cannot tell Python's calls, which the audit hook has checked, from those of native
# code. These wrappers get the harmless ones past them.


def _connect(wrapped: Any, sock: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if _is_between_workers(sock):
        return seccomp.connect_vetted(sock.fileno(), *args)
    return wrapped(*args, **kwargs)


def _send_message(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    ancillary, flags = (args[1] if args[1:] else ()), (args[2] if args[2:] else 0)
    return wrapped(*args[:1], ancillary, flags | seccomp.VETTED_MESSAGE, *args[3:], **kwargs)


def _wraps_kill(frame: FrameType) -> bool:
    """True for the frames that our hooks put between `os.kill` and its real caller."""
    is_hook = callers.module_of(frame).startswith((f"{MODULE_NAME}.hooks.", "wrapt."))
    return is_hook or frame.f_code is _kill.__code__


def _kill(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    only_tests_existence = args[1:] == (0,)
    with suppress(*([PermissionError] if only_tests_existence else [])):
        return wrapped(*args, **kwargs)
