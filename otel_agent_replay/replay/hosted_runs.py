"""The recorded requests or jobs of a long-running process, each of which is replayed as a run of its own."""

import time
from collections import deque
from collections.abc import Callable, Iterator

from ..hooks.session import RunEntry
from ..model.effect import EntryKind
from ..model.span import Span
from ..wire import attributes as names
from ..wire.attributes import DataKind
from ..wire.effects import json_attribute, of_kind
from .answers import restore_secrets
from .context import ReplayContext
from .report import ReportEvent

_now = time.monotonic  # saved before the hooks patch it

_ARRIVAL_SECONDS = 0.5  # for a program to begin the wanted job, once it has begun another
_GRACE_SECONDS = 2.0


class HostedRuns:
    """The queue of hosted runs that have not been started yet. Each is the list of its spans."""

    def __init__(self, context: ReplayContext, start_jobs: Callable[[], object]) -> None:
        """`start_jobs` calls the captured functions that are next in the queue."""
        self._context, self._start_jobs = context, start_jobs
        self._first_held_at: float | None = None
        self._longest_pause = 0.0  # no run that has begun took longer in the recording
        self._progress: tuple[int, float] | None = None  # how many effects had been matched, and when
        self._pending = deque(context.plan.hosted)
        self.job_starters: dict[str, Callable[[], None]] = {}  # by name: calls a captured function directly
        self.has_served = False  # a server has asked for the recorded requests
        self.target_has_ended = False  # the hosted run whose verdict is wanted has been replayed

    def peek(self) -> list[Span] | None:
        """Return the next run without taking it."""
        return self._pending[0] if self._pending else None

    def entries(self, kind: EntryKind) -> Iterator[RunEntry]:
        """Yield the recorded requests for a server to hand to its app, for as long as the app takes them."""
        self.has_served = True
        self._context.report.add(ReportEvent.SERVED, kind)
        while (spans := self.peek()) and (entry := self.entry_of(spans)).kind.server == kind:
            yield entry
            if self.peek() is spans:  # the app never got it
                return
        self._start_jobs()

    def take(self, entry: RunEntry) -> list[Span] | None:
        """Remove and return the first run that began in the same way. A job must also have the same name."""
        for spans in self._pending:
            recorded = self.entry_of(spans)
            if recorded.kind == entry.kind and (entry.kind.is_request or recorded.name == entry.name):
                self._pending.remove(spans)
                duration_ns = max(span.end_ns or span.start_ns for span in spans) - spans[0].start_ns
                self._longest_pause = max(self._longest_pause, duration_ns / 1e9)
                self._progress = len(self._context.matched), _now()
                return spans
        return None

    def holds_back(self, name: str) -> bool:
        """True while a captured function that is not wanted should let the wanted one go first.

        It could otherwise block their event loop, or raise and have the wanted one cancelled.
        """
        if self._context.plan.is_for_host or self.has_served or self.target_has_ended:
            return False
        if any(self.entry_of(spans).name == name for spans in list(self._pending)):
            return False
        if self._progress is not None:
            return self.may_be_pausing()  # past that, the wanted job may be waiting for this one
        self._first_held_at = self._first_held_at or _now()
        return _now() - self._first_held_at < _ARRIVAL_SECONDS

    def may_be_pausing(self) -> bool:
        """True unless the runs that have begun have been silent for longer than their recordings took."""
        if self._progress is None:
            return False
        if self._progress[0] != len(self._context.matched):
            self._progress = len(self._context.matched), _now()
        return _now() - self._progress[1] < self._longest_pause + _GRACE_SECONDS

    def startable_job(self) -> str | None:
        """Return the name of the next run, if it is a captured function that can be called directly."""
        if (spans := self.peek()) is None or self._context.plan.is_for_host:
            return None
        entry = self.entry_of(spans)
        return entry.name if entry.kind == EntryKind.FUNCTION and entry.name in self.job_starters else None

    def entry_of(self, spans: list[Span]) -> RunEntry:
        """Return how a recorded run began."""
        stored = json_attribute(of_kind(spans, DataKind.RUN)[0], names.ENTRY, {})
        data = restore_secrets(stored.get("data", {}), self._context.bindings)
        kind, context = EntryKind(str(stored.get("kind"))), self._context
        return RunEntry(kind, stored.get("name"), data, context.decoder, context.plan.trusted)
