"""Tells whether a connection over loopback comes from the collector's own user."""

import os
import struct
from ipaddress import ip_address

_SOCKET_TABLES = ("/proc/net/tcp", "/proc/net/tcp6")  # only Linux has them
_IPV4_MAPPED = bytes(10) + b"\xff\xff"
_ATTEMPTS = 3  # the kernel may skip a row while other sockets come and go

_Endpoint = tuple[str, int]


def can_tell_users() -> bool:
    """True if this system lists its sockets. Call this while listening, so that the list has one."""
    return bool(_socket_rows())


def is_own_user(client: _Endpoint, server: _Endpoint) -> bool:
    """True if the client's socket is this user's or root's."""
    ends = set(zip(_spellings(client), _spellings(server), strict=False))
    for _ in range(_ATTEMPTS):
        for row in _socket_rows():
            # A socket that was closed has no inode, and is listed as root's whoever opened it.
            if (row[1], row[2]) in ends and row[9] != "0":
                return int(row[7]) in (os.geteuid(), 0)
    return False


def _socket_rows() -> list[list[str]]:
    rows = []
    for path in _SOCKET_TABLES:
        try:
            with open(path, encoding="ascii") as table:
                rows += [line.split() for line in table.readlines()[1:]]
        except (FileNotFoundError, PermissionError):
            continue
    return rows


def _spellings(endpoint: _Endpoint) -> list[str]:
    """Return an endpoint as the IPv6 table writes it, and then as the IPv4 table does, if it can."""
    packed = ip_address(endpoint[0]).packed
    # An IPv6 socket, which Java prefers, can also connect to an IPv4 address.
    forms = [_IPV4_MAPPED + packed, packed] if len(packed) == 4 else [packed]
    return [
        "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", form)) + f":{endpoint[1]:04X}"
        for form in forms
    ]
