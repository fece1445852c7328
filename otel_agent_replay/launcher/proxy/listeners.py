"""Tells the servers that a command has started for itself from the other servers on this machine."""

import os
from contextlib import suppress
from enum import Enum, auto

from . import process_tree

_LISTENING = "0A"  # the state of a TCP socket, in /proc/net/tcp


class Owner(Enum):
    """Who listens on a port."""

    NOBODY = auto()
    COMMAND = auto()  # only this process and its descendants
    OTHER = auto()  # also where the system cannot say


def owner(port: int, protocol: str = "tcp") -> Owner:
    """Say who listens on a port, at any of this machine's addresses."""
    if not os.path.exists(f"/proc/net/{protocol}"):
        return Owner.OTHER
    # The columns of interest are the local address, the state and the inode.
    inodes = {
        row[9]
        for row in (*_table(protocol), *_table(f"{protocol}6"))
        if row[1].endswith(f":{port:04X}") and (protocol != "tcp" or row[3] == _LISTENING)
    }
    if not inodes:
        return Owner.NOBODY
    return Owner.COMMAND if inodes <= _own_sockets().keys() else Owner.OTHER


def user_of_connection(port: int, to_port: int) -> int | None:
    """Return the user who holds an open TCP connection between two ports, or None if it is not listed."""
    for row in (*_table("tcp"), *_table("tcp6")):
        if row[1].endswith(f":{port:04X}") and row[2].endswith(f":{to_port:04X}") and row[9] != "0":
            return int(row[7])
    return None


def own_unix_sockets() -> set[str]:
    """Return the real paths of the command's Unix sockets. An abstract name has `@` for each zero byte."""
    own, found = _own_sockets(), set()
    for row in _table("unix", columns=8):
        if len(row) == 8 and (pid := own.get(row[6])):
            name = row[7]
            found.add(name if name[0] == "@" else os.path.realpath(os.path.join(f"/proc/{pid}/cwd", name)))
    return found


def _table(name: str, columns: int = 0) -> list[list[str]]:
    with suppress(OSError), open(f"/proc/net/{name}", errors="surrogateescape") as file:
        return [line.rstrip("\n").split(maxsplit=columns - 1) for line in file][1:]
    return []


def _own_sockets() -> dict[str, int]:
    """Return the inode of each socket that this process or a descendant holds, with that process's id."""
    found = {}
    for pid in os.getpid(), *process_tree.descendants(os.getpid()):
        with suppress(OSError):
            for fd in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    if (link := os.readlink(f"/proc/{pid}/fd/{fd}")).startswith("socket:["):
                        found[link[8:-1]] = pid
    return found
