"""Node has no `flock`, so a spool file that it makes names its writer, and says when it is closed."""

import json
import os
import time
from contextlib import suppress
from functools import cache

from ...config.limits import WRITER_SILENCE_SECONDS

_HEADER_BYTES = 256
_CLOSED = b',"closed":true}\n'


def has_named_writer(fd: int) -> bool:
    """Whether the file names a process that may still add to it."""
    try:
        writer = json.loads(os.pread(fd, _HEADER_BYTES, 0).split(b"\n", 2)[1])["writer"]
        pid, started, place = int(writer["pid"]), writer["started"], writer["place"]
    except (ValueError, LookupError, TypeError, OverflowError):
        return False
    status = os.fstat(fd)
    if os.pread(fd, len(_CLOSED), max(0, status.st_size - len(_CLOSED))) == _CLOSED:
        return False
    if place != _place():
        return time.time() - status.st_mtime < WRITER_SILENCE_SECONDS
    return _start_of(pid) == started if started else _exists(pid)


@cache
def _place() -> str:
    """Where a process id means the same process: one boot of one container, or else one machine."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return f"{file.read(8)} {os.readlink('/proc/self/ns/pid')}"
    return os.uname().nodename[:40]


def _start_of(pid: int) -> str | None:
    """Tells a process from a later one with its id."""
    with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", encoding="latin-1") as file:
        fields = file.read().rpartition(")")[2].split()
        return None if fields[0] == "Z" else fields[19]
    return None


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, PermissionError)
    return True
