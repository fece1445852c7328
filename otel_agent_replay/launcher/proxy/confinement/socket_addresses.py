"""Reads the addresses that a system call would connect or send to."""

import re
import socket
import struct
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from .syscalls import HeldCall

CALLS = ("connect", "sendto", "sendmsg", "sendmmsg")
DNS_PORT = 53

_MESSAGE_BYTES, _MAX_MESSAGES, _MAX_ADDRESS_BYTES = 64, 1024, 128  # of `mmsghdr`, UIO_MAXIOV and `sockaddr`
_SYSTEM_SOCKET = re.compile(r"(/var)?/(run/(nscd|systemd/(userdb|resolve|journal))|lib/sss)/.*|/dev/log")


class Endpoint(NamedTuple):
    """An internet address."""

    host: IPv4Address | IPv6Address
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if self.host.version == 6 else f"{self.host}:{self.port}"


def family(address: bytes) -> int:
    return int.from_bytes(address[:2], "little")


def endpoint(address: bytes) -> Endpoint | None:
    """Parse a `sockaddr`, or return None if it is no internet address."""
    if family(address) not in (socket.AF_INET, socket.AF_INET6):
        return None
    host = ip_address(address[4:8] if family(address) == socket.AF_INET else address[8:24])
    host = (isinstance(host, IPv6Address) and host.ipv4_mapped) or host
    return Endpoint(host, int.from_bytes(address[2:4]))


def is_system_socket(path: str) -> bool:
    """True if the C library tries this socket by itself, for users, names or logs, and does without it."""
    return bool(_SYSTEM_SOCKET.fullmatch(path))


def named_by(held: HeldCall) -> Iterator[bytes]:
    """Yield each `sockaddr` that a call names."""
    if held.name in ("connect", "sendto"):
        index = 1 if held.name == "connect" else 4
        places = [(held.arguments[index], held.integer(index + 1))]
    else:  # each message begins with the place and the length of its address
        count = min(held.integer(2), _MAX_MESSAGES) if held.name == "sendmmsg" else 1
        messages = held.read(held.arguments[1], count * _MESSAGE_BYTES)
        places = [struct.unpack_from("Qi", messages, index * _MESSAGE_BYTES) for index in range(count)]
    for address, size in places:
        if address and size:
            yield held.read(address, min(size, _MAX_ADDRESS_BYTES))
