"""Finds where a sample behaves differently from its recording. Its prompt and model do not count."""

from dataclasses import dataclass, replace

from ..compare.comparison import RowState, compare
from ..fork.result import ForkResult
from ..model.experiment import ToolUse
from ..model.kinds import Kind
from ..model.run import EXPECTATION_FAILURE, Run, Step
from ..model.verdict import Divergence, DivergenceReason
from ..verify import outcome_diff
from ..verify.expectations import last_answer, last_model_call
from ..verify.outcome import Behaviour
from ..view.experiment import call_line
from .actions import actions_of

_MAX_LINES = 4


@dataclass(slots=True)
class Difference:
    """How a sample's behaviour differs from the recording's."""

    first: Divergence | None  # None if it does not
    dropped_writes: list[str]  # each is a tool's name, or a request or statement that lay outside any tool
    shows_writes: bool = True  # False for other tracing, where every dropped call counts as a write


def difference_of(result: ForkResult, recorded: Run) -> Difference:
    """Compare the actions and the answer, and then what `verify` compares: writes, files and output."""
    assert result.run and result.attempt
    first = None
    # In a sample that followed its recording throughout, only threads could have reordered the steps.
    if result.has_left_recording or result.first_difference:
        first = _first_step_difference(recorded, result.run, is_stopped=result.stop_reason is not None)
    if result.stop_reason:  # what it has not done yet is no difference
        return Difference(first, [])
    before = Behaviour.recorded(result.attempt)
    after = Behaviour.attempted(result.attempt, before, before)
    before.failure, after.failure = _failure(recorded), _failure(result.run)
    diff = outcome_diff.compare(before, after, first_placeholder=result.attempt.plan.first_placeholder)
    # Other tracing does not show what a tool does, so any of its tools may write.
    may_write = [each for each in diff.removed if each.writes or result.attempt.plan.rebuilt]
    dropped = [
        each.tool or each.name
        for each in may_write
        if not (each.has_failed or each.span_id in result.replaced_writes or each in after.actions)
    ]
    dropped += [(each.get("tools") or [each["path"]])[0] for each in diff.unwritten_files]
    return Difference(
        first or _outcome_difference(diff.lines),
        list(dict.fromkeys(dropped)),
        shows_writes=not result.attempt.plan.rebuilt,
    )


def _failure(run: Run) -> str | None:
    """Return the type of the run's own error. A broken expectation is a check's finding, not behaviour."""
    return run.error.type if run.error and run.error.type != EXPECTATION_FAILURE else None


def _first_step_difference(recorded: Run, sampled: Run, *, is_stopped: bool) -> Divergence | None:
    old, new = _conduct(recorded), _conduct(sampled)
    if is_stopped:
        new = [step for step in new if step.kind != Kind.MODEL]
    rows = compare(_run_of(recorded, old), _run_of(sampled, new)).rows
    if (at := next((index for index, row in enumerate(rows) if row.state != RowState.SAME), None)) is None:
        return None
    # What each side does next from here: the two may lie in separate rows.
    was = next((old[row.a - 1] for row in rows[at:] if row.a), None)
    now = next((new[row.b - 1] for row in rows[at:] if row.b), None)
    if now is None and is_stopped:
        return None
    if was and now and was.name == now.name:
        summary = (
            "It answers differently." if now.kind == Kind.MODEL else f"It gives {now.name} other arguments."
        )
    else:
        does, did = _phrase(now, "calls", "answers", "ends"), _phrase(was, "called", "answered", "ended")
        summary = f"It {does} where it {did}."
    step = was.step if was else None
    return Divergence(DivergenceReason.CHANGED, summary, step, recorded=_line(was), actual=_line(now))


def _conduct(run: Run) -> list[Step]:
    """Return the run's actions, and last a model step whose `input` is the run's answer."""
    steps = actions_of(run)
    if (last := last_model_call(run.steps)) and (answer := last_answer(run.steps)):
        steps.append(replace(last, name="", input=answer))
    return steps


def _run_of(run: Run, steps: list[Step]) -> Run:
    """Return a run of bare calls, in which `compare` finds only names and arguments to differ."""
    calls = [
        Step(number, Kind.TOOL, step.name, step.span_id, step.started_at, None, step.latency_ms, step.input)
        for number, step in enumerate(steps, 1)
    ]
    return replace(run, steps=calls, queries=[], mcp_servers=[])


def _phrase(step: Step | None, calls: str, answers: str, ends: str) -> str:
    if step is None:
        return ends
    return answers if step.kind == Kind.MODEL else f"{calls} {step.name}"


def _line(step: Step | None) -> str:
    if step is None:
        return "(nothing more)"
    if step.kind == Kind.MODEL:
        return str(step.input)
    return call_line(ToolUse(name=step.name, arguments=step.input))


def _outcome_difference(lines: list[str]) -> Divergence | None:
    if not lines:
        return None
    old, new = ([line[1:].strip() for line in lines if line[0] == sign][:_MAX_LINES] for sign in "-+")
    return Divergence(
        DivergenceReason.OUTCOME,
        "It makes the same calls and gives the same answer, but its effects or its output differ.",
        recorded="; ".join(old) or "(nothing)",
        actual="; ".join(new) or "(nothing)",
    )
