"""Finds the alerts that a write should raise. An alert holds ids and labels, never a run's content."""

import hashlib
import json
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from ...errors import AgentReplayError
from ...model.run import EXPECTATION_FAILURE, Run, Status, is_logged, replay_id
from ...model.span import Span
from ...model.verdict import VerdictKind
from ...wire import annotations
from ...wire import attributes as names
from ..segments import derive
from ..store import Store, StoredTrace
from .deliveries import AlertEvent, AlertType, Deliveries, now_ms
from .webhooks import Webhooks

_VERIFY_VERDICTS = frozenset(VerdictKind) - {VerdictKind.REPRODUCED}
_MAX_NAME_LENGTH = 80
_TRACE_ID = re.compile("[0-9a-f]{32}")


class _RunSummary(NamedTuple):
    """What an alert says about a run."""

    data: dict[str, Any]
    failure: str | None  # a hash that is the same for runs that failed in the same way


class _VerifyAttempt(NamedTuple):
    """A finished attempt of `verify`."""

    trace_id: str
    origin: str  # the run that was verified
    verdict: VerdictKind
    summary: _RunSummary  # of the attempt's own run


class AlertCollector:
    """Collects the alerts of one write.

    Call `observe` for each run, then `load_origins`, then `enqueue`. Only a run with a trace in
    `alertable` can raise an alert. `previous` has the stored versions that the write replaces.
    """

    def __init__(self, store: Store, alertable: Collection[str], previous: dict[str, StoredTrace]) -> None:
        self._store, self._previous, self._queue = store, previous, Deliveries(store)
        self._alertable = set(alertable) if alertable and Webhooks(store).ids() else set()
        self._summaries: dict[str, _RunSummary] = {}
        self._failed: list[tuple[list[str], AlertEvent]] = []
        self._attempts: list[_VerifyAttempt] = []

    def observe(self, run: Run, trace_ids: list[str], spans: list[Span]) -> None:
        """Note the alert, if any, for a run that is about to be written."""
        if not self._alertable or is_logged(run):
            return
        summary = self._summaries[run.trace_id] = _summarise(run)
        if self._alertable.isdisjoint(trace_ids):
            return
        if run.origin:
            is_attempt = bool(annotations.of_kind(spans, annotations.AnnotationKind.ATTEMPT))
            if is_attempt and run.ending in _VERIFY_VERDICTS and _TRACE_ID.fullmatch(str(run.origin)):
                verdict = VerdictKind(run.ending)
                self._attempts.append(_VerifyAttempt(run.trace_id, run.origin, verdict, summary))
        elif summary.failure and not _breaks_an_expectation(run) and not self._had_failed_silently(trace_ids):
            event = AlertEvent(AlertType.RUN_FAILED, run.trace_id, summary.failure, summary.data)
            self._failed.append((trace_ids, event))

    def load_origins(self) -> None:
        """Read the runs that were verified. This is too slow to do inside the transaction."""
        for attempt in self._attempts:
            if attempt.origin not in self._summaries and (run := self._stored_run(attempt.origin)):
                self._summaries[attempt.origin] = _summarise(run)

    def enqueue(self) -> None:
        """Queue the alerts. Call this inside the transaction that commits the runs."""
        if self._failed or self._attempts:
            webhooks, now = Webhooks(self._store).ids(), now_ms()
            for trace_ids, event in self._failed:
                self._queue.announce(trace_ids, event, webhooks, now)
            for attempt in self._attempts:
                self._queue.announce([attempt.trace_id], self._verify_event(attempt), webhooks, now)

    def _verify_event(self, attempt: _VerifyAttempt) -> AlertEvent:
        origin, verdict = attempt.origin, attempt.verdict
        # The verified run may have come from a bundle file, and be in no store.
        fallback = attempt.summary.data | {"id": replay_id(origin), "label": None, "error_type": None}
        summary = self._summaries.get(origin, _RunSummary(fallback, None))
        # Prefer the hash that the failure's alert had. A late span or a new release may have changed
        # the run's signature since.
        failure = next(iter(self._queue.announced(origin)), summary.failure)
        data = summary.data | {"trace_id": origin, "verdict": verdict, "attempt": replay_id(attempt.trace_id)}
        data["page"] = data["id"] if origin in self._summaries else data["attempt"]
        fixed_failure = failure if verdict == VerdictKind.PASSED else None
        return AlertEvent(AlertType.VERIFY_FINISHED, origin, fixed_failure, data)

    def _had_failed_silently(self, trace_ids: list[str]) -> bool:
        """True if the run had already failed without an alert: it was imported, or predates every webhook."""
        if any(map(self._queue.announced, trace_ids)):
            return False
        stored = [self._previous[key] for key in trace_ids if key in self._previous]
        spans = [span for trace in stored for span in trace.spans]
        run = derive.run_of(spans, live=any(trace.entry.spool_file for trace in stored)) if spans else None
        return run is not None and run.status == Status.FAILED

    def _stored_run(self, trace_id: str) -> Run | None:
        members = [entry.trace_id for entry in self._store.catalog.stitched_to(trace_id)]
        with suppress(AgentReplayError):  # a damaged segment must not stop this write
            traces = self._store.read([trace_id, *members]).values()
            spans = [span for trace in traces for span in trace.spans]
            if spans and (run := derive.run_of(spans, live=False)):
                derive.label(run)
                return run
        return None


def strip_import_marks(spans: list[Span]) -> set[str]:
    """Remove the mark that `import` puts on the spans it sends to a collector. Return their trace ids."""
    marked = [span for span in spans if names.IMPORTED in span.resource]
    for span in marked:
        span.resource = {key: value for key, value in span.resource.items() if key != names.IMPORTED}
    return {span.trace_id for span in marked}


def _summarise(run: Run) -> _RunSummary:
    error_type = run.error.type if run.error else ""
    # Some tracers put a whole message where the type belongs.
    is_type_name = re.fullmatch(r"[\w.]{1,200}", error_type)
    # Where no rule has labelled the failure, use the signature's first word: the symptom, such as `crash`.
    label = run.labels[0].label if run.labels else re.split("[ :]", run.signature or "")[0]
    data = {
        "id": run.id,
        "trace_id": run.trace_id,
        "agent": _sanitise(run.agent) or "unknown",
        "label": _sanitise(label) or None,
        "error_type": _sanitise(error_type.rpartition(".")[2]) if is_type_name else None,
    }
    if run.status != Status.FAILED:
        return _RunSummary(data, None)
    return _RunSummary(data, hashlib.sha256(json.dumps([run.agent, run.signature]).encode()).hexdigest()[:32])


def _sanitise(text: str) -> str:
    """Shorten text and replace its punctuation, so that no service finds a link, mention or markup in it."""
    return re.sub(r"[^\w -]+", "_", text[:_MAX_NAME_LENGTH]).strip()


def _breaks_an_expectation(run: Run) -> bool:
    """True if the run fails an `expect` statement. That needs no alert, since its author already knows."""
    return bool(run.expectations and run.error and run.error.type == EXPECTATION_FAILURE)
