"""The spool: append-only files of span records that survive `kill -9`.

Each record is one `os.write`, so the processes of one run can share a file. Writers hold a shared lock for
as long as they live, so a reader that gets the exclusive lock knows that the file is final. Node has no
`flock`: a file that it creates names the writing process in its header, and ends with a record that says it
is closed. `docs/store-format.md` specifies the records.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple

from ... import config
from ...config.limits import WRITER_SILENCE_SECONDS
from ...errors import AgentReplayError
from .. import attributes as names
from ..attributes import DataKind
from ..files import make_private_folder
from .lines import LineCodec, SpanRecord, SpoolRecord

SUFFIX = ".jsonl"
REPLAY_SUFFIX = ".replay.jsonl"
_TENTATIVE_SUFFIX = ".tentative"  # of an empty file that marks a run which may yet be discarded
_COUNTS_NAME = "discarded"
_HEADER_BYTES = 256
_NODE_CLOSED_RECORD_END = b',"closed":true}\n'
_real_time_ns = time.time_ns  # bound before any hook, so that it is not recorded as a read by the agent


def folder(home: str) -> str:
    return os.path.join(home, "spool")


def path_for(home: str, trace_id: str, *, replay: bool = False) -> str:
    """Return the path of a trace's spool file."""
    return os.path.join(folder(home), trace_id + (REPLAY_SUFFIX if replay else SUFFIX))


def counts_path(home: str) -> str:
    """Return the path of the counts file, which has a placeholder trace for each run that was not kept."""
    return path_for(home, _COUNTS_NAME)


def holds_counts(path: str) -> bool:
    """True for a counts file. Python's processes share one, and each Node process has its own."""
    return os.path.basename(path).startswith(_COUNTS_NAME)


@cache
def is_shipping() -> bool:
    """True if what this process records is meant for a collector.

    The first call, when recording starts, fixes the answer.
    """
    return bool(config.server())


