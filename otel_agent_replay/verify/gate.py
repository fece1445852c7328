"""Verifies one run: shows that the old code fails, tries today's code, and stores the result."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from .. import config
from ..attempts import replay
from ..attempts.budget import Budget
from ..attempts.processes import Streams, rewinding
from ..attempts.runner import AttemptRunner, attempt_runner, keep_attempt
from ..attempts.spec import ReplayOptions, make_spec
from ..attempts.target import ReplayTarget, find
from ..backend.loader import is_file
from ..backend.replay_notes import append_annotation
from ..config.limits import MIB
from ..errors import AgentReplayError
from ..model.run import moment
from ..model.verdict import Verdict, VerdictKind
from ..store import temporary
from ..store.audit.rows import time_text
from ..store.audit.user_actions import actor
from ..wire import annotations, spool
from . import acceptance, run_annotations
from .acceptance import Acceptance
from .code import CodeVersions, examine
from .criteria import RunCriteria
from .failure_place import recover_caught_error
from .options import AgentOutput, VerifyOptions
from .policies import PlannedAttempt
from .preparation import prepare
from .red import RedCheck
from .review import Review, accepted_for
from .samples import AttemptSampler, JudgedAttempt

_MIN_TIMEOUT_SECONDS = 120.0


@dataclass(slots=True)
class CheckedRun:
    """The outcome of verifying one run: a verdict, or the reason that there is none."""

    name: str
    agent: str | None = None
    verdict: Verdict | None = None
    output: str | None = None  # what the agent printed, with `AgentOutput.HELD`
    problem: str | None = None  # why there is no verdict
    suggests_live: bool = False  # the verdict's advice is to verify again with --live
    needs_live: bool = False  # only --live let it leave the recording, and nothing of that was kept
    was_accepted: bool = False  # this verification made its outcome the accepted one
    offer: Acceptance | None = None  # with `VerifyOptions.offer`, what `acceptance.save` would keep


Reviewer = Callable[[CheckedRun], bool]
"""Shows a verdict to a person, and returns whether they accept its outcome."""


def verify(
    name: str,
    options: VerifyOptions,
    warn: Callable[[str], None],
    confirm: Callable[[str], bool],
    budget: Budget | None = None,
    reviewer: Reviewer | None = None,
) -> CheckedRun:
    """Verify today's code against one run.

    `warn` is told what may go wrong, before anything runs. `confirm` is given the questions of
    `commands_for`. Verifications that are given the same `budget` share one `--max-cost`.
    `reviewer` is asked about an outcome that is not known, and that could be accepted.
    """
    started_ns, target = time.time_ns(), find(name)
    if options.update and not is_file(name):
        raise AgentReplayError(
            f"--update rewrites a bundle file, and {name} is not one. A stored run is updated without it."
        )
    default_timeout = (
        None if options.go_live else max(_MIN_TIMEOUT_SECONDS, 3 * (target.run.duration_ms or 0) / 1000)
    )
    replay_options = ReplayOptions(
        command=options.command,
        with_earlier=options.with_earlier,
        timeout=options.live.timeout or default_timeout,
        folder=options.folder,
        streams=Streams(stdout=2) if options.output == AgentOutput.STDERR else Streams(),
        detached=options.detached,
        unconfined=options.unconfined,
    )
    replay.check_replayable(target, replay_options)
    replay_options.run_tools = options.live.run_tools  # after the check: a fix may call a new tool
    spec = make_spec([target], replay_options, replay.commands_for(target, replay_options, confirm, "verify"))
    fresh = [os.path.abspath(os.path.join(options.folder, path)) for path in options.fresh]
    with ExitStack() as stack:
        output_file = stack.enter_context(temporary.file()) if options.output == AgentOutput.HELD else None
        if output_file:
            spec = replace(spec, streams=Streams(stdout=output_file.fileno(), stderr=output_file.fileno()))
            stack.enter_context(rewinding(spec.streams, detached=spec.detached))
        runner = stack.enter_context(attempt_runner(spec, warn))
        checked = _check(name, replace(options, fresh=fresh), runner, budget, started_ns, reviewer)
        if output_file:  # keep only the end of a long output
            output_file.seek(max(output_file.seek(0, os.SEEK_END) - MIB, 0))
            checked.output = output_file.read().decode(errors="replace")
    return checked


def _check(
    name: str,
    options: VerifyOptions,
    runner: AttemptRunner,
    budget: Budget | None,
    started_ns: int,
    reviewer: Reviewer | None,
) -> CheckedRun:
    """Run the attempts for one verification, complete the verdict, and store what should be kept."""
    target, live = runner.target, options.live
    code = examine(target, patch=options.patch, base=options.base, folder=runner.spec.folder)
    if target.capabilities.has_javascript:
        recover_caught_error(runner, code)
    accepted = accepted_for(runner, options)
    budget = budget or Budget(live.max_cost)
    criteria = _criteria_for(target, options, accepted, budget)
    context = prepare(target, code, criteria, accepted=accepted.behaviour if accepted else None)
    planned = PlannedAttempt(runner, context, code, options, is_file=is_file(name))
    code.other_files = planned.files.texts | code.other_files
    review = Review(runner, context, planned, options, accepted)
    sampler = AttemptSampler(runner, context, review.plan)
    red = RedCheck(runner, code, use_cache=options.keep, with_earlier=options.with_earlier)
    if context.failed:
        _prove_old_code_fails(red, code, planned, sampler)
    planned.policy.served |= red.served_tools
    context.is_red_proved = red.is_proved
    if not context.is_failure_reproduced:
        planned.drop_stubs_of_suspects()
    planned.policy.live = goes_live = options.go_live and not red.blocks_passing
    if goes_live:
        sampler.take_live(code, live, budget)
    elif not sampler.attempts:
        sampler.take()
    worst = sampler.worst
    verdict, suggests_live = worst.verdict, worst.suggests_live
    if context.failed:
        suggests_live = suggests_live and not red.overrules(verdict)
        red.apply_to(verdict)
    verdict.may_accept &= all(each.verdict.may_accept for each in sampler.attempts)
    review.check_new_answers(worst)
    if criteria.judge and criteria.judge.calls:
        costs = verdict.cost_usd if sampler.called_a_model else 0.0, criteria.judge.spent_usd
        verdict.cost_usd = None if None in costs else sum(filter(None, costs))
    verdict.notes[:0] = planned.notes
    verdict.diff = code.diff()
    verdict.knows_old_code = code.knows_old_code
    verdict.time = time_text(moment(started_ns))
    verdict.duration_ms = round((time.time_ns() - started_ns) / 1e6)
    checked = CheckedRun(name, target.run.agent, verdict, suggests_live=suggests_live)
    if review.is_accepted_already(worst):
        verdict.notes.append(str(accepted))
    else:
        _accept_or_offer(checked, worst, review, options, reviewer)
    has_live_steps = goes_live and (sampler.called_a_model or live.stubs or live.allowed or options.update)
    checked.needs_live = goes_live and not has_live_steps and worst.result.report.has_left_recording
    if has_live_steps and not (checked.was_accepted or review.has_lost_bug):
        _keep_live_steps(name, worst, review, options)
    if options.keep:
        _keep_attempts(sampler, worst, was_accepted=checked.was_accepted)
    return checked


def _criteria_for(
    target: ReplayTarget, options: VerifyOptions, accepted: Acceptance | None, budget: Budget
) -> RunCriteria:
    criteria = RunCriteria(target.run.trace_id, run_annotations.criteria_of(target))
    criteria.accepted = accepted.criteria if accepted else ()
    if options.judge:
        from .criterion_judge import CriterionJudge

        criteria.judge = CriterionJudge(options.judge, budget)
    return criteria


def _accept_or_offer(
    checked: CheckedRun,
    sample: JudgedAttempt,
    review: Review,
    options: VerifyOptions,
    reviewer: Reviewer | None,
) -> None:
    """Make the attempt's outcome the accepted one, if it may be and the user says so."""
    verdict = sample.verdict
    if not verdict.may_accept:
        verdict.notes += ["Nothing was accepted."] * (options.accept and not options.offer)
    elif options.offer:
        if options.accept or verdict.verdict != VerdictKind.PASSED:
            checked.offer = review.acceptance_of(sample)
    elif options.accept or (reviewer and verdict.verdict != VerdictKind.PASSED and reviewer(checked)):
        acceptance.save(checked.name, review.acceptance_of(sample), verdict, sample.result.spec.target)
        checked.was_accepted = True


