"""Starts the process that ships the spool, and waits a little for it.

It is a process of its own so that the exporter's imports, logs, threads and requests are not the agent's,
and so that it can send what a killed agent left.
"""

import json
import os
import select
import socket
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

from ..config import limits
from ..wire import encryption, spool
from . import address

_NOT_INHERITED = ("OTEL_", "AGENT_REPLAY_SESSION", "PYTHONINSPECT")
_MAIN = "import sys; sys.path[:] = sys.argv[3:]; from otel_agent_replay.shipper.process import main; main()"


@dataclass(slots=True)
class FlushResult:
    problem: str | None = None  # why something is still waiting
    dropped: list[str] = field(default_factory=list)  # ids of runs that did not fit in the spool

    def dropped_sentence(self) -> str | None:
        if not self.dropped:
            return None
        more = f" and {len(self.dropped) - 5:,} more" if len(self.dropped) > 5 else ""
        return (
            f"The spool outgrew {limits.SPOOL_BYTES // limits.MIB} MiB while the collector took nothing, so "
            f"the oldest runs were dropped: {', '.join(self.dropped[:5])}{more}."
        )


class Shipper:
    """Ships until every process that holds this has ended. No method raises."""

    def __init__(self, home: str) -> None:
        self._home = home
        # As they are now, since the agent may change either.
        self._environment = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        self._environment |= address.pinned()
        self._environment |= encryption.pinned()
        # The agent's own folders come last, so that its `requests.py` or `select.py` hides nothing.
        installed = (sys.prefix, sys.base_prefix)
        self._path = sorted(
            map(os.path.abspath, sys.path),
            key=lambda entry: not entry.startswith(installed) or entry == os.getcwd(),
        )
        self._path.append(os.path.abspath(os.path.join(__file__, *[os.pardir] * 3)))
        self._fd, self._identity = -1, (0, 0)
        with suppress(OSError):
            self._start()

    def flush(self, seconds: float | None = None) -> FlushResult:
        """Have everything sent now, and wait at most so long for that."""
        seconds = limits.FLUSH_SECONDS if seconds is None else seconds
        try:
            if not self._is_running():
                self._start()
            deadline, answer, waiting = monotonic() + seconds, b"", select.poll()
            os.write(self._fd, b"\n")
            waiting.register(self._fd, select.POLLIN)
            while not answer.endswith(b"\n"):
                if not waiting.poll(max(0, deadline - monotonic()) * 1000):
                    return FlushResult(f"the collector did not take it within {seconds:g} seconds")
                if not (more := os.read(self._fd, 65536)):
                    return FlushResult("the process that sends it has stopped")
                answer += more
            return FlushResult(**json.loads(answer))
        except (OSError, ValueError) as error:
            return FlushResult(f"the process that sends it cannot be used ({error})")
        except KeyboardInterrupt:
            return FlushResult("the wait was interrupted")

    def close(self) -> None:
        if self._is_ours():
            os.close(self._fd)

    def _is_ours(self) -> bool:
        # An agent that closes every descriptor may have given our number to a file of its own.
        try:
            status = os.fstat(self._fd)
        except OSError:
            return False
        return (status.st_dev, status.st_ino) == self._identity

    def _is_running(self) -> bool:
        """It says nothing unasked, so anything to read means that it has gone."""
        if not self._is_ours():
            return False
        waiting = select.poll()
        waiting.register(self._fd, select.POLLIN)
        return not waiting.poll(0)

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.setblocking(True)
            theirs.setblocking(True)
            python = _python()
            pid = os.posix_spawn(
                python,
                [python, "-S", "-P", "-c", _DETACH + _MAIN, "agent-replay-shipper", self._home, *self._path],
                self._environment,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
                    (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                    (os.POSIX_SPAWN_DUP2, 1, 2),
                ],
                setsigmask=(),
            )
            with suppress(ChildProcessError):
                os.waitpid(pid, 0)
            status = os.fstat(ours.fileno())
            self._fd, self._identity = ours.detach(), (status.st_dev, status.st_ino)


# An agent that waits for all its children must not find this one, nor a pipe's reader wait for it.
_DETACH = "import os; os.fork() and os._exit(0); os.setsid(); os.closerange(3, 65536); "


def waiting(home: str) -> list[str]:
    """The spool files that were recorded for a collector."""
    return [path for path in spool.waiting(home) if spool.shipping_name(path)]


def _python() -> str:
    """An embedding server, such as uWSGI, names itself as the executable."""
    if "python" in os.path.basename(sys.executable or "").lower():
        return sys.executable
    return os.path.join(sys.prefix, "bin", "python3")
