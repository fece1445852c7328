"""Finds the files that a system call would change.

Landlock denies a write without a word, and does not cover a file's mode, owner or times.
"""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from .syscalls import HeldCall

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _PATH_MAX = -100, 0x100, 4096
_KERNEL_FILE = re.compile(r"/proc/(?!sys/)|/dev/(?!shm/)")
_BOOKKEEPING = re.compile(
    r"/(__pycache__|hsperfdata_[^/]*|\.cache|\.npm|\.config$|\.config/go|\.wget-hsts|\.lock$)(/|$)"
)


class _Operand(NamedTuple):
    """Which of a call's arguments name a file, by their positions, and what the call needs of that file."""

    descriptor: int | None  # of the folder that the path starts from, or with no path, of the file
    path: int | None
    follows_link: bool = False
    must_exist: bool | None = True  # None if it may or may not
    link_flags: int | None = None  # these may say not to follow a link


_OPERANDS = {
    name: operands
    for names, *operands in (
        ("open creat", _Operand(None, 0, True, None)),
        ("openat", _Operand(0, 1, True, None)),
        ("mkdir mknod", _Operand(None, 0, must_exist=False)),
        ("mkdirat mknodat", _Operand(0, 1, must_exist=False)),
        ("link symlink", _Operand(None, 1, must_exist=False)),
        ("linkat", _Operand(2, 3, must_exist=False)),
        ("symlinkat", _Operand(1, 2, must_exist=False)),
        ("unlink rmdir lchown lsetxattr lremovexattr", _Operand(None, 0)),
        ("unlinkat", _Operand(0, 1)),
        ("rename", _Operand(None, 0), _Operand(None, 1, must_exist=None)),
        ("renameat renameat2", _Operand(0, 1), _Operand(2, 3, must_exist=None)),
        ("truncate chmod chown utime utimes setxattr removexattr", _Operand(None, 0, True)),
        ("fchmod fchown fsetxattr fremovexattr", _Operand(0, None, True)),
        ("fchmodat futimesat", _Operand(0, 1, True)),
        ("fchmodat2 utimensat", _Operand(0, 1, True, link_flags=3)),
        ("fchownat", _Operand(0, 1, True, link_flags=4)),
    )
    for name in names.split()
}
CALLS = tuple(_OPERANDS)
METADATA_CALLS = tuple(name for name in CALLS if re.search("chmod|chown|utime|xattr|truncate", name))
"""The calls that Landlock does not cover. It covers `truncate` only from Linux 6.2."""


def is_bookkeeping(path: str) -> bool:
    """True if interpreters and build tools write this file by themselves, and do without it."""
    return bool(_BOOKKEEPING.search(path))


def changed_paths(held: HeldCall) -> Iterator[str]:
    """Yield the real path of each file that the call would change, unless it would fail in any case."""
    for operand in _OPERANDS[held.name]:
        address = 0 if operand.path is None else held.arguments[operand.path]
        name = os.fsdecode(held.read(address, _PATH_MAX).partition(b"\0")[0]) if address else ""
        if name.startswith(("/proc/self/fd/", "/dev/fd/")):  # the C library's way to name a descriptor
            name = f"/proc/{held.pid}/fd/{name.partition('/fd/')[2]}"
        elif _KERNEL_FILE.match(name):  # these mean another file in each process
            continue
        descriptor = _AT_FDCWD if operand.descriptor is None else held.integer(operand.descriptor)
        start = f"/proc/{held.pid}/" + ("cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}")
        path = os.path.join(start, name).rstrip("/")
        flags = 0 if operand.link_flags is None else held.arguments[operand.link_flags]
        if not name or (operand.follows_link and not flags & _AT_SYMLINK_NOFOLLOW):
            path = os.path.realpath(path)
        else:
            path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        is_possible = operand.must_exist in (None, os.path.lexists(path))
        if is_possible and os.path.isdir(os.path.dirname(path)) and not _KERNEL_FILE.match(path):
            yield os.path.normpath(path)
