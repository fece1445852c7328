"""The verdict on one attempt. Each rule closes a way to a false green."""

from collections.abc import Callable
from functools import cached_property

from ..attempts.result import AttemptResult
from ..model.verdict import Divergence, Verdict
from ..replay.descriptions import tool_advice
from ..wire.effects import read_effects
from .coverage import Coverage, places
from .doubts import Doubts
from .expectations import Breach, ObservedRun, breaches
from .preparation import VerifyBrief

_LIVE = "Go on with the real model once, and later checks are offline: add --live."
_EXPECT = "If that is the fix, state what should hold that the recorded run breaks: `agent-replay expect`."
_SKIPPED = "A fix has to take the recorded steps. Leaving them out does not mend them."
_NEVER_LIVE = ("The request ", "The command ", "The MCP request ")
_MCP = "MCP tools were answered as recorded, so a change to their server has no effect here."

_Decided = tuple[str, str, Divergence | None]


class Decision:
    def __init__(self, brief: VerifyBrief, case: AttemptResult, facts: Callable[[], ObservedRun]) -> None:
        """`facts` are of the attempt, and are worked out only if they are needed."""
        self._brief, self._case, self._events, self._facts = brief, case, case.events, facts
        self._is_free = "free" in case.events
        self._strayed = self._is_free and case.left_over(self._is_needed) is not None
        self._coverage = Coverage(brief.watch, case.events, strayed=self._strayed)
        self._doubts = Doubts(brief, case, self._coverage, lambda: facts().run)

    @cached_property
    def _breaches(self) -> list[Breach]:
        return breaches(self._brief.expectations, self._facts()) if self._brief.expectations else []

    def verdict(self) -> Verdict:
        word, summary, divergence = self._decide()
        case = self._case
        found = Verdict(case.plan.target, word, case.notes, divergence, summary=summary)
        found.steps = len(self._brief.subject.run.steps)
        found.replay_trace_id = case.plan.replay_ids[case.plan.target]
        found.ending = "was stopped" if self._events.keys() & {"divergence", "timeout"} else case.ending()
        if word == "failed" and (error := case.error()):
            found.error = error.traceback or f"{error.type}: {error.message}"
        if word == "failed" and self._has_mcp_calls():
            found.notes.append(_MCP)
        if word != "diverged" and (unreached := self._coverage.unreached()):
            where = places(unreached)
            found.notes.append(f"Changed code was never reached, so nothing here vouches for it: {where}.")
        if divergence and word == "diverged":
            found.notes += case.hints(divergence)
        return found

    def _has_mcp_calls(self) -> bool:
        effects = (item.effect for item in read_effects(self._brief.subject.loaded.spans))
        return any(effect.kind == "tool" and "mcp" in effect.request for effect in effects)

    def _decide(self) -> _Decided:
        case, brief = self._case, self._brief
        if seconds := self._events.get("timeout"):
            late = f"It was still running after {seconds[0]:g} seconds, and was stopped."
            return "failed", f"{late} If it needs longer, raise --timeout.", None
        if stopped := case.reported():
            return self._after_stopping(stopped)
        if crash := self._crash():
            return "failed", crash, None
        if not self._is_free and (skipped := case.left_over(self._is_needed)):
            skipped.advice = skipped.advice or _SKIPPED
            if any(each.expectation.kind.startswith("max_") for each in brief.broken):
                skipped.advice += " If it is right to stop this soon, expect a lower limit."
            return "diverged", skipped.summary, skipped
        if self._breaches:
            return "failed", " ".join(map(str, self._breaches)), None
        return self._of_a_fix() if brief.failed else self._of_a_good_run()

    def _of_a_good_run(self) -> _Decided:
        if not self._is_free and (other := self._case.left_over() or self._case.different_ending()):
            return "diverged", other.summary, other
        if unwritten := self._doubts.unwritten():
            return "diverged", unwritten, Divergence("skipped", unwritten)
        if self._is_free:
            return "passed", "It went on live and finished cleanly.", None
        return "passed", "It takes the recorded steps, and ends as recorded.", None

    def _of_a_fix(self) -> _Decided:
        brief = self._brief
        if not self._has_tried_a_change():
            unproved = "no changed code ran, so nothing shows that it is fixed"
            return "cleared", f"It did not fail this time, but {unproved}.", None
        if doubt := self._doubts.of_an_expectation() or (not brief.crashed and self._doubts.unwritten()):
            return "cleared", doubt, None
        vouched = any(breach.expectation.is_positive for breach in brief.broken)
        if brief.crashed and not vouched and (doubt := self._doubts.of_a_crash()):
            return "cleared", f"{doubt} {_EXPECT}", None
        how = "meets what is expected" if brief.expectations else "gets past the failure"
        return "passed", f"It {how}, and finishes cleanly.", None

    def _after_stopping(self, stopped: Divergence) -> _Decided:
        """It asked for something that nothing could answer."""
        brief, policy = self._brief, self._case.plan.policy
        if broken := [breach for breach in self._breaches if breach.step]:
            return "failed", " ".join(map(str, broken)), None
        tool = next(iter(self._events.get("halted") or self._events.get("wanted") or ()), None)
        live = bool(policy and policy.live)
        if tool:
            stopped.advice = tool_advice(tool) + ("" if live else " Add --live for any model calls after it.")
        elif stopped.reason == "changed" and stopped.summary.startswith(_NEVER_LIVE):
            stopped.advice = "If you meant this change, record the run again. Only model calls can go live."
        elif not live and stopped.reason == "changed":
            stopped.advice = f"If you meant this change: {_LIVE[0].lower()}{_LIVE[1:]}"
        elif not live and str(stopped.actual).startswith(("a call to", "the approval")):
            stopped.advice = _LIVE
        if live and self._is_free:
            return "cleared", f"It went on live, and then had to stop. {stopped.summary}", stopped
        in_an_old_tool = tool and stopped.step is not None and stopped.step < brief.needed
        has_no_place = not brief.crashed or brief.watch.failing.place is None
        past = self._coverage.has_come_to_the_failure() or (has_no_place and not in_an_old_tool)
        if brief.failed and past and not self._case.left_over(self._is_needed):
            rest = "the recording cannot vouch for the rest"
            return "cleared", f"It gets past the failure, but {rest}. {stopped.summary}", stopped
        return "diverged", stopped.summary, stopped

    def _is_needed(self, span_id: str, parent_id: str | None) -> bool:
        """The effects inside a tool are weighed later: leaving one out is a doubt, not a divergence."""
        steps = self._case.plan.steps
        return parent_id not in steps and steps.get(span_id, 0) < self._brief.needed

    def _crash(self) -> str | None:
        case, recorded = self._case, self._brief.subject.run.error
        if error := case.error():
            same = recorded and recorded.type == error.type and case.same(recorded.message, error.message)
            how = "still fails" if same else "fails in a new way" if self._brief.crashed else "now fails"
            return f"It {how}: {error.type}: {error.message}"
        if reasons := [
            reason for trace_id, reason in self._events.get("failure", ()) if trace_id == case.plan.target
        ]:
            return f"It declares a failure: {reasons[0]}"
        return f"It {case.ending()}." if case.ended_badly() else None

    def _has_tried_a_change(self) -> bool:
        ran = any(each.changed for each in self._coverage.reached) or "fresh" in self._events
        edit = self._brief.watch.edit
        asks_otherwise = self._strayed and not edit.is_empty  # a docstring can be a prompt
        return ran or asks_otherwise or self._brief.changed_otherwise or edit.removes_or_moves
