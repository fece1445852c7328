"""Compares what the processes of an attempt reported with what was recorded."""

import os
import re
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from ..ingest.steps import exception_of
from ..launcher.child import ChildExit
from ..launcher.root_span import signal_name
from ..model.kinds import Kind
from ..model.run import Failure, replay_id
from ..model.span import Span
from ..model.verdict import Divergence, DivergenceReason
from ..redact import Bindings, has_placeholder
from ..redact.placeholders import PLACEHOLDER, lowest_placeholder, without_claims
from ..replay.report import AttemptReport
from ..wire import attributes as names
from ..wire import spool
from ..wire.attributes import DataKind
from ..wire.effects import json_attribute, of_kind, read_effects
from . import causes
from .output import OutputComparison, OutputDifference
from .spec import AttemptSpec

UNEXPLAINED_500 = "HTTP 500"  # the error type of a request that answered 500 with no exception on record
_MEMORY_ADDRESS = re.compile(r"\b0x[0-9a-f]{6,}\b")
_NOTE_CHARACTERS = 80

EffectFilter = Callable[[str, str | None], bool]
"""Chooses recorded effects, given the ids of an effect's span and of its parent."""


class AttemptResult:
    """One finished attempt: its report, its exit, its own spans, and how it differs from the recording."""

    def __init__(self, spec: AttemptSpec, report: AttemptReport, ended: ChildExit) -> None:
        self.spec, self.plan, self.report = spec, spec.plan, report
        self.exit = ended  # of the last command
        self.notes = list(report.notes)
        self._spans: dict[str, list[Span]] = {}
        self._output_notes: list[str] = []  # filled by `_output_difference`
        self._target = target = spec.target
        # A hosted run is judged without the rest of its process.
        self._traces = self.plan.hosted if target.is_hosted else [self.plan.host, *self.plan.hosted]
        self._main_scope = target.root if target.is_hosted else target.interpreters[-1]

    # The attempt's own recording.

    @property
    def trace_id(self) -> str:
        """The id of the run that replayed the target."""
        return self.plan.replay_ids[self.plan.target]

    def spool_path(self, trace_id: str) -> str:
        return spool.path_for(self.spec.home, trace_id, replay=True)

    def spans(self, recorded_id: str | None = None) -> list[Span]:
        """Return the spans that the attempt recorded for the target, or for another of the plan's traces.

        They are read once, and that must be while they are still in the spool.
        """
        from ..wire.spool import reader

        trace_id = self.plan.replay_ids[recorded_id or self.plan.target]
        if trace_id not in self._spans:
            try:
                self._spans[trace_id] = reader.read(self.spool_path(trace_id))
            except FileNotFoundError:
                return []
        return self._spans[trace_id]

    def discard(self) -> None:
        """Erase the recording of an attempt that nobody will want to read."""
        for trace_id in self.plan.replay_ids.values():
            with suppress(OSError):
                os.unlink(self.spool_path(trace_id))

    # Divergences.

    def divergence(self) -> Divergence | None:
        """Return the first difference from the recording, or None if the run was reproduced."""
        return self.reported_divergence() or self.skipped_effect() or self.different_ending()

    def reported_divergence(self) -> Divergence | None:
        """Return the divergence at which the attempt was stopped, if it was."""
        if self.report.divergences:
            trace_id, divergence = self.report.divergences[0]
            return self._located(divergence, trace_id)
        if self.exit.killed_by == signal.SIGSYS:  # which the seccomp filter sends
            summary = "Native code tried to use the network, and was stopped."
            return Divergence(DivergenceReason.BLOCKED, summary)
        return None

    @property
    def stopped_outside_target(self) -> bool:
        """True if it was stopped in another run, or in the process around the target, as at its start-up."""
        return any(each.trace_id != self.plan.target for each in self.report.divergences[:1])

    def skipped_effect(self, is_needed: EffectFilter = lambda *_: True) -> Divergence | None:
        """Return a divergence for the first needed effect, request or job that the attempt never reached."""
        scopes_run = self.report.ran | {span.span_id for span in self._target.interpreters}
        for spans in self._traces:
            root = of_kind(spans, DataKind.RUN)[0]
            if spans is not self.plan.host and root.span_id not in scopes_run:
                name = json_attribute(root, names.ENTRY, {}).get("name")
                summary = f"The program {self._process_ending()} without getting to {name}."
                return self._located(Divergence(DivergenceReason.SKIPPED, summary, step=1), root.trace_id)
            skipped = {
                span.span_id
                for span in spans
                if span.parent_id in scopes_run
                and names.REQUEST in span.attributes
                and span.span_id not in self.report.claimed
                and is_needed(span.span_id, span.parent_id)
                and not self._may_be_left_out(span)
            }
            if skipped:
                first = next(item for item in read_effects(spans) if item.span.span_id in skipped)
                effect = first.effect
                divergence = Divergence(
                    DivergenceReason.SKIPPED,
                    f"The agent {self.ending()} without asking for {effect.described()}.",
                    step=self.plan.steps.get(first.span.span_id),
                    recorded=effect.described(),
                    call_site=str(effect.site) if effect.site else None,
                    kind=effect.kind,
                )
                return self._located(divergence, root.trace_id)
        return None

    def _may_be_left_out(self, span: Span) -> bool:
        return bool(span.attributes.get(names.BACKGROUND))

    def different_ending(self) -> Divergence | None:
        """Return a divergence if an error, a response, a declared failure or the exit code differs."""
        for spans in self._traces:
            root = of_kind(spans, DataKind.RUN)[0]
            scopes = [
                span for span in of_kind(spans, DataKind.INTERPRETER) if span.span_id in self.report.ran
            ]
            for span in scopes if spans is self.plan.host else [root, *scopes]:
                if found := self._compare_errors(span) or (span is root and self._compare_results(root)):
                    return self._located(found, root.trace_id)
            if found := self._compare_declared_failures(spans):
                return self._located(found, root.trace_id)
        recorded = self._target.run.exit_code
        # The replay itself shuts a server down, so a server's exit code says nothing.
        if recorded is None or self.report.served or recorded == self.exit.code:
            return None
        return self._ending_divergence("exit_code", recorded, self.exit.code)

    def _compare_errors(self, scope: Span) -> Divergence | None:
        is_server = bool(self.report.served) and scope.attributes[names.KIND] == DataKind.INTERPRETER
        if scope.end_ns is None or (is_server and not self._error_in(scope)):
            return None
        recorded = error_text(exception_of(scope))
        if scope.span_id not in self.report.endings:
            return self._ending_divergence("ending", recorded or "finished", self._process_ending())
        if recorded is None and scope.attributes.get("error.type") == UNEXPLAINED_500:
            return None  # the recording does not show its cause, so only the response is compared
        actual = error_text(self._error_in(scope))
        return (
            None
            if self.is_same_text(recorded, actual)
            else self._ending_divergence("error", recorded, actual)
        )

    def _compare_results(self, root: Span) -> Divergence | None:
        """Compare the response to a request, or the result or exit code of a job."""
        if root.end_ns is None:
            return None
        recorded = json_attribute(root, names.ENTRY, {}).get("result") or {}
        actual = self._result_of(root)
        had_exited = root.attributes.get("error.type") == "ExitCode"
        if had_exited != ("exit_code" in actual):
            return self._ending_divergence("exit_code", root.status_message or None, actual.get("exit_code"))
        if recorded.get("status") != actual.get("status"):
            return self._ending_divergence("response.status", recorded.get("status"), actual.get("status"))
        # A body is packed as one member, whose name says how it is encoded.
        old, new = (next(iter(result.get("body", {}).values()), "") for result in (recorded, actual))
        path = "response.body" if recorded.get("status") else "result"
        return None if self.is_same_text(old, new) else self._ending_divergence(path, old, new)

    def _compare_declared_failures(self, spans: list[Span]) -> Divergence | None:
        """Compare the calls of `fail()`. One inside a tool that was answered, and not run, cannot recur."""
        recorded = [
            note.attributes[names.FAILURE]
            for note in of_kind(spans, DataKind.NOTE)
            if names.FAILURE in note.attributes
            and note.attributes.get(names.FAILED_AT, note.parent_id) in self.report.ran
        ]
        actual = [each.reason for each in self.report.failures if each.trace_id == spans[0].trace_id]
        old, new = ("\n".join(dict.fromkeys(reasons)) or None for reasons in (recorded, actual))
        return None if self.is_same_text(old, new) else self._ending_divergence("failure", old, new)

    def is_same_text(self, recorded: str | None, actual: str | None) -> bool:
        """True if two messages differ only in memory addresses, redacted secrets or the project's folder."""
        if recorded is None or actual is None:
            return recorded == actual
        recorded, actual = _MEMORY_ADDRESS.sub("0x", recorded), _MEMORY_ADDRESS.sub("0x", actual)
        # The attempt may redact what the recording was told to keep.
        if lowest_placeholder(actual) >= self.plan.first_placeholder and Bindings().matches(actual, recorded):
            return True
        # The attempt numbers its placeholders afresh, so each is treated as an unknown secret.
        actual = PLACEHOLDER.sub(r"secret\1", without_claims(actual))
        moved = recorded.replace(self.plan.recorded_root, self._target.folder(self.spec.folder))
        return any(Bindings().matches(text, actual) for text in (recorded, moved))

    # Output, and whether the code is to blame.

    @cached_property
    def has_same_code(self) -> bool:
        """True if the attempt is known to have run the recorded code, with the recorded command."""
        return causes.has_same_code(self.spec, self.report)

    def replay_divergence(self) -> Divergence | None:
        """Return the divergence by which `replay` judges, which holds unchanged code to its output too.

        After an edit, other output only adds a note.
        """
        if divergence := self.divergence():
            return self.explained(divergence)
        if self._output_difference is None:
            self.notes += dict.fromkeys(self._output_notes)
            return None
        trace_id, difference = self._output_difference
        if not self.has_same_code:
            self.notes.append(_note_on_output(difference))
            return None
        divergence = self._located(_output_divergence(difference), trace_id)
        return self.explained(divergence, has_other_screen=difference.has_other_screen)

    def different_output(self) -> Divergence | None:
        """Return a divergence if it printed something else, unless another terminal may explain that."""
        if self._output_difference is None or self._output_difference[1].has_other_screen:
            return None
        trace_id, difference = self._output_difference
        return self._located(_output_divergence(difference), trace_id)

    def explained(self, divergence: Divergence, *, has_other_screen: bool = False) -> Divergence:
        """Return the divergence. If the code is unchanged, its advice says so and names the likely cause."""
        if not self.has_same_code:
            return divergence
        advice = causes.explain(self.spec, self.report, divergence, has_other_screen=has_other_screen)
        return replace(divergence, advice=advice)

    @cached_property
    def _output_difference(self) -> tuple[str, OutputDifference] | None:
        """The first process, request or job that printed something else, with the id of its trace."""
        capabilities = self._target.capabilities
        # The proxy does not see stdout, other tracing does not hold it, and a debugger writes to it.
        if not (capabilities.has_source and capabilities.has_surroundings) or self.plan.break_at:
            return None
        for spans in self._traces:
            if spans is self.plan.host and self.report.served:  # the replay starts and stops a server itself
                continue
            approvals = of_kind(spans, Kind.APPROVAL)
            prompts = (json_attribute(span, names.REQUEST, {}).get("prompt") for span in approvals)
            comparison = OutputComparison(
                folders={self.plan.recorded_root, self.spec.folder},
                is_concurrent=any(names.LANE in span.attributes for span in spans),
                is_interrupted=bool(self.plan.signal),
                first_placeholder=self.plan.first_placeholder,
                prompts={prompt for prompt in prompts if isinstance(prompt, str) and prompt},
            )
            for scope in [*of_kind(spans, DataKind.RUN), *of_kind(spans, DataKind.INTERPRETER)]:
                ending = self.report.endings.get(scope.span_id)
                if scope.end_ns is None or not (ending and ending.output):
                    continue
                if difference := comparison.difference(scope.attributes, ending.output):
                    return scope.trace_id, difference
                self._output_notes += comparison.notes(scope.attributes, ending.output)
        return None

    def _ending_divergence(self, path: str, recorded: Any, actual: Any) -> Divergence:
        return Divergence(
            DivergenceReason.ENDING,
            "Every step matched, but the run ended differently.",
            step=len(self._target.run.steps) or None,
            path=path,
            recorded=recorded,
            actual=actual,
        )

    def _located(self, divergence: Divergence, trace_id: str) -> Divergence:
        """Return a copy whose summary says where it happened, if that was outside the target."""
        if trace_id == self.plan.target:
            return replace(divergence)
        if trace_id == self.plan.host[0].trace_id:
            summary = f"In the process around this run: {divergence.summary}"
            return replace(divergence, summary=summary, step=None)
        return replace(divergence, summary=f"In the run {replay_id(trace_id)}: {divergence.summary}")

    def hints(self, divergence: Divergence) -> list[str]:
        """Return a sentence for each likely cause of a divergence, other than a change to the code."""
        hints, target = [], self._target
        if has_placeholder(str(divergence.recorded)):
            hints.append(
                "The recorded value holds a redacted secret. Any one value matches there, "
                "but only one in a run."
            )
        lacks_seed = target.capabilities.has_packages and not target.context.get("hash_seed")
        if divergence.reason == DivergenceReason.CHANGED and lacks_seed:
            hints.append(
                "This run's hash seed is unknown, so a set may come out in another order. "
                "Set PYTHONHASHSEED when recording."
            )
        lacks_earlier_runs = target.is_hosted and len(self.plan.hosted) < target.ordinal
        if lacks_earlier_runs and not causes.was_edited_away(self.spec, divergence.recorded):
            hints.append(
                "Its process handled other requests or jobs first. If this one depends on them, "
                "add --with-earlier."
            )
        return hints

    # How the attempt ended.

    def error(self) -> Failure | None:
        """Return the exception that ended the run, or that kept its process from getting to it."""
        scopes = [self._main_scope] if self._has_finished_hosted_run else self._target.interpreters
        return next(filter(None, map(self._error_in, reversed(scopes))), None)

    def failed_without_exception(self) -> bool:
        """True if the process or job exited non-zero, or the request returned a 5xx."""
        if self._has_finished_hosted_run:
            result = self._result_of(self._main_scope)
            return bool((result.get("status") or 0) >= 500 or result.get("exit_code"))
        return bool(self.exit.code) and not self.report.served

    def ending(self) -> str:
        """Return a phrase that says how the run ended, such as "raised KeyError"."""
        if not self._has_finished_hosted_run:
            return self._process_ending()
        if error := self._error_in(self._main_scope):
            return f"raised {error.type}"
        result = self._result_of(self._main_scope)
        if result.get("exit_code"):
            return f"exited with code {result['exit_code']}"
        return f"answered {result['status']}" if result.get("status") else "finished"

    def _process_ending(self) -> str:
        if error := self._error_in(self._target.interpreters[-1]):
            return f"raised {error.type}"
        if self.exit.killed_by:
            return f"was killed by {signal_name(self.exit.killed_by)}"
        return f"exited with code {self.exit.code}" if self.exit.code else "finished"

    @property
    def _has_finished_hosted_run(self) -> bool:
        return self._target.is_hosted and self._main_scope.span_id in self.report.endings

    def _result_of(self, scope: Span) -> dict[str, Any]:
        ending = self.report.endings.get(scope.span_id)
        return (ending and ending.result) or {}

    def _error_in(self, scope: Span) -> Failure | None:
        """Return the exception that ended the replay of a recorded process, request or job."""
        ending = self.report.endings.get(scope.span_id)
        if not (ending and (raised := ending.error)):
            return None
        return Failure(
            raised["exception.type"].rpartition(".")[2],
            raised["exception.message"],
            traceback=raised.get("exception.stacktrace"),
        )


def _output_divergence(difference: OutputDifference) -> Divergence:
    summary = "Every step matched, but the run printed something else."
    if difference.recorded is None:
        summary += " The difference lies before the end of the output, which is all that is kept as text."
    return Divergence(
        DivergenceReason.OUTPUT,
        summary,
        path=None if difference.recorded is None else "stdout",
        recorded=difference.recorded or None,
        actual=difference.actual or None,
    )


def _note_on_output(difference: OutputDifference) -> str:
    """Return the note for other output after an edit, with the first line that came or went."""
    old, new = ((text or "").split("\n") for text in (difference.recorded, difference.actual))
    changes = [
        f"{sign} {line[:_NOTE_CHARACTERS]!r}"
        for sign, lines, others in (("-", old, new), ("+", new, old))
        if (line := next((each for each in lines if each not in others), ""))
    ]
    shown = f": {', '.join(changes)}" if changes else ""
    return f"Its output differs from the recording's, as it may after an edit{shown}."


def error_text(error: Failure | None) -> str | None:
    return f"{error.type}: {error.message}" if error else None
