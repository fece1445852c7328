"""Writes the spool files of any number of concurrent runs through one descriptor.

The descriptor is reserved when recording starts, so an app that has used up all the others is still recorded.
Callers must hold one lock around every call into this module.
"""

import errno
import fcntl
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import ClassVar, NamedTuple

from ...config.limits import HELD_BYTES
from ..own_errors import raise_if_thrown_in, suppress_own
from . import Descriptor, SpoolWriter, liveness
from .lines import LineCodec, SpoolRecord

_NO_DESCRIPTOR = (errno.EMFILE, errno.ENFILE)
_MAX_WAITING_RECORDS = HELD_BYTES // 1024
# The member of a header that names its writer, and a name of the same length that replaces it at the end.
_WRITER, _FORMER_WRITER = b'"writer":', b'"former":'
_SETTLED_NS = 2 * 10**9  # a later change to a folder this old gets another time, on any file system
_real_stat, _real_time_ns = os.stat, time.time_ns  # bound before any hook


class _CheckedStore(NamedTuple):
    """A store whose key has been checked, and which has a spool folder.

    Both stay true while its own folder gains and loses no entry, which would change its time.
    """

    version: tuple[str, int, int]  # the folder's path, inode and time of change
    codec: LineCodec


class _Slot:
    """The one descriptor, and the operations that wait for it.

    One waits if a finalizer or a signal handler has interrupted another, or if a thread of the app took the
    process's last descriptor in the moment that ours was closed.
    """

    def __init__(self) -> None:
        self.file = Descriptor()  # of the last spool file that was written, or else of the null device
        self.user: SharedWriter | None = None
        self.waiting: deque[tuple[SharedWriter, Callable[[], None]]] = deque()
        self.is_busy = False

    def vacate(self) -> None:
        self.user = None
        self.file.close()

    def run_waiting(self) -> None:
        if self.is_busy:
            return
        try:
            self.is_busy = True
            while self.waiting:
                writer, operation = self.waiting.popleft()
                try:
                    operation()
                except OSError as error:
                    if error.errno in _NO_DESCRIPTOR:
                        self.waiting.appendleft((writer, operation))
                        return
                    writer.error = error
        finally:
            self.is_busy = False
            if self.file.fd < 0:
                with suppress_own(OSError):
                    self.file = Descriptor(os.open(os.devnull, os.O_RDONLY))


_slot = _Slot()
reserve_descriptor = write_waiting = _slot.run_waiting


@contextmanager
def spare_descriptor() -> Iterator[None]:
    """Free the reserved descriptor for a block that opens one file at a time."""
    if not _slot.is_busy:
        _slot.vacate()
    try:
        yield
    finally:
        _slot.run_waiting()


class SharedWriter(SpoolWriter):
    """Appends records to the file of one request or job, without keeping it open."""

    _checked: ClassVar[_CheckedStore | None] = None

    def __init__(self, path: str, host_path: str) -> None:
        super().__init__(path)
        self.error: OSError | None = None  # of an operation that has failed since the last call
        self._host, self._pid = os.path.basename(host_path), os.getpid()
        self._mark_at: int | None = None  # the offset of `_WRITER`, while the header names this process
        self._is_closed = self._is_erased = self._is_tentative = False

    def write(self, *records: SpoolRecord) -> None:
        if len(_slot.waiting) > _MAX_WAITING_RECORDS:
            _slot.run_waiting()
            if _slot.waiting:
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        if not self._is_erased:
            self._run(partial(self._write, records))

    def mark_tentative(self) -> None:
        if not self._is_tentative:
            self._is_tentative = True
            self._run(_slot.vacate, super().mark_tentative)

    def keep(self) -> None:
        if self._is_tentative:
            self._is_tentative = False
            self._run(super().keep)

    def erase(self) -> None:
        """Delete the file. Later records are ignored."""
        self._is_erased = True
        self._run(self._erase)

    def close(self) -> None:
        self._run(self._close)

    def lock_for_fork(self) -> None:
        """Lock the file through a descriptor that a child inherits, since the child may outlive the run."""
        if self._mark_at is not None:
            self._run(self._reopen, lambda: fcntl.flock(_slot.file.fd, fcntl.LOCK_SH))

    def _prepare(self) -> None:
        """Skip the checks that an earlier run has made, if the store has not changed since."""
        home = self.path.rsplit(os.sep, 2)[0]
        try:
            status = _real_stat(home)
        except OSError as error:
            raise_if_thrown_in(error)
            super()._prepare()
            return
        version, checked = (home, status.st_ino, status.st_mtime_ns), self._checked
        if checked and checked.version == version:
            self._codec = checked.codec.for_sibling(self.path)
            return
        is_settled = _real_time_ns() - status.st_mtime_ns > _SETTLED_NS
        super()._prepare()
        SharedWriter._checked = _CheckedStore(version, self._codec) if is_settled else None

    def _count(self, placeholder: SpoolRecord) -> None:
        self._run(_slot.vacate, partial(super()._count, placeholder))

    def _run(self, *operations: Callable[[], None]) -> None:
        for operation in operations:
            _slot.waiting.append((self, operation))
        _slot.run_waiting()
        if error := self.error:
            self.error = None
            raise error

    def _write(self, records: tuple[SpoolRecord, ...]) -> None:
        if self._file.is_open():  # inherited from the parent process
            self._append(self._file, records)
        elif self._is_closed or self._pid != os.getpid():
            # The header does not speak for this writer, so it holds the lock for the one record.
            _slot.vacate()
            file = self._open()
            try:
                self._append(file, records)
            finally:
                file.close()
        elif self._mark_at is None:
            _slot.vacate()
            writer = liveness.describe_writer(self._pid, self._host)
            _slot.file, _slot.user = self._open(writer), self
            self._mark_at = self._header.index(_WRITER)
            self._append(_slot.file, records)
        else:
            with suppress(FileNotFoundError):  # the run has been erased from the store
                self._reopen()
                self._append(_slot.file, records)

    def _reopen(self) -> None:
        if _slot.user is not self or not _slot.file.is_open():
            _slot.vacate()
            _slot.file, _slot.user = Descriptor(os.open(self.path, os.O_WRONLY | os.O_APPEND)), self

    def _close(self) -> None:
        """Take this process's name out of the header. A last record would not do, as others append too."""
        self._file.close()
        if self._mark_at is not None and self._pid == os.getpid():
            _slot.vacate()
            with suppress(FileNotFoundError):
                _slot.file = Descriptor(os.open(self.path, os.O_WRONLY))
                os.pwrite(_slot.file.fd, _FORMER_WRITER, self._mark_at)
        self._mark_at, self._is_closed = None, True

    def _erase(self) -> None:
        self._mark_at = None
        if _slot.user is self:
            _slot.vacate()
        super().erase()


def after_fork_in_parent() -> None:
    """Leave the lock of `lock_for_fork` to the child alone."""
    if _slot.user is not None:
        with spare_descriptor():
            pass


def after_fork_in_child(writer: SpoolWriter | None) -> None:
    """Keep only the file of the run that forked, if any, and drop what the parent has yet to write."""
    _slot.waiting.clear()
    _slot.is_busy = False
    if _slot.user is not None and _slot.user is writer:
        _slot.user._file, _slot.file = _slot.file, Descriptor()
    with spare_descriptor():
        pass
