"""Writes private files atomically, and takes file locks that are released when their process ends."""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from ..errors import AgentReplayError

PARTIAL = ".partial"
"""The suffix of a file that is still being written."""


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """Yield a temporary file that durably replaces `path` when the block ends without an error.

    Only one writer at a time may use a path, because the temporary name is fixed.
    """
    make_private_folder(os.path.dirname(path))
    try:
        with open(os.open(path + PARTIAL, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            yield file
        _move_into_place(path + PARTIAL, path)
    finally:
        remove(path + PARTIAL)


def _move_into_place(finished: str, path: str) -> None:
    """Rename a finished file durably, so that a power cut leaves either the old file or the new one."""
    _sync_path(finished)
    os.replace(finished, path)
    _sync_path(os.path.dirname(path))


def remove(path: str) -> None:
    """Delete a file, if it exists."""
    with suppress(FileNotFoundError):
        os.unlink(path)


def read_if_exists(path: str) -> bytes | None:
    """Return the bytes of a file, or None if it does not exist."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return None


@contextmanager
def locked(path: str, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """Hold a lock file for the block. Yields False if someone else holds it and `wait` is False."""
    make_private_folder(os.path.dirname(path))
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
            held = True
        except BlockingIOError:
            held = False
        yield held
    finally:
        os.close(fd)


def _sync_path(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        sync(fd)
    finally:
        os.close(fd)


def save_file(path: str, chunks: Iterable[bytes]) -> int:
    """Write a file at a path that the user chose, and return its size.

    Like the store, it is readable by its owner only. A failure leaves any earlier file as it was.
    """
    import tempfile  # slow to import, and a recorded process never needs it

    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device is not replaced
            with open(path, "wb") as stream:
                return sum(map(stream.write, chunks))
        target = os.path.realpath(path)
        fd, partial = tempfile.mkstemp(PARTIAL, ".", os.path.dirname(target))
        try:
            with open(fd, "wb") as file:
                size = sum(map(file.write, chunks))
            _move_into_place(partial, target)
            return size
        finally:
            remove(partial)
    except OSError as error:
        raise AgentReplayError(f"{path} cannot be written ({error.strerror}). Choose another path.") from None


def make_private_folder(path: str) -> None:
    """Create a folder and its missing parents, each open to its owner only."""
    if not os.path.isdir(path):
        if (parent := os.path.dirname(path)) not in (path, ""):
            make_private_folder(parent)
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)


def sync(fd: int) -> None:
    """Flush a file to the disk. macOS needs `F_FULLFSYNC`, as its `fsync` stops at the drive's cache."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        with suppress(OSError):  # not every file system has it
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
    os.fsync(fd)
