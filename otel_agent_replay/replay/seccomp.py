"""A Linux backstop for C libraries: `connect` to an IPv4 or IPv6 address raises SIGSYS instead."""

import ctypes
import os
import struct
import sys

# Machine -> its audit architecture, and the number of `connect`.
_MACHINES = {"x86_64": (0xC000003E, 42), "aarch64": (0xC00000B7, 203)}
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_TRAP, _ALLOW = 0x00030000, 0x7FFF0000
_PR_SET_NO_NEW_PRIVS, _PR_SET_SECCOMP, _MODE_FILTER = 38, 22, 2


def trap_internet_connections() -> bool:
    """Install the filter, and return True if the kernel took it. Later threads and children inherit it."""
    if sys.platform != "linux" or os.uname().machine not in _MACHINES:
        return False
    architecture, connect = _MACHINES[os.uname().machine]
    # Each BPF instruction is an opcode, how many to skip if true and if false, and an operand. A load reads
    # `struct seccomp_data`. A filter cannot follow pointers, so it tells an address's family by its length.
    program = [
        (_LOAD, 0, 0, 4),  # the architecture
        (_JUMP_IF_EQUAL, 0, 6, architecture),
        (_LOAD, 0, 0, 0),  # the number of the system call
        (_JUMP_IF_EQUAL, 0, 4, connect),
        (_LOAD, 0, 0, 32),  # its third argument, the length of the address
        (_JUMP_IF_EQUAL, 1, 0, 16),  # IPv4
        (_JUMP_IF_EQUAL, 0, 1, 28),  # IPv6
        (_RETURN, 0, 0, _TRAP),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    prctl, zero = ctypes.CDLL(None).prctl, ctypes.c_ulong(0)
    if prctl(_PR_SET_NO_NEW_PRIVS, ctypes.c_ulong(1), zero, zero, zero):
        return False
    return not prctl(_PR_SET_SECCOMP, ctypes.c_ulong(_MODE_FILTER), header, zero, zero)
