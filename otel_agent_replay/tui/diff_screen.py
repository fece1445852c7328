"""The screen that shows two runs side by side."""

from functools import lru_cache, partial
from typing import ClassVar, NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from ..compare import Change, Comparison, ComparisonRow, compare
from ..compare.changes import SegmentKind
from ..compare.comparison import RowState
from ..view import gist
from ..view.outline import next_position
from ..view.text import one_line
from ..wire.terminal import visible
from . import contents, lines, theme
from .blocks import Block, Content, heading
from .frame import BaseScreen
from .opened_run import OpenedRun, open_whole
from .run_screen import RunScreen
from .widgets import CACHED_ROWS, Line, Pane, Rows

_MARKS = {
    RowState.SAME: (" ", ""),
    RowState.CHANGED: ("≠", theme.WARN),
    RowState.REMOVED: ("-", theme.BAD),
    RowState.ADDED: ("+", theme.GOOD),
}
# Changed words are also underlined, so that they stand out in a terminal without colours.
_SEGMENT_STYLES = {
    SegmentKind.REMOVED: f"underline {theme.REMOVED}",
    SegmentKind.ADDED: f"underline {theme.ADDED}",
    SegmentKind.SKIPPED: theme.DIM,
}


class ComparedRuns(NamedTuple):
    """Two opened runs and their comparison."""

    a: OpenedRun
    b: OpenedRun
    comparison: Comparison


def load_comparison(a: OpenedRun, other: str) -> ComparedRuns:
    """Load the run named `other` and compare `a` with it. Both are fully priced and redacted first."""
    a, b = a.fully_loaded(), open_whole(other)
    return ComparedRuns(a, b, compare(a.run, b.run))


def _changes_content(changes: list[Change], side: int) -> Content:
    content: Content = []
    for change in changes:
        words = Text()
        for kind, text in change.side((SegmentKind.REMOVED, SegmentKind.ADDED)[side]):
            words.append(visible(text), _SEGMENT_STYLES.get(kind, ""))
        content += [*heading(change.path, theme.ACCENT), words or Block("(nothing)", theme.DIM)]
    return content


