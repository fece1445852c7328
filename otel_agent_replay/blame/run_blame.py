"""`blame`: checks that a run can be searched, searches it, and keeps the finding with it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from ..attempts import replay
from ..attempts.budget import Budget
from ..attempts.spec import ReplayOptions
from ..attempts.target import ReplayTarget, find
from ..backend.loader import assemble_run
from ..diagnose.criterion import Criterion
from ..diagnose.excerpt import outgoing_redactor
from ..errors import AgentReplayError
from ..fork.sample_group import SampleGroup
from ..fork.sampler import ForkSampler
from ..ingest.assemble import assemble
from ..model.blame import Blame, BlameKind
from ..model.experiment import Check
from ..model.kinds import Kind
from ..model.run import Run
from ..model.verdict import DivergenceReason
from ..replay.policy import Fork
from ..verify import run_annotations
from ..verify.assessment import Assessor
from ..verify.options import LiveOptions
from ..wire.annotations import AnnotationKind
from .costs import Limits, announcement
from .investigation import Investigation


@dataclass(frozen=True, slots=True, kw_only=True)
class BlameOptions:
    live: LiveOptions
    replay: ReplayOptions
    limits: Limits
    criterion: Criterion | None = None


def blame_run(
    name: str, options: BlameOptions, say: Callable[[str], None], confirm: Callable[[str], bool]
) -> tuple[Blame, Run]:
    """Find what decided the failure of the run with this name. `say` is told the cost, and the progress."""
    target = find(name)
    replay.check_replayable(target, options.replay)
    run = assemble_run(target.loaded, name)
    if not any(step.kind == Kind.MODEL for step in run.steps):
        raise AgentReplayError(
            f"{run.id} called no model, so every fork of it would do the same. "
            f"`agent-replay classify {target.name_to_type}` says where it failed."
        )
    confirm = cache(confirm)  # the agent is started in several ways, and one answer does for all
    replay.commands_for(target, options.replay, confirm, "blame")
    cost = announcement(run, options.limits, has_judge=bool(options.criterion))
    if options.criterion:  # otherwise the checks, which may refuse the run, are free
        say(cost)
    budget = Budget(options.limits.max_cost)
    assessor = Assessor(target, options.criterion, budget)
    broken = _broken_checks(target, assessor)
    _check_reproduces(target, options, assessor, say, confirm)
    if not options.criterion:
        say(cost)
    with (
        SampleGroup(budget, journal=f"blame {run.trace_id}") as group,
        ForkSampler(target, options.live, options.replay, group, confirm=confirm, verb="blame") as sampler,
    ):
        blame = Investigation(run, sampler, group, assessor, options.limits).finding(say)
        if blame.finding == BlameKind.INCONCLUSIVE:
            group.keep_journal()
    if options.criterion:
        blame.criterion, blame.judge = options.criterion.text, options.criterion.judge
    names = " and ".join(f"“{check.name}”" for check in broken)
    blame.notes.insert(0, f"A fork recovered if it broke no check. The recording breaks {names}.")
    blame.notes += [f"“{text}” was not checked: add --judge MODEL." for text in assessor.unasked_criteria]
    _keep(blame, name, target)
    return blame, run


def _broken_checks(target: ReplayTarget, assessor: Assessor) -> list[Check]:
    """Return the checks that the recording breaks. Raise if there are none."""
    if broken := [check for check in assessor.recorded_checks() if not check.holds]:
        return broken
    run, name = target.run, target.name_to_type
    advice = (
        "Its criteria are checked only with --judge MODEL."
        if assessor.unasked_criteria
        else f"Say what it got wrong, with `agent-replay expect {name}` or --criterion TEXT --judge MODEL."
    )
    raise AgentReplayError(f"{run.id} breaks none of its checks, so there is no failure to blame. {advice}")


def _check_reproduces(
    target: ReplayTarget,
    options: BlameOptions,
    assessor: Assessor,
    warn: Callable[[str], None],
    confirm: Callable[[str], bool],
) -> None:
    """Raise unless today's code follows the recording, and still fails. This asks the agent's model nothing.

    Otherwise forks would fail or recover because of an edit, and a step would be blamed for it.
    """
    live = replace(options.live, allowed=[])  # every try repeats this check, so no tool may run for real
    with (
        SampleGroup(Budget(0), journal=None) as group,
        ForkSampler(target, live, options.replay, group, warn=warn, confirm=confirm, verb="blame") as sampler,
    ):
        try:
            result = sampler.sample(Fork(None), key="control")
        except AgentReplayError as error:  # a changed request was refused for want of a key or a price
            raise AgentReplayError(
                f"Today's code no longer follows the recording of {target.run.id}, or cannot be run. "
                f"`agent-replay replay {target.name_to_type}` shows why."
            ) from error
    difference = result.first_difference or result.stop
    if not result.stop and all(check.holds for check in assessor.checks(result.spans)):
        problem = f"no longer fails on the recorded answers of {target.run.id}."
    elif difference and difference.reason != DivergenceReason.OUTPUT:  # a new log line does no harm
        problem = f"no longer follows the recording of {target.run.id}. {difference.summary}"
    else:
        return
    raise AgentReplayError(
        f"Today's code {problem}\nBlame needs the code that failed: go back to it, or record the failure "
        f"again. To try the change itself: agent-replay experiment {target.name_to_type}"
    )


def _keep(blame: Blame, name: str, target: ReplayTarget) -> None:
    """Keep the finding with the run. It has been paid for, so a failure to keep it is only a note."""
    if blame.finding == BlameKind.INCONCLUSIVE and _has_firm_finding(target):
        blame.notes.append("The run keeps its earlier finding, which was conclusive.")
        return
    try:
        run_annotations.save(name, target, AnnotationKind.BLAME, outgoing_redactor().value(blame.to_json()))
    except (AgentReplayError, OSError) as error:
        blame.notes.append(f"This finding is not kept with the run. {error}")


def _has_firm_finding(target: ReplayTarget) -> bool:
    """True if an earlier search of the run was conclusive."""
    run = assemble([*target.loaded.spans, *target.annotations], content=False)
    return bool(run and run.blame and run.blame.finding != BlameKind.INCONCLUSIVE)
