"""A Linux backstop for C libraries: outside a few folders, changing a file fails with EACCES."""

import ctypes
import os
import struct
import sys
from contextlib import suppress

from ..hooks.unrecorded_calls import MOVE_INTO_TOOL_ADVICE

DENIED_WRITE_NOTE = (
    f"Native code cannot write files in a replay, which may be behind this error. {MOVE_INTO_TOOL_ADVICE}"
)
# How the C library and SQLite word EACCES.
_DENIED_PHRASES = ("permission denied", "unable to open")

_open = os.open  # saved before the hooks patch it

# From linux/landlock.h and linux/prctl.h. The system call numbers are the same on both machines.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_MACHINES = ("x86_64", "aarch64")
_GET_VERSION = _PATH_BENEATH = 1
_WRITE, _TRUNCATE = 1 << 1, 1 << 14
_REMOVE_MAKE_AND_MOVE = 0x3FF0
_PR_SET_NO_NEW_PRIVS = 38
# These stay writable, for terminals, semaphores, thread names, and SQLite's own temporary files.
_SYSTEM_FOLDERS = ("/dev", "/proc", "/var/tmp")
# Standard output may be a file anywhere, which a program can open again under these names.
_OUTPUTS = ("/proc/self/fd/1", "/proc/self/fd/2")

_is_on = False


def allow_writes_only_in(folders: list[str]) -> None:
    """Forbid writes outside `folders`, where the kernel supports it.

    This cannot be undone, and threads and children that are started later inherit it.
    """
    global _is_on
    if sys.platform != "linux" or os.uname().machine not in _MACHINES:
        return
    version = _syscall(_CREATE_RULESET, 0, 0, _GET_VERSION)
    if version < 2:  # version 1 forbids every move between folders
        return
    file_rights = _WRITE | (_TRUNCATE if version >= 3 else 0)
    rights = file_rights | _REMOVE_MAKE_AND_MOVE
    if (ruleset := _syscall(_CREATE_RULESET, struct.pack("Q", rights), 8, 0)) < 0:
        return
    for paths, allowed in ((*folders, *_SYSTEM_FOLDERS), rights), (_OUTPUTS, file_rights):
        for path in paths:
            with suppress(OSError):
                fd = _open(path, os.O_PATH)
                _syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", allowed, fd), 0)
                os.close(fd)
    ctypes.CDLL(None).prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    _is_on = _syscall(_RESTRICT_SELF, ruleset, 0) == 0
    os.close(ruleset)


def may_have_caused(agent_data: object) -> bool:
    """True if Landlock is on, and an error or a request of the agent's mentions a denied write."""
    return _is_on and any(phrase in str(agent_data).lower() for phrase in _DENIED_PHRASES)


def _syscall(*arguments: int | bytes) -> int:
    c_arguments = (each if isinstance(each, bytes) else ctypes.c_long(each) for each in arguments)
    return int(ctypes.CDLL(None).syscall(*c_arguments))
