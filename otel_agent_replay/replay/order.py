"""Releases answers in the order in which they arrived in the recording.

The order is a preference, and never causes a divergence. A waiting answer goes ahead once the process has
been idle for as long as that answer took in the recording, so changed code cannot deadlock.
"""

import asyncio
import bisect
import heapq
import itertools
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..hooks.lanes import lane
from ..hooks.session import END
from ..model.kinds import Kind
from ..wire.effects import RecordedEffect

# These are saved before the hooks patch them.
_now, _sleep, _async_sleep, _open = time.monotonic, time.sleep, asyncio.sleep, os.open
_cpu_time = time.process_time

# How long an answer waits for its turn, and how often it checks.
_MIN_WAIT_SECONDS, _MAX_WAIT_SECONDS = 0.25, 10.0
_WAIT_POLL_SECONDS = 0.05
# How long the lane that was answered last may run on before the next is answered, and how often to check.
_SETTLE_CPU_SECONDS, _MAX_SETTLE_SECONDS = 0.1, 1.0
_SETTLE_POLL_SECONDS = 0.0005

_OVER_SOCKETS = (Kind.MODEL, Kind.HTTP, Kind.SOCKET)

_Arrival = tuple[int, int, RecordedEffect, int]
"""A time, a serial number that breaks ties, an effect, and the index into its arrival times."""


def _arrival_times(recorded: RecordedEffect) -> list[int]:
    """Return when the head and each chunk arrived, followed by when the effect ended."""
    span, outcome = recorded.span, recorded.outcome
    times = [span.start_ns + offset * 1000 for offset in outcome.times] if outcome else []
    return [*times, max([span.end_ns or 0, *times[-1:]])]


class _IdleTimeout:
    """A timeout that runs only while nothing happens, so a slow or busy machine does not use it up."""

    def __init__(self, seconds: float) -> None:
        self._seconds = self._seconds_left = seconds
        self._checked_at, self._progress = _now(), -1
        self._deadline = self._checked_at + _MAX_WAIT_SECONDS

    def has_time_left(self, progress: int) -> bool:
        """True until the timeout expires. A change in `progress` starts it again."""
        now = _now()
        if progress != self._progress:
            self._seconds_left, self._deadline = self._seconds, now + _MAX_WAIT_SECONDS
        elif not _any_other_is_running():
            self._seconds_left -= min(now - self._checked_at, _WAIT_POLL_SECONDS)
        self._checked_at, self._progress = now, progress
        return self._seconds_left > 0 and now < self._deadline


