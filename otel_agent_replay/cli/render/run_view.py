"""Prints a run's summary and its table of steps."""

import shlex
from itertools import islice

from ...model.kinds import Kind
from ...model.run import Fidelity, Run, Status, is_logged
from ...view.blame import MARK, deciding_step, is_worth_blaming
from ...view.gist import Tone, result
from ...view.outline import marked_steps
from ...view.queries import QueryGroup, groups_by_step
from ...view.run_facts import run_facts
from ...view.step_tree import MAX_INDENT, StepTree
from ...view.text import count, duration, local_time, number, one_line
from ...wire.terminal import visible
from .blame_view import print_blame
from .blocks import print_bullets, print_failure, print_fields, print_heading
from .diagnosis_view import print_findings
from .dialogue import name_to_type
from .output import Cell, Column, StyledText, print_table, status_cell
from .query_view import result_cell, statement_cell
from .step_view import print_unanswered

_ENDS_SHOWN = 25  # steps shown at each end of a long run
_AROUND_ERROR = 3
_AGENT_COLUMN, _AGENT_WIDTH = 3, 40
_TONE_STYLES = {Tone.GOOD: "green", Tone.BAD: "red", Tone.WARN: "yellow"}


def print_run(run: Run, name: str, *, full: bool, held: str | None = None, is_trusted: bool = False) -> None:
    """Print everything about a run. `name` is the id or path that the user gave for it.

    Only a run that `is_trusted` can be replayed with its recorded command.
    """
    outcome = status_cell(run.status)
    ending = "" if run.exit_code is None else f", exit code {run.exit_code}"
    took = "" if run.duration_ms is None else f", took {duration(run.duration_ms)}"
    print_fields(
        [
            ("Run", f"{run.id} (trace {run.trace_id})"),
            ("Agent", run.agent),
            ("Status", StyledText(outcome.text + ending, outcome.style)),
            ("Request", run.request),
            ("Held", held),
            ("Ending", run.ending),
            ("Goal", run.goal and (run.goal if full else one_line(run.goal, 300))),
            ("Started", local_time(run.started_at) + took),
            ("Command", shlex.join(map(str, run.command or []))),
            *run_facts(run).items(),
            ("Fidelity", run.fidelity),
            ("Expected", "; ".join(run.expectations)),
            ("Redacted", ", ".join(run.redactions)),
        ]
    )
    if run.steps or run.queries:
        print()
        _print_steps(run, full=full)
    print_unanswered(run, full=full)
    if run.error:
        print_heading("Error" if run.error.step is None else f"Error at step {run.error.step}", "red")
        print_failure(run.error, full=full)
    print_blame(run, name)
    if run.labels or run.root_cause:
        print_heading("Diagnosis", "red")
        print_findings(run.labels, run.root_cause)
    if run.gaps:
        print_heading("Gaps", "yellow")
        print_bullets(run.gaps)
    _print_next_commands(run, visible(shlex.quote(name_to_type(name, run.id))), is_trusted=is_trusted)