def take_offer(checked: CheckedRun) -> None:
    """Accept the outcome of a verification that was made with `VerifyOptions.offer`."""
    assert checked.offer and checked.verdict
    acceptance.save(checked.name, replace(checked.offer, time=time_text(datetime.now(UTC))), checked.verdict)
    checked.was_accepted, checked.offer = True, None


def _prove_old_code_fails(
    red: RedCheck, code: CodeVersions, planned: PlannedAttempt, sampler: AttemptSampler
) -> None:
    """Run the old code to show that it fails, unless that is already known or there is no old code."""
    if red.is_proved or code.old_files is None:
        return
    policy = planned.policy
    if not (code.old_files or code.patched or policy.fresh or policy.variables or policy.live):
        # Nothing has changed, so one attempt serves as both the old code's and today's.
        sample = sampler.take()
        if sample.reproduces_the_failure():
            red.record_proof(sample.result.plan)
            return
    red.prove(planned.plan, planned.failing_tools)
    if red.served_tools or red.packages_changed:
        sampler.attempts.clear()  # they were judged without what the proof has just found


def _keep_live_steps(name: str, sample: JudgedAttempt, review: Review, options: VerifyOptions) -> None:
    """Store the attempt as the run's continuation, if it went past the recording.

    A bundle file is rewritten only for `--update` and a passing attempt. Otherwise the steps go to the
    local store.
    """
    target, verdict = sample.result.spec.target, sample.verdict
    if not sample.result.report.has_left_recording or not sample.result.spans():
        return
    content = review.continuation_of(sample)
    if not is_file(name) or (options.update and verdict.verdict == VerdictKind.PASSED):
        run_annotations.save(name, target, annotations.AnnotationKind.CONTINUATION, content)
        verdict.notes.append("The live steps are kept with the run, so the next check is offline.")
        return
    if options.keep:
        trace_id = target.run.trace_id
        append_annotation(
            spool.path_for(config.home(), trace_id),
            annotations.AnnotationKind.CONTINUATION,
            trace_id,
            content,
        )
    if options.update:
        verdict.notes.append("The bundle was not updated, since the run did not pass.")
    elif options.keep:
        verdict.notes.append("The live steps are kept in your store. Add --update to put them in the bundle.")


def _keep_attempts(sampler: AttemptSampler, worst: JudgedAttempt, *, was_accepted: bool) -> None:
    """Store every attempt as a run, and attach the verdict to the one that decided it."""
    trace_id = worst.result.trace_id
    content = worst.verdict.to_json() | {"actor": actor(), "accepted": was_accepted}
    append_annotation(
        worst.result.spool_path(trace_id), annotations.AnnotationKind.ATTEMPT, trace_id, content
    )
    for sample in sampler.attempts:
        keep_attempt(sample.result)
