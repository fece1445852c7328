"""The spool: append-only files of span records that survive `kill -9`.

Each record is one `os.write`, so processes of one run share a file. Writers hold a shared lock for
as long as they live; a reader that gets the exclusive lock knows that the file is final.
`docs/store-format.md` specifies the records.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

from ... import config
from ...errors import AgentReplayError
from .. import attributes as names
from ..files import make_private_folder
from .lines import LineCodec
from .node_writers import has_named_writer

SUFFIX = ".jsonl"
REPLAY_SUFFIX = ".replay.jsonl"
_TENTATIVE = ".tentative"
_DISCARDED = "discarded"
_clock = time.time_ns


def folder(home: str) -> str:
    return os.path.join(home, "spool")


def path_for(home: str, trace_id: str, *, replay: bool = False) -> str:
    return os.path.join(folder(home), trace_id + (REPLAY_SUFFIX if replay else SUFFIX))


def counts_path(home: str) -> str:
    """A file of many traces: those that stand for runs which were not kept."""
    return path_for(home, _DISCARDED)


def holds_counts(path: str) -> bool:
    """Python's processes share one such file, and each Node process has its own."""
    return os.path.basename(path).startswith(_DISCARDED)


@cache
def is_shipping() -> bool:
    """Whether what this process records is meant for a collector. It is settled when recording starts."""
    return bool(config.server())


class SpoolWriter:
    """Appends records to one file, which it opens on first use. Any method may raise `OSError`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._fd = -1
        self._identity = (0, 0)

    def write(self, record: dict[str, Any]) -> None:
        if not self._is_open():
            self._open()
        self._append(self._lines.line(record))

    def mark_tentative(self) -> None:
        """Keep readers away until the run ends, because it may yet be discarded."""
        self._prepare()
        os.close(os.open(self.path + _TENTATIVE, os.O_WRONLY | os.O_CREAT, 0o600))

    def keep(self) -> None:
        keep(self.path)

    def erase(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.path)
        self.keep()
        self.close()

    def discard(self, trace_id: str, span_id: str, agent: str, start_ns: int, end_ns: int) -> None:
        """Erase the run, and leave a span that holds no content but lets it be counted."""
        self.erase()
        attributes = {
            names.KIND: "run",
            names.FORMAT: names.VERSION,
            names.DISCARDED: True,
            "gen_ai.agent.name": agent,
        }
        record = {"trace": trace_id, "span": span_id, "name": "discarded", "attributes": attributes}
        counts = SpoolWriter(os.path.join(os.path.dirname(self.path), _DISCARDED + SUFFIX))
        try:
            counts.write(record | {"start": start_ns, "end": end_ns})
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
        try:
            self._lines = LineCodec(self.path, create=True)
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
            os.close(fd)  # a reader took the file in while we waited
        self._fd, self._identity = fd, (status.st_dev, status.st_ino)
        shipped = {"ship": _new_name()} if is_shipping() else {}
        self._append(self._lines.header(**shipped))

    def _append(self, record: bytes) -> None:
        # The leading newline ends whatever a torn write left behind.
        line = b"\n" + record + b"\n"
        if os.write(self._fd, line) != len(line):
            raise OSError("the disk took only part of a record")


def _new_name() -> str:
    """Tells a file from an earlier one at the same path. The hooks must not see this as the agent's read."""
    return f"{_clock():x}-{os.getpid():x}"


def shipping_name(path: str) -> str | None:
    """The name that a file is shipped under. None if it was not recorded for a collector, or is gone."""
    with suppress(OSError, ValueError, LookupError, TypeError), open(path, "rb") as file:
        return str(json.loads(file.read(256).split(b"\n", 2)[1])["ship"])
    return None


def keep(path: str) -> None:
    """Make a tentative run permanent."""
    with suppress(FileNotFoundError):
        os.unlink(path + _TENTATIVE)


def is_tentative(path: str) -> bool:
    return os.path.exists(path + _TENTATIVE)


def waiting(home: str) -> list[str]:
    """The paths of all spool files."""
    try:
        return sorted(entry.path for entry in os.scandir(folder(home)) if entry.name.endswith(SUFFIX))
    except (FileNotFoundError, NotADirectoryError):
        return []


class SpoolFile(NamedTuple):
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
    """Hold a spool file. One that is not live cannot grow until the block ends.

    Gives None if the file is gone, or is a live run that may yet be discarded. Readers must take
    turns, since one's hold looks like a writer to another.
    """
    try:
        fd = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        yield None
        return
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            live = has_named_writer(fd)
        except BlockingIOError:
            live = True
        status = os.fstat(fd)
        hidden = not status.st_nlink or (live and is_tentative(path))
        yield None if hidden else SpoolFile(path, status.st_size, live)
    finally:
        os.close(fd)
