"""Prints the comparison of two runs."""

from ...compare import Change, Comparison, ComparisonRow
from ...compare.changes import SegmentKind
from ...compare.comparison import RowState
from ...model.kinds import Kind
from ...model.run import Run
from ...view import gist
from ...view.text import count, local_time, one_line
from ...wire.terminal import visible
from .blocks import print_heading
from .colours import has_colour, paint
from .output import Cell, Column, StyledText, print_table, width

# The sign and the style of each row.
_MARKS = {
    RowState.SAME: ("", "dim"),
    RowState.CHANGED: ("~", "yellow"),
    RowState.REMOVED: ("-", "red"),
    RowState.ADDED: ("+", "green"),
}
# For each run: its letter, its colour, and the brackets that mark its words when there is no colour.
_SIDES = {SegmentKind.REMOVED: ("A", "red", "[-{}-]"), SegmentKind.ADDED: ("B", "green", "{{+{}+}}")}
_CONTEXT_ROWS = 2  # equal rows shown on each side of a difference
_MAX_ROWS, _MAX_LINES = 40, 12


def print_comparison(comparison: Comparison, *, full: bool) -> None:
    """Print the first difference, the aligned steps and the totals. `full` prints every difference."""
    for letter, run in ("A", comparison.a), ("B", comparison.b):
        print(f"{paint(letter, 'bold')}  {run.id}  {one_line(run.agent, 30)}  {local_time(run.started_at)}")
    print_heading(comparison.headline, "green" if comparison.is_same else "bold")
    differing = [row for row in comparison.rows if row.state != RowState.SAME]
    for row in differing if full else differing[:1]:
        print_heading(_heading(comparison, row), "yellow")
        _print_changes(comparison.changes(row), full=full)
    if differing or (full and comparison.rows):
        print()
        _print_rows(comparison, full=full)
    if comparison.ending:
        print_heading(comparison.ending_title, "yellow")
        _print_changes(comparison.ending, full=full)
    print()
    columns = [Column(""), Column("A", shrinks_to=20), Column("B", shrinks_to=20), Column("CHANGE")]
    totals = comparison.totals
    print_table(columns, [[StyledText(total.name, "dim"), total.a, total.b, total.delta] for total in totals])
    if len(differing) > 1 and not full:
        print(paint(f"\n--full shows what changed in {count(len(differing) - 1, 'more step')}.", "dim"))


def _heading(comparison: Comparison, row: ComparisonRow) -> str:
    step = comparison.a.steps[row.a - 1] if row.a else comparison.b.steps[(row.b or 0) - 1]
    if row.a and row.b:
        place = f"Step {row.a}" if row.a == row.b else f"Step {row.a} of A and {row.b} of B"
    else:
        place = f"Step {step.step}, only in {'A' if row.a else 'B'}"
    return f"{place}: {step.kind} {one_line(step.name, 60)}"


def _print_changes(changes: list[Change], *, full: bool) -> None:
    """Print each change as A's text above B's, with the differing words marked."""
    for change in changes:
        print(paint(f"  {one_line(change.path, 200)}", "dim"))
        for kind, (letter, colour, brackets) in _SIDES.items():
            words = change.side(kind)
            has_no_text = all(segment_kind == SegmentKind.SKIPPED for segment_kind, _ in words)
            # A change that is only a note, such as "and more changes", is printed all the same.
            if has_no_text and (not words or len(words) < len(change.words)):
                continue
            is_all_changed = all(segment_kind != SegmentKind.SAME for segment_kind, _ in words)
            line = ""
            for segment_kind, text in words:
                shown = visible(text)
                if segment_kind != kind:
                    line += paint(shown, "dim" if segment_kind == SegmentKind.SKIPPED else None)
                elif has_colour():
                    line += "\n".join(paint(piece, f"marked {colour}") for piece in shown.split("\n"))
                else:
                    line += shown if is_all_changed else brackets.format(shown)
            lines = line.split("\n")
            if len(lines) > _MAX_LINES and not full:
                lines[_MAX_LINES:] = [paint(f"… {count(len(lines) - _MAX_LINES, 'more line')}", "dim")]
            for text in lines:
                print(f"    {paint(letter, colour)}  {text}")


def _print_rows(comparison: Comparison, *, full: bool) -> None:
    """Print the table of aligned steps. Unless `full` is set, rows far from a difference are folded."""
    rows = comparison.rows
    differing = [index for index, row in enumerate(rows) if row.state != RowState.SAME]
    near = sorted(
        {
            index + offset
            for index in differing[:_MAX_ROWS]
            for offset in range(-_CONTEXT_ROWS, _CONTEXT_ROWS + 1)
        }
    )
    shown = range(len(rows)) if full else [index for index in near if 0 <= index < len(rows)][:_MAX_ROWS]
    room = max((width() - 16) // 2, 20)
    table: list[list[Cell]] = []
    for before, index in zip([-1, *shown], [*shown, len(rows)], strict=True):
        if folded := rows[before + 1 : index]:
            noun = "equal step" if all(row.state == RowState.SAME for row in folded) else "more step"
            table.append(["", StyledText(f"… {count(len(folded), noun)}", "dim"), "", "", ""])
        if index < len(rows):
            mark, style = _MARKS[rows[index].state]
            a, b = (
                _step_cells(comparison.a, rows[index].a, room),
                _step_cells(comparison.b, rows[index].b, room),
            )
            table.append([StyledText(text, style) for text in (*a, mark, *b)])
    number = Column("", right=True)
    print_table([number, Column("A", shrinks_to=20), Column(""), number, Column("B", shrinks_to=20)], table)


def _step_cells(run: Run, number: int | None, room: int) -> tuple[str, str]:
    """Return a step's number and summary, or two empty cells if the run lacks the step."""
    if number is None:
        return "", ""
    step = run.steps[number - 1]
    name = "model" if step.kind == Kind.MODEL else step.name
    return str(number), one_line(f"{name}: {gist.result(step).text[: room * 8]}", room)