class DiffScreen(BaseScreen):
    """The aligned steps of two runs, with a pane for each. `side` is 0 for run A and 1 for run B."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h", "move(-1)"),
        Binding("right,l", "move(1)"),
        Binding("n", "difference(False)"),
        Binding("N", "difference(True)"),
        Binding("a,enter", "open(0)"),
        Binding("b", "open(1)"),
        Binding("u", "unfold"),
        Binding("e", "export", priority=True),
    ]
    HINTS: ClassVar[dict[str, str]] = {
        "←→": "step",
        "n": "next difference",
        "a b": "open in A or B",
        "e": "export",
        "esc": "back",
        "tab": "pane",
    }

    def __init__(self, runs: ComparedRuns) -> None:
        super().__init__()
        self._sides, self._comparison = (runs.a, runs.b), runs.comparison
        self._differences = [
            index for index, row in enumerate(self._comparison.rows) if row.state != RowState.SAME
        ]
        self._rows = Rows(lru_cache(CACHED_ROWS)(self._row), self._show)
        self._panes = Pane(), Pane()

    def body(self) -> ComposeResult:
        colour = theme.GOOD if self._comparison.is_same else theme.WARN
        yield Line(lambda _: theme.line((one_line(self._comparison.headline, 400), f"bold {colour}")), "bar")
        yield Line(partial(self._side_by_side, self._run_name(0), " ", self._run_name(1)), "columns")
        yield self._rows
        yield Horizontal(*self._panes)
        for part in range(4):
            yield Line(partial(self._totals_line, part), "columns")

    def on_mount(self) -> None:
        rows, first = self._comparison.rows, self._comparison.first
        self._rows.border_title = theme.line(f"Steps: {len(self._differences):,} of {len(rows):,} differ")
        self._rows.fill(len(rows), rows.index(first) if first else 0)

    def on_rows_chosen(self) -> None:
        self.action_open(0)

    def action_move(self, by: int) -> None:
        self._rows.action_move(by)

    def action_difference(self, backwards: bool) -> None:
        if (found := next_position(self._differences, self._rows.cursor, backwards=backwards)) is not None:
            self._rows.go(found)
        else:
            self.say("No step differs.")

    def action_open(self, side: int) -> None:
        row = self._current_row()
        self.app.push_screen(RunScreen(self._sides[side], row and (row.a, row.b)[side]))

    def action_unfold(self) -> None:
        self._show(unfolded=not self._panes[0].is_unfolded)

    async def action_export(self) -> None:
        a, b = self._sides

        def write(path: str) -> int:
            from ..backend.loader import load_run
            from ..export.pages import save_diff

            return save_diff(compare(load_run(a.name), load_run(b.name)), a.name, b.name, path).size

        await self.export(f"{a.run.id}-{b.run.id}", write)

    def _current_row(self) -> ComparisonRow | None:
        return self._comparison.rows[self._rows.cursor] if self._comparison.rows else None

    def _show(self, *, unfolded: bool = False) -> None:
        row = self._current_row()
        for side, pane in enumerate(self._panes):
            step = row and (row.a, row.b)[side]
            title = "AB"[side] + (f" · step {step:,} · {row.state}" if row and step else "")
            pane.show(theme.line(title), partial(self._content, row, side), unfolded=unfolded)

    def _content(self, row: ComparisonRow | None, side: int) -> Content:
        """Return a row's content. The last row begins with the differences that belong to no step."""
        comparison, content = self._comparison, self._step_content(row, side)
        if not comparison.ending or (row and row != comparison.rows[-1]):
            return content
        ending = heading(comparison.ending_title, theme.WARN) + _changes_content(comparison.ending, side)
        return ending + heading("This step" if row else "The run") + content

    def _step_content(self, row: ComparisonRow | None, side: int) -> Content:
        opened = self._sides[side]
        if row is None:
            return contents.overview(opened)
        if (step := (row.a, row.b)[side]) is None:
            return [Block(f"Only {'BA'[side]} has this step.", theme.DIM)]
        if row.state != RowState.CHANGED:
            return contents.action(opened, step) + heading("Result") + contents.result(opened, step)
        return _changes_content(self._comparison.changes(row), side)

    def _run_name(self, side: int) -> Text:
        run = self._sides[side].run
        return theme.line(
            (f"{'AB'[side]} ", theme.BRIGHT),
            (run.id, theme.ACCENT),
            " ",
            lines.status(run),
            f" {one_line(run.agent, 60)}",
        )

    def _row(self, index: int, width: int) -> Text:
        row = self._comparison.rows[index]
        mark, colour = _MARKS[row.state]
        left, right = (
            self._step_summary(opened, step, colour)
            for opened, step in zip(self._sides, (row.a, row.b), strict=True)
        )
        return self._side_by_side(left, (mark, f"bold {colour}"), right, width)

    def _step_summary(self, opened: OpenedRun, step: int | None, colour: str) -> Text:
        if step is None:
            return theme.line()
        summary = opened.redacted_line(gist.result(opened.step(step)).text)
        return theme.line(lines.step_name(opened, step), (f" {summary}", colour or theme.DIM))

    def _side_by_side(self, left: Text, mark: theme.Piece, right: Text, width: int) -> Text:
        return theme.line(theme.fitted(left, width // 2 - 1), " ", mark, " ", right)

    def _totals_line(self, line: int, width: int) -> Text:
        """Draw one of the four lines of the totals table: the names, run A, run B or the change."""
        cells = [theme.fitted(theme.line((("", "A", "B", "Δ")[line], theme.BRIGHT)), 3)]
        table = [
            [one_line(text, 60) for text in (total.name, total.a, total.b, total.delta)]
            for total in self._comparison.totals
        ]
        if sum(max(map(len, column)) + 2 for column in table) > width - 3:
            for column, total in zip(table, self._comparison.totals, strict=True):
                column[3] = total.difference  # there is no room for the percentage
        widths = [max(map(len, column)) + 2 for column in table]
        spare = width - 3 - sum(widths)
        widths = [size + min(max(spare, 0) // len(widths), 8) for size in widths]
        # The outcome can be a whole sentence, so it gives up the space.
        widths[0] = max(widths[0] + min(spare, 0), 9)
        for column, size in zip(table, widths, strict=True):
            style = (theme.DIM, "", "", theme.WARN)[line]
            cells.append(theme.line(theme.fitted(theme.line((column[line], style)), size - 1), " "))
        return theme.line(*cells)
