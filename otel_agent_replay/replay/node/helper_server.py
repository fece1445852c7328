"""Forks a helper for each Node process that knocks. The door is its stdin, which the launcher holds open."""

import os
import signal
import sys
import time
import traceback
from contextlib import suppress

from ..report import ReportFile
from .channel import FOLDER, Channel
from .helper import FAULT, serve

_GRACE = 2.0


def main(scratch: str) -> None:
    group = os.getpgid(os.getppid())
    agents = {}  # by helper
    for line in sys.stdin:
        name = os.path.basename(line.strip())
        if helper := os.fork():
            agents[helper] = int(name.partition("-")[0])
        else:
            _help(scratch, name)
    _close(agents, group)


def _help(scratch: str, name: str) -> None:
    try:
        os.close(0)
        serve(Channel(os.path.join(scratch, FOLDER, name)), scratch)
    except Exception as error:
        traceback.print_exc()
        ReportFile(scratch).add("stopped", FAULT.format("answering Node", repr(error)))
    finally:
        os._exit(0)


def _close(agents: dict[int, int], group: int) -> None:
    """A helper ends with its agent. An agent that outlives the replay must not go on without one."""
    deadline = time.monotonic() + _GRACE
    for helper, agent in agents.items():
        while not os.waitpid(helper, os.WNOHANG)[0]:
            if time.monotonic() > deadline:
                with suppress(OSError):
                    if os.getpgid(agent) == group:  # or its number has gone to another
                        os.kill(agent, signal.SIGKILL)
                os.kill(helper, signal.SIGKILL)
            time.sleep(0.002)


if __name__ == "__main__":
    main(sys.argv[1])
    os._exit(0)
