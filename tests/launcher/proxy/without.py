"""Runs a command on a kernel that denies some system calls, as Docker's does: `without.py NAMES COMMAND...`."""

import ctypes
import errno
import os
import struct
import sys

NUMBERS = {"unshare": 272 if os.uname().machine == "x86_64" else 97, "landlock": 444}
program = [(0x20, 0, 0, 0)]
for name in sys.argv[1].split(","):
    program += [(0x15, 0, 1, NUMBERS[name]), (0x06, 0, 0, 0x50000 | errno.EPERM)]
program.append((0x06, 0, 0, 0x7FFF0000))
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
assert not prctl(38, word(1), word(0), word(0), word(0))
assert not prctl(22, word(2), struct.pack("HP", len(program), ctypes.addressof(code)), word(0), word(0))
os.execvp(sys.argv[2], sys.argv[2:])
