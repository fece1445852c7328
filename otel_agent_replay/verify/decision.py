"""Decides the verdict on one attempt. Each rule rejects one way in which a bad fix could look good."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from ..attempts.result import AttemptResult
from ..model.verdict import Divergence, DivergenceReason, Verdict, VerdictKind
from ..replay.policy import tool_advice
from ..wire.effects import read_effects
from .clean_up import clean_up_queries
from .coverage import Coverage, places
from .doubts import Doubts
from .expectations import Breach, ObservedRun, breaches
from .preparation import VerifyContext

_ADD_LIVE = "Add --live to continue with the real model once. Later checks are then offline."
_ADD_LIVE_IF_MEANT = (
    "If you meant this change, add --live to continue with the real model once. "
    "Later checks are then offline."
)
_RECORD_AGAIN = "If you meant this change, record the run again."
_ONLY_MODELS_GO_LIVE = "Only model calls can go live."
_ONLY_OWN_STEPS_GO_LIVE = "Only the run's own steps can go live, not its process's start-up or earlier runs."
_ADD_EXPECTATION = (
    "If this is the right fix, use `agent-replay expect` to state an expectation that the recorded run "
    "breaks and the fix meets."
)
_TAKE_ALL_STEPS = "A fix has to take the recorded steps. Skipping them does not show that they work."
_MCP_NOTE = "MCP tools were answered from the recording, so a change to their server has no effect here."


class _Ruling(NamedTuple):
    """The core of a verdict: its kind, the reason, and the divergence if there is one."""

    kind: VerdictKind
    summary: str
    divergence: Divergence | None = None

    @classmethod
    def diverged(cls, divergence: Divergence) -> "_Ruling":
        return cls(VerdictKind.DIVERGED, divergence.summary, divergence)


class Decision:
    """Judges one finished attempt against the recorded run and its expectations."""

    def __init__(
        self, context: VerifyContext, result: AttemptResult, observe: Callable[[], ObservedRun]
    ) -> None:
        """`observe` assembles the attempt's run. That is slow, so it is called only if a rule needs it."""
        self._context, self._result, self._report, self._observe = context, result, result.report, observe
        self._has_left_recording = result.report.has_left_recording
        self._is_live = bool(result.plan.policy and result.plan.policy.live)
        self._clean_up = clean_up_queries(context.target.own_spans) if context.crashed else set()
        self._left_recording_early = (
            self._has_left_recording and result.skipped_effect(self._is_required) is not None
        )
        self._coverage = Coverage(context.watch, result.report.probes, strayed=self._left_recording_early)
        self._doubts = Doubts(context, result, self._coverage, lambda: observe().run)
        self.suggests_live = False  # set by `verdict`, if its advice is to add --live

    @cached_property
    def _breaches(self) -> list[Breach]:
        return breaches(self._context.expectations, self._observe()) if self._context.expectations else []

    def verdict(self) -> Verdict:
        """Return the verdict, with notes on anything that the attempt could not test."""
        kind, summary, divergence = self._decide()
        result = self._result
        if divergence and kind == VerdictKind.DIVERGED:
            divergence = result.explained(divergence)
        verdict = Verdict(
            result.plan.target,
            kind,
            notes=result.notes,
            divergence=divergence,
            steps=len(self._context.target.run.steps),
            ending="was stopped" if self._report.divergences or self._report.timeout else result.ending(),
            replay_trace_id=result.trace_id,
            summary=summary,
        )
        if kind == VerdictKind.FAILED and (error := result.error()):
            verdict.error = error.traceback or f"{error.type}: {error.message}"
        if kind == VerdictKind.FAILED and self._has_mcp_calls():
            verdict.notes.append(_MCP_NOTE)
        if kind != VerdictKind.DIVERGED and (unreached := self._coverage.unreached()):
            where = places(unreached, result.spec.folder)
            verdict.notes.append(f"Changed code was never reached, so it is untested: {where}.")
        if divergence and kind == VerdictKind.DIVERGED:
            verdict.notes += result.hints(divergence)
        return verdict

    def _has_mcp_calls(self) -> bool:
        return any(item.effect.is_mcp_tool for item in read_effects(self._context.target.loaded.spans))

    def _decide(self) -> _Ruling:
        """Apply the rules in order. The first that applies gives the ruling."""
        result, context = self._result, self._context
        if seconds := self._report.timeout:
            timed_out = f"It was still running after {seconds:g} seconds, and was stopped."
            return _Ruling(VerdictKind.FAILED, f"{timed_out} If it needs longer, raise --timeout.")
        if stopped := result.reported_divergence():
            return self._judge_stopped_attempt(stopped)
        if failure := self._describe_failure():
            return _Ruling(VerdictKind.FAILED, failure)
        if not self._has_left_recording and (skipped := result.skipped_effect(self._is_required)):
            skipped.advice = skipped.advice or _TAKE_ALL_STEPS
            if any(each.expectation.kind.is_limit for each in context.recorded_breaches):
                skipped.advice += " If it is right to stop this early, set a lower limit with `expect`."
            return _Ruling.diverged(skipped)
        if self._breaches:
            return _Ruling(VerdictKind.FAILED, " ".join(map(str, self._breaches)))
        return self._judge_fix() if context.failed else self._judge_successful_run()

    def _judge_successful_run(self) -> _Ruling:
        """Rule on a clean attempt at a run that never failed, which only has to behave as recorded."""
        if not self._has_left_recording and (divergence := self._result.divergence()):
            return _Ruling.diverged(divergence)
        if unwritten := self._doubts.unwritten():
            return _Ruling.diverged(Divergence(DivergenceReason.SKIPPED, unwritten))
        if self._has_left_recording:
            return _Ruling(VerdictKind.PASSED, "It continued with live calls and finished cleanly.")
        return _Ruling(VerdictKind.PASSED, "It takes the recorded steps, and ends as recorded.")

    def _judge_fix(self) -> _Ruling:
        """Rule on a clean attempt at a failed run. It is only `cleared` if the fix is in doubt."""
        context = self._context
        if not self._exercised_a_change():
            return _Ruling(
                VerdictKind.CLEARED,
                "It did not fail this time, but no changed code ran, so nothing shows that it is fixed.",
            )
        if doubt := self._doubts.of_an_expectation() or (not context.crashed and self._doubts.unwritten()):
            return _Ruling(VerdictKind.CLEARED, doubt)
        # A positive expectation that only the fix meets outweighs doubts about how the crash was avoided.
        has_positive_evidence = any(breach.expectation.is_positive for breach in context.recorded_breaches)
        if context.crashed and not has_positive_evidence and (doubt := self._doubts.of_a_crash()):
            return _Ruling(VerdictKind.CLEARED, f"{doubt} {_ADD_EXPECTATION}")
        left = self._result.skipped_effect(lambda span_id, _: span_id in self._clean_up)
        if left and not self._has_left_recording:
            summary = f"The failure is gone, and so is {left.recorded}, which followed it."
            return _Ruling(VerdictKind.CLEARED, summary)
        how = "meets every expectation" if context.expectations else "gets past the failure"
        return _Ruling(VerdictKind.PASSED, f"It {how}, and finishes cleanly.")

    def _judge_stopped_attempt(self, stopped: Divergence) -> _Ruling:
        """Rule on an attempt that was stopped because it made a request that nothing could answer."""
        context, report = self._context, self._report
        # A breach at a step is final. Something that has not happened yet might have happened later.
        if broken := [breach for breach in self._breaches if breach.step]:
            return _Ruling(VerdictKind.FAILED, " ".join(map(str, broken)))
        tool = report.halted_tool if report.halted else report.diverged_tool
        stopped.advice, self.suggests_live = self._advice(stopped, tool)
        if self._is_live and self._has_left_recording:
            summary = f"It continued with live calls, and then had to stop. {stopped.summary}"
            return _Ruling(VerdictKind.CLEARED, summary, stopped)
        in_required_tool = tool and stopped.step is not None and stopped.step < context.first_optional_step
        failure_has_no_location = not context.crashed or context.watch.failing.place is None
        is_past_failure = self._coverage.has_come_to_the_failure() or (
            failure_has_no_location and not in_required_tool
        )
        if context.failed and is_past_failure and not self._result.skipped_effect(self._is_required):
            summary = (
                "The failure is gone, but the recording cannot show that the rest of the run is correct. "
                f"{stopped.summary}"
            )
            return _Ruling(VerdictKind.CLEARED, summary, stopped)
        return _Ruling.diverged(stopped)

    def _advice(self, stopped: Divergence, tool: str | None) -> tuple[str | None, bool]:
        """Return what the user can do about a stop, and whether that is just to add --live."""
        is_changed = stopped.reason == DivergenceReason.CHANGED
        may_go_live = bool(stopped.kind and stopped.kind.traits.may_go_live)
        if is_changed and self._result.has_same_code and not tool:  # there is no change that could be meant
            return stopped.advice, False
        if tool:
            then_live = "" if self._is_live else " Add --live for any model calls after it."
            return tool_advice(tool) + then_live, False
        if not may_go_live:
            return f"{_RECORD_AGAIN} {_ONLY_MODELS_GO_LIVE}" if is_changed else stopped.advice, False
        if self._result.stopped_outside_target:  # outside the run, nothing can go live
            if self._result.has_same_code:
                return stopped.advice, False
            return stopped.advice or f"{_RECORD_AGAIN} {_ONLY_OWN_STEPS_GO_LIVE}", False
        if self._is_live:
            return stopped.advice, False
        return _ADD_LIVE_IF_MEANT if is_changed else _ADD_LIVE, True

    def _is_required(self, span_id: str, parent_id: str | None) -> bool:
        """True if skipping this recorded effect is a divergence.

        Effects inside a tool are not required here. `Doubts` checks them later, and makes the verdict
        `cleared`.
        """
        if span_id in self._clean_up:  # a fix that leaves it out is at most `cleared`
            return False
        steps = self._result.plan.steps
        return parent_id not in steps and steps.get(span_id, 0) < self._context.first_optional_step

    def _describe_failure(self) -> str | None:
        """Return a sentence that says how the attempt failed, or None if it did not fail."""
        result, recorded = self._result, self._context.target.run.error
        if error := result.error():
            is_same = (
                recorded
                and recorded.type == error.type
                and result.is_same_text(recorded.message, error.message)
            )
            changed = "fails in a new way" if self._context.crashed else "now fails"
            how = "still fails" if is_same else changed
            return f"It {how}: {error.type}: {error.message}"
        if reasons := [each.reason for each in self._report.failures if each.trace_id == result.plan.target]:
            return f"It declares a failure: {reasons[0]}"
        return f"It {result.ending()}." if result.failed_without_exception() else None

    def _exercised_a_change(self) -> bool:
        """True if something that differs from the recording could explain why the failure is gone."""
        ran_changed_code = (
            any(each.changed for each in self._coverage.reached) or self._report.used_fresh_input
        )
        edit = self._context.watch.edit
        changed_a_request = (
            self._left_recording_early and not edit.is_empty
        )  # even a docstring can be a prompt
        return (
            ran_changed_code or changed_a_request or self._context.has_other_changes or edit.removes_or_moves
        )
