"""Finds what a write has to alert on, and says of it only what holds no content."""

import hashlib
import json
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from ...errors import AgentReplayError
from ...model.run import Run, is_logged, replay_id
from ...model.span import Span
from ...wire import annotations
from ...wire import attributes as names
from ..segments import derive
from ..store import Store, StoredTrace
from .deliveries import AlertEvent, AlertType, Deliveries, now_ms
from .webhooks import Webhooks

_VERDICTS = ("passed", "failed", "cleared", "diverged")
_NAME_CHARACTERS = 80


class _Facts(NamedTuple):
    data: dict[str, Any]
    failure: str | None


class AlertEvents:
    """Sees the runs of one write. Only those with a trace in `news` can cause an event."""

    def __init__(self, store: Store, news: Collection[str], before: dict[str, StoredTrace]) -> None:
        self._store, self._before, self._queue = store, before, Deliveries(store)
        self._news = set(news) if news and Webhooks(store).ids() else set()
        self._facts: dict[str, _Facts] = {}
        self._failed: list[tuple[list[str], AlertEvent]] = []
        self._attempts: list[tuple[str, str, str, _Facts]] = []

    def see(self, run: Run, trace_ids: list[str], spans: list[Span]) -> None:
        if not self._news or is_logged(run):
            return
        facts = self._facts[run.trace_id] = _facts_of(run)
        if self._news.isdisjoint(trace_ids):
            return
        if run.origin:
            is_attempt = any(span.attributes.get(names.KIND) == annotations.ATTEMPT for span in spans)
            if is_attempt and run.ending in _VERDICTS and re.fullmatch("[0-9a-f]{32}", str(run.origin)):
                self._attempts.append((run.trace_id, run.origin, run.ending, facts))
        elif facts.failure and not _breaks_an_expectation(run) and not self._was_history(trace_ids):
            self._failed.append(
                (trace_ids, AlertEvent(AlertType.RUN_FAILED, run.trace_id, facts.failure, facts.data))
            )

    def prepare(self) -> None:
        """Reads what the attempts were made of, which is too slow for a transaction."""
        for _, origin, _, _ in self._attempts:
            if origin not in self._facts and (run := self._stored_run(origin)):
                self._facts[origin] = _facts_of(run)

    def enqueue(self) -> None:
        """In the transaction that commits the runs."""
        if self._failed or self._attempts:
            webhooks, now = Webhooks(self._store).ids(), now_ms()
            for trace_ids, event in self._failed:
                self._queue.announce(trace_ids, event, webhooks, now)
            for attempt in self._attempts:
                self._queue.announce([attempt[0]], self._verified(*attempt), webhooks, now)

    def _verified(self, attempt: str, origin: str, verdict: str, own: _Facts) -> AlertEvent:
        # A bundle file's run may be in no store.
        unknown = _Facts(own.data | {"id": replay_id(origin), "label": None, "error_type": None}, None)
        facts = self._facts.get(origin, unknown)
        # As it was announced, since a late span or a new release may have changed its signature.
        failure = next(iter(self._queue.announced(origin)), facts.failure)
        data = facts.data | {"trace_id": origin, "verdict": verdict, "attempt": replay_id(attempt)}
        data["page"] = data["id"] if origin in self._facts else data["attempt"]
        return AlertEvent(AlertType.VERIFY_FINISHED, origin, failure if verdict == "passed" else None, data)

    def _was_history(self, trace_ids: list[str]) -> bool:
        """Whether it had failed already and made no event: it was imported, or came before any webhook."""
        if any(map(self._queue.announced, trace_ids)):
            return False
        stored = [self._before[key] for key in trace_ids if key in self._before]
        spans = [span for each in stored for span in each.spans]
        run = derive.run_of(spans, live=any(each.entry.spool_file for each in stored)) if spans else None
        return run is not None and run.status == "failed"

    def _stored_run(self, trace_id: str) -> Run | None:
        members = [entry.trace_id for entry in self._store.catalog.stitched_to(trace_id)]
        with suppress(AgentReplayError):  # a damaged segment must not stop this one
            found = self._store.read([trace_id, *members]).values()
            if found and (run := derive.run_of([span for each in found for span in each.spans], live=False)):
                derive.label(run)
                return run
        return None


def unmark_history(spans: list[Span]) -> set[str]:
    """The traces that `import` has sent to a collector. Their mark is not stored."""
    marked = [span for span in spans if names.IMPORTED in span.resource]
    for span in marked:
        span.resource = {key: value for key, value in span.resource.items() if key != names.IMPORTED}
    return {span.trace_id for span in marked}


def _facts_of(run: Run) -> _Facts:
    kind = run.error.type if run.error else ""
    # A signature starts with the symptom, such as `crash`, where no rule has named the failure.
    label = run.labels[0].label if run.labels else re.split("[ :]", run.signature or "")[0]
    data = {
        "id": run.id,
        "trace_id": run.trace_id,
        "agent": _inert(run.agent) or "unknown",
        "label": _inert(label) or None,
        # Some tracers put a whole message where the type belongs.
        "error_type": _inert(kind.rpartition(".")[2]) if re.fullmatch(r"[\w.]{1,200}", kind) else None,
    }
    if run.status != "failed":
        return _Facts(data, None)
    return _Facts(data, hashlib.sha256(json.dumps([run.agent, run.signature]).encode()).hexdigest()[:32])


def _inert(text: str) -> str:
    """Without dots, colons, signs and brackets, no service can find a link, a mention or markup in it."""
    return re.sub(r"[^\w -]+", "_", text[:_NAME_CHARACTERS]).strip()


def _breaks_an_expectation(run: Run) -> bool:
    """Whoever stated it with `expect` knows."""
    return bool(run.expectations and run.error and run.error.type == "Expectation")
