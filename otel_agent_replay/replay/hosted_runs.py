"""The recorded requests or jobs of a long-running process, each of which is replayed as a run of its own."""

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


class HostedRuns:
    """The queue of hosted runs that have not been started yet. Each is the list of its spans."""

    def __init__(self, context: ReplayContext) -> None:
        self._context = context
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
        while (spans := self.peek()) and (entry := self.entry_of(spans)).kind == kind:
            yield entry
            if self.peek() is spans:  # the app never got it
                return

    def take(self, entry: RunEntry) -> list[Span] | None:
        """Remove and return the first run that began in the same way. A job must also have the same name."""
        for spans in self._pending:
            recorded = self.entry_of(spans)
            if recorded.kind == entry.kind and (entry.kind.is_request or recorded.name == entry.name):
                self._pending.remove(spans)
                return spans
        return None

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
        return RunEntry(EntryKind(str(stored.get("kind"))), stored.get("name"), data)
