"""The spool: append-only files of span records that survive `kill -9`.

Each record is one `os.write`, so the processes of one run can share a file. Writers hold a shared lock for
as long as they live, or else name themselves in the file's header (see `liveness`). So a reader can tell when
a file is final. `docs/internals/store-format.md` specifies the records.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from ... import config
from ...errors import AgentReplayError
from .. import attributes as names
from ..attributes import DataKind
from ..files import make_private_folder, remove
from ..own_errors import raise_if_thrown_in, suppress_own
from .lines import HEADER_BYTES, LineCodec, SpanRecord, SpoolRecord, WriterProcess
from .liveness import has_live_writer

SUFFIX = ".jsonl"
REPLAY_SUFFIX = ".replay.jsonl"
_TENTATIVE_SUFFIX = ".tentative"  # of an empty file that marks a run which may yet be discarded
_COUNTS_NAME = "discarded"
_real_time_ns = time.time_ns  # bound before any hook, so that it is not recorded as a read by the agent
_real_write = os.write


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


class Descriptor:
    """An open file of ours. An agent that closes every descriptor may give its number to another file."""

    def __init__(self, fd: int = -1) -> None:
        self.fd = fd
        self.status = os.fstat(fd) if fd >= 0 else None

    def is_open(self) -> bool:
        if self.fd < 0 or self.status is None:
            return False
        try:
            status = os.fstat(self.fd)
        except OSError as error:
            raise_if_thrown_in(error)
            return False
        return status.st_ino == self.status.st_ino and status.st_dev == self.status.st_dev

    def close(self) -> None:
        fd, self.fd = self.fd if self.is_open() else -1, -1
        if fd >= 0:
            os.close(fd)


class SpoolWriter:
    """Appends records to one file, which it opens on first use. Any method may raise `OSError`."""

    def __init__(self, path: str, *, is_local: bool = False) -> None:
        """A new file that `is_local` is never sent to a collector."""
        self.path, self._is_local = path, is_local
        self._file = Descriptor()
        self._has_spills = False

    def write(self, *records: SpoolRecord) -> None:
        if not self._file.is_open():
            self._file = self._open()
        self._append(self._file, records)

    def mark_tentative(self) -> None:
        """Hide the run from readers until it ends, because it may yet be discarded."""
        self._prepare()
        os.close(os.open(self.path + _TENTATIVE_SUFFIX, os.O_WRONLY | os.O_CREAT, 0o600))

    def keep(self) -> None:
        """Make a tentative run permanent."""
        keep(self.path)

    def erase(self) -> None:
        """Delete the file and its tentative mark, and close it."""
        remove(self.path)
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
        self._count(placeholder)

    def close(self) -> None:
        self._file.close()

    def _count(self, placeholder: SpoolRecord) -> None:
        counts = SpoolWriter(os.path.join(os.path.dirname(self.path), _COUNTS_NAME + SUFFIX))
        try:
            counts.write(placeholder)
        finally:
            counts.close()

    def _prepare(self) -> None:
        """Check the store's key, and create the spool's folder."""
        try:
            self._codec = LineCodec(self.path, create=True)
        except AgentReplayError as error:
            raise OSError(str(error)) from None
        make_private_folder(os.path.dirname(self.path))

    def _open(self, writer: WriterProcess | None = None) -> Descriptor:
        """Open and lock the file, and write a header, which names the `writer` if one is given."""
        self._prepare()
        ship = _new_shipping_name() if is_shipping() and not self._is_local else None
        self._header, self._has_spills = _framed(self._codec.header(ship=ship, writer=writer)), False
        while True:
            fd = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                fcntl.flock(fd, fcntl.LOCK_SH)
                file = Descriptor(fd)
                if file.status and file.status.st_nlink:
                    _write_whole(fd, self._header)
                    return file
            except OSError:
                os.close(fd)
                raise
            os.close(fd)  # a reader stored and deleted the file while we waited for the lock

    def _append(self, file: Descriptor, records: tuple[SpoolRecord, ...]) -> None:
        lines = []
        for record in records:
            if "spill" in record and not self._has_spills:
                # An older release refuses the file at this header, and does not take what follows for damage.
                _write_whole(file.fd, _framed(self._codec.header(has_spills=True)))
                self._has_spills = True
            lines.append(_framed(self._codec.line(record)))
        _write_whole(file.fd, b"".join(lines))


def _framed(line: bytes) -> bytes:
    # The leading newline ends any partial line that an interrupted write left behind.
    return b"\n%b\n" % line


def _write_whole(fd: int, data: bytes) -> None:
    if _real_write(fd, data) != len(data):
        raise OSError("the disk took only part of a record")


def _new_shipping_name() -> str:
    """Return a name that tells this file from an earlier one at the same path."""
    return f"{_real_time_ns():x}-{os.getpid():x}"


def shipping_name(path: str) -> str | None:
    """Return the name that a file is shipped under, or None if it is gone or not meant for a collector."""
    with suppress_own(OSError, ValueError, LookupError, TypeError), open(path, "rb") as file:
        return str(json.loads(file.read(HEADER_BYTES).split(b"\n", 2)[1])["ship"])
    return None


def keep(path: str) -> None:
    """Make a tentative run permanent."""
    remove(path + _TENTATIVE_SUFFIX)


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
    live: bool  # a writer may still add to it

    def remove(self) -> None:
        """Delete a final file, once its spans are safe elsewhere."""
        remove(self.path)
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
            if live := has_live_writer(fd, os.path.dirname(path)):
                fcntl.flock(fd, fcntl.LOCK_UN)  # a child process that joins the run must not wait for us
        except BlockingIOError:
            live = True
        status = os.fstat(fd)
        hidden = not status.st_nlink or (live and is_tentative(path))
        yield None if hidden else SpoolFile(path, status.st_size, live)
    finally:
        os.close(fd)
