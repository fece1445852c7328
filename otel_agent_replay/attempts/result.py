"""Decides a replay's verdict from what its processes reported."""

import re
import signal
from collections.abc import Callable
from typing import Any

from ..errors import AgentReplayError
from ..ingest.steps import exception_of
from ..launcher.child import ChildExit
from ..launcher.root_span import signal_name
from ..model.run import Failure, replay_id
from ..model.span import Span
from ..model.verdict import Divergence, Verdict
from ..redact import Bindings, has_placeholder
from ..replay.descriptions import described
from ..replay.plan import Plan
from ..replay.report import ReportFile
from ..wire import attributes as names
from ..wire.effects import json_attribute, of_kind, read_effects
from .target import ReplayTarget

_ADDRESS = re.compile(r"\b0x[0-9a-f]{6,}\b")


def case_of(subject: ReplayTarget, plan: Plan, report: ReportFile, exits: list[ChildExit]) -> "AttemptResult":
    """Raises if the replay did not take place."""
    events = report.events()
    if "stopped" in events:
        raise AgentReplayError(events["stopped"][0])
    if exits[-1].received and "divergence" not in events:
        raise AgentReplayError(
            f"The replay was interrupted by {signal_name(exits[-1].received)}, so it has no verdict."
        )
    if "timeout" not in events and not set(events.get("ran", ())) & {
        span.span_id for span in subject.interpreters
    }:
        raise AgentReplayError(
            "The command started no Python process with the hooks, nor a Node one, so nothing was replayed. "
            "It needs Python 3.11 or later with otel-agent-replay installed, or Node 20 or later."
        )
    kind = AttemptResult
    if subject.rebuilt:
        from .rebuilt_result import RebuiltAttemptResult

        kind = RebuiltAttemptResult
    return kind(subject, plan, report, events, exits[-1])


def judge(subject: ReplayTarget, plan: Plan, report: ReportFile, exits: list[ChildExit]) -> Verdict:
    case = case_of(subject, plan, report, exits)
    events = case.events
    divergence = case.reported() or case.left_over() or case.different_ending()
    verdict = Verdict(plan.target, "diverged" if divergence else "reproduced", case.notes, divergence)
    verdict.steps, verdict.ending = len(subject.run.steps), case.ending()
    if subject.root.end_ns is None:
        verdict.ending = "was stopped where the recording breaks off"
    elif "served" in events and not subject.is_hosted:
        verdict.ending = f"answered its {len(plan.hosted)} request(s) as recorded"
    elif "divergence" in events:
        verdict.ending = "was stopped at the divergence"
    elif not divergence and subject.run.status != "unknown":
        verdict.ending += " as recorded"
    verdict.replay_trace_id = plan.replay_ids[plan.target]
    if divergence:
        verdict.notes += case.hints(divergence)
    return verdict


