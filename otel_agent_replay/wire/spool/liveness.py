"""Tells whether a spool file that nobody has locked may still gain records.

Node has no `flock`, and a Python process cannot keep a descriptor for each of its concurrent runs. Both name
the writing process in the file's header instead.
"""

import fcntl
import json
import os
import time
from contextlib import suppress
from functools import cache

from ...config.limits import WRITER_SILENCE_SECONDS
from ..own_errors import suppress_own
from .lines import HEADER_BYTES, WriterProcess

_NODE_CLOSED_RECORD_END = b',"closed":true}\n'


@cache
def describe_writer(pid: int, host: str) -> WriterProcess:
    """Describe a process, which holds a lock on the spool file named `host` for as long as it lives."""
    return {"pid": pid, "started": _process_start_time(pid) or "", "place": _pid_namespace(), "host": host}


def has_live_writer(fd: int, folder: str) -> bool:
    """True if the file's header names a process that may still add to it."""
    try:
        writer = json.loads(os.pread(fd, HEADER_BYTES, 0).split(b"\n", 2)[1])["writer"]
        pid, start_time, namespace = int(writer["pid"]), str(writer["started"]), writer["place"]
        host = os.path.basename(writer.get("host", ""))
    except (ValueError, LookupError, TypeError, OverflowError):
        return False
    status = os.fstat(fd)
    tail_size = len(_NODE_CLOSED_RECORD_END)
    if not host and os.pread(fd, tail_size, max(0, status.st_size - tail_size)) == _NODE_CLOSED_RECORD_END:
        return False
    is_visible = namespace == _pid_namespace()  # otherwise its process id means nothing here
    if is_visible and start_time:
        return _process_start_time(pid) == start_time
    if is_visible and not _process_exists(pid):
        return False
    if host:
        return _is_locked_by_writer(os.path.join(folder, host))
    # A live Node process renews the file's modification time.
    return is_visible or time.time() - status.st_mtime < WRITER_SILENCE_SECONDS


def _is_locked_by_writer(path: str) -> bool:
    """True if a file has a shared lock. An exclusive one is a reader's, which means that it has no writer."""
    with suppress(FileNotFoundError, BlockingIOError), open(path, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@cache
def _pid_namespace() -> str:
    """Name the scope in which process ids are unique: one boot of one container, or else one machine."""
    with suppress_own(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return f"{file.read(8)} {os.readlink('/proc/self/ns/pid')}"
    return os.uname().nodename[:40]


def _process_start_time(pid: int) -> str | None:
    """Return the start time that tells a process from a later one with its id, or None if it has ended."""
    with suppress_own(OSError, IndexError), open(f"/proc/{pid}/stat", encoding="latin-1") as file:
        fields = file.read().rpartition(")")[2].split()  # those after the command, which may hold spaces
        return None if fields[0] == "Z" else fields[19]  # Z is the state of a zombie
    return None


def _process_exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, PermissionError)
    return True
