"""A Linux backstop for C libraries, and for the processes that they start.

Outside a few folders, changing a file fails with EACCES. A signal to an unrelated process fails with EPERM.
"""

import ctypes
import os
import struct
import sys
from collections.abc import Sequence
from contextlib import suppress

from ..hooks.unrecorded_calls import MOVE_INTO_TOOL_ADVICE

DENIED_WRITE_NOTE = (
    "Native code cannot write files or use Unix sockets in a replay, which may be behind this error. "
    f"{MOVE_INTO_TOOL_ADVICE}"
)
# How the C library and SQLite word EACCES.
_DENIED_PHRASES = ("permission denied", "unable to open")

_open = os.open  # saved before the hooks patch it

# From linux/landlock.h and linux/prctl.h. The system call numbers are the same on both machines.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_MACHINES = ("x86_64", "aarch64")
_GET_VERSION = _PATH_BENEATH = 1
_WRITE, _TRUNCATE = 1 << 1, 1 << 14
_REMOVE_MAKE_AND_MOVE, _MAKE_LINK = 0x3FF0, 1 << 12
_SCOPE_SIGNALS = 1 << 1
_PR_SET_NO_NEW_PRIVS = 38
# These stay writable, for terminals, semaphores and thread names.
_SYSTEM_FOLDERS = ("/dev", "/proc")
# Standard output may be a file anywhere, which a program can open again under these names.
_OUTPUTS = ("/proc/self/fd/1", "/proc/self/fd/2")

_is_on = False


def allow_writes_only_in(folders: list[str], *, links_in: Sequence[str] = ()) -> bool:
    """Forbid writes outside `folders`, and return True if the kernel supports that.

    New symbolic links may also be made in the folders `links_in`.
    This cannot be undone, and threads and children that are started later inherit it.
    """
    global _is_on
    if sys.platform != "linux" or os.uname().machine not in _MACHINES:
        return False
    version = _syscall(_CREATE_RULESET, 0, 0, _GET_VERSION)
    if version < 2:  # version 1 forbids every move between folders
        return False
    file_rights = _WRITE | (_TRUNCATE if version >= 3 else 0)
    rights = file_rights | _REMOVE_MAKE_AND_MOVE
    handled = struct.pack("QQQ", rights, 0, _SCOPE_SIGNALS if version >= 6 else 0)
    if (ruleset := _syscall(_CREATE_RULESET, handled, len(handled), 0)) < 0:
        return False
    for paths, allowed in (
        ((*folders, *_SYSTEM_FOLDERS), rights),
        (_OUTPUTS, file_rights),
        (links_in, _MAKE_LINK),
    ):
        for path in paths:
            with suppress(OSError):
                fd = _open(path, os.O_PATH)
                _syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", allowed, fd), 0)
                os.close(fd)
    ctypes.CDLL(None).prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    _is_on = _syscall(_RESTRICT_SELF, ruleset, 0) == 0
    os.close(ruleset)
    return _is_on


def may_have_caused(agent_data: object) -> bool:
    """True if Landlock is on, and an error or a request of the agent's mentions a denied write."""
    return _is_on and any(phrase in str(agent_data).lower() for phrase in _DENIED_PHRASES)


def _syscall(*arguments: int | bytes) -> int:
    c_arguments = (each if isinstance(each, bytes) else ctypes.c_long(each) for each in arguments)
    return int(ctypes.CDLL(None).syscall(*c_arguments))
