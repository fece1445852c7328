"""Records the open files that a process is given in place of pipes, such as a file for its output."""

import os
import stat
from typing import Any

from ...config.limits import BODY_BYTES
from ...wire.own_errors import suppress_own
from .pace import PIPES


class RedirectedFiles:
    """The regular files behind a process's standard streams. Create it before the process starts.

    A file that is open only for writing is left to the file hooks.
    """

    def __init__(self, options: dict[str, Any]) -> None:
        self._input: dict[str, bytes] = {}
        self._outputs: dict[str, tuple[_DuplicateDescriptor, int]] = {}  # with where the output starts
        seen = set()
        for name in PIPES:
            with suppress_own(OSError, ValueError):
                fd = descriptor(options.get(name))
                if fd > 2 and fd not in seen and stat.S_ISREG(os.fstat(fd).st_mode):
                    seen.add(fd)
                    self._track(name, fd)

    def _track(self, name: str, fd: int) -> None:
        start = os.lseek(fd, 0, os.SEEK_CUR)
        if name == "stdin":
            self._input[name] = _read(fd, start)
        else:
            os.pread(fd, 0, 0)  # raises if the file is not open for reading
            self._outputs[name] = _DuplicateDescriptor(fd), start

    def contents(self) -> dict[str, bytes]:
        """Return, by stream name, what the process was given and what it wrote. Call it once, at the end."""
        outputs, self._outputs = self._outputs, {}
        return self._input | {name: _read(copy.fd, start) for name, (copy, start) in outputs.items()}


class _DuplicateDescriptor:
    """A duplicate of a descriptor, since the agent may close its own before the output is read."""

    fd = -1

    def __init__(self, fd: int) -> None:
        self.fd = os.dup(fd)

    def __del__(self, close: Any = os.close) -> None:  # bound early, as `os` may be gone at shutdown
        if self.fd >= 0:
            close(self.fd)


def descriptor(stream: Any) -> int:
    """Return the descriptor of a `Popen` stream argument. It is negative for a pipe, `DEVNULL` or None."""
    if isinstance(stream, int):
        return stream
    with suppress_own(AttributeError, OSError, ValueError):
        return int(stream.fileno())
    return -1


def _read(fd: int, start: int) -> bytes:
    return os.pread(fd, min(max(os.fstat(fd).st_size - start, 0), BODY_BYTES + 1), start)
