"""Prints lists of runs, and of the problems that they share."""

from ...diagnose.problems import Problem
from ...model.run import Run
from ...view.text import dollars, duration, local_time, number
from .output import Cell, Column, print_table, status_cell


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
    _print_without_empty_columns(columns, [_run_row(run) for run in runs])


def print_problems(problems: list[Problem]) -> None:
    columns = [
        Column("RUNS", right=True),
        Column("NEWEST"),
        Column("LAST SEEN", optional=True),
        Column("AGENT", shrinks_to=12),
        Column("CAUSE", optional=True),
        Column("PROBLEM", shrinks_to=30),
    ]
    _print_without_empty_columns(columns, [_problem_row(problem) for problem in problems])


def _print_without_empty_columns(columns: list[Column], rows: list[list[Cell]]) -> None:
    filled = [index for index in range(len(columns)) if not rows or any(row[index] for row in rows)]
    print_table([columns[index] for index in filled], [[row[index] for index in filled] for row in rows])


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


def _run_row(run: Run) -> list[Cell]:
    counts = [count for count in (run.input_tokens, run.output_tokens) if count is not None]
    return [
        run.id,
        local_time(run.started_at),
        run.agent,
        status_cell(run.status),
        number(run.model_calls),
        number(run.tool_calls),
        number(sum(counts) if counts else None),
        dollars(run.cost_usd),
        duration(run.duration_ms),
        _note(run),
    ]


def _note(run: Run) -> str:
    """Return the last column: whether the run is a replay, its labels, and its error or exit code."""
    notes = ["replay"] if run.origin else []
    notes += [finding.label for finding in run.labels]
    if run.error:
        notes.append(f"{run.error.type}: {run.error.message}" if run.error.message else run.error.type)
    elif run.exit_code:
        notes.append(f"exit code {run.exit_code}")
    return ", ".join(notes)
