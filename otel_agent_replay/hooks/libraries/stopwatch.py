"""Records the monotonic clock for a library's module that uses it only to measure how long things took.

Libraries are otherwise left on the real one, which they need for deadlines. But a framework puts these
durations into its results, and from there into its database and the agent's output.
"""

import time
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from ...model.effect import ReadKind
from ..ambient import read_here
from ..session import MISSING

_CLOCKS = ReadKind.MONOTONIC, ReadKind.PERF_COUNTER  # each value names its function in `time`


def _reading(kind: ReadKind, clock: Callable[[], float]) -> float:
    value = read_here(kind, clock, libraries_too=True)
    if value is MISSING:
        return clock()
    return value if isinstance(value, float) else value / 1e9  # a replay's substitute is in nanoseconds


class _Time(ModuleType):
    """Takes the place of `time` in one module."""

    def __getattr__(self, name: str) -> Any:
        value = getattr(time, name)
        return partial(_reading, ReadKind(name), value) if name in _CLOCKS else value


def install(module: Any) -> None:
    """Hook the module's clocks, whether it has imported them or `time` itself."""
    if getattr(module, "time", None) is time:
        module.time = _Time("time")
    for kind in _CLOCKS:
        if clock := getattr(module, kind.value, None):
            setattr(module, kind.value, partial(_reading, kind, clock))
