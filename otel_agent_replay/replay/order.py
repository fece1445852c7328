"""Releases answers in the order in which they arrived. Order is a preference, never a divergence.

A waiter gives up once all has been quiet for as long as it waited in the recording, so changed code
cannot deadlock.
"""

import asyncio
import heapq
import itertools
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ..hooks.lanes import lane
from ..hooks.session import END
from ..wire.effects import RecordedEffect

_now, _sleep, _async_sleep, _open = time.monotonic, time.sleep, asyncio.sleep, os.open
_used = time.process_time
_SHORTEST_PATIENCE, _LONGEST_PATIENCE = 0.25, 10.0
_GLANCE = 0.05
_SETTLING, _LONGEST_SETTLING = 0.1, 1.0
_POLL = 0.0005


def moments(recorded: RecordedEffect) -> list[int]:
    """When the head and each chunk arrived, and last when the effect ended."""
    span, outcome = recorded.span, recorded.outcome
    times = [span.start_ns + offset * 1000 for offset in outcome.times] if outcome else []
    return [*times, max([span.end_ns or 0, *times[-1:]])]


class _Patience:
    """Runs out only while nothing happens, so a slow or busy machine does not use it up."""

    def __init__(self, seconds: float) -> None:
        self._seconds = self._left = seconds
        self._looked, self._progress = _now(), -1
        self._deadline = self._looked + _LONGEST_PATIENCE

    def is_left(self, progress: int) -> bool:
        now = _now()
        if progress != self._progress:
            self._left, self._deadline = self._seconds, now + _LONGEST_PATIENCE
        elif not _any_other_is_running():
            self._left -= min(now - self._looked, _GLANCE)
        self._looked, self._progress = now, progress
        return self._left > 0 and now < self._deadline


