"""A Linux backstop for C libraries: outside a few folders, changing a file fails with EACCES."""

import ctypes
import os
import struct
import sys
from collections.abc import Callable
from contextlib import suppress

from ..hooks.databases.drivers import WAY_OUT

_open = os.open  # as it is before any hook
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_MACHINES = ("x86_64", "aarch64")
_GET_VERSION = _PATH_BENEATH = 1
_WRITE, _TRUNCATE = 1 << 1, 1 << 14
_REMOVE_MAKE_AND_MOVE = 0x3FF0
_PR_SET_NO_NEW_PRIVS = 38
# Terminals, semaphores, thread names, and SQLite's own temporary files.
_SYSTEM = ("/dev", "/proc", "/var/tmp")
# Standard output may be a file anywhere, which a program can open again under these names.
_OUTPUTS = ("/proc/self/fd/1", "/proc/self/fd/2")

_is_on = False


def allow_writes_only_in(folders: list[str]) -> None:
    """For good, and for the threads and children that are started later."""
    global _is_on
    if sys.platform != "linux" or os.uname().machine not in _MACHINES:
        return
    version = _call(_CREATE_RULESET, 0, 0, _GET_VERSION)
    if version < 2:  # version 1 forbids every move between folders
        return
    for_files = _WRITE | (_TRUNCATE if version >= 3 else 0)
    rights = for_files | _REMOVE_MAKE_AND_MOVE
    if (ruleset := _call(_CREATE_RULESET, struct.pack("Q", rights), 8, 0)) < 0:
        return
    for paths, allowed in ((*folders, *_SYSTEM), rights), (_OUTPUTS, for_files):
        for path in paths:
            with suppress(OSError):
                fd = _open(path, os.O_PATH)
                _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", allowed, fd), 0)
                os.close(fd)
    ctypes.CDLL(None).prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    _is_on = _call(_RESTRICT_SELF, ruleset, 0) == 0
    os.close(ruleset)


def explain(failure: object, note: Callable[[str], None]) -> None:
    if _is_on and any(words in str(failure).lower() for words in ("permission denied", "unable to open")):
        note(f"Native code cannot write files in a replay, which may be behind this error. {WAY_OUT}")


def _call(*arguments: int | bytes) -> int:
    words = (item if isinstance(item, bytes) else ctypes.c_long(item) for item in arguments)
    return int(ctypes.CDLL(None).syscall(*words))
