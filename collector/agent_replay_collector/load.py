"""How much the collector holds, in memory and in its inbox, and when that is too much."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from otel_agent_replay.config import limits
from otel_agent_replay.store.errors import Unavailable
from otel_agent_replay.store.layout import Layout
from otel_agent_replay.store.writes import inbox

from .refusals import OVERLOADED, Refusal, too_busy

# Room that only ordinary requests may use, so that a few huge and slow ones cannot shut them out.
_ORDINARY_BYTES = 4 * limits.MIB
_RESERVE_BYTES = 32 * limits.MIB
_BLOCK_BYTES = 4096
_RECOUNT_SECONDS = 1.0
_RECOUNT_BYTES = 32 * limits.MIB


class InFlight:
    """Counts bytes as they arrive, since a stated length may never come. For the event loop only."""

    def __init__(self) -> None:
        self.size = 0

    @contextmanager
    def share(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that adds to one request's share, or raises `Refusal`."""
        held = 0

        def grow(size: int) -> None:
            nonlocal held
            reserve = 0 if held + size <= _ORDINARY_BYTES else _RESERVE_BYTES
            if self.size + size > limits.IN_FLIGHT_BYTES - reserve:
                raise too_busy()
            held += size
            self.size += size

        try:
            yield grow
        finally:
            self.size -= held


class Backlog:
    """The inbox's size. Any process may empty the inbox, so it is counted again before a refusal.

    Other collectors may fill a shared one, so that is also counted again after every so many bytes.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._lock = threading.Lock()
        self._at_most = self._counted = self._count()
        self._counted_at = 0.0

    def admit(self, size: int) -> None:
        size = max(size, _BLOCK_BYTES)
        with self._lock:
            is_stale = self._layout.cluster and self._at_most - self._counted >= _RECOUNT_BYTES
            if (is_stale or self._at_most >= limits.INBOX_BYTES) and (
                time.monotonic() > self._counted_at + _RECOUNT_SECONDS
            ):
                self._at_most = self._counted = self._count()
                self._counted_at = time.monotonic()
            if self._at_most >= limits.INBOX_BYTES:
                raise Refusal(
                    OVERLOADED, "Spans are arriving faster than they are assembled. Send these again shortly."
                )
            self._at_most += size

    def measure(self) -> tuple[float, float]:
        """The bytes that wait, and the age in seconds of the oldest. Both are NaN if it cannot be listed."""
        try:
            waiting = inbox.waiting(self._layout, urgent=True)
        except (OSError, Unavailable):
            return math.nan, math.nan
        age = max(0.0, time.time() - waiting[0].changed_ns / 1e9) if waiting else 0.0
        return sum(delivery.size for delivery in waiting), age

    def _count(self) -> int:
        return sum(max(delivery.size, _BLOCK_BYTES) for delivery in inbox.waiting(self._layout, urgent=True))
