"""Signals everything that a command has started. It shares its process group with the user's shell script."""

import os
import signal
import subprocess
from collections import defaultdict
from contextlib import suppress


def descendants(pid: int) -> list[int]:
    """Parents before their children."""
    children = defaultdict(list)
    for child, parent in _parents():
        children[parent].append(child)
    found = [pid]
    for each in found:
        found += children.pop(each, [])
    return found[1:]


def send(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def end_descendants(pid: int) -> None:
    """Each is stopped first, so that none starts another or acts on the death of its child."""
    stopped: list[int] = []
    for _ in range(10):
        if not (new := [each for each in descendants(pid) if each not in stopped]):
            break
        send(new, signal.SIGSTOP)
        stopped += new
    send(stopped, signal.SIGKILL)


def _parents() -> list[tuple[int, int]]:
    if not os.path.exists("/proc/self/stat"):
        with subprocess.Popen(["ps", "-A", "-o", "pid=", "-o", "ppid="], stdout=subprocess.PIPE) as ps:
            rows = [line.split() for line in ps.communicate()[0].splitlines()]
        return [(int(pid), int(parent)) for pid, parent in rows if int(pid) != ps.pid]
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            found.append((int(name), int(file.read().rpartition(b") ")[2].split()[1])))
    return found
