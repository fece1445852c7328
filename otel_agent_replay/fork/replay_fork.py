"""Forks a recorded run: replays it up to a step, changes one thing, and continues with the real model."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ..attempts import replay
from ..attempts.broker import Broker
from ..attempts.budget import Budget
from ..attempts.result import AttemptResult
from ..attempts.runner import attempt_runner, keep_attempt
from ..attempts.spec import AttemptSpec, ReplayOptions, changed_definitions, make_spec
from ..attempts.target import ReplayTarget
from ..attempts.tool_facts import tools_in
from ..backend.replay_notes import append_annotation
from ..edits.sources import sources
from ..errors import AgentReplayError
from ..model.kinds import Kind
from ..model.run import Run
from ..model.verdict import Divergence, DivergenceReason
from ..replay.policy import AttemptRules, Fork
from ..store.segments.derive import run_of
from ..verify.options import LiveOptions
from ..wire import annotations


@dataclass(slots=True, kw_only=True)
class ForkResult:
    """The outcome of one sample of a fork."""

    run: Run | None = None  # None if the agent never reached the fork step
    stop: Divergence | None = None  # what kept it from reaching that step, or from finishing
    tool: str | None = None  # the tool at which it stopped
    notes: list[str]


def fork(
    target: ReplayTarget,
    change: Fork,
    live: LiveOptions,
    options: ReplayOptions,
    warn: Callable[[str], None],
    confirm: Callable[[str], bool],
) -> list[ForkResult]:
    """Run and store the fork, and return one result for each sample.

    Sampling ends early if the agent diverges before the fork step, since every sample would do the same.
    """
    replay.check_replayable(target, options)
    check_step(target.run, change)
    options = replace(options, run_tools=live.run_tools, timeout=live.timeout)
    spec = make_spec(
        [target], options, replay.commands_for(target, options, confirm, f"fork --at {change.at}")
    )
    plan = replace(
        spec.plan, signal=None, changed=changed_definitions(spec), policy=_fork_rules(spec, change, live)
    )
    texts = [source.today or "" for source in sources(target.host, spec.folder)]
    budget, forks = Budget(live.max_cost), []
    with attempt_runner(spec, warn) as runner:
        for warning in replay.warnings_about(spec):
            warn(warning)
        for _ in range(live.samples or 1):
            result = runner.attempt(plan, Broker(spec, texts, budget))
            forks.append(
                ForkResult(stop=_stop_reason(result), tool=result.report.halted_tool, notes=result.notes)
            )
            if not result.report.has_left_recording:
                break
            forks[-1].run = run_of(result.spans(), live=False)
            append_annotation(
                result.spool_path(result.trace_id),
                annotations.AnnotationKind.FORK,
                result.trace_id,
                {"at": change.at},
            )
            keep_attempt(result)
    return forks


def _fork_rules(spec: AttemptSpec, change: Fork, live: LiveOptions) -> AttemptRules:
    """Return the rules for a fork. A tool that contains the fork step must run, or it is never reached."""
    tools, steps = tools_in(spec.target.own_spans), spec.plan.steps
    fork_span = next((key for key in tools.parents if steps.get(key) == change.at), None)
    enclosing = [key for key in tools.enclosing_calls(fork_span) if steps[key] != change.at]
    return AttemptRules(
        run=dict.fromkeys(enclosing, f"step {change.at} lies within it"),
        pure=tools.pure,
        stubs=live.stubs,
        allowed=live.allowed,
        variables=live.variables,
        live=True,
        allow_reads=live.allow_reads,
        fork=change,
    )


def check_step(run: Run, change: Fork, call_kinds: tuple[Kind, ...] = (Kind.TOOL,)) -> None:
    """Raise unless the fork step exists and, if its result is replaced, is one of `call_kinds`."""
    if not 1 <= change.at <= len(run.steps):
        step_range = f"Its steps are 1 to {len(run.steps)}" if run.steps else "It has no steps"
        raise AgentReplayError(
            f"{run.id} has no step {change.at}. {step_range}: `agent-replay show {run.id}` lists them."
        )
    step = run.steps[change.at - 1]
    if change.outcome and step.kind not in call_kinds:
        tools = ", ".join(str(each.step) for each in run.steps if each.kind in call_kinds) or "none"
        raise AgentReplayError(
            f"Step {change.at} of {run.id} is not a tool call, so it has no result to "
            f"replace. Its tool steps: {tools}."
        )


def _stop_reason(result: AttemptResult) -> Divergence | None:
    """Return what kept a fork from reaching its step or from finishing, or None if nothing did."""
    if seconds := result.report.timeout:
        summary = f"It was still running after {seconds:g} seconds."
        return Divergence(DivergenceReason.UNANSWERED, summary, advice="Raise --timeout.")
    if (stop := result.reported_divergence()) or result.report.has_left_recording:
        return stop
    return result.skipped_effect() or Divergence(
        DivergenceReason.SKIPPED, "The agent never reached that step in a form that a fork can change."
    )
