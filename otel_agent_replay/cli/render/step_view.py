"""Prints one step in full."""

from typing import Any

from ...model.kinds import Kind
from ...model.run import Run, Step
from ...view.blame import deciding_step
from ...view.content import as_text, part_text, parts_of, tool_signature
from ...view.gist import is_unfinished
from ...view.outline import RunOutline
from ...view.step_facts import findings_to_show, step_facts
from ...view.text import count, duration, local_time, one_line
from .blame_view import print_blame
from .blocks import print_failure, print_fields, print_heading, print_passage
from .colours import paint
from .diagnosis_view import print_findings
from .output import width
from .query_view import print_group

_FIRST_MESSAGES = 2  # the instructions and the task
_LAST_MESSAGES = 10


def print_step(run: Run, step: Step, *, full: bool, name: str = "") -> None:
    """Print one step. `name` is the id or path that the user gave for the run."""
    outline = RunOutline(run)
    took = "" if step.latency_ms is None else f", took {duration(step.latency_ms)}"
    if is_unfinished(step):
        took = ", not finished"
    print_fields(
        [
            ("Step", f"{step.step} of {len(run.steps)} in {run.id}"),
            (step.kind.capitalize(), step.name),
            ("Started", local_time(step.started_at) + took),
            *((fact.label, fact.value) for fact in step_facts(outline, step)),
        ]
    )
    if step.settings:
        print_heading("Settings")
        print_passage(as_text(step.settings), full=full)
    if step.tools:
        print_heading("Tools")
        if full:
            print_passage(as_text(step.tools), full=True)
        else:
            print_passage(
                "\n".join(one_line(tool_signature(tool), width() - 2) for tool in step.tools), full=False
            )
    for title, value in ("Input", step.input), ("Output", step.output):
        if value is None and (title == "Input" or step.error or step.latency_ms is None):
            continue
        if step.kind == Kind.COMPACTION and not value:
            continue
        print_heading("Summary" if step.kind == Kind.COMPACTION and title == "Output" else title)
        if step.kind == Kind.MODEL and isinstance(value, list):
            _print_messages(value, full=full)
        else:
            print_passage(as_text(value), full=full)
    if step.diff:
        print_heading("Diff")
        print_passage(step.diff, full=full)
    if step.error:
        print_heading("Error", "red")
        print_failure(step.error, full=full)
    for group in outline.query_groups(step.step):
        print_group(group, full=full)
    if step.step == deciding_step(run.blame):
        print_blame(run, name)
    labels = [finding for finding in run.labels if finding.step == step.step]
    cause = run.root_cause if run.root_cause in findings_to_show(outline, step.step) else None
    if labels or cause:
        print_heading("Diagnosis", "red")
        print_findings(labels, cause)
    if step.step == len(run.steps):
        print_unanswered(run, full=full)


def print_unanswered(run: Run, *, full: bool) -> None:
    """Print what a person wrote after the last model call of a log."""
    if run.unanswered:
        print_heading("Not answered", "yellow")
        _print_messages(run.unanswered, full=full)


def _print_messages(messages: list[Any], *, full: bool) -> None:
    """Print a conversation. Unless `full` is set, the middle of a long one is folded."""
    folded = range(0) if full else range(_FIRST_MESSAGES, len(messages) - _LAST_MESSAGES)
    for index, message in enumerate(messages):
        if index in folded and len(folded) > 1:
            if index == folded.start:
                print(paint(f"  … {count(len(folded), 'message')} folded; --full shows them …", "dim"))
            continue
        role = message.get("role") if isinstance(message, dict) else None
        print(paint(f"  [{one_line(str(role), 40)}]", "dim"))
        for part in parts_of(message):
            print_passage(part_text(part), full=full, depth=2)
