"""A list of runs, one a line."""

from ...diagnose.problems import Problem
from ...model.run import Run
from ...view.text import dollars, duration, local_time, number
from .output import Cell, Column, print_table, status


def print_runs(runs: list[Run]) -> None:
    columns = [
        Column("ID"),
        Column("STARTED"),
        Column("AGENT", shrinks_to=12),
        Column("STATUS"),
        Column("CALLS", right=True, optional=True),
        Column("TOOLS", right=True, optional=True),
        Column("TOKENS", right=True, optional=True),
        Column("COST", right=True, optional=True),
        Column("TIME", right=True, optional=True),
        Column("NOTE", shrinks_to=18),
    ]
    _print_filled(columns, [_row(run) for run in runs])


def print_problems(problems: list[Problem]) -> None:
    columns = [
        Column("RUNS", right=True),
        Column("NEWEST"),
        Column("LAST SEEN", optional=True),
        Column("AGENT", shrinks_to=12),
        Column("CAUSE", optional=True),
        Column("PROBLEM", shrinks_to=30),
    ]
    _print_filled(columns, [_problem_row(problem) for problem in problems])


def _print_filled(columns: list[Column], rows: list[list[Cell]]) -> None:
    filled = [at for at in range(len(columns)) if not rows or any(row[at] for row in rows)]
    print_table([columns[at] for at in filled], [[row[at] for at in filled] for row in rows])


def _problem_row(problem: Problem) -> list[Cell]:
    newest = problem.runs[0]
    return [
        number(len(problem.runs)),
        newest.id,
        local_time(newest.started_at),
        ", ".join(problem.agents),
        newest.root_cause.label if newest.root_cause else "",
        problem.signature,
    ]


def _row(run: Run) -> list[Cell]:
    counts = [count for count in (run.input_tokens, run.output_tokens) if count is not None]
    return [
        run.id,
        local_time(run.started_at),
        run.agent,
        status(run.status),
        number(run.model_calls),
        number(run.tool_calls),
        number(sum(counts) if counts else None),
        dollars(run.cost_usd),
        duration(run.duration_ms),
        _note(run),
    ]


def _note(run: Run) -> str:
    notes = ["replay"] if run.origin else []
    notes += [finding.label for finding in run.labels]
    if run.error:
        notes.append(f"{run.error.type}: {run.error.message}" if run.error.message else run.error.type)
    elif run.exit_code:
        notes.append(f"exit code {run.exit_code}")
    return ", ".join(notes)
