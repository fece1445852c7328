"""Clocks for our own use, which neither the hooks nor the agent's mocks can change."""

import ctypes
import time
from importlib.machinery import BuiltinImporter
from importlib.util import module_from_spec
from typing import Any

assert time.__spec__
private_time: Any = module_from_spec(time.__spec__)
"""A second copy of the `time` module, which no mock replaces. It does share patches that are made in C."""
BuiltinImporter.exec_module(private_time)

monotonic = private_time.monotonic
monotonic_ns = private_time.monotonic_ns

_clock_gettime = ctypes.PyDLL(None).clock_gettime
_CLOCK_REALTIME = 0  # on Linux and macOS alike
_Timespec = ctypes.c_long * 2


def time_ns() -> int:
    """Return the true time. It comes from the C library, because time-machine patches all of Python's."""
    now = _Timespec()
    _clock_gettime(_CLOCK_REALTIME, now)
    return int(now[0] * 10**9 + now[1])
