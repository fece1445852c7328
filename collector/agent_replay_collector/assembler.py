"""Decides when to take what waits into the store, and does so on a thread of its own."""

import logging
import os
import threading
import time
from contextlib import suppress

from otel_agent_replay.backend.catch_up import catch_up_or_raise
from otel_agent_replay.config.limits import MIB
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.store.errors import Unavailable
from otel_agent_replay.store.layout import Layout
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes import inbox
from otel_agent_replay.wire import spool

from .metrics import Metrics

_log = logging.getLogger(__package__)

_HURRY_BYTES = 16 * MIB
_SHORTEST_WAIT, _LONGEST_WAIT, _RETRY_SECONDS = 1.0, 15.0, 30.0
_SHARED_RETRY_SECONDS = 5.0
# Each pass rewrites the traces that grew, so under a trickle it rests longer than it works.
_REST_FACTOR = 4
# Recorders on this machine write the spool without telling anyone.
_LOOK_SECONDS = 2.0

_Waiting = set[tuple[str, int]]


class Assembler:
    def __init__(self, layout: Layout, metrics: Metrics) -> None:
        self._layout, self._metrics = layout, metrics
        self._changed = threading.Condition()
        # In a shared inbox, what is left may be the work of a collector that has just died.
        self._retry_seconds = _SHARED_RETRY_SECONDS if layout.cluster else _RETRY_SECONDS
        self._new_bytes = 0
        self._stopping = False
        self._thread = threading.Thread(target=self._work, name="assembler", daemon=True)
        metrics.add("assembly_seconds_total", 0)
        for outcome in ("ok", "error"):
            metrics.add("assembly_passes_total", 0, outcome=outcome)

    def start(self) -> None:
        self._thread.start()

    def delivered(self, size: int) -> None:
        with self._changed:
            first = not self._new_bytes
            self._new_bytes += size
            if first or self._new_bytes >= _HURRY_BYTES:
                self._changed.notify()

    def stop(self, seconds: float) -> bool:
        """Make a last pass. Gives False if it is not over in time."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def _work(self) -> None:
        tried: _Waiting = set()
        rested_at = retry_at = 0.0
        while True:
            last = self._stopping
            waiting = self._waiting()
            # What a pass left behind is a live recording or met a fault, and is in no hurry.
            if waiting - tried or (waiting and time.monotonic() >= retry_at):
                self._pause(max(rested_at - time.monotonic(), _SHORTEST_WAIT))
                last, tried = self._stopping, self._waiting()
                rest = min(_REST_FACTOR * self._pass(), _LONGEST_WAIT)
                rested_at, retry_at = time.monotonic() + rest, time.monotonic() + self._retry_seconds
            else:
                with self._changed:
                    self._changed.wait_for(lambda: self._new_bytes or self._stopping, _LOOK_SECONDS)
                    seen = self._new_bytes
                if seen and self._waiting():  # not under the lock, which a request needs to be answered
                    tried = set()
                elif seen:  # a reading command got there first
                    with self._changed:
                        self._new_bytes -= seen
            if last:
                return

    def _pause(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._new_bytes >= _HURRY_BYTES or self._stopping, seconds)
            self._new_bytes = 0

    def _waiting(self) -> _Waiting:
        found: _Waiting = set()
        with suppress(OSError, Unavailable):
            found.update((delivery.path, delivery.size) for delivery in inbox.waiting(self._layout))
        with suppress(OSError):
            for path in spool.waiting(self._layout.home):
                with suppress(OSError):
                    found.add((path, os.path.getsize(path)))
        return found

    def _pass(self) -> float:
        """Gives the seconds that it took."""
        started, outcome = time.monotonic(), "error"
        try:
            with Store(self._layout.home, create=True) as store:
                catch_up_or_raise(store, wait=False)
            outcome = "ok"
        except BaseException as error:  # a panic in a native library is no `Exception`
            expected = isinstance(error, AgentReplayError | OSError)
            _log.error("agent-replay: Assembly will be tried again. %s", error, exc_info=not expected)
        seconds = time.monotonic() - started
        self._metrics.add("assembly_passes_total", outcome=outcome)
        self._metrics.add("assembly_seconds_total", seconds)
        return seconds
