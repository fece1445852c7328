"""What `run` prints of a failure."""

import shlex
from shutil import which

from ...backend.failed_run import FailedRun
from ...model.run import Run
from ...view.text import count, duration, one_line, size


def summary(failure: FailedRun) -> str:
    run = failure.run
    models = [step for step in run.steps if step.kind == "model"]
    context = next((step.input_tokens for step in reversed(models) if step.input_tokens is not None), None)
    tools = list(dict.fromkeys(step.name for step in run.steps if step.kind == "tool"))
    rows = {"time": f"{run.started_at.astimezone():%Y-%m-%d %H:%M:%S %Z}, for {duration(run.duration_ms)}"}
    if run.error:
        where = f" (step {run.error.step})" if run.error.step else ""
        rows["error"] = one_line(f"{run.error.type}: {run.error.message}".removesuffix(": "), 100) + where
    rows |= {
        "model": f"{', '.join(dict.fromkeys(step.name for step in models))} ({count(len(models), 'call')})"
        if models
        else "none",
        "tool calls": f"{run.tool_calls} ({one_line(', '.join(tools), 80)})" if tools else "0",
        "exit code": str(run.exit_code),
        "context": "unknown" if context is None else count(context, "token"),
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
    if run.fidelity != "exact":
        return f"show {run.id}"
    if len(commands) != 1:
        return f"replay {run.id}"
    # A run that is read from a collector is not trusted with its own command.
    python, *arguments = commands[0]
    return f"replay {run.id} -- {shlex.join(['python' if which('python') == python else python, *arguments])}"
