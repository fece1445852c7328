"""The calls into Linux that every kind of confined replay makes. Each raises `OSError` if it fails."""

import ctypes
import os
import re

NEW_MOUNTS, NEW_IPC, NEW_NETWORK = 0x20000, 0x8000000, 0x40000000  # from linux/sched.h
_NEW_USERS = 0x10000000
_PR_SET_NO_NEW_PRIVS = 38  # from linux/prctl.h


def call(function: str, *arguments: int | bytes | ctypes.Array[ctypes.c_char]) -> int:
    """Call a function of the C library."""
    c_arguments = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    if (result := int(getattr(ctypes.CDLL(None, use_errno=True), function)(*c_arguments))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def forbid_new_privileges() -> None:
    """Keep this thread and its children from gaining rights, as through a setuid program."""
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def enter_namespaces(kinds: int) -> bool:
    """Move this process, which must have one thread, into new namespaces.

    Return True if that took a user namespace. Root does without, since in one it could not read other
    users' files.
    """
    user, group = os.geteuid(), os.getegid()
    try:
        call("unshare", kinds)
    except PermissionError:
        call("unshare", _NEW_USERS | kinds)
    else:
        return False
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, content in maps.items():
        with open(f"/proc/self/{name}", "wb") as file:  # a codec's import could deadlock after a fork
            file.write(content.encode())
    return True


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    call("mount", *map(os.fsencode, (source, target, kind)), flags, os.fsencode(options))


def mount_points() -> set[str]:
    with open("/proc/self/mountinfo", "rb") as file:  # it writes a space in a path as \040
        escaped = [line.split()[4] for line in file]
    return {
        os.fsdecode(re.sub(rb"\\(\d{3})", lambda found: bytes([int(found[1], 8)]), path)) for path in escaped
    }
