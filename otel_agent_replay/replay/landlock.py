"""A Linux backstop for C libraries, and for the processes that they start.

Outside a few folders, changing a file fails with EACCES. A signal to an unrelated process fails with EPERM.
"""

import os
import stat
import struct
import sys
from collections.abc import Sequence
from contextlib import suppress
from enum import IntFlag

from ..hooks.unrecorded_calls import MOVE_INTO_TOOL_ADVICE
from .linux import call, forbid_new_privileges

DENIED_WRITE_NOTE = (
    "Native code cannot write files or use Unix sockets in a replay, which may be behind this error. "
    f"{MOVE_INTO_TOOL_ADVICE}"
)
# How the C library and SQLite word EACCES.
_DENIED_PHRASES = ("permission denied", "unable to open")

_open = os.open  # saved before the hooks patch it

# From linux/landlock.h. The system call numbers are the same on both machines.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_MACHINES = ("x86_64", "aarch64")
_GET_VERSION = _PATH_BENEATH = 1
_WRITE, _TRUNCATE = 1 << 1, 1 << 14
_REMOVE_AND_MAKE, _MAKE_LINK, _MOVE = 0x1FF0, 1 << 12, 1 << 13
# These stay writable, for terminals, semaphores and thread names. The launcher guards /dev/shm.
_SYSTEM_FOLDERS = ("/dev", "/proc")
# Standard output may be a file anywhere, which a program can open again under these names.
_OUTPUTS = ("/proc/self/fd/1", "/proc/self/fd/2")

_is_on = False


class Scope(IntFlag):
    """What a restricted process can reach only in processes that share its restriction, from Linux 6.12."""

    ABSTRACT_SOCKETS = 1
    SIGNALS = 2


def allow_writes_only_in(folders: list[str], *, links_in: Sequence[str] = ()) -> bool:
    """Forbid writes outside `folders`, and return True if the kernel supports that.

    New symbolic links may also be made in the folders `links_in`.
    This cannot be undone, and threads and children that are started later inherit it.
    """
    global _is_on
    with suppress(OSError):
        if is_available():
            restrict_writes([*folders, *_SYSTEM_FOLDERS], Scope.SIGNALS, links_in=links_in)
            _is_on = True
            return True
    return False


def is_available() -> bool:
    if sys.platform == "linux" and os.uname().machine in _MACHINES:
        with suppress(OSError):
            return _version() >= 2  # version 1 forbids every move between folders
    return False


def confines_signals() -> bool:
    return _version() >= 6


def restrict_writes(paths: Sequence[str], scope: Scope, *, links_in: Sequence[str] = ()) -> None:
    """Let this thread and its children write only at or under `paths`, or raise `OSError`."""
    version = _version()
    file_rights = _WRITE | (_TRUNCATE if version >= 3 else 0)
    rights = file_rights | _REMOVE_AND_MAKE | (_MOVE if version >= 2 else 0)
    handled = struct.pack("QQQ", rights, 0, scope if confines_signals() else 0)
    ruleset = call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    try:
        for group, allowed in (paths, rights), (_OUTPUTS, file_rights), (links_in, _MAKE_LINK):
            for path in group:
                with suppress(OSError):  # it is missing, or is a pipe
                    fd = _open(path, os.O_PATH)
                    try:
                        is_folder = stat.S_ISDIR(os.fstat(fd).st_mode)
                        rule = struct.pack("=Qi", allowed if is_folder else allowed & file_rights, fd)
                        call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
                    finally:
                        os.close(fd)
        forbid_new_privileges()
        call("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def may_have_caused(agent_data: object) -> bool:
    """True if Landlock is on, and an error or a request of the agent's mentions a denied write."""
    return _is_on and any(phrase in str(agent_data).lower() for phrase in _DENIED_PHRASES)


def _version() -> int:
    return call("syscall", _CREATE_RULESET, 0, 0, _GET_VERSION)