class Order:
    def __init__(self, taken_elsewhere: Callable[[RecordedEffect], bool]) -> None:
        self._taken_elsewhere = taken_elsewhere
        self._lock = threading.RLock()
        self._heap: list[tuple[int, int, RecordedEffect, int]] = []
        self._serial = itertools.count()
        self._moments: dict[RecordedEffect, list[int]] = {}
        self._passed: dict[RecordedEffect, float] = {}  # how many of its moments
        self._waiters: dict[RecordedEffect, Callable[[], object]] = {}
        self._last_lane = ""
        self._progress = 0
        self._polled: tuple[tuple[RecordedEffect, int], _Patience] | None = None
        os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        self._lock, self._waiters = threading.RLock(), {}

    def expect(self, effects: list[RecordedEffect]) -> None:
        with self._lock:
            for recorded in effects:
                if recorded.outcome is not None and not recorded.effect.background:
                    self._moments[recorded] = times = moments(recorded)
                    for index, time_ns in enumerate(times):
                        heapq.heappush(self._heap, (time_ns, next(self._serial), recorded, index))

    def done(self, recorded: RecordedEffect) -> None:
        self._advance(recorded, math.inf)

    def wait(self, recorded: RecordedEffect, position: int) -> None:
        if recorded not in self._moments:
            return
        index = self._index(recorded, position)
        if self._is_blocked(recorded, index):
            woken = threading.Event()
            self._waiters[recorded] = woken.set
            patience = self._patience(recorded, index, alone=threading.active_count() == 1)
            while self._is_blocked(recorded, index) and patience.is_left(self._progress):
                woken.wait(_GLANCE)
                woken.clear()
            self._give_up_before(recorded, index)
        if self._last_lane != lane().name:
            has_time, before = _time_to_settle(), None
            while threading.active_count() > 1 and has_time() and (now := _other_threads()) != (before or 0):
                before = now
                _sleep(_POLL)
        self._release(recorded, index)

    async def async_wait(self, recorded: RecordedEffect, position: int) -> None:
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:  # trio
            return
        if recorded not in self._moments:
            return
        index = self._index(recorded, position)
        if self._is_blocked(recorded, index):
            woken = asyncio.Event()
            self._waiters[recorded] = lambda: loop.call_soon_threadsafe(woken.set)
            alone = threading.active_count() == 1 and len(asyncio.all_tasks()) == 1
            patience = self._patience(recorded, index, alone=alone)
            try:
                while self._is_blocked(recorded, index) and patience.is_left(self._progress):
                    timer = loop.call_later(_GLANCE, woken.set)
                    await woken.wait()
                    woken.clear()
                    timer.cancel()
            finally:
                self._waiters.pop(recorded, None)
            self._give_up_before(recorded, index)
        if self._last_lane != lane().name:
            await _settle(loop)
        else:
            await _async_sleep(0)  # a real answer never arrives without the loop turning
        self._release(recorded, index)

    def poll(self, waiting: list[tuple[RecordedEffect, int]]) -> int | None:
        """For an agent that waits in another process: which of these may go now, if any.

        It asks when its event loop has nothing else to do, so what was released last has settled.
        """
        if (
            free := next((at for at, (item, _) in enumerate(waiting) if item not in self._moments), None)
        ) is not None:
            return free
        places = [(recorded, self._index(recorded, position)) for recorded, position in waiting]
        place = recorded, index = min(places, key=lambda each: self._moments[each[0]][each[1]])
        if self._is_blocked(recorded, index):
            if self._polled is None or self._polled[0] != place:
                self._polled = place, self._patience(recorded, index, alone=False)
            if self._polled[1].is_left(self._progress):
                return None
            self._give_up_before(recorded, index)
        self._release(recorded, index)
        return places.index(place)

    def _index(self, recorded: RecordedEffect, position: int) -> int:
        last = len(self._moments[recorded]) - 1
        index = last if position == END else min(position, last)
        self._advance(recorded, index)  # whatever it skipped is over
        return index

    def _patience(self, recorded: RecordedEffect, index: int, *, alone: bool) -> _Patience:
        times = self._moments[recorded]
        waited = (times[index] - (times[index - 1] if index else recorded.span.start_ns)) / 1e9
        return _Patience(0 if alone else _SHORTEST_PATIENCE + waited)

    def _first(self) -> tuple[int, int, RecordedEffect, int] | None:
        while self._heap and self._passed.get(self._heap[0][2], 0) > self._heap[0][3]:
            heapq.heappop(self._heap)
        return self._heap[0] if self._heap else None

    def _is_blocked(self, recorded: RecordedEffect, index: int) -> bool:
        with self._lock:
            while (first := self._first()) and first[0] < self._moments[recorded][index]:
                if not self._taken_elsewhere(first[2]):
                    return True
                self._passed[first[2]] = math.inf
            return False

    def _give_up_before(self, recorded: RecordedEffect, index: int) -> None:
        """Stop expecting whatever is holding this up, unless it is only waiting for its own turn."""
        with self._lock:
            self._waiters.pop(recorded, None)
            for time_ns, _, other, _ in self._heap if self._is_blocked(recorded, index) else ():
                if (
                    time_ns < self._moments[recorded][index]
                    and other not in self._waiters
                    and other is not recorded
                ):
                    self._passed[other] = math.inf

    def _release(self, recorded: RecordedEffect, index: int) -> None:
        self._last_lane = lane().name
        self._progress += 1
        self._advance(recorded, index + 1)

    def _advance(self, recorded: RecordedEffect, passed: float) -> None:
        with self._lock:
            self._passed[recorded] = max(passed, self._passed.get(recorded, 0))
            if self._waiters and (first := self._first()) and (wake := self._waiters.get(first[2])):
                with suppress(RuntimeError):  # its loop has closed
                    wake()


def _time_to_settle() -> Callable[[], bool]:
    """Counted in processor time, so that a busy machine does not use it up."""
    used, deadline = _used(), _now() + _LONGEST_SETTLING
    return lambda: _used() - used < _SETTLING and _now() < deadline


async def _settle(loop: asyncio.AbstractEventLoop) -> None:
    """Let the task or thread that was answered last run on until it has to wait."""
    has_time, before = _time_to_settle(), None
    while has_time():
        for _ in range(50):
            await _async_sleep(0)
            if not getattr(loop, "_ready", True):
                break
        if threading.active_count() == 1 or (now := _other_threads()) == (before or 0):
            return
        before = now
        await _async_sleep(_POLL)


def _other_threads() -> object:
    """Equal from one look to the next only if every other thread is parked."""
    if _any_other_is_running():
        return object()
    own, frames = threading.get_ident(), sys._current_frames()
    return [(ident, id(frame.f_code), frame.f_lasti) for ident, frame in frames.items() if ident != own]


def _any_other_is_running() -> bool:
    own = threading.get_ident()
    return any(thread.ident != own and _is_running(thread) for thread in threading.enumerate())


def _is_running(thread: threading.Thread) -> bool:
    if thread.native_id is None:  # it is starting, and whoever started it only seems to be parked
        return True
    try:
        fd = _open(f"/proc/self/task/{thread.native_id}/stat", os.O_RDONLY)
    except OSError:  # no /proc, as on macOS: the frames alone decide
        return False
    try:
        return os.read(fd, 512).rpartition(b") ")[2].startswith((b"R", b"D"))  # D: in the kernel
    except OSError:
        return False
    finally:
        os.close(fd)