class AnswerOrder:
    """Holds back each part of an answer until the parts that arrived before it have been released."""

    def __init__(self, is_claimed_elsewhere: Callable[[RecordedEffect], bool]) -> None:
        """`is_claimed_elsewhere` tells which effects another process has matched. Those hold up nothing."""
        self._is_claimed_elsewhere = is_claimed_elsewhere
        self._lock = threading.RLock()
        self._heap: list[_Arrival] = []
        self._serial = itertools.count()
        self._times: dict[RecordedEffect, list[int]] = {}
        self._passed: dict[RecordedEffect, float] = {}  # how many of its arrivals are over
        self._waiters: dict[RecordedEffect, Callable[[], object]] = {}  # how to wake each blocked effect
        self._all_times: list[int] = []  # of every arrival, sorted when first needed
        self._starts: list[int] = []  # of every effect, sorted
        self._last_lane = ""
        self._progress = 0  # the number of releases so far
        self._polled: tuple[tuple[RecordedEffect, int], _IdleTimeout] | None = None  # what `poll` waits for
        os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        self._lock, self._waiters = threading.RLock(), {}

    def expect(self, effects: list[RecordedEffect]) -> None:
        """Add these effects to the order. Background and unfinished effects are left out."""
        with self._lock:
            for recorded in effects:
                if recorded.outcome is not None and not recorded.effect.background:
                    self._times[recorded] = times = _arrival_times(recorded)
                    for index, time_ns in enumerate(times):
                        heapq.heappush(self._heap, (time_ns, next(self._serial), recorded, index))
            self._all_times = []
            self._starts = sorted(recorded.span.start_ns for recorded in self._times)

    def pause_before(self, recorded: RecordedEffect, position: int) -> float:
        """Return the seconds between this part of an outcome and whatever arrived last before it."""
        with self._lock:
            if not self._all_times:
                self._all_times = sorted(itertools.chain.from_iterable(self._times.values()))
            times = self._times.get(recorded) or _arrival_times(recorded)
            index = len(times) - 1 if position == END else min(position, len(times) - 1)
            earlier = bisect.bisect_left(self._all_times, times[index])
            previous = times[index - 1] if index else recorded.span.start_ns
            return (times[index] - max(previous, self._all_times[earlier - 1] if earlier else 0)) / 1e9

    def done(self, recorded: RecordedEffect) -> None:
        """Let nothing wait for this effect any more."""
        self._advance(recorded, math.inf)

    def wait(self, recorded: RecordedEffect, position: int) -> None:
        """Block until it is the turn of this part of the outcome: `HEAD`, the number of a chunk, or `END`."""
        if recorded not in self._times:
            return
        index = self._skip_to(recorded, position)
        gevent = _gevent()
        if self._is_blocked(recorded, index):
            woken = gevent.event.Event() if gevent else threading.Event()
            self._waiters[recorded] = woken.set
            timeout = self._timeout(recorded, index, alone=not gevent and threading.active_count() == 1)
            try:
                while self._is_blocked(recorded, index) and timeout.has_time_left(self._progress):
                    woken.wait(_WAIT_POLL_SECONDS)
                    woken.clear()
            finally:
                self._waiters.pop(recorded, None)
            self._give_up_before(recorded, index)
        if gevent and self._let_greenlets_run(recorded, index):
            _settle_greenlets(gevent)
        if self._last_lane != lane().name and not (gevent and _is_patched("threading")):
            _settle_threads()
        self._release(recorded, index)

    def _let_greenlets_run(self, recorded: RecordedEffect, index: int) -> bool:
        """True if the recorded call did: it waited on gevent's socket, or another call began meanwhile."""
        if recorded.effect.kind in _OVER_SOCKETS and _is_patched("socket"):
            return True
        later = bisect.bisect_right(self._starts, recorded.span.start_ns)
        return later < len(self._starts) and self._starts[later] < self._times[recorded][index]

    async def async_wait(self, recorded: RecordedEffect, position: int) -> None:
        """Do as `wait` does, without blocking the event loop."""
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:  # the agent uses trio, where no order is kept
            return
        if recorded not in self._times:
            return
        index = self._skip_to(recorded, position)
        if self._is_blocked(recorded, index):
            woken = asyncio.Event()
            self._waiters[recorded] = lambda: loop.call_soon_threadsafe(woken.set)
            alone = threading.active_count() == 1 and len(asyncio.all_tasks()) == 1
            timeout = self._timeout(recorded, index, alone=alone)
            try:
                while self._is_blocked(recorded, index) and timeout.has_time_left(self._progress):
                    timer = loop.call_later(_WAIT_POLL_SECONDS, woken.set)
                    await woken.wait()
                    woken.clear()
                    timer.cancel()
            finally:
                self._waiters.pop(recorded, None)
            self._give_up_before(recorded, index)
        if self._last_lane != lane().name:
            await _settle_tasks(loop)
        else:
            await _async_sleep(0)  # a real answer never arrives without the loop turning
        self._release(recorded, index)

    def poll(self, waiting: list[tuple[RecordedEffect, int]]) -> int | None:
        """Release one of these effects and positions, and return its index, or None if all must wait.

        This is for an agent that waits in another process. It polls only when its event loop is idle, so
        whatever was released last has already settled.
        """
        for number, (recorded, _) in enumerate(waiting):
            if recorded not in self._times:  # it has no place in the order
                return number
        places = [(recorded, self._skip_to(recorded, position)) for recorded, position in waiting]
        earliest = min(places, key=lambda place: self._times[place[0]][place[1]])
        recorded, index = earliest
        if self._is_blocked(recorded, index):
            if self._polled is None or self._polled[0] != earliest:
                self._polled = earliest, self._timeout(recorded, index, alone=False)
            if self._polled[1].has_time_left(self._progress):
                return None
            self._give_up_before(recorded, index)
        self._release(recorded, index)
        return places.index(earliest)

    def _skip_to(self, recorded: RecordedEffect, position: int) -> int:
        """Return the index of a position in the effect's arrival times, and pass all those before it."""
        last = len(self._times[recorded]) - 1
        index = last if position == END else min(position, last)
        self._advance(recorded, index)  # whatever it skipped is over
        return index

    def _timeout(self, recorded: RecordedEffect, index: int, *, alone: bool) -> _IdleTimeout:
        """Return how long to wait. If the caller is `alone`, nothing else can go first, so it does not."""
        times = self._times[recorded]
        waited = (times[index] - (times[index - 1] if index else recorded.span.start_ns)) / 1e9
        return _IdleTimeout(0 if alone else _MIN_WAIT_SECONDS + waited)

    def _next_arrival(self) -> _Arrival | None:
        """Return the earliest arrival that is not over."""
        while self._heap:
            _, _, recorded, index = arrival = self._heap[0]
            if self._passed.get(recorded, 0) <= index:
                return arrival
            heapq.heappop(self._heap)
        return None

    def _is_blocked(self, recorded: RecordedEffect, index: int) -> bool:
        with self._lock:
            while first := self._next_arrival():
                time_ns, _, other, _ = first
                if time_ns >= self._times[recorded][index]:
                    break
                if not self._is_claimed_elsewhere(other):
                    return True
                self._passed[other] = math.inf
            return False

    def _give_up_before(self, recorded: RecordedEffect, index: int) -> None:
        """Stop expecting whatever is holding this up, unless it is only waiting for its own turn."""
        with self._lock:
            self._waiters.pop(recorded, None)
            if not self._is_blocked(recorded, index):
                return
            own_time_ns = self._times[recorded][index]
            for time_ns, _, other, _ in self._heap:
                if time_ns < own_time_ns and other not in self._waiters and other is not recorded:
                    self._passed[other] = math.inf

    def _release(self, recorded: RecordedEffect, index: int) -> None:
        self._last_lane = lane().name
        self._progress += 1
        self._advance(recorded, index + 1)

    def _advance(self, recorded: RecordedEffect, passed: float) -> None:
        """Mark the effect's first `passed` arrivals as over, and wake whichever effect is next."""
        with self._lock:
            self._passed[recorded] = max(passed, self._passed.get(recorded, 0))
            if self._waiters and (first := self._next_arrival()) and (wake := self._waiters.get(first[2])):
                with suppress(RuntimeError):  # its loop has closed
                    wake()


