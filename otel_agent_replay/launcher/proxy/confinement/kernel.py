"""The calls into Linux that Python has no function for. Each raises `OSError` if it fails."""

import ctypes
import os
import struct
from collections.abc import Iterable
from contextlib import suppress

# From linux/prctl.h and linux/capability.h.
_PR_CAPBSET_DROP, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 24, 36, 38
_KEPT_CAPABILITIES = (*range(8), 10)  # over files and user ids, and for low ports

# From linux/landlock.h. The numbers of the system calls are the same on every machine.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_GET_VERSION = _PATH_BENEATH = 1
_WRITE, _REMOVE_AND_MAKE, _MOVE, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14
_SCOPE_SOCKETS_AND_SIGNALS = 3
# What any program expects to write to. Standard output may be a file that it opens again by these names.
_HARMLESS = (
    *(f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")),
    *("/proc/self/fd/1", "/proc/self/fd/2"),
)


def call(function: str, *arguments: int | bytes | ctypes.Array[ctypes.c_char]) -> int:
    """Call a function of the C library."""
    c_arguments = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    if (result := int(getattr(ctypes.CDLL(None, use_errno=True), function)(*c_arguments))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def adopt_orphans() -> None:
    """Become the parent of any descendant that loses its own, so that a daemon stays under this process."""
    call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def drop_privileges() -> None:
    """Keep this thread's children from gaining rights, and from root's over mounts, networks and devices."""
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    for capability in range(64):
        if capability not in _KEPT_CAPABILITIES:
            with suppress(OSError):  # it does not exist, or this user never had it
                call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)


def landlock(folders: Iterable[str]) -> None:
    """Let this thread and its children write only under `folders`, and signal only each other."""
    version = call("syscall", _CREATE_RULESET, 0, 0, _GET_VERSION)
    file_rights = _WRITE | (_TRUNCATE if version >= 3 else 0)
    rights = file_rights | _REMOVE_AND_MAKE | (_MOVE if version >= 2 else 0)
    handled = struct.pack("QQQ", rights, 0, _SCOPE_SOCKETS_AND_SIGNALS if version >= 6 else 0)
    ruleset = call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    try:
        for path in *folders, *_HARMLESS:
            with suppress(OSError):  # it is missing, or is a pipe
                fd = os.open(path, os.O_PATH)
                try:
                    rule = struct.pack("=Qi", rights if os.path.isdir(path) else file_rights, fd)
                    call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
                finally:
                    os.close(fd)
        call("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)
