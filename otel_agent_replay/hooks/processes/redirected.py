"""Open files that a process is given in place of pipes, such as a temporary file for its output."""

import os
import stat
from contextlib import suppress
from typing import Any

from ...config.limits import BODY_BYTES
from .pace import PIPES


class RedirectedFiles:
    """Make it before the process starts. A file open only for writing is left to the file hooks."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._input: dict[str, bytes] = {}
        self._outputs: dict[str, tuple[Any, int]] = {}
        seen = set()
        for name in PIPES:
            with suppress(OSError, ValueError):
                fd = descriptor(options.get(name))
                if fd > 2 and fd not in seen and stat.S_ISREG(os.fstat(fd).st_mode):
                    seen.add(fd)
                    self._note(name, fd)

    def _note(self, name: str, fd: int) -> None:
        start = os.lseek(fd, 0, os.SEEK_CUR)
        if name == "stdin":
            self._input[name] = _read(fd, start)
        else:
            os.pread(fd, 0, 0)
            self._outputs[name] = _Copy(fd), start

    def contents(self) -> dict[str, bytes]:
        outputs, self._outputs = self._outputs, {}
        return self._input | {name: _read(copy.fd, start) for name, (copy, start) in outputs.items()}


class _Copy:
    """A descriptor of our own, since the agent may close its one first."""

    fd = -1

    def __init__(self, fd: int) -> None:
        self.fd = os.dup(fd)

    def __del__(self, close: Any = os.close) -> None:
        if self.fd >= 0:
            close(self.fd)


def descriptor(stream: Any) -> int:
    """Negative for a pipe, for the null device, and for a stream that is inherited."""
    if isinstance(stream, int):
        return stream
    with suppress(AttributeError, OSError, ValueError):
        return int(stream.fileno())
    return -1


def _read(fd: int, start: int) -> bytes:
    return os.pread(fd, min(max(os.fstat(fd).st_size - start, 0), BODY_BYTES + 1), start)
