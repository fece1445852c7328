"""Decides the verdict on one attempt. It is green only if its outcome is a known one."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from ..attempts.result import UNEXPLAINED_500, AttemptResult
from ..errors import AgentReplayError
from ..model.kinds import Kind
from ..model.verdict import Divergence, DivergenceReason, Verdict, VerdictKind
from ..replay.policy import tool_advice
from ..wire.attributes import DataKind
from ..wire.effects import of_kind, read_effects
from . import unverified
from .clean_up import clean_up_queries
from .continuations import is_past_recording
from .criteria import CriteriaStanding
from .expectations import Breach, ObservedRun, breaches
from .failure_place import has_recorded_error
from .outcome import Action, Behaviour, Part
from .outcome_diff import compare
from .preparation import VerifyContext

_FAILURE_IS_GONE = "The failure is gone. Nobody has accepted what the code does instead."
_ADD_LIVE = "Add --live to continue with the real model once. Later checks are then offline."
_ADD_LIVE_IF_MEANT = (
    "If you meant this change, add --live to continue with the real model once. "
    "Later checks are then offline."
)
_LEAVE_FOR_A_TOOL = (
    "If you meant this change, add --live, which lets the attempt leave the recording here. "
    "If the tool writes, also give its result with --stub-tool {}=JSON."
)
_ALLOW_READS = "Add --allow-reads to make that read for real. With --accept, later checks are offline."
_RECORD_AGAIN = "If you meant this change, record the run again."
_ONLY_MODELS_GO_LIVE = "Only model calls can go live."
_ONLY_OWN_STEPS_GO_LIVE = "Only the run's own steps can go live, not its process's start-up or earlier runs."
_TAKE_ALL_STEPS = "A fix has to take the recorded steps. Skipping them does not show that they work."
_CANNOT_PROVE = (
    "This run cannot prove a fix. Its trace does not show whether it failed before or after this point."
)
_SHOW_THE_FAILURE = (
    "Name the git revision that has the bug with --base REF, so that it can be seen to fail.\n"
    "Or record the failure with `agent-replay run`, which keeps what a trace lacks."
)
_MCP_NOTE = "MCP tools were answered from the recording, so a change to their server has no effect here."
_NO_DIGESTS_NOTE = (
    "The recording lacks the content of the files that it wrote, and what a captured function returned, "
    "so those were not compared. Add --accept to hold later code to them."
)
_NOT_SEEN_NOTE = (
    "The recording does not show stdout or files, so only its steps and its ending were compared."
)


class _Ruling(NamedTuple):
    """The core of a verdict: its kind, the reason, and the divergence if there is one."""

    kind: VerdictKind
    summary: str
    divergence: Divergence | None = None
    may_accept: bool = False

    @classmethod
    def diverged(cls, divergence: Divergence, *, may_accept: bool = False) -> "_Ruling":
        return cls(VerdictKind.DIVERGED, divergence.summary, divergence, may_accept)


def _recorded_behaviour(result: AttemptResult) -> Behaviour:
    """Return the recording's outcome, less the steps of a trace that no code of the agent's takes."""
    target = result.spec.target
    try:
        behaviour = Behaviour.recorded(result)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        if target.loaded.trusted:  # our own recording cannot be malformed, so this is a bug
            raise
        raise AgentReplayError(
            f"{target.run.id} is damaged ({str(error)[:300]}). Export it again from where it was recorded."
        ) from error
    if result.plan.rebuilt and not result.skipped_effect():
        behaviour.actions = [each for each in behaviour.actions if each.span_id in result.report.claimed]
    return behaviour


class Decision:
    """Judges one finished attempt against `context.accepted`, or else the recording and its expectations."""

    def __init__(
        self, context: VerifyContext, result: AttemptResult, observe: Callable[[], ObservedRun]
    ) -> None:
        """`observe` assembles the attempt's run. That is slow, so it is called only if a rule needs it."""
        self._context, self._result, self._report, self._observe = context, result, result.report, observe
        self._has_left_recording = result.report.has_left_recording
        self._is_live = bool(result.plan.policy and result.plan.policy.live)
        self._clean_up = clean_up_queries(context.target.own_spans) if context.crashed else set()
        self._recorded = _recorded_behaviour(result)
        self._known = context.accepted or self._recorded
        self.behaviour = Behaviour.attempted(result, self._recorded, self._known)  # what is accepted
        self.behaviour.edits = unverified.edits_of(context)
        self._diff = compare(self._known, self.behaviour, first_placeholder=result.plan.first_placeholder)
        self._unexercised = unverified.not_exercised(result, self._known, self.behaviour)
        self._criteria = CriteriaStanding()
        self.suggests_live = False  # set by `verdict`, if its advice is to add --live

    @cached_property
    def _breaches(self) -> list[Breach]:
        return breaches(self._context.expectations, self._observe()) if self._context.expectations else []

    def verdict(self) -> Verdict:
        """Return the verdict, with notes on anything that the attempt could not test."""
        kind, summary, divergence, may_accept = self._held_to_criteria(self._decide())
        result = self._result
        if divergence and kind == VerdictKind.DIVERGED and not self._context.accepted:
            divergence = result.explained(divergence)
        was_stopped = bool(self._report.divergences or self._report.timeout)
        verdict = Verdict(
            result.plan.target,
            kind,
            notes=result.notes,
            divergence=divergence,
            steps=len(self._context.target.run.steps),
            ending="was stopped" if was_stopped else result.ending(),
            replay_trace_id=result.trace_id,
            summary=summary,
            may_accept=may_accept,
            not_exercised=list(self._unexercised),
        )
        if kind == VerdictKind.FAILED:
            if error := result.error():
                verdict.error = error.traceback or f"{error.type}: {error.message}"
            verdict.notes += [_MCP_NOTE] * self._has_mcp_calls()
            return verdict
        verdict.notes += self._criteria.notes
        if not was_stopped or kind == VerdictKind.CLEARED:
            verdict.changes = self._diff.lines
            verdict.notes += self._notes_on_what_was_compared()
        if kind != VerdictKind.PASSED and self._context.failed and not self._context.accepted:
            verdict.drops_work = self._drops_work()
            verdict.only_catches = bool(caught := self._caught_error())
            verdict.warnings += filter(None, [caught, None if was_stopped else self._avoided_line()])
        if divergence and kind == VerdictKind.DIVERGED:
            verdict.notes += result.hints(divergence)
        return verdict

    def _notes_on_what_was_compared(self) -> list[str]:
        notes = [f"Not exercised: {name}, since {why}." for name, why in self._unexercised.items()]
        has_more = self.behaviour.files or any(each.returned for each in self.behaviour.scopes)
        if Part.FILE_CONTENT in self._known.lacks and has_more:
            notes.append(_NO_DIGESTS_NOTE)
        elif Part.OUTPUT in self._known.lacks and Part.OUTPUT not in self.behaviour.lacks:
            notes.append(_NOT_SEEN_NOTE)
        return notes

    def _has_mcp_calls(self) -> bool:
        tools = of_kind(self._context.target.loaded.spans, Kind.TOOL)
        return any(item.effect.is_mcp_tool for item in read_effects(tools))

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
        is_accepted = context.accepted is not None and not self._diff.lines
        if not (is_accepted or self._has_left_recording) and (skipped := self._skipped()):
            return self._judge_skipping_attempt(skipped)
        if self._breaches:
            return _Ruling(VerdictKind.FAILED, " ".join(map(str, self._breaches)))
        if not of_kind(result.spans(), DataKind.RUN):
            summary = "The attempt was not recorded. Check the free space of the temporary folder."
            return _Ruling(VerdictKind.FAILED, summary)
        if context.failed and not context.accepted:
            return self._judge_fix()
        name = "accepted" if context.accepted else "recorded"
        if self._diff.lines:
            summary = f"Its outcome differs from the {name} one."
            return _Ruling.diverged(Divergence(DivergenceReason.OUTCOME, summary), may_accept=True)
        return self._passed(f"Its outcome is the {name} one.")

    def _held_to_criteria(self, ruling: _Ruling) -> _Ruling:
        """Fail a clean attempt that is known to break a criterion, and pass none with one still open."""
        context = self._context
        if not (ruling.may_accept and context.criteria.recorded):
            return ruling
        self._criteria = context.criteria.standing(self._observe, repeats_recording=self._repeats_recording())
        if broken := self._criteria.broken:
            return _Ruling(VerdictKind.FAILED, " ".join(map(str, broken)))
        if self._criteria.unjudged and ruling.kind != VerdictKind.DIVERGED:
            unknown = "It is not known whether it meets the run's criteria."
            summary = unknown if ruling.summary == _FAILURE_IS_GONE else f"{ruling.summary} {unknown}"
            return _Ruling(VerdictKind.CLEARED, summary, may_accept=True)
        return ruling

    def _repeats_recording(self) -> bool:
        """True if the attempt got the recorded answers, and did with them what the recording did."""
        if self._has_left_recording or self._result.skipped_effect():
            return False
        first_placeholder = self._result.plan.first_placeholder
        behaviour = Behaviour.attempted(self._result, self._recorded, self._recorded)
        return not compare(self._recorded, behaviour, first_placeholder=first_placeholder).lines

    def _passed(self, summary: str) -> _Ruling:
        """Pass an attempt whose outcome is known, unless an edit may lie in what it did not exercise."""
        doubt = unverified.reason_to_accept_again(
            self._context, self._known, self.behaviour, self._unexercised
        )
        if doubt:
            return _Ruling(VerdictKind.CLEARED, f"{summary[:-1]}, but {doubt}", may_accept=True)
        return _Ruling(VerdictKind.PASSED, summary, may_accept=True)

    def _judge_fix(self) -> _Ruling:
        """Rule on a clean attempt at a failed run that has no accepted outcome."""
        context, diff = self._context, self._diff
        if context.may_pass_by_expectations:
            if diff.has_new_write:
                summary = "It meets every expectation, but also writes something new."
            elif self._drops_work():
                summary = "It meets every expectation, but leaves out work that the recording did."
            else:
                return self._passed("It meets every expectation, and finishes cleanly.")
            return _Ruling(VerdictKind.CLEARED, summary, may_accept=True)
        if self._avoided_line() and not self._does_something_new:
            summary = "It ends before the place of the failure, and does nothing in its stead."
            return _Ruling.diverged(Divergence(DivergenceReason.SKIPPED, summary), may_accept=True)
        return _Ruling(VerdictKind.CLEARED, _FAILURE_IS_GONE, may_accept=True)

    @property
    def _does_something_new(self) -> bool:
        return any(line.startswith("+") for line in self._diff.lines)

    def _judge_skipping_attempt(self, skipped: Divergence) -> _Ruling:
        """Rule on a clean attempt that left out a recorded step.

        For a failure, one that only stops early cannot be accepted, as it shows nothing about the bug.
        """
        context = self._context
        is_the_failed_step = not self._result.skipped_effect(
            lambda span_id, parent_id: (
                self._is_required(span_id, parent_id) and span_id not in self._failed_spans
            )
        )
        only_stops = context.failed and not is_the_failed_step and not self._goes_on_past(skipped)
        may_accept = not (only_stops or self._breaches)
        if not may_accept:
            skipped.advice = skipped.advice or _TAKE_ALL_STEPS
            if any(each.expectation.kind.is_limit for each in context.recorded_breaches):
                skipped.advice += " If it is right to stop this early, set a lower limit with `expect`."
        return _Ruling.diverged(skipped, may_accept=may_accept)

    def _goes_on_past(self, skipped: Divergence) -> bool:
        """True if the attempt took a later step, or got to the line that failed."""
        steps = self._result.plan.steps
        later = (steps.get(span_id, 0) > (skipped.step or len(steps)) for span_id in self._report.claimed)
        return self._report.reached_failure or any(later)

    @cached_property
    def _failed_spans(self) -> set[str | None]:
        failed = {action.span_id for action in self._recorded.actions if action.has_failed}
        return {self._context.target.failed_at, *failed}

    def _drops_work(self) -> bool:
        """True if recorded work is gone, and no breach of an expectation covers that."""
        diff, steps = self._diff, self._result.plan.steps

        def is_optional(action: Action) -> bool:
            return steps.get(action.span_id, 0) >= self._context.first_optional_step

        replacements = Counter((action.kind, action.name) for action in diff.added)
        gone = Counter(
            (action.kind, action.name)
            for action in diff.removed
            if not (action.has_failed or action.span_id in self._clean_up or is_optional(action))
        )
        optional_tools = {action.name for action in diff.removed if is_optional(action)}
        return bool(gone - replacements) or any(
            optional_tools.isdisjoint(change.get("tools", ())) for change in diff.unwritten_files
        )

    def _avoided_line(self) -> str | None:
        line = self._context.place.line
        if line and self._report.watched_failure and not self._report.reached_failure:
            return f"The line that failed, {line.name}:{line.line}, no longer runs."
        return None

    def _caught_error(self) -> str | None:
        """Return a warning if the recorded error came back, and something caught it."""
        target, report = self._context.target, self._report
        if not (recorded := target.run.error) or self._was_retried():
            return None
        at = target.failed_at
        is_served_again = at is not None and at in report.claimed - report.ran - report.allowed
        if is_served_again or any(
            each.type == recorded.type and self._result.is_same_text(recorded.message, each.message)
            for each in report.raised
        ):
            return f"The {recorded.type} is still raised, and only caught."
        if other := next((each for each in report.raised if each.is_at_the_line), None):
            return f"The line that failed raises {other.type}, which is only caught."
        if not target.capabilities.can_replace_code and any(step.error for step in target.run.steps[-1:]):
            return None if self._has_left_recording else "The last call still fails, and that is only caught."
        return None

    def _was_retried(self) -> bool:
        """True if the step that failed was taken again, and worked."""
        run = self._context.target.run
        number = run.error and run.error.step
        if not number or not run.steps[number - 1].error or not self._has_left_recording:
            return False
        first, *later = self._observe().run.steps[number - 1 :] or [run.steps[number - 1]]
        return first.kind in (Kind.MODEL, Kind.HTTP) and (
            (first.retries > 0 and not first.error)
            or any(
                not step.error
                and (step.kind, step.input) == (first.kind, first.input)
                and (step.kind == Kind.MODEL or step.name == first.name)  # another model may stand in
                for step in later
            )
        )

    def _judge_stopped_attempt(self, stopped: Divergence) -> _Ruling:
        """Rule on an attempt that was stopped because it made a request that nothing could answer."""
        context, report = self._context, self._report
        # A breach at a step is final. Something that has not happened yet might have happened later.
        if broken := [breach for breach in self._breaches if breach.step]:
            return _Ruling(VerdictKind.FAILED, " ".join(map(str, broken)))
        tool = report.halted_tool if report.halted else report.diverged_tool
        if self._may_fail_later(stopped, tool):
            stopped.advice = _SHOW_THE_FAILURE
            return _Ruling(VerdictKind.DIVERGED, f"{stopped.summary} {_CANNOT_PROVE}", stopped)
        stopped.advice, self.suggests_live = self._advice(stopped, tool)
        if self._is_live and self._has_left_recording:
            summary = f"It continued with live calls, and then had to stop. {stopped.summary}"
            return _Ruling(VerdictKind.CLEARED, summary, stopped)
        is_past_failure = not (self._skipped() or context.place.lies_after(report.stopped_at))
        if tool and not self._has_left_recording and self._has_steps_left_in(stopped):
            is_past_failure = False
        if context.failed and not context.accepted and is_past_failure:
            summary = (
                "The failure is gone, but the recording cannot show that the rest of the run is correct. "
                f"{stopped.summary}"
            )
            return _Ruling(VerdictKind.CLEARED, summary, stopped)
        return _Ruling.diverged(stopped)

    def _may_fail_later(self, stopped: Divergence, tool: str | None) -> bool:
        """True if an attempt at a rebuilt run may have been stopped on its way to the recorded failure.

        A trace holds only model calls and tool results, so the run may have made any other request too.
        """
        context, run = self._context, self._context.target.run
        if not (self._result.plan.rebuilt and run.error) or context.is_failure_reproduced or self._skipped():
            return False
        model_calls = of_kind(self._result.spans(), Kind.MODEL)
        if stopped.kind == Kind.MODEL or any(map(is_past_recording, model_calls)):
            return False
        return context.target.failed_at is None or tool == run.steps[(run.error.step or 0) - 1].name

    def _advice(self, stopped: Divergence, tool: str | None) -> tuple[str | None, bool]:
        """Return what the user can do about a stop, and whether that is just to add --live."""
        is_changed = stopped.reason == DivergenceReason.CHANGED
        may_go_live = bool(stopped.kind and stopped.kind.traits.may_go_live)
        if is_changed and self._result.has_same_code and not tool:  # there is no change that could be meant
            return stopped.advice, False
        if self._report.wanted_read and stopped.kind in (Kind.HTTP, Kind.QUERY):
            return _ALLOW_READS + (f" {tool_advice(tool)}" if tool else ""), False
        takes_a_steps_place = stopped.kind == Kind.TOOL and stopped.recorded is not None
        if tool and takes_a_steps_place and not (self._is_live or self._has_left_recording):
            return _LEAVE_FOR_A_TOOL.format(tool), False  # offline, no stub answers it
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

    def _has_steps_left_in(self, stopped: Divergence) -> bool:
        """True if it stopped in a required tool, other than to go on where that tool had failed."""
        if stopped.step is None or stopped.step >= self._context.first_optional_step:
            return False
        error = self._context.target.run.error
        return stopped.recorded is not None or not (error and error.step == stopped.step)

    def _skipped(self) -> Divergence | None:
        return self._result.skipped_effect(self._is_required)

    @cached_property
    def _action_spans(self) -> set[str]:
        return {action.span_id for action in self._recorded.actions}

    def _is_required(self, span_id: str, parent_id: str | None) -> bool:
        """True if skipping this recorded effect is a divergence, whatever the rest of the outcome is.

        The effects inside a tool are left to the comparison of outcomes, and a query that reads is free.
        """
        steps = self._result.plan.steps
        if span_id in self._clean_up or parent_id in steps:
            return False
        is_work = span_id in steps or span_id in self._action_spans
        return is_work and steps.get(span_id, 0) < self._context.first_optional_step

    def _describe_failure(self) -> str | None:
        """Return a sentence that says how the attempt failed, or None if it did not fail."""
        result = self._result
        if error := result.error():
            changed = "fails in a new way" if self._context.crashed else "now fails"
            recorded = self._context.target.run.error
            is_unexplained = recorded is not None and recorded.type == UNEXPLAINED_500
            how = "still fails" if is_unexplained or has_recorded_error(result) else changed
            return f"It {how}: {error.type}: {error.message}"
        if reasons := [each.reason for each in self._report.failures if each.trace_id == result.plan.target]:
            return f"It declares a failure: {reasons[0]}"
        return f"It {result.ending()}." if result.failed_without_exception() else None
