"""Bounds the memory that all the runs of a process hold together."""

import os
from operator import methodcaller
from typing import Protocol
from weakref import WeakSet

from ..config.limits import HELD_BYTES, REMEMBERED_BYTES


class Holder(Protocol):
    """Something that holds memory which it can do without."""

    def held_bytes(self) -> int: ...

    def free_memory(self) -> None: ...


class Budget:
    """Has the largest holders free their memory when the total is over a limit.

    Small ones go last, because a secret that is learned later can still be removed from what is in memory,
    and a file that holds a key is small. Callers must hold `span_log.lock`.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._holders: WeakSet[Holder] = WeakSet()
        self._room = limit  # what may be added before the total is counted again
        os.register_at_fork(after_in_child=self._holders.clear)  # the parent writes what they hold

    def charge(self, holder: Holder, size: int) -> None:
        """Note that a holder has grown by `size` bytes."""
        self._holders.add(holder)
        self._room -= size
        if self._room < 0:
            self._room = self._limit // 4
            holders = sorted(self._holders, key=methodcaller("held_bytes"))
            total = sum(each.held_bytes() for each in holders)
            while holders and total > self._limit - self._room:
                largest = holders.pop()
                total -= largest.held_bytes()
                largest.free_memory()


unwritten = Budget(HELD_BYTES)
"""Content that waits to be written."""

remembered = Budget(REMEMBERED_BYTES)
"""Earlier requests, which later ones may refer to."""
