"""Forks a helper for each Node process of a replay.

A Node process asks for one by writing its channel's name to a named pipe, which is this program's stdin.
The launcher holds that pipe open until the replay is over.
"""

import os
import signal
import sys
import time
import traceback
from contextlib import suppress

from ..replayer import FAULT_MESSAGE
from ..report import ReportEvent, ReportFile
from .channel import FOLDER, Channel
from .helper import serve

_GRACE_SECONDS = 2.0


def main(scratch: str) -> None:
    launcher_group = os.getpgid(os.getppid())
    agents = {}  # the pid of each helper's agent, by the helper's pid
    for line in sys.stdin:
        name = os.path.basename(line.strip())  # it starts with the agent's pid
        if helper := os.fork():
            agents[helper] = int(name.partition("-")[0])
        else:
            _run_helper(scratch, name)
    _wait_for_helpers(agents, launcher_group)


def _run_helper(scratch: str, name: str) -> None:
    try:
        os.close(0)
        serve(Channel(os.path.join(scratch, FOLDER, name)), scratch)
    except Exception as error:
        traceback.print_exc()
        ReportFile(scratch).add(ReportEvent.STOPPED, FAULT_MESSAGE.format("answering Node", repr(error)))
    finally:
        os._exit(0)


def _wait_for_helpers(agents: dict[int, int], launcher_group: int) -> None:
    """Wait for each helper to end with its agent.

    An agent that outlives the replay is killed along with its helper, as it must not go on without one.
    """
    deadline = time.monotonic() + _GRACE_SECONDS
    for helper, agent in agents.items():
        while not os.waitpid(helper, os.WNOHANG)[0]:
            if time.monotonic() > deadline:
                with suppress(OSError):
                    if os.getpgid(agent) == launcher_group:  # otherwise the pid has been reused
                        os.kill(agent, signal.SIGKILL)
                os.kill(helper, signal.SIGKILL)
            time.sleep(0.002)


if __name__ == "__main__":
    main(sys.argv[1])
    os._exit(0)
