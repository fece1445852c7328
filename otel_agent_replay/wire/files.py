"""Private files that appear whole or not at all, and locks that die with their process."""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from ..errors import AgentReplayError

PARTIAL = ".partial"


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """Write a file durably under another name, then move it into place. One writer a path."""
    make_private_folder(os.path.dirname(path))
    try:
        with open(os.open(path + PARTIAL, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            yield file
        install(path + PARTIAL, path)
    finally:
        remove(path + PARTIAL)


def install(finished: str, path: str) -> None:
    """Move a finished file into place, so that a power cut leaves the old one or the new."""
    _sync(finished)
    os.replace(finished, path)
    _sync(os.path.dirname(path))


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def content(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return None


@contextmanager
def locked(path: str, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """Hold a lock file. Gives False if it is taken and `wait` is off."""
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


def _sync(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        sync(fd)
    finally:
        os.close(fd)


def save_file(path: str, content: Iterable[bytes]) -> int:
    """The file is private, like the store, and a failure leaves any earlier one as it was. Gives its size."""
    import tempfile  # slow to import, and a recorded process never needs it

    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device is not replaced
            with open(path, "wb") as stream:
                return sum(map(stream.write, content))
        target = os.path.realpath(path)
        fd, partial = tempfile.mkstemp(PARTIAL, ".", os.path.dirname(target))
        try:
            with open(fd, "wb") as file:
                size = sum(map(file.write, content))
            install(partial, target)
            return size
        finally:
            remove(partial)
    except OSError as error:
        raise AgentReplayError(f"{path} cannot be written ({error.strerror}). Choose another path.") from None


def make_private_folder(path: str) -> None:
    """Create a folder and its missing parents."""
    if not os.path.isdir(path):
        if (parent := os.path.dirname(path)) not in (path, ""):
            make_private_folder(parent)
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)


def sync(fd: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's own cache."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        with suppress(OSError):  # not every file system has it
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
    os.fsync(fd)
