"""Starts the background process that ships the spool, and asks it to flush.

Shipping has a process of its own so that the exporter's imports, logs, threads and requests stay out of the
agent, and so that it can send what a killed agent left.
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
from ..installation import FOLDER
from ..wire import encryption, spool
from . import address

_NOT_INHERITED = ("OTEL_", "AGENT_REPLAY_SESSION", "PYTHONINSPECT")
# Forking and closing the inherited descriptors detaches it. Otherwise an agent that waits for all its
# children would wait for it, and so would whoever reads the agent's output from a pipe.
_DETACH = "import os; os.fork() and os._exit(0); os.setsid(); os.closerange(3, 65536); "
_MAIN = "import sys; sys.path[:] = sys.argv[3:]; from otel_agent_replay.shipper.process import main; main()"


@dataclass(slots=True)
class FlushResult:
    """What happened when the shipper was asked to send everything."""

    problem: str | None = None  # why something is still waiting
    dropped: list[str] = field(default_factory=list)  # ids of runs that did not fit in the spool

    def dropped_sentence(self) -> str | None:
        """Return the warning about dropped runs, or None if there were none."""
        if not self.dropped:
            return None
        more = f" and {len(self.dropped) - 5:,} more" if len(self.dropped) > 5 else ""
        return (
            f"The spool outgrew {limits.SPOOL_BYTES // limits.MIB} MiB while the collector took nothing, so "
            f"the oldest runs were dropped: {', '.join(self.dropped[:5])}{more}."
        )


class Shipper:
    """The handle of a background shipping process. No method raises.

    The process goes on until every process that holds the handle has closed it or ended.
    """

    def __init__(self, home: str) -> None:
        self._home = home
        # Copy the environment and the import path now, since the agent may change either.
        self._environment = {
            name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)
        }
        self._environment |= address.child_variables()
        self._environment |= encryption.child_variables()
        # The agent's own folders come last, so that its `requests.py` or `select.py` shadows no library.
        installed = (sys.prefix, sys.base_prefix)
        self._import_path = sorted(
            map(os.path.abspath, sys.path),
            key=lambda entry: not entry.startswith(installed) or entry == os.getcwd(),
        )
        self._import_path.append(os.path.dirname(FOLDER))  # holds our package
        self._fd, self._identity = -1, (0, 0)  # our end of the socket, and its device and inode
        with suppress(OSError):
            self._start()

    def flush(self, seconds: float | None = None) -> FlushResult:
        """Ask for everything to be sent now, and wait at most `seconds` for the result."""
        seconds = limits.FLUSH_SECONDS if seconds is None else seconds
        try:
            if not self._is_running():
                self._start()
            deadline, reply, poller = monotonic() + seconds, b"", select.poll()
            os.write(self._fd, b"\n")
            poller.register(self._fd, select.POLLIN)
            while not reply.endswith(b"\n"):
                if not poller.poll(max(0, deadline - monotonic()) * 1000):
                    return FlushResult(f"the collector did not take it within {seconds:g} seconds")
                if not (chunk := os.read(self._fd, 65536)):
                    return FlushResult("the process that sends it has stopped")
                reply += chunk
            return FlushResult(**json.loads(reply))
        except (OSError, ValueError) as error:
            return FlushResult(f"the process that sends it cannot be used ({error})")
        except KeyboardInterrupt:
            return FlushResult("the wait was interrupted")

    def close(self) -> None:
        if self._owns_socket():
            os.close(self._fd)

    def _owns_socket(self) -> bool:
        # An agent that closes every descriptor may have given our number to a file of its own.
        try:
            status = os.fstat(self._fd)
        except OSError:
            return False
        return (status.st_dev, status.st_ino) == self._identity

    def _is_running(self) -> bool:
        """True if the process is alive. It writes only when asked, so a readable socket means it ended."""
        if not self._owns_socket():
            return False
        poller = select.poll()
        poller.register(self._fd, select.POLLIN)
        return not poller.poll(0)

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.setblocking(True)
            theirs.setblocking(True)
            python = _python_executable()
            pid = os.posix_spawn(
                python,
                [
                    python,
                    "-S",
                    "-P",
                    "-c",
                    _DETACH + _MAIN,
                    "agent-replay-shipper",
                    self._home,
                    *self._import_path,
                ],
                self._environment,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
                    (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                    (os.POSIX_SPAWN_DUP2, 1, 2),
                ],
                setsigmask=(),
            )
            with suppress(ChildProcessError):
                os.waitpid(pid, 0)  # it exits as soon as it has forked
            status = os.fstat(ours.fileno())
            self._fd, self._identity = ours.detach(), (status.st_dev, status.st_ino)


def files_to_ship(home: str) -> list[str]:
    """Return the spool files that were recorded for a collector."""
    return [path for path in spool.list_files(home) if spool.shipping_name(path)]


def _python_executable() -> str:
    """Return the interpreter. A server that embeds Python, such as uWSGI, is its own `sys.executable`."""
    if "python" in os.path.basename(sys.executable or "").lower():
        return sys.executable
    return os.path.join(sys.prefix, "bin", "python3")