class AttemptResult:
    def __init__(
        self,
        subject: ReplayTarget,
        plan: Plan,
        report: ReportFile,
        events: dict[str, list[Any]],
        ended: ChildExit,
    ) -> None:
        self._subject, self.plan, self.report, self.events, self._exit = (
            subject,
            plan,
            report,
            events,
            ended,
        )
        self._endings = {ending["scope"]: ending for ending in events.get("ended", ())}
        self._traces = plan.hosted if subject.is_hosted else [plan.host, *plan.hosted]
        self._main = subject.root if subject.is_hosted else subject.interpreters[-1]
        self.notes = list(dict.fromkeys(events.get("note", ())))

    def reported(self) -> Divergence | None:
        for data in self.events.get("divergence", ()):
            trace_id = data.pop("trace_id")
            return self._placed(Divergence(**data), trace_id)
        if self._exit.killed_by == signal.SIGSYS:
            return Divergence("blocked", "Native code tried to open a network connection, and was stopped.")
        return None

    def left_over(self, counts: Callable[[str, str | None], bool] = lambda *_: True) -> Divergence | None:
        """`counts` is given the ids of an effect's span and its parent."""
        expected = {*self.events.get("ran", ()), *(span.span_id for span in self._subject.interpreters)}
        for spans in self._traces:
            root = of_kind(spans, "run")[0]
            if spans is not self.plan.host and root.span_id not in expected:
                name = json_attribute(root, names.ENTRY, {}).get("name")
                summary = f"The program {self._process_ending()} without getting to {name}."
                return self._placed(Divergence("skipped", summary, 1), root.trace_id)
            unclaimed = (
                s
                for s in spans
                if s.parent_id in expected
                and names.REQUEST in s.attributes
                and not self.report.is_claimed(s.span_id)
            )
            if left := {
                span.span_id
                for span in unclaimed
                if counts(span.span_id, span.parent_id) and not self._may_be_left_out(span)
            }:
                first = next(item for item in read_effects(spans) if item.span.span_id in left)
                effect, step = first.effect, self.plan.steps.get(first.span.span_id)
                summary = f"The agent {self.ending()} without asking for {described(effect)}."
                site = str(effect.site) if effect.site else None
                return self._placed(
                    Divergence("skipped", summary, step, None, described(effect), None, site), root.trace_id
                )
        return None

    def _may_be_left_out(self, span: Span) -> bool:
        return bool(span.attributes.get(names.BACKGROUND))

    def different_ending(self) -> Divergence | None:
        for spans in self._traces:
            root = of_kind(spans, "run")[0]
            scopes = [
                span for span in of_kind(spans, "interpreter") if span.span_id in self.events.get("ran", ())
            ]
            for span in scopes if spans is self.plan.host else [root, *scopes]:
                if found := self._compare_errors(span) or (span is root and self._compare_results(root)):
                    return self._placed(found, root.trace_id)
            if found := self._compare_failures(spans):
                return self._placed(found, root.trace_id)
        recorded = self._subject.run.exit_code
        if recorded is None or "served" in self.events or recorded == self._exit.code:
            return None
        return self._ending_differs("exit_code", recorded, self._exit.code)

    def _compare_errors(self, span: Span) -> Divergence | None:
        if span.end_ns is None or (
            "served" in self.events and span.attributes[names.KIND] == "interpreter" and not self._error(span)
        ):
            return None
        if span.span_id not in self._endings:
            return self._ending_differs(
                "ending", _text(exception_of(span)) or "finished", self._process_ending()
            )
        recorded, actual = _text(exception_of(span)), _text(self._error(span))
        return None if self.same(recorded, actual) else self._ending_differs("error", recorded, actual)

    def _compare_results(self, root: Span) -> Divergence | None:
        recorded = json_attribute(root, names.ENTRY, {}).get("result") or {}
        actual = self._endings.get(root.span_id, {}).get("result") or {}
        exited = root.attributes.get("error.type") == "ExitCode"
        if root.end_ns is not None and exited != ("exit_code" in actual):
            return self._ending_differs("exit_code", root.status_message or None, actual.get("exit_code"))
        if root.end_ns is not None and recorded.get("status") != actual.get("status"):
            return self._ending_differs("response.status", recorded.get("status"), actual.get("status"))
        old, new = (next(iter(result.get("body", {}).values()), "") for result in (recorded, actual))
        return (
            None
            if root.end_ns is None or self.same(old, new)
            else self._ending_differs("response.body", old, new)
        )

    def _compare_failures(self, spans: list[Span]) -> Divergence | None:
        """Failures that the agent declared. One from inside an answered tool is not expected again."""
        notes = [note for note in of_kind(spans, "note") if names.FAILURE in note.attributes]
        ran = self.events.get("ran", ())
        recorded = [
            note.attributes[names.FAILURE]
            for note in notes
            if note.attributes.get(names.FAILED_AT, note.parent_id) in ran
        ]
        actual = [
            reason for trace_id, reason in self.events.get("failure", ()) if trace_id == spans[0].trace_id
        ]
        old, new = "\n".join(dict.fromkeys(recorded)) or None, "\n".join(dict.fromkeys(actual)) or None
        return None if self.same(old, new) else self._ending_differs("failure", old, new)

    def same(self, recorded: str | None, actual: str | None) -> bool:
        if recorded is None or actual is None:
            return recorded == actual
        recorded, actual = _ADDRESS.sub("0x", recorded), _ADDRESS.sub("0x", actual)
        actual = re.sub(r"__REDACTED_(?:TEXT_)?(\d+)__", r"secret\1", actual)  # today's are numbered afresh
        moved = recorded.replace(self.plan.recorded_root, self._subject.folder())
        return any(Bindings().matches(text, actual) for text in (recorded, moved))

    def _ending_differs(self, path: str, recorded: Any, actual: Any) -> Divergence:
        step = len(self._subject.run.steps) or None
        return Divergence(
            "ending", "Every step matched, but the run ended differently.", step, path, recorded, actual
        )

    def _placed(self, divergence: Divergence, trace_id: str) -> Divergence:
        if trace_id != self.plan.target:
            where = (
                "the process around this run"
                if trace_id == self.plan.host[0].trace_id
                else f"the run {replay_id(trace_id)}"
            )
            divergence.summary = f"In {where}: {divergence.summary}"
            divergence.step = None if trace_id == self.plan.host[0].trace_id else divergence.step
        return divergence

    def _error(self, span: Span) -> Failure | None:
        raised = self._endings.get(span.span_id, {}).get("error")
        return (
            Failure(
                raised["exception.type"].rpartition(".")[2],
                raised["exception.message"],
                None,
                raised.get("exception.stacktrace"),
            )
            if raised
            else None
        )

    def error(self) -> Failure | None:
        """What ended the run today. A request cannot be answered if its process fails to start."""
        unanswered = self._subject.is_hosted and self._main.span_id not in self._endings
        spans = self._subject.interpreters if unanswered or not self._subject.is_hosted else [self._main]
        return next(filter(None, map(self._error, reversed(spans))), None)

    def ended_badly(self) -> bool:
        """Without an exception."""
        if self._subject.is_hosted and self._main.span_id in self._endings:
            result = self._endings[self._main.span_id]["result"] or {}
            return bool((result.get("status") or 0) >= 500 or result.get("exit_code"))
        return bool(self._exit.code) and "served" not in self.events

    def endings(self) -> list[Span]:
        """The recorded spans that say how the run ended."""
        return [self._subject.root, *self._subject.interpreters]

    def ending(self) -> str:
        if not self._subject.is_hosted or self._main.span_id not in self._endings:
            return self._process_ending()
        if error := self._error(self._main):
            return f"raised {error.type}"
        result = self._endings[self._main.span_id]["result"] or {}
        if result.get("exit_code"):
            return f"exited with code {result['exit_code']}"
        return f"answered {result['status']}" if result.get("status") else "finished"

    def _process_ending(self) -> str:
        if error := self._error(self._subject.interpreters[-1]):
            return f"raised {error.type}"
        if self._exit.killed_by:
            return f"was killed by {signal_name(self._exit.killed_by)}"
        return f"exited with code {self._exit.code}" if self._exit.code else "finished"

    def hints(self, divergence: Divergence) -> list[str]:
        found, subject = [], self._subject
        if has_placeholder(str(divergence.recorded)):
            found.append(
                "The recorded value holds a redacted secret. Any one value "
                "matches there, but only one in a run."
            )
        if divergence.reason == "changed" and not (
            subject.context.get("hash_seed") or subject.has_node or subject.is_proxied
        ):
            found.append(
                "This run's hash seed is unknown, so a set may come out in another "
                "order. Set PYTHONHASHSEED when recording."
            )
        if subject.is_hosted and len(self.plan.hosted) < subject.root.attributes.get(names.ORDINAL, 1):
            found.append(
                "Its process handled other requests or jobs first. If this one "
                "depends on them, add --with-earlier."
            )
        return found


def _text(error: Failure | None) -> str | None:
    return f"{error.type}: {error.message}" if error else None
