"""Brings a run's acceptance into one verification, and makes the next acceptance from its attempt."""

from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from ..attempts.runner import AttemptRunner
from ..errors import AgentReplayError
from ..model.verdict import VerdictKind
from ..replay.plan import Plan
from ..store.audit.rows import time_text
from ..store.audit.user_actions import actor
from . import acceptance, continuations, failure_place, refresh
from .acceptance import Acceptance
from .options import VerifyOptions
from .policies import PlannedAttempt
from .preparation import VerifyContext
from .samples import JudgedAttempt

_PROMPT_FIX_NOTE = "--same-answers was not used, since the accepted fix changed the instructions or tools."


def accepted_for(runner: AttemptRunner, options: VerifyOptions) -> Acceptance | None:
    """Return the acceptance to judge by. `--accept` may replace one that cannot be read."""
    try:
        return acceptance.load(runner.target)
    except AgentReplayError:
        if options.accept:
            return None
        raise


class Review:
    """One verification's use of the accepted outcome, and whether its attempt may take that one's place."""

    def __init__(
        self,
        runner: AttemptRunner,
        context: VerifyContext,
        planned: PlannedAttempt,
        options: VerifyOptions,
        accepted: Acceptance | None,
    ) -> None:
        """Add to `planned` the answers and stubs that earlier attempts were given."""
        self._runner, self._context, self._planned = runner, context, planned
        self._options, self._accepted = options, accepted
        self._answers = continuations.unpack(accepted.continuation) if accepted else None
        self._reaches_bug = accepted.reaches_bug if accepted else True
        self.has_lost_bug = False
        target, policy, live = context.target, planned.policy, options.live
        may_have_new_answers = options.go_live or bool(policy.continuations)
        for content in [*planned.stored_continuations, *([accepted.continuation] if accepted else [])][:1]:
            earlier = continuations.stubs_in(content)
            kept = earlier.keys() - {*live.allowed, *live.run_tools}
            policy.stubs = {name: earlier[name] for name in kept} | live.stubs
        policy.same_answers, policy.allow_reads = options.same_answers, live.allow_reads
        if accepted and self._answers:
            answers = continuations.without_model_answers(self._answers) if live.samples else self._answers
            policy.continuations.insert(0, answers)
            policy.replaced_calls = accepted.replaced_calls
            if accepted.is_prompt_fix and options.same_answers:  # or it would pass with the fix undone
                policy.same_answers = False
                planned.notes.append(_PROMPT_FIX_NOTE)
        may_be_refresh = may_have_new_answers and (accepted or options.go_live or options.accept)
        if target.run.error and may_be_refresh and not policy.watch:  # for `RefreshCheck`
            policy.watch = failure_place.find(target, context.code).watch(target.run.error)

    @cached_property
    def plan(self) -> Plan:
        """The plan for today's code. With `--same-answers`, accepted answers go before those they replace."""
        plan, accepted = self._planned.plan, self._accepted
        if accepted and accepted.replaced_calls and self._planned.policy.same_answers:
            return refresh.without_calls(plan, accepted.replaced_calls)
        return plan

    def check_new_answers(self, sample: JudgedAttempt) -> None:
        """Refuse an attempt whose new model answers leave the fix untested."""
        accepted, options, verdict, result = self._accepted, self._options, sample.verdict, sample.result
        # An offline pass by expectations uses answers that were checked when they were kept.
        is_checked = verdict.verdict == VerdictKind.PASSED and not (
            accepted or options.go_live or options.accept
        )
        if is_checked or not (self._context.failed and verdict.may_accept):
            return
        if not refresh.replaced_calls(result):
            self._reaches_bug = True
        elif self._reaches_bug and refresh.new_calls(result, self._answers):
            check = refresh.RefreshCheck(self._runner, self._context, self._planned.plan)
            answers = continuations.unpack(self.continuation_of(sample))
            self._reaches_bug = check.reaches_bug(result, verdict, answers)
            # A fix of the prompt is meant to keep the model away from the bug.
            if not self._reaches_bug and (accepted or check.is_fixed_in_code()):
                self.has_lost_bug = True
                refresh.refuse(verdict)

    def continuation_of(self, sample: JudgedAttempt) -> dict[str, Any]:
        return continuations.pack(sample.result, sample.verdict.verdict)

    def is_accepted_already(self, sample: JudgedAttempt) -> bool:
        """True if the attempt has the accepted outcome, and needed no answer that the acceptance lacks."""
        if not self._answers or sample.verdict.verdict != VerdictKind.PASSED:
            return False
        criteria = self._context.criteria
        if not all(text in criteria.accepted for text in criteria.texts):
            return False
        return not continuations.has_answers_beyond(sample.result.spans(), self._answers)

    def acceptance_of(self, sample: JudgedAttempt) -> Acceptance:
        replaced, earlier = refresh.replaced_calls(sample.result), self._accepted
        if not (replaced and self._context.failed):
            is_prompt_fix = False
        elif earlier:
            is_prompt_fix = earlier.is_prompt_fix
        else:
            is_prompt_fix = refresh.changes_prompt(self._context.target, sample.result.spans())
        return Acceptance(
            actor=actor(),
            time=time_text(datetime.now(UTC)),
            attempt=sample.result.trace_id,
            behaviour=sample.behaviour,
            changes=sample.verdict.changes,
            continuation=self.continuation_of(sample),
            replaced_calls=replaced,
            is_prompt_fix=is_prompt_fix,
            reaches_bug=self._reaches_bug,
            criteria=self._context.criteria.texts,
        )