class SpoolWriter:
    """Appends records to one file, which it opens on first use. Any method may raise `OSError`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._fd = -1
        self._identity = (0, 0)  # the device and inode of the open file

    def write(self, record: SpoolRecord) -> None:
        if not self._is_open():
            self._open()
        self._append(self._codec.line(record))

    def mark_tentative(self) -> None:
        """Hide the run from readers until it ends, because it may yet be discarded."""
        self._prepare()
        os.close(os.open(self.path + _TENTATIVE_SUFFIX, os.O_WRONLY | os.O_CREAT, 0o600))

    def keep(self) -> None:
        """Make a tentative run permanent."""
        keep(self.path)

    def erase(self) -> None:
        """Delete the file and its tentative mark, and close it."""
        with suppress(FileNotFoundError):
            os.unlink(self.path)
        self.keep()
        self.close()

    def discard(self, trace_id: str, span_id: str, agent: str, start_ns: int, end_ns: int) -> None:
        """Erase the run, and write a span without content to the counts file so that it is still counted."""
        self.erase()
        placeholder: SpanRecord = {
            "trace": trace_id,
            "span": span_id,
            "name": "discarded",
            "attributes": {
                names.KIND: DataKind.RUN,
                names.FORMAT: names.VERSION,
                names.DISCARDED: True,
                "gen_ai.agent.name": agent,
            },
            "start": start_ns,
            "end": end_ns,
        }
        counts = SpoolWriter(os.path.join(os.path.dirname(self.path), _COUNTS_NAME + SUFFIX))
        try:
            counts.write(placeholder)
        finally:
            counts.close()

    def close(self) -> None:
        if self._is_open():
            os.close(self._fd)
        self._fd = -1

    def _is_open(self) -> bool:
        # An agent that closes every descriptor may have given our number to a file of its own.
        try:
            status = os.fstat(self._fd)
        except OSError:
            return False
        return (status.st_dev, status.st_ino) == self._identity

    def _prepare(self) -> None:
        """Check the store's key, and create the spool's folder."""
        try:
            self._codec = LineCodec(self.path, create=True)
        except AgentReplayError as error:
            raise OSError(str(error)) from None
        make_private_folder(os.path.dirname(self.path))

    def _open(self) -> None:
        self._prepare()
        while True:
            fd = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                fcntl.flock(fd, fcntl.LOCK_SH)
                status = os.fstat(fd)
            except OSError:
                os.close(fd)
                raise
            if status.st_nlink:
                break
            os.close(fd)  # a reader stored and deleted the file while we waited for the lock
        self._fd, self._identity = fd, (status.st_dev, status.st_ino)
        self._append(self._codec.header(ship=_new_shipping_name() if is_shipping() else None))

    def _append(self, record: bytes) -> None:
        # The leading newline ends any partial line that an interrupted write left behind.
        line = b"\n" + record + b"\n"
        if os.write(self._fd, line) != len(line):
            raise OSError("the disk took only part of a record")


def _new_shipping_name() -> str:
    """Return a name that tells this file from an earlier one at the same path."""
    return f"{_real_time_ns():x}-{os.getpid():x}"


def shipping_name(path: str) -> str | None:
    """Return the name that a file is shipped under, or None if it is gone or not meant for a collector."""
    with suppress(OSError, ValueError, LookupError, TypeError), open(path, "rb") as file:
        return str(json.loads(file.read(_HEADER_BYTES).split(b"\n", 2)[1])["ship"])
    return None


def keep(path: str) -> None:
    """Make a tentative run permanent."""
    with suppress(FileNotFoundError):
        os.unlink(path + _TENTATIVE_SUFFIX)


def is_tentative(path: str) -> bool:
    """True if the run in this file may yet be discarded."""
    return os.path.exists(path + _TENTATIVE_SUFFIX)


def list_files(home: str) -> list[str]:
    """Return the paths of all spool files, sorted."""
    try:
        return sorted(entry.path for entry in os.scandir(folder(home)) if entry.name.endswith(SUFFIX))
    except (FileNotFoundError, NotADirectoryError):
        return []


class SpoolFile(NamedTuple):
    """A spool file as it was when a reader claimed it."""

    path: str
    size: int
    live: bool  # a writer still has it open

    def remove(self) -> None:
        """Delete a final file, once its spans are safe elsewhere."""
        with suppress(FileNotFoundError):
            os.unlink(self.path)
        keep(self.path)


@contextmanager
def claim(path: str) -> Iterator[SpoolFile | None]:
    """Lock a spool file for reading. Unless it is live, it cannot grow until the block ends.

    Yields None if the file is gone, or holds a live run that may yet be discarded. Readers must take turns,
    because the lock of one reader looks like a writer to another.
    """
    try:
        fd = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        yield None
        return
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            live = _has_live_node_writer(fd)
        except BlockingIOError:
            live = True
        status = os.fstat(fd)
        hidden = not status.st_nlink or (live and is_tentative(path))
        yield None if hidden else SpoolFile(path, status.st_size, live)
    finally:
        os.close(fd)


def _has_live_node_writer(fd: int) -> bool:
    """True if the file's header names a Node process that may still add to it."""
    try:
        writer = json.loads(os.pread(fd, _HEADER_BYTES, 0).split(b"\n", 2)[1])["writer"]
        pid, start_time, namespace = int(writer["pid"]), writer["started"], writer["place"]
    except (ValueError, LookupError, TypeError, OverflowError):
        return False
    status = os.fstat(fd)
    tail_size = len(_NODE_CLOSED_RECORD_END)
    if os.pread(fd, tail_size, max(0, status.st_size - tail_size)) == _NODE_CLOSED_RECORD_END:
        return False
    if namespace != _pid_namespace():
        # Its process id means nothing here, but a live writer renews the file's modification time.
        return time.time() - status.st_mtime < WRITER_SILENCE_SECONDS
    return _process_start_time(pid) == start_time if start_time else _process_exists(pid)


@cache
def _pid_namespace() -> str:
    """Name the scope in which process ids are unique: one boot of one container, or else one machine."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return f"{file.read(8)} {os.readlink('/proc/self/ns/pid')}"
    return os.uname().nodename[:40]


def _process_start_time(pid: int) -> str | None:
    """Return the start time that tells a process from a later one with its id, or None if it has ended."""
    with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", encoding="latin-1") as file:
        fields = file.read().rpartition(")")[2].split()  # those after the command, which may hold spaces
        return None if fields[0] == "Z" else fields[19]  # Z is the state of a zombie
    return None


def _process_exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, PermissionError)
    return True
