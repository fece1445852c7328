"""Two runs side by side."""

from ...compare import Change, Comparison, ComparisonRow
from ...compare.changes import Kind
from ...model.run import Run
from ...view import gist
from ...view.text import count, local_time, one_line, visible
from .blocks import print_heading
from .output import Cell, Column, StyledText, has_colour, paint, print_table, width

_MARKS = {"same": ("", "dim"), "changed": ("~", "yellow"), "removed": ("-", "red"), "added": ("+", "green")}
_SIDES: dict[Kind, tuple[str, str, str]] = {
    "removed": ("A", "red", "[-{}-]"),
    "added": ("B", "green", "{{+{}+}}"),
}
_AROUND, _MOST_ROWS, _MOST_LINES = 2, 40, 12


def print_comparison(comparison: Comparison, *, full: bool) -> None:
    for letter, run in ("A", comparison.a), ("B", comparison.b):
        print(f"{paint(letter, 'bold')}  {run.id}  {one_line(run.agent, 30)}  {local_time(run.started_at)}")
    print_heading(comparison.headline, "green" if comparison.is_same else "bold")
    differing = [row for row in comparison.rows if row.state != "same"]
    for row in differing if full else differing[:1]:
        print_heading(_heading(comparison, row), "yellow")
        _print_changes(comparison.changes(row), full)
    if differing or (full and comparison.rows):
        print()
        _print_rows(comparison, full)
    if comparison.ending:
        print_heading("Ending", "yellow")
        _print_changes(comparison.ending, full)
    print()
    columns = [Column(""), Column("A", shrinks_to=20), Column("B", shrinks_to=20), Column("CHANGE")]
    print_table(columns, [[StyledText(total.name, "dim"), *total[1:]] for total in comparison.totals])
    if len(differing) > 1 and not full:
        print(paint(f"\n--full shows what changed in {count(len(differing) - 1, 'more step')}.", "dim"))


def _heading(comparison: Comparison, row: ComparisonRow) -> str:
    step = comparison.a.steps[row.a - 1] if row.a else comparison.b.steps[(row.b or 0) - 1]
    if row.a and row.b:
        place = f"Step {row.a}" if row.a == row.b else f"Step {row.a} of A and {row.b} of B"
    else:
        place = f"Step {step.step}, only in {'A' if row.a else 'B'}"
    return f"{place}: {step.kind} {one_line(step.name, 60)}"


def _print_changes(changes: list[Change], full: bool) -> None:
    for change in changes:
        print(paint(f"  {one_line(change.path, 200)}", "dim"))
        for kind, (letter, colour, brackets) in _SIDES.items():
            words = change.side(kind)
            if all(each == "skipped" for each, _ in words) and (not words or len(words) < len(change.words)):
                continue
            is_whole = all(each != "same" for each, _ in words)
            line = ""
            for each, text in words:
                shown = visible(text)
                if each != kind:
                    line += paint(shown, "dim" if each == "skipped" else None)
                elif has_colour():
                    line += "\n".join(paint(piece, f"marked {colour}") for piece in shown.split("\n"))
                else:
                    line += shown if is_whole else brackets.format(shown)
            lines = line.split("\n")
            if len(lines) > _MOST_LINES and not full:
                lines[_MOST_LINES:] = [paint(f"… {count(len(lines) - _MOST_LINES, 'more line')}", "dim")]
            for text in lines:
                print(f"    {paint(letter, colour)}  {text}")


def _print_rows(comparison: Comparison, full: bool) -> None:
    rows = comparison.rows
    differing = [at for at, row in enumerate(rows) if row.state != "same"]
    near = sorted({at + by for at in differing[:_MOST_ROWS] for by in range(-_AROUND, _AROUND + 1)})
    shown = range(len(rows)) if full else [at for at in near if 0 <= at < len(rows)][:_MOST_ROWS]
    room = max((width() - 16) // 2, 20)
    table: list[list[Cell]] = []
    for before, at in zip([-1, *shown], [*shown, len(rows)], strict=True):
        if folded := rows[before + 1 : at]:
            noun = "equal step" if all(row.state == "same" for row in folded) else "more step"
            table.append(["", StyledText(f"… {count(len(folded), noun)}", "dim"), "", "", ""])
        if at < len(rows):
            mark, style = _MARKS[rows[at].state]
            a, b = _cells(comparison.a, rows[at].a, room), _cells(comparison.b, rows[at].b, room)
            table.append([StyledText(text, style) for text in (*a, mark, *b)])
    number = Column("", right=True)
    print_table([number, Column("A", shrinks_to=20), Column(""), number, Column("B", shrinks_to=20)], table)


def _cells(run: Run, number: int | None, room: int) -> tuple[str, str]:
    if number is None:
        return "", ""
    step = run.steps[number - 1]
    lead = "model" if step.kind == "model" else step.name
    return str(number), one_line(f"{lead}: {gist.result(step).text[: room * 8]}", room)
