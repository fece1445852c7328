"""Checks that a failed run still tests its fix once new model answers take the place of recorded ones.

After a prompt is edited, the model may take a path that never meets the code that was fixed. The run would
then pass with the bug put back.
"""

from dataclasses import replace
from functools import partial

from ..attempts.result import AttemptResult
from ..attempts.runner import AttemptRunner
from ..attempts.target import ReplayTarget
from ..ingest.assemble import assemble
from ..model.kinds import Kind
from ..model.span import Span
from ..model.verdict import Divergence, DivergenceReason, Verdict, VerdictKind
from ..replay.plan import Plan
from ..replay.policy import Continuation
from ..wire import attributes as names
from ..wire.effects import of_kind
from . import continuations, run_annotations
from .decision import Decision
from .failure_place import has_recorded_error
from .preparation import VerifyContext

_NO_SCOPE = "replaced"  # no effect is looked for under this span
_LOST_BUG = (
    "With the model's new answers the run no longer reaches its bug, so it would pass without the fix."
)
_KEEP_THE_ANSWERS = (
    "To keep testing the fix, leave out --live and pass --same-answers, which serves the earlier answers.\n"
    "To test the new prompt, record a new run."
)
_NOT_SHOWN = (
    "The old code could not be run against the model's new answers, so they may not lead to the bug. "
    "--base REF names the old code."
)
_OTHER_REQUESTS = "The old code does not follow the model's new answers, so only the recorded ones test it."


def replaced_calls(result: AttemptResult) -> list[str]:
    """Return the spans of the recorded model calls that an attempt left out, if it made others instead."""
    target, report = result.spec.target, result.report
    if not (report.has_left_recording and new_calls(result)):
        return []
    scopes = report.ran | {span.span_id for span in target.interpreters}
    return [
        span.span_id
        for span in of_kind(target.own_spans, Kind.MODEL)
        if span.parent_id in scopes and span.span_id not in report.claimed
    ]


def new_calls(result: AttemptResult, known: Continuation | None = None) -> list[Span]:
    """Return the attempt's model calls that neither the recording nor `known` answered."""
    known_ids = {span.span_id for span in known.spans} if known else set()
    return [
        span
        for span in of_kind(result.spans(), Kind.MODEL)
        if continuations.is_past_recording(span) and span.attributes.get(names.MATCHED) not in known_ids
    ]


def without_calls(plan: Plan, span_ids: list[str]) -> Plan:
    """Return a plan in which these recorded calls answer nothing. They stay, as others share their bodies."""

    def hide(spans: list[Span]) -> list[Span]:
        return [replace(span, parent_id=_NO_SCOPE) if span.span_id in span_ids else span for span in spans]

    return replace(plan, host=hide(plan.host), hosted=list(map(hide, plan.hosted)))


def changes_prompt(target: ReplayTarget, attempt_spans: list[Span]) -> bool:
    """True if an attempt gave its models other instructions or tool definitions than the recording did."""
    recorded, attempted = _prompts(target.loaded.spans), _prompts(attempt_spans)
    return bool(recorded - attempted and attempted - recorded)


def _prompts(spans: list[Span]) -> set[str]:
    run = assemble(spans)
    return {
        repr([step.tools or [], [message for message in step.input if message.get("role") == "system"]])
        for step in (run.steps if run else ())
        if step.kind == Kind.MODEL and isinstance(step.input, list)
    }


class RefreshCheck:
    """Tries other code against the answers of one attempt, and against those that they replace."""

    def __init__(self, runner: AttemptRunner, context: VerifyContext, plan: Plan) -> None:
        """`plan` has all the recorded calls."""
        assert plan.policy is not None
        self._runner, self._context, self._plan = runner, context, plan
        self._rules = replace(plan.policy, live=False, allowed=[], allow_reads=False, same_answers=True)

    def reaches_bug(self, result: AttemptResult, verdict: Verdict, answers: Continuation) -> bool:
        """True if the old code fails on these answers, or cannot be run but the attempt went by the bug."""
        run, report = self._context.target.run, result.report
        if (old_files := self._context.code.old_files) is not None:
            rules = replace(self._rules, supplied=old_files, fresh=set(), variables={}, watch=None)
            plan = replace(self._plan, policy=replace(rules, continuations=[answers]))
            old, kind = self._attempt(without_calls(plan, replaced_calls(result)))
            # Another error shows nothing: the old code may only lack a tool that was added since.
            is_other_error = old.error() and not has_recorded_error(old)
            if not (old.report.divergences or old.report.timeout or is_other_error):
                return kind == VerdictKind.FAILED
        last = run.steps[((run.error and run.error.step) or len(run.steps)) - 1]
        if any(self._plan.steps.get(span_id) == last.step for span_id in report.claimed):
            return True
        if last.kind != Kind.MODEL or (report.watched_failure and not report.reached_failure):
            return False
        if old_files is None:
            verdict.warnings.append(_NOT_SHOWN)
        else:
            verdict.notes.append(_OTHER_REQUESTS)
        return True

    def is_fixed_in_code(self) -> bool:
        """True if today's code gets past the failure on the recorded answers too."""
        _, kind = self._attempt(replace(self._plan, policy=replace(self._rules, continuations=[])))
        return kind in (VerdictKind.PASSED, VerdictKind.CLEARED)

    def _attempt(self, plan: Plan) -> tuple[AttemptResult, VerdictKind]:
        context, result = self._context, self._runner.attempt_quietly(plan)
        observe = partial(run_annotations.observe_run, result.spans(), context.expectations, context.target)
        return result, Decision(context, result, observe).verdict().verdict


def refuse(verdict: Verdict) -> None:
    """Take back the verdict on an attempt whose answers no longer lead to the bug."""
    verdict.verdict, verdict.summary, verdict.may_accept = VerdictKind.DIVERGED, _LOST_BUG, False
    verdict.divergence = Divergence(DivergenceReason.SKIPPED, _LOST_BUG, advice=_KEEP_THE_ANSWERS)
