"""Formats the summary that `run` prints after a failure."""

import shlex
from shutil import which

from ...backend.failed_run import FailedRun
from ...model.kinds import Kind
from ...model.run import Fidelity, Run
from ...view.text import count, duration, one_line, size


def summary(failure: FailedRun) -> str:
    """Return a table of the run's main facts, and the command to run next."""
    run = failure.run
    model_calls = [step for step in run.steps if step.kind == Kind.MODEL]
    context_tokens = next(
        (step.input_tokens for step in reversed(model_calls) if step.input_tokens is not None), None
    )
    model_names = ", ".join(dict.fromkeys(step.name for step in model_calls))
    tool_names = list(dict.fromkeys(step.name for step in run.steps if step.kind == Kind.TOOL))
    rows = {"time": f"{run.started_at.astimezone():%Y-%m-%d %H:%M:%S %Z}, for {duration(run.duration_ms)}"}
    if run.error:
        where = f" (step {run.error.step})" if run.error.step else ""
        rows["error"] = one_line(f"{run.error.type}: {run.error.message}".removesuffix(": "), 100) + where
    rows |= {
        "model": f"{model_names} ({count(len(model_calls), 'call')})" if model_calls else "none",
        "tool calls": f"{run.tool_calls} ({one_line(', '.join(tool_names), 80)})" if tool_names else "0",
        "exit code": str(run.exit_code),
        "context": "unknown" if context_tokens is None else count(context_tokens, "token"),
        "size": size(failure.size),
    }
    if run.gaps:
        rows["gaps"] = f"{len(run.gaps)} (agent-replay doctor {run.id})"
    lines = [
        f"\nagent-replay: captured a failed run, {run.id}",
        *(f"  {name:<12}{value}" for name, value in rows.items()),
    ]
    return "\n".join([*lines, f"Next: agent-replay {_next_step(run, failure.commands)}"])


def _next_step(run: Run, commands: list[list[str]]) -> str:
    if run.fidelity != Fidelity.EXACT:
        return f"show {run.id}"
    if len(commands) != 1:
        return f"replay {run.id}"
    # A replay does not trust the command stored in a run from a collector, so the hint spells it out.
    python, *arguments = commands[0]
    return f"replay {run.id} -- {shlex.join(['python' if which('python') == python else python, *arguments])}"
