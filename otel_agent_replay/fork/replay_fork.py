"""`fork`: replays a run up to a step, changes one thing, and goes on with the real model."""

from collections.abc import Callable
from dataclasses import dataclass

from ..attempts import planner, replay
from ..attempts.broker import Broker
from ..attempts.result import AttemptResult
from ..attempts.runner import bench
from ..attempts.target import ReplayTarget
from ..attempts.tool_facts import tools_in
from ..backend.replay_notes import note
from ..edits.sources import sources
from ..errors import AgentReplayError
from ..model.run import Run
from ..model.verdict import Divergence
from ..replay.policy import AttemptRules, Fork
from ..store.segments.derive import run_of
from ..verify.options import LiveOptions
from ..wire import annotations


@dataclass(slots=True)
class ForkResult:
    run: Run | None  # None if it never got to the step
    stop: Divergence | None  # what kept it from getting there, or from ending
    tool: str | None  # the one that it stopped at
    notes: list[str]


def fork(
    subject: ReplayTarget,
    change: Fork,
    going: LiveOptions,
    options: planner.ReplayOptions,
    warn: Callable[[str], None],
    confirm: Callable[[str], bool],
) -> list[ForkResult]:
    """One for each sample."""
    replay.check(subject, options)
    check_step(subject.run, change)
    options.run_tools, options.timeout = going.run_tools, going.timeout
    commands = replay.commands_for(subject, options, confirm, f"fork --at {change.at}")
    found = []
    with bench(subject, options, commands, warn) as made:
        plan = planner.make_plan(subject, options)
        plan.signal = None
        for sentence in replay.warnings_about(subject, options, plan):
            warn(sentence)
        tools = tools_in(subject.host if subject.rebuilt else subject.loaded.spans)
        at = next((key for key in tools.parents if plan.steps.get(key) == change.at), None)
        enclosing = [key for key in tools.around(at) if plan.steps[key] != change.at]
        plan.policy = AttemptRules(
            pure=tools.pure, stubs=going.stubs, allowed=going.allowed, variables=going.variables
        )
        plan.policy.run = dict.fromkeys(enclosing, f"step {change.at} lies within it")
        plan.policy.live, plan.policy.fork = True, change
        texts = [source.today or "" for source in sources(subject.host, ".")]
        for _ in range(going.samples or 1):
            attempt = made.attempt(plan, _outcome, Broker(subject, texts, going.max_cost))
            found.append(attempt.result)
            if "free" not in attempt.events:
                break
            attempt.result.run = run_of(made.spans_of(attempt.plan), live=False)
            trace_id = attempt.plan.replay_ids[plan.target]
            note(made.path_of(attempt.plan), annotations.FORK, trace_id, {"at": change.at})
            made.keep(attempt.plan)
    return found


def check_step(run: Run, change: Fork, calls: tuple[str, ...] = ("tool",)) -> None:
    if not 1 <= change.at <= len(run.steps):
        has = f"Its steps are 1 to {len(run.steps)}" if run.steps else "It has no steps"
        raise AgentReplayError(
            f"{run.id} has no step {change.at}. {has}: `agent-replay show {run.id}` lists them."
        )
    step = run.steps[change.at - 1]
    if change.outcome and step.kind not in calls:
        tools = ", ".join(str(each.step) for each in run.steps if each.kind in calls) or "none"
        raise AgentReplayError(
            f"Step {change.at} of {run.id} is not a tool call, so it has no result to "
            f"replace. Its tool steps: {tools}."
        )


def _outcome(case: AttemptResult) -> ForkResult:
    stop = case.reported()
    if seconds := case.events.get("timeout"):
        stop = Divergence(
            "unanswered", f"It was still running after {seconds[0]:g} seconds.", advice="Raise --timeout."
        )
    elif stop is None and "free" not in case.events:
        stop = case.left_over() or Divergence(
            "skipped", "The agent never took that step as one that can be changed."
        )
    return ForkResult(None, stop, next(iter(case.events.get("halted", ())), None), case.notes)
