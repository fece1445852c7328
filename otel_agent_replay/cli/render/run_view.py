"""A run's summary and its table of steps."""

import os
import shlex
from collections.abc import Iterator

from ...model.run import Run, Step, is_logged, replay_id
from ...view.gist import cost, result, tokens
from ...view.story import cited
from ...view.text import count, dollars, duration, local_time, number, one_line, visible
from ...wire.strict_json import json_text
from .blocks import print_bullets, print_failure, print_fields, print_heading
from .diagnosis_view import print_findings
from .output import Cell, Column, StyledText, print_table, status, write_json_parts

_ENDS_SHOWN = 25  # steps at each end of a long run
_AROUND_ERROR = 3
_TONE_STYLES = {"good": "green", "bad": "red", "warn": "yellow"}


def write_run_json(run: Run, steps: list[Step]) -> None:
    """A step at a time: written out in full, a long conversation is far larger than it is in memory."""

    def parts() -> Iterator[str]:
        yield json_text(run.to_json(steps=False)).removesuffix("}") + ',"steps":['
        for at, step in enumerate(steps):
            yield ("," if at else "") + json_text(step.to_json())
        yield "]}"

    write_json_parts(parts())


def print_run(run: Run, name: str, *, full: bool, held: str | None = None) -> None:
    """`name` is what the user called it."""
    outcome = status(run.status)
    ending = "" if run.exit_code is None else f", exit code {run.exit_code}"
    took = "" if run.duration_ms is None else f", took {duration(run.duration_ms)}"
    print_fields(
        [
            ("Run", f"{run.id} (trace {run.trace_id})"),
            ("Agent", run.agent),
            ("Status", StyledText(outcome.text + ending, outcome.style)),
            ("Held", held),
            ("Ending", run.ending),
            ("Goal", run.goal and (run.goal if full else one_line(run.goal, 300))),
            ("Started", local_time(run.started_at) + took),
            ("Command", shlex.join(map(str, run.command or []))),
            ("Replay of", run.origin and replay_id(run.origin)),
            ("Host", run.host and replay_id(run.host)),
            ("Session", run.session_id),
            ("User", run.user_id),
            ("Release", run.release),
            ("Environment", run.environment),
            ("Prompt", run.prompt_version),
            ("Commit", run.git_commit),
            ("Calls", f"{run.model_calls:,} to models, {run.tool_calls:,} to tools"),
            ("Tokens", tokens(run)),
            ("Cost", cost(run)),
            ("Budget", None if run.budget_usd is None else dollars(run.budget_usd)),
            ("Context", _context(run)),
            ("Fidelity", run.fidelity),
            ("Expected", "; ".join(run.expectations)),
            ("Redacted", ", ".join(run.redactions)),
        ]
    )
    if run.steps:
        print()
        _print_steps(run, full)
    if run.error:
        print_heading("Error" if run.error.step is None else f"Error at step {run.error.step}", "red")
        print_failure(run.error, full=full)
    if run.labels or run.root_cause:
        print_heading("Diagnosis", "red")
        print_findings(run.labels, run.root_cause)
    if run.gaps:
        print_heading("Gaps", "yellow")
        print_bullets(run.gaps)
    _print_next(run, visible(shlex.quote(name)) if os.path.isfile(name) else run.id)


def _context(run: Run) -> str:
    fullest = max((step.context_fill for step in run.steps if step.context_fill is not None), default=None)
    facts = [] if fullest is None else [f"at most {max(fullest, 0.01):.0%} full"]
    return ", ".join(facts + ([count(run.compactions, "compaction")] if run.compactions else []))


def _print_steps(run: Run, full: bool) -> None:
    columns = [
        Column("STEP", right=True),
        Column("KIND"),
        Column("NAME", shrinks_to=20),
        Column("TIME", right=True),
        Column("IN", right=True, optional=True),
        Column("OUT", right=True, optional=True),
        Column("RESULT", shrinks_to=24),
    ]
    near = {step + by for step in cited(run) for by in range(-_AROUND_ERROR, _AROUND_ERROR + 1)}
    depths: dict[int | None, int] = {}
    rows: list[list[Cell]] = []
    folded = 0
    for at, step in enumerate(run.steps):
        depths[step.step] = depths.get(step.parent, -1) + 1
        near_an_end = min(at, len(run.steps) - 1 - at) < _ENDS_SHOWN or len(run.steps) <= 3 * _ENDS_SHOWN
        if not (full or near_an_end or step.step in near):
            folded += 1
            continue
        if folded:
            rows.append(
                [
                    "…",
                    "",
                    StyledText(f"{count(folded, 'step')} folded", "dim"),
                    "",
                    "",
                    "",
                    "--full lists them",
                ]
            )
            folded = 0
        used = ["" if value is None else number(value) for value in (step.input_tokens, step.output_tokens)]
        name = "  " * depths[step.step] + step.name
        text, tone = result(step)
        rows.append(
            [
                str(step.step),
                step.kind,
                name,
                duration(step.latency_ms),
                *used,
                StyledText(text, _TONE_STYLES.get(tone)),
            ]
        )
    print_table(columns, rows)


def _print_next(run: Run, name: str) -> None:
    commands = []
    if run.steps:
        step = next(iter(cited(run)), len(run.steps))
        commands.append(f"agent-replay show {name} --step {step}")
        forkable = {each.step for each in run.steps if each.kind in ("model", "tool", "verification")}
        if is_logged(run) and run.labels and step in forkable:
            commands.append(f"agent-replay fork {name} --at {step} --model MODEL")
    if run.fidelity != "view-only" and run.status != "running" and not run.origin:
        tail = "" if name == run.id and run.fidelity == "exact" else " -- COMMAND"
        commands.append(f"agent-replay replay {name}{tail}")
        commands += [f"agent-replay verify {name}{tail}"] if run.status == "failed" else []
    if commands:
        print_heading("Next")
        print("\n".join(f"  {command}" for command in commands))
