"""A seccomp filter that holds some system calls until another thread has looked at them."""

import ctypes
import errno
import fcntl
import os
import socket
import struct
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from ....replay.linux import call

_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}  # from linux/audit.h
# The number of each system call on those two machines.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "seccomp": (317, 277), "io_uring_setup": (425, 425), "kill": (62, 129), "socket": (41, 198),
    "connect": (42, 203), "sendto": (44, 206), "sendmsg": (46, 211), "sendmmsg": (307, 269),
    "open": (2, None), "openat": (257, 56), "creat": (85, None), "truncate": (76, 45),
    "mkdir": (83, None), "mkdirat": (258, 34), "mknod": (133, None), "mknodat": (259, 33),
    "link": (86, None), "linkat": (265, 37), "symlink": (88, None), "symlinkat": (266, 36),
    "unlink": (87, None), "unlinkat": (263, 35), "rmdir": (84, None),
    "rename": (82, None), "renameat": (264, 38), "renameat2": (316, 276),
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "chown": (92, None), "lchown": (94, None), "fchown": (93, 55), "fchownat": (260, 54),
    "utime": (132, None), "utimes": (235, None), "futimesat": (261, None), "utimensat": (280, 88),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16),
}  # fmt: skip
_FOREIGN_NUMBERS = 0x40000000  # from here on, the calls are those of the x32 interface
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, 16)  # the last is netlink, to the kernel
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

# From linux/filter.h and linux/seccomp.h.
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16  # in `seccomp_data`
_FAIL, _HOLD, _ALLOW = 0x00050000, 0x7FC00000, 0x7FFF0000
_SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLE, _CONTINUE = 1, 1 << 3, 1 << 5, 1
_RECEIVE, _SEND, _IS_VALID = 0xC0502100, 0xC0182101, 0x40082102
_NOTIFICATION = struct.Struct("=QI4xi12x6Q")

_Instruction = tuple[int, int, int, int]  # an opcode, how many to skip if true and if false, and an operand


class HeldCall(NamedTuple):
    """A system call that waits for its answer."""

    id: int
    pid: int
    name: str
    arguments: list[int]

    def integer(self, index: int) -> int:
        """Return an argument that is an `int` in C."""
        return ctypes.c_int(self.arguments[index]).value

    def read(self, address: int, size: int) -> bytes:
        """Read the caller's memory. The result is shorter if that ends first."""
        with open(f"/proc/{self.pid}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)


class SyscallFilter:
    """Holds the named calls of the thread that creates it, and of that thread's descendants."""

    def __init__(self, names: Collection[str]) -> None:
        machine = os.uname().machine
        if machine not in _ARCHITECTURES or struct.calcsize("P") != 8:
            raise OSError(errno.ENOSYS, f"The system calls of {machine} are not known")
        column = list(_ARCHITECTURES).index(machine)
        numbers = {name: number for name, row in _NUMBERS.items() if (number := row[column]) is not None}
        self._names = {numbers[name]: name for name in names if name in numbers}
        program = _program(_ARCHITECTURES[machine], numbers, self._names.values())
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
        header = struct.pack("HP", len(program), ctypes.addressof(code))
        try:
            self.fd = call("syscall", numbers["seccomp"], _SET_FILTER, _NEW_LISTENER | _WAIT_KILLABLE, header)
        except OSError:  # before Linux 5.19, a signal can interrupt a call at any time while it is held
            self.fd = call("syscall", numbers["seccomp"], _SET_FILTER, _NEW_LISTENER, header)

    def receive(self) -> HeldCall | None:
        """Wait for the next call. Return None if its process has gone meanwhile."""
        notification = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(self.fd, _RECEIVE, notification)
        except (FileNotFoundError, InterruptedError):
            return None
        call_id, pid, number, *arguments = _NOTIFICATION.unpack(notification)
        return HeldCall(call_id, pid, self._names[number], arguments)

    def is_waiting(self, held: HeldCall) -> bool:
        with suppress(OSError):
            fcntl.ioctl(self.fd, _IS_VALID, struct.pack("Q", held.id))
            return True
        return False

    def answer(self, held: HeldCall, error: int) -> None:
        """Fail the call with an error number, or with 0, let it go on."""
        with suppress(FileNotFoundError):
            fcntl.ioctl(self.fd, _SEND, struct.pack("QqiI", held.id, 0, -error, 0 if error else _CONTINUE))


def _program(architecture: int, numbers: dict[str, int], held: Collection[str]) -> list[_Instruction]:
    def returning(action: int) -> _Instruction:
        return _RETURN, 0, 0, action

    def hold_if(argument: int, bits: int) -> list[_Instruction]:
        load = _LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * argument
        return [load, (_IF_ANY_BIT, 0, 1, bits), returning(_HOLD), returning(_ALLOW)]

    unsupported = returning(_FAIL | errno.ENOSYS)
    # `sendto` is held only with an address, and `open` only for writing.
    conditions = {"sendto": hold_if(5, 0xFFFF), "open": hold_if(1, _WRITING), "openat": hold_if(2, _WRITING)}
    rules = {name: conditions.get(name, [returning(_HOLD)]) for name in held}
    rules["io_uring_setup"] = [unsupported]  # its operations would pass the filter by
    rules["socket"] = [
        (_LOAD, 0, 0, _ARGUMENTS_OFFSET),
        *((_IF_EQUAL, len(_FAMILIES) - index, 0, family) for index, family in enumerate(_FAMILIES)),
        returning(_FAIL | errno.EAFNOSUPPORT),
        returning(_ALLOW),
    ]
    program = [(_LOAD, 0, 0, _ARCHITECTURE_OFFSET), (_IF_EQUAL, 1, 0, architecture), unsupported]
    program += [(_LOAD, 0, 0, _NUMBER_OFFSET), (_IF_AT_LEAST, 0, 1, _FOREIGN_NUMBERS), unsupported]
    for name, rule in rules.items():
        program += [(_IF_EQUAL, 0, len(rule), numbers[name]), *rule]
    return [*program, returning(_ALLOW)]