def _print_steps(run: Run, *, full: bool) -> None:
    """Print the table of steps. Unless `full` is set, a long run shows only its ends and its problems."""
    columns = [
        Column("STEP", right=True),
        Column("KIND"),
        Column("NAME", shrinks_to=20),
        Column("TIME", right=True),
        Column("IN", right=True, optional=True),
        Column("OUT", right=True, optional=True),
        Column("RESULT", shrinks_to=24),
    ]
    tree, query_groups = StepTree(run), groups_by_step(run)
    listed = set(tree.order) if full else _steps_worth_listing(run, tree)
    rows = _query_rows(query_groups.get(0, []), depth=0, full=full)
    agents: dict[int, str] = {}  # by row
    folded = 0
    for step in (run.steps[each - 1] for each in tree.order):
        if step.step not in listed:
            folded += 1
            continue
        if folded:
            notice = StyledText(f"{count(folded, 'step')} folded", "dim")
            rows.append(["…", "", notice, "", "", "", "--full lists them"])
            folded = 0
        used = ["" if value is None else number(value) for value in (step.input_tokens, step.output_tokens)]
        depth = min(tree.depth(step.step), MAX_INDENT)
        name = "  " * depth + step.name
        agents[len(rows)] = one_line(tree.agent_name(step.step), _AGENT_WIDTH)
        text, tone = result(step)
        rows.append(
            [
                StyledText(f"{MARK} {step.step}", "red")
                if step.step == deciding_step(run.blame)
                else str(step.step),
                step.kind,
                name,
                duration(step.latency_ms),
                *used,
                StyledText(text, _TONE_STYLES.get(tone)),
            ]
        )
        rows += _query_rows(query_groups.get(step.step, []), depth=depth, full=full)
    if tree.agent_names:
        columns.insert(_AGENT_COLUMN, Column("AGENT", shrinks_to=12))
        for index, row in enumerate(rows):
            row.insert(_AGENT_COLUMN, StyledText(agents.get(index, ""), "dim"))
    print_table(columns, rows)


def _steps_worth_listing(run: Run, tree: StepTree) -> set[int]:
    """Return a short run's steps, or a long run's ends and problems with the steps that hold them."""
    if len(tree.order) <= 3 * _ENDS_SHOWN:
        return set(tree.order)
    listed = {*tree.order[:_ENDS_SHOWN], *tree.order[-_ENDS_SHOWN:]}
    for position in (tree.position(step) for step in marked_steps(run) if step <= len(tree.order)):
        listed.update(tree.order[max(position - _AROUND_ERROR, 0) : position + _AROUND_ERROR + 1])
    return listed.union(*(islice(tree.ancestors(step), MAX_INDENT) for step in listed))


def _query_rows(groups: list[QueryGroup], *, depth: int, full: bool) -> list[list[Cell]]:
    """Return a row for each group of queries, or with `full`, for each query."""
    rows: list[list[Cell]] = []
    for group in groups:
        indent = "  " * (depth + 1 if group.is_inside else 0)
        if not full:
            amount, summary = (
                StyledText(indent + group.amount, "dim"),
                StyledText(group.summary, "red" if group.failures else "dim"),
            )
            rows.append(["", "", amount, duration(group.latency_ms), "", "", summary])
        for query in group.queries if full else ():
            kind, took = StyledText(f"query {query['query']}", "dim"), duration(query["latency_ms"])
            rows.append(["", kind, indent + statement_cell(query), took, "", "", result_cell(query)])
    return rows


def _print_next_commands(run: Run, name: str, *, is_trusted: bool) -> None:
    """Print the commands that the user is likely to run next."""
    commands = []
    if run.steps:
        step = next(iter(marked_steps(run)), len(run.steps))
        commands.append(f"agent-replay show {name} --step {step}")
        forkable = {
            each.step for each in run.steps if each.kind in (Kind.MODEL, Kind.TOOL, Kind.VERIFICATION)
        }
        if is_logged(run) and run.labels and step in forkable:
            commands.append(f"agent-replay fork {name} --at {step} --model MODEL")
    if run.queries:
        query = next((each for each in run.queries if each["error"]), run.queries[-1])
        commands.append(f"agent-replay show {name} --query {query['query']}")
    if run.fidelity != Fidelity.VIEW_ONLY and run.status != Status.RUNNING and not run.origin:
        tail = "" if is_trusted and run.fidelity == Fidelity.EXACT else " -- COMMAND"
        commands.append(f"agent-replay replay {name}{tail}")
        commands += [f"agent-replay verify {name}{tail}"] if run.status == Status.FAILED else []
        commands += [f"agent-replay blame {name}{tail}"] if is_worth_blaming(run) else []
    if commands:
        print_heading("Next")
        print("\n".join(f"  {command}" for command in commands))