def _settling_budget() -> Callable[[], bool]:
    """Return a test for whether time is left. It counts CPU time, so a busy machine does not use it up."""
    cpu_seconds, deadline = _cpu_time(), _now() + _MAX_SETTLE_SECONDS
    return lambda: _cpu_time() - cpu_seconds < _SETTLE_CPU_SECONDS and _now() < deadline


def _gevent() -> Any:
    """Return gevent, if the caller is a greenlet that can wait for others."""
    if "gevent.event" not in sys.modules or (gevent := sys.modules.get("gevent")) is None:
        return None
    # Unlike `get_hub`, this private function starts no hub in a thread that has none.
    hub = gevent._hub_local.get_hub_if_exists()
    return None if hub is None or gevent.getcurrent() is hub else gevent


def _is_patched(module: str) -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_module_patched(module))


def _settle_greenlets(gevent: Any) -> None:
    """Let the other greenlets run on until they have to wait."""
    with gevent.Timeout(_SETTLE_CPU_SECONDS, False):  # one that spins leaves the hub no idle moment
        gevent.idle()


def _settle_threads() -> None:
    """Let the thread that was answered last run on until it has to wait."""
    has_time, previous = _settling_budget(), None
    while threading.active_count() > 1 and has_time() and (snapshot := _snapshot_other_threads()) != previous:
        previous = snapshot
        _sleep(_SETTLE_POLL_SECONDS)


async def _settle_tasks(loop: asyncio.AbstractEventLoop) -> None:
    """Let the task or thread that was answered last run on until it has to wait."""
    has_time, previous = _settling_budget(), None
    while has_time():
        for _ in range(50):
            await _async_sleep(0)
            # asyncio's private queue of callbacks that can run now. uvloop has none, and gets every turn.
            if not getattr(loop, "_ready", True):
                break
        if threading.active_count() == 1 or (snapshot := _snapshot_other_threads()) == previous:
            return
        previous = snapshot
        await _async_sleep(_SETTLE_POLL_SECONDS)


def _snapshot_other_threads() -> object:
    """Return a value that is equal from one call to the next only if every other thread is blocked."""
    if _any_other_is_running():
        return object()
    own_id, frames = threading.get_ident(), sys._current_frames()
    return [(ident, id(frame.f_code), frame.f_lasti) for ident, frame in frames.items() if ident != own_id]


def _any_other_is_running() -> bool:
    if _is_patched("threading"):  # threads are then greenlets, of which only the caller can be running
        return False
    own_id = threading.get_ident()
    return any(thread.ident != own_id and _is_running(thread) for thread in threading.enumerate())


def _is_running(thread: threading.Thread) -> bool:
    if thread.native_id is None:  # it is starting, and the thread that started it only seems blocked
        return True
    try:
        fd = _open(f"/proc/self/task/{thread.native_id}/stat", os.O_RDONLY)
    except OSError:  # no /proc, as on macOS: only the frames are compared
        return False
    try:
        return os.read(fd, 512).rpartition(b") ")[2].startswith((b"R", b"D"))  # running, or in the kernel
    except OSError:
        return False
    finally:
        os.close(fd)
