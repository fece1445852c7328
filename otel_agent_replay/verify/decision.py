"""The verdict on one attempt. Each rule closes a way to a false green."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from ..attempts.result import AttemptResult
from ..model.verdict import Divergence, DivergenceReason, Verdict, VerdictKind
from ..replay.policy import tool_advice
from ..wire.effects import read_effects
from .coverage import Coverage, places
from .doubts import Doubts
from .expectations import Breach, ObservedRun, breaches
from .preparation import VerifyBrief

_LIVE = "Go on with the real model once, and later checks are offline: add --live."
_LIVE_IF_MEANT = (
    "If you meant this change: go on with the real model once, and later checks are offline: add --live."
)
_RECORD_AGAIN = "If you meant this change, record the run again."
_ONLY_MODELS = "Only model calls can go live."
_ONLY_THE_RUN = "Only the run's own steps can go live, and not its process's start-up or earlier runs."
_EXPECT = "If that is the fix, state what should hold that the recorded run breaks: `agent-replay expect`."
_SKIPPED = "A fix has to take the recorded steps. Leaving them out does not mend them."
_MCP = "MCP tools were answered as recorded, so a change to their server has no effect here."


class _Ruling(NamedTuple):
    kind: VerdictKind
    summary: str
    divergence: Divergence | None = None

    @classmethod
    def diverged(cls, divergence: Divergence) -> "_Ruling":
        return cls(VerdictKind.DIVERGED, divergence.summary, divergence)


class Decision:
    def __init__(self, brief: VerifyBrief, result: AttemptResult, facts: Callable[[], ObservedRun]) -> None:
        """`facts` are of the attempt, and are worked out only if they are needed."""
        self._brief, self._result, self._report, self._facts = brief, result, result.report, facts
        self._has_left_recording = result.report.has_left_recording
        self._is_live = bool(result.plan.policy and result.plan.policy.live)
        self._strayed = self._has_left_recording and result.skipped_effect(self._is_needed) is not None
        self._coverage = Coverage(brief.watch, result.report.probes, strayed=self._strayed)
        self._doubts = Doubts(brief, result, self._coverage, lambda: facts().run)
        self.suggests_live = False  # set by `verdict`, if its advice is to add --live

    @cached_property
    def _breaches(self) -> list[Breach]:
        return breaches(self._brief.expectations, self._facts()) if self._brief.expectations else []

    def verdict(self) -> Verdict:
        kind, summary, divergence = self._decide()
        result = self._result
        verdict = Verdict(
            result.plan.target,
            kind,
            notes=result.notes,
            divergence=divergence,
            steps=len(self._brief.target.run.steps),
            ending="was stopped" if self._report.divergences or self._report.timeout else result.ending(),
            replay_trace_id=result.trace_id,
            summary=summary,
        )
        if kind == VerdictKind.FAILED and (error := result.error()):
            verdict.error = error.traceback or f"{error.type}: {error.message}"
        if kind == VerdictKind.FAILED and self._has_mcp_calls():
            verdict.notes.append(_MCP)
        if kind != VerdictKind.DIVERGED and (unreached := self._coverage.unreached()):
            where = places(unreached, result.spec.folder)
            verdict.notes.append(f"Changed code was never reached, so nothing here vouches for it: {where}.")
        if divergence and kind == VerdictKind.DIVERGED:
            verdict.notes += result.hints(divergence)
        return verdict

    def _has_mcp_calls(self) -> bool:
        return any(item.effect.is_mcp_tool for item in read_effects(self._brief.target.loaded.spans))

    def _decide(self) -> _Ruling:
        result, brief = self._result, self._brief
        if seconds := self._report.timeout:
            late = f"It was still running after {seconds:g} seconds, and was stopped."
            return _Ruling(VerdictKind.FAILED, f"{late} If it needs longer, raise --timeout.")
        if stopped := result.reported_divergence():
            return self._after_stopping(stopped)
        if crash := self._crash():
            return _Ruling(VerdictKind.FAILED, crash)
        if not self._has_left_recording and (skipped := result.skipped_effect(self._is_needed)):
            skipped.advice = skipped.advice or _SKIPPED
            if any(each.expectation.kind.is_limit for each in brief.broken):
                skipped.advice += " If it is right to stop this soon, expect a lower limit."
            return _Ruling.diverged(skipped)
        if self._breaches:
            return _Ruling(VerdictKind.FAILED, " ".join(map(str, self._breaches)))
        return self._of_a_fix() if brief.failed else self._of_a_good_run()

    def _of_a_good_run(self) -> _Ruling:
        if not self._has_left_recording and (other := self._result.divergence()):
            return _Ruling.diverged(other)
        if unwritten := self._doubts.unwritten():
            return _Ruling.diverged(Divergence(DivergenceReason.SKIPPED, unwritten))
        if self._has_left_recording:
            return _Ruling(VerdictKind.PASSED, "It went on live and finished cleanly.")
        return _Ruling(VerdictKind.PASSED, "It takes the recorded steps, and ends as recorded.")

    def _of_a_fix(self) -> _Ruling:
        brief = self._brief
        if not self._has_tried_a_change():
            unproved = "no changed code ran, so nothing shows that it is fixed"
            return _Ruling(VerdictKind.CLEARED, f"It did not fail this time, but {unproved}.")
        if doubt := self._doubts.of_an_expectation() or (not brief.crashed and self._doubts.unwritten()):
            return _Ruling(VerdictKind.CLEARED, doubt)
        vouched = any(breach.expectation.is_positive for breach in brief.broken)
        if brief.crashed and not vouched and (doubt := self._doubts.of_a_crash()):
            return _Ruling(VerdictKind.CLEARED, f"{doubt} {_EXPECT}")
        how = "meets what is expected" if brief.expectations else "gets past the failure"
        return _Ruling(VerdictKind.PASSED, f"It {how}, and finishes cleanly.")

    def _after_stopping(self, stopped: Divergence) -> _Ruling:
        """Rule on an attempt that asked for something that nothing could answer."""
        brief, report = self._brief, self._report
        if broken := [breach for breach in self._breaches if breach.step]:
            return _Ruling(VerdictKind.FAILED, " ".join(map(str, broken)))
        tool = report.halted_tool if report.halted else report.diverged_tool
        stopped.advice, self.suggests_live = self._advice(stopped, tool)
        if self._is_live and self._has_left_recording:
            summary = f"It went on live, and then had to stop. {stopped.summary}"
            return _Ruling(VerdictKind.CLEARED, summary, stopped)
        in_an_old_tool = tool and stopped.step is not None and stopped.step < brief.needed
        has_no_place = not brief.crashed or brief.watch.failing.place is None
        past = self._coverage.has_come_to_the_failure() or (has_no_place and not in_an_old_tool)
        if brief.failed and past and not self._result.skipped_effect(self._is_needed):
            rest = "the recording cannot vouch for the rest"
            summary = f"It gets past the failure, but {rest}. {stopped.summary}"
            return _Ruling(VerdictKind.CLEARED, summary, stopped)
        return _Ruling.diverged(stopped)

    def _advice(self, stopped: Divergence, tool: str | None) -> tuple[str | None, bool]:
        """Return what the user can do about a stop, and whether that is just to add --live."""
        is_changed = stopped.reason == DivergenceReason.CHANGED
        may_go_live = bool(stopped.kind and stopped.kind.traits.may_go_live)
        if tool:
            then_live = "" if self._is_live else " Add --live for any model calls after it."
            return tool_advice(tool) + then_live, False
        if not may_go_live:
            return f"{_RECORD_AGAIN} {_ONLY_MODELS}" if is_changed else stopped.advice, False
        if self._result.stopped_outside_target:  # where the replay has no way to go past the recording
            return stopped.advice or f"{_RECORD_AGAIN} {_ONLY_THE_RUN}", False
        if self._is_live:
            return stopped.advice, False
        return _LIVE_IF_MEANT if is_changed else _LIVE, True

    def _is_needed(self, span_id: str, parent_id: str | None) -> bool:
        """The effects inside a tool are weighed later: leaving one out is a doubt, not a divergence."""
        steps = self._result.plan.steps
        return parent_id not in steps and steps.get(span_id, 0) < self._brief.needed

    def _crash(self) -> str | None:
        result, recorded = self._result, self._brief.target.run.error
        if error := result.error():
            is_same = (
                recorded
                and recorded.type == error.type
                and result.is_same_text(recorded.message, error.message)
            )
            how = "still fails" if is_same else "fails in a new way" if self._brief.crashed else "now fails"
            return f"It {how}: {error.type}: {error.message}"
        if reasons := [each.reason for each in self._report.failures if each.trace_id == result.plan.target]:
            return f"It declares a failure: {reasons[0]}"
        return f"It {result.ending()}." if result.failed_without_exception() else None

    def _has_tried_a_change(self) -> bool:
        ran = any(each.changed for each in self._coverage.reached) or self._report.used_fresh_input
        edit = self._brief.watch.edit
        asks_otherwise = self._strayed and not edit.is_empty  # a docstring can be a prompt
        return ran or asks_otherwise or self._brief.changed_otherwise or edit.removes_or_moves
