"""Two runs side by side."""

from functools import lru_cache, partial
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from ..compare import Comparison, ComparisonRow, compare
from ..view import gist
from ..view.text import one_line, visible
from . import contents, lines, theme
from .blocks import Block, Content, heading
from .frame import BaseScreen
from .opened_run import OpenedRun, open_whole
from .run_screen import RunScreen
from .widgets import CACHED_ROWS, Line, Pane, Rows, following

_MARKS = {
    "same": (" ", ""),
    "changed": ("≠", theme.WARN),
    "removed": ("-", theme.BAD),
    "added": ("+", theme.GOOD),
}
# Underlined too, for a terminal without colours.
_WORDS = {"removed": f"underline {theme.REMOVED}", "added": f"underline {theme.ADDED}", "skipped": theme.DIM}

Compared = tuple[OpenedRun, OpenedRun, Comparison]


def compared(a: OpenedRun, other: str) -> Compared:
    a, b = a.whole(), open_whole(other)
    return a, b, compare(a.run, b.run)


class DiffScreen(BaseScreen):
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

    def __init__(self, found: Compared) -> None:
        super().__init__()
        self._sides, self._comparison = found[:2], found[2]
        self._differences = [at for at, row in enumerate(self._comparison.rows) if row.state != "same"]
        self._rows = Rows(lru_cache(CACHED_ROWS)(self._row), self._show)
        self._panes = Pane(), Pane()

    def body(self) -> ComposeResult:
        colour = theme.GOOD if self._comparison.is_same else theme.WARN
        yield Line(lambda _: theme.line((one_line(self._comparison.headline, 400), f"bold {colour}")), "bar")
        yield Line(partial(self._beside, self._run_name(0), " ", self._run_name(1)), "columns")
        yield self._rows
        yield Horizontal(*self._panes)
        for part in range(4):
            yield Line(partial(self._totals, part), "columns")

    def on_mount(self) -> None:
        rows, first = self._comparison.rows, self._comparison.first
        self._rows.border_title = theme.line(f"Steps: {len(self._differences):,} of {len(rows):,} differ")
        self._rows.fill(len(rows), rows.index(first) if first else 0)

    def on_rows_chosen(self) -> None:
        self.action_open(0)

    def action_move(self, by: int) -> None:
        self._rows.action_move(by)

    def action_difference(self, backwards: bool) -> None:
        if (found := following(self._differences, self._rows.cursor, backwards)) is not None:
            self._rows.go(found)
        else:
            self.say("No step differs.")

    def action_open(self, side: int) -> None:
        row = self._current()
        self.app.push_screen(RunScreen(self._sides[side], row and (row.a, row.b)[side]))

    def action_unfold(self) -> None:
        self._show(whole=not self._panes[0].is_whole)

    async def action_export(self) -> None:
        a, b = self._sides

        def write(path: str) -> int:
            from ..backend.loader import load_run
            from ..export.pages import save_diff

            return save_diff(compare(load_run(a.name), load_run(b.name)), a.name, b.name, path).size

        await self.export(f"{a.run.id}-{b.run.id}", write)

    def _current(self) -> ComparisonRow | None:
        return self._comparison.rows[self._rows.cursor] if self._comparison.rows else None

    def _show(self, *, whole: bool = False) -> None:
        row = self._current()
        for side, pane in enumerate(self._panes):
            step = row and (row.a, row.b)[side]
            title = "AB"[side] + (f" · step {step:,} · {row.state}" if row and step else "")
            pane.show(theme.line(title), partial(self._content, row, side), whole=whole)

    def _content(self, row: ComparisonRow | None, side: int) -> Content:
        opened = self._sides[side]
        if row is None:
            return contents.overview(opened)
        if (step := (row.a, row.b)[side]) is None:
            return [Block(f"Only {'BA'[side]} has this step.", theme.DIM)]
        if row.state != "changed":
            return contents.action(opened, step) + heading("Result") + contents.result(opened, step)
        content: Content = []
        for change in self._comparison.changes(row):
            words = Text()
            for kind, text in change.words:
                if kind != ("added", "removed")[side]:
                    words.append(visible(text), _WORDS.get(kind, ""))
            content += [*heading(change.path, theme.ACCENT), words or Block("(nothing)", theme.DIM)]
        return content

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
            self._step(opened, step, colour) for opened, step in zip(self._sides, (row.a, row.b), strict=True)
        )
        return self._beside(left, (mark, f"bold {colour}"), right, width)

    def _step(self, opened: OpenedRun, step: int | None, colour: str) -> Text:
        if step is None:
            return theme.line()
        said = opened.brief(gist.result(opened.step(step)).text)
        return theme.line(lines.step_name(opened, step), (f" {said}", colour or theme.DIM))

    def _beside(self, left: Text, mark: theme.Piece, right: Text, width: int) -> Text:
        return theme.line(theme.fitted(left, width // 2 - 1), " ", mark, " ", right)

    def _totals(self, part: int, width: int) -> Text:
        """A table with a column for each total: its name, A, B or the change."""
        cells = [theme.fitted(theme.line((("", "A", "B", "Δ")[part], theme.BRIGHT)), 3)]
        table = [
            [one_line(text, 60) for text in (t.name, t.a, t.b, t.delta)] for t in self._comparison.totals
        ]
        if sum(max(map(len, column)) + 2 for column in table) > width - 3:
            table = [[*column[:3], column[3].partition(" (")[0]] for column in table]
        widths = [max(map(len, column)) + 2 for column in table]
        spare = width - 3 - sum(widths)
        widths = [size + min(max(spare, 0) // len(widths), 8) for size in widths]
        widths[0] = max(widths[0] + min(spare, 0), 9)  # the outcome, which may be a sentence
        for column, size in zip(table, widths, strict=True):
            style = (theme.DIM, "", "", theme.WARN)[part]
            cells.append(theme.line(theme.fitted(theme.line((column[part], style)), size - 1), " "))
        return theme.line(*cells)
