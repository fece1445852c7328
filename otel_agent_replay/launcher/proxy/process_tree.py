"""Signals everything that a command has started.

Signalling its process group would not do, since the command shares that with the user's shell script.
"""

import os
import signal
import subprocess
from collections import defaultdict
from contextlib import suppress


def descendants(pid: int) -> list[int]:
    """Return the ids of all the processes under `pid`, with parents before their children."""
    children = defaultdict(list)
    for child, parent in _parents():
        children[parent].append(child)
    found = [pid]
    for each in found:
        found += children.pop(each, [])
    return found[1:]


def send(pids: list[int], number: int) -> None:
    """Send a signal to each process that still exists."""
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def end_descendants(pid: int) -> None:
    """Kill all the processes under `pid`.

    All are stopped first, so that none starts another or reacts to the death of its child.
    """
    stopped: list[int] = []
    for _ in range(10):  # until a pass finds no new process
        if not (new := [each for each in descendants(pid) if each not in stopped]):
            break
        send(new, signal.SIGSTOP)
        stopped += new
    send(stopped, signal.SIGKILL)


def _parents() -> list[tuple[int, int]]:
    """Return the id of every process, with its parent's."""
    if not os.path.exists("/proc/self/stat"):
        with subprocess.Popen(["ps", "-A", "-o", "pid=", "-o", "ppid="], stdout=subprocess.PIPE) as ps:
            rows = [line.split() for line in ps.communicate()[0].splitlines()]
        return [(int(pid), int(parent)) for pid, parent in rows if int(pid) != ps.pid]
    found = []
    # In /proc/PID/stat, the state and then the parent follow the command, which is in parentheses.
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            found.append((int(name), int(file.read().rpartition(b") ")[2].split()[1])))
    return found
