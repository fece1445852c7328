"""A Linux backstop for C libraries, and for the processes that they start: no socket reaches anything."""

import ctypes
import errno
import os
import socket
import struct
import sys
from typing import NamedTuple

from . import linux


class _Machine(NamedTuple):
    """An audit architecture, and its numbers for the system calls."""

    architecture: int
    connect: int
    sendto: int
    sendmsg: int
    sendmmsg: int


_MACHINES = {
    "x86_64": _Machine(0xC000003E, 42, 44, 46, 307),
    "aarch64": _Machine(0xC00000B7, 203, 206, 211, 269),
}
_IO_URING_SETUP = 425  # a ring makes its calls out of the filter's sight
_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_SET, _RETURN = 0x20, 0x15, 0x45, 0x06
_TRAP, _FAIL, _ALLOW = 0x00030000, 0x00050000, 0x7FFF0000
_PR_SET_SECCOMP, _MODE_FILTER = 22, 2
# A filter cannot follow pointers, so it tells an address's family by its length.
_IPV4_BYTES, _IPV6_BYTES, _NETLINK_BYTES = 16, 28, 12
# The longest address of an abstract socket, which the stand-in for Postgres has. libpq passes its true
# length, where the address of a socket in a folder is passed as the whole structure, of 110 bytes.
_STAND_IN_BYTES = 109
_VETTED_CONNECT = 0x5EC0_4E37  # as a fourth argument, which `connect` ignores

VETTED_MESSAGE = socket.MSG_DONTROUTE
"""The flag with which `sendmsg` passes the filter. It means nothing to a Unix socket."""

_Instruction = tuple[int, int] | tuple[int, int, str]  # an opcode, its operand, and where to go if true


def trap_internet_connections() -> bool:
    """Install the filter, and return True if the kernel took it. Later threads and children inherit it.

    A connection or a datagram to an internet address raises SIGSYS. One to any other address, such as a Unix
    socket, fails with EACCES instead, because the C library tries some of its own accord and does without.
    """
    if sys.platform != "linux" or os.uname().machine not in _MACHINES:
        return False
    machine = _MACHINES[os.uname().machine]
    by_length: list[_Instruction] = [
        (_JUMP_IF_EQUAL, _IPV4_BYTES, "trap"),
        (_JUMP_IF_EQUAL, _IPV6_BYTES, "trap"),
        (_RETURN, _FAIL | errno.EACCES),
    ]
    # A load reads `struct seccomp_data`: the call's number, the architecture, and from 16 on the arguments.
    program = _assemble(
        architecture=[(_LOAD, 4), (_JUMP_IF_EQUAL, machine.architecture, "call"), (_RETURN, _ALLOW)],
        call=[
            (_LOAD, 0),
            (_JUMP_IF_EQUAL, machine.connect, "connect"),
            (_JUMP_IF_EQUAL, machine.sendto, "sendto"),
            (_JUMP_IF_EQUAL, machine.sendmsg, "sendmsg"),
            (_JUMP_IF_EQUAL, machine.sendmmsg, "deny"),
            (_JUMP_IF_EQUAL, _IO_URING_SETUP, "deny"),
            (_RETURN, _ALLOW),
        ],
        connect=[
            _argument(3),
            (_JUMP_IF_EQUAL, _VETTED_CONNECT, "allow"),
            _argument(2),
            (_JUMP_IF_EQUAL, _STAND_IN_BYTES, "allow"),
            *by_length,
        ],
        sendto=[
            _argument(5),
            (_JUMP_IF_EQUAL, 0, "allow"),  # no address, so the socket is one of a pair
            (_JUMP_IF_EQUAL, _NETLINK_BYTES, "allow"),
            *by_length,
        ],
        sendmsg=[_argument(2), (_JUMP_IF_SET, VETTED_MESSAGE, "allow")],
        deny=[(_RETURN, _FAIL | errno.EACCES)],
        trap=[(_RETURN, _TRAP)],
        allow=[(_RETURN, _ALLOW)],
    )
    code = ctypes.create_string_buffer(b"".join(program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    try:
        linux.forbid_new_privileges()
        linux.call("prctl", _PR_SET_SECCOMP, _MODE_FILTER, header, 0, 0)
    except OSError:
        return False
    return True


def connect_vetted(fd: int, path: str | bytes) -> None:
    """Connect to a Unix socket of the replay's own, in the one way that the filter lets through."""
    address = struct.pack("H", socket.AF_UNIX) + os.fsencode(path)
    linux.call("syscall", _MACHINES[os.uname().machine].connect, fd, address, len(address), _VETTED_CONNECT)


def _argument(index: int) -> _Instruction:
    return _LOAD, 16 + 8 * index


def _assemble(**blocks: list[_Instruction]) -> list[bytes]:
    """Return BPF instructions for blocks that follow one another, and jump to later ones by name."""
    starts, instructions = dict[str, int](), list[_Instruction]()
    for name, block in blocks.items():
        starts[name] = len(instructions)
        instructions += block
    return [
        struct.pack("HBBI", each[0], starts[each[2]] - index - 1 if len(each) == 3 else 0, 0, each[1])
        for index, each in enumerate(instructions)
    ]
