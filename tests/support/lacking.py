"""Runs a command as a container might: `lacking.py FEATURE,... COMMAND...` makes those system calls fail."""

import ctypes
import errno
import os
import struct
import sys

CALLS = {"namespaces": {"x86_64": 272, "aarch64": 97}[os.uname().machine], "landlock": 444}

if __name__ == "__main__":
    program = [(0x20, 0, 0, 0)]
    for feature in filter(None, sys.argv[1].split(",")):
        program += [(0x15, 0, 1, CALLS[feature]), (0x06, 0, 0, 0x50000 | errno.EPERM)]
    program.append((0x06, 0, 0, 0x7FFF0000))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    prctl = ctypes.CDLL(None).prctl
    assert not prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    assert not prctl(22, ctypes.c_ulong(2), struct.pack("HP", len(program), ctypes.addressof(code)))
    os.execvp(sys.argv[2], sys.argv[2:])
