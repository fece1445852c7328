"""The main screen: the list of a run's steps, and panes that show the selected one."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Horizontal, Vertical

from ..model.run import Status
from ..view.step_tree import Folds
from ..view.text import count
from . import contents, lines, theme
from .background import in_background
from .blocks import Content, heading
from .frame import BaseScreen
from .opened_run import OpenedRun, open_run
from .pane_screen import PaneScreen, search_pattern
from .picker import Picker
from .search import Search, Section
from .timeline import TimelineScreen
from .widgets import CACHED_ROWS, Line, Pane, Rows

_WIDE = 120  # from this many columns, the list of steps is beside the panes rather than above them
_TALL = 34  # from this many rows, the new messages and the diagnosis get panes of their own


class RunScreen(BaseScreen):
    """Steps through one run, starting at `step` or else at the step that went wrong."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h", "move(-1)"),
        Binding("right,l", "move(1)"),
        Binding("n", "next(False)"),
        Binding("N", "next(True)"),
        Binding("g", "go_to", priority=True),
        Binding("slash", "search", priority=True),
        Binding("u", "unfold"),
        Binding("f", "fold"),
        Binding("F", "fold_all"),
        Binding("o", "follow"),
        Binding("enter", "enlarge"),
        Binding("c", "context"),
        Binding("i", "overview"),
        Binding("t", "timeline"),
        Binding("d", "diff"),
        Binding("e", "export", priority=True),
        Binding("r", "reload"),
    ]
    HINTS: ClassVar[dict[str, str]] = {
        "←→": "step",
        "n": "problem",
        "/": "search",
        "t": "timeline",
        "d": "diff",
        "c": "context",
        "g": "go to",
        "e": "export",
        "i": "run info",
        "tab": "pane",
        "enter": "enlarge",
        "u": "unfold",
    }

    def __init__(self, opened: OpenedRun, step: int | None = None) -> None:
        super().__init__()
        self.opened, self._first_step = opened, step or opened.outline.opening_step
        self._cached_row = lru_cache(CACHED_ROWS)(lambda step: lines.step_line(self.opened, step))
        self._folds = Folds(opened.outline.tree)
        self._steps = Rows(self._step_row, self._step_changed)
        self._action, self._result, self._new_context = Pane("action"), Pane("result"), Pane("new-context")
        self._diagnosis = Line(lambda _: lines.diagnosis(self.opened, self.step), "diagnosis")
        self._findings = Pane("findings")
        self._is_unfolded = False
        self._search: Search | None = None

    @property
    def _search_query(self) -> re.Pattern[str] | None:
        return self._search.query if self._search else None

    @property
    def step(self) -> int:
        """The selected step's number, or 0 if the run has no steps."""
        return self._folds.shown[self._steps.cursor] if self._steps.count else 0

    @property
    def _total(self) -> int:
        return len(self.opened.run.steps)

    def body(self) -> ComposeResult:
        yield Line(lambda width: lines.title(self.opened, width), "bar")
        yield Line(self._position, "bar")
        yield self._diagnosis
        panes = (
            Horizontal(self._action, self._result),
            Horizontal(self._new_context, self._findings, id="below"),
        )
        yield Container(self._steps, Vertical(*panes), id="main")
        yield Line(lambda width: lines.context_bar(self.opened, self.step, width))

    def on_mount(self) -> None:
        self._arrange_for(*self.app.size)
        self._load(self.opened, self._first_step)

    def on_resize(self, event: events.Resize) -> None:
        self._arrange_for(*event.size)
        self._show()

    def on_rows_chosen(self) -> None:
        self.action_enlarge()

    def on_rows_gutter_clicked(self) -> None:
        if self._folds.tree.size(self.step):
            self.action_fold()

    def go(self, step: int) -> None:
        """Select a step, and unfold whatever hides it."""
        folds = self._folds
        row = folds.reveal(min(max(step, 1), self._total)) if self._total else 0
        name = folds.followed and self.opened.redacted_line(folds.tree.agent_names[folds.followed], 60)
        self._steps.border_title = theme.line(f"Following {name}" if name else "Steps")
        keys = "f fold  " + ("o show all" if name else "o follow")
        self._steps.border_subtitle = theme.line(keys if folds.tree.agent_names else "")
        self._steps.fill(len(folds.shown), row)

    def action_move(self, by: int) -> None:
        self._steps.action_move(by)

    def action_fold(self) -> None:
        if self.step and (holder := self._folds.toggle(self.step)):
            self.go(holder)
        else:
            self.say("This step holds no others, and is inside none.")

    def action_fold_all(self) -> None:
        self.go(self._folds.toggle_all(self.step))

    def action_follow(self) -> None:
        if (step := self.step) and self._folds.toggle_follow(step):
            self.go(step)
        else:
            self.say("This step belongs to the main agent.")

    def action_next(self, backwards: bool) -> None:
        if self._search:
            self.go(self._search.move(self.step, -1 if backwards else 1))
        elif step := self.opened.outline.next_problem(self.step, backwards=backwards):
            self.go(step)
        else:
            self.say("No step has an error or a finding.")

    async def action_go_to(self) -> None:
        def go(answer: str) -> None:
            digits = answer.replace(",", "")
            if re.fullmatch("[0-9]{1,12}", digits) and 1 <= int(digits) <= self._total:
                self.go(int(digits))
            elif answer:
                self.say(f"There is no step {answer}. The run has {count(self._total, 'step')}.", theme.BAD)

        await self.ask("Go to step", go)

    async def action_search(self) -> None:
        def search(text: str) -> None:
            opened, query = self.opened, search_pattern(text)

            def found(hits: Search | None) -> None:
                self._search = hits if hits and hits.total else None
                self.go(self._search.move(self.step, 1) if self._search else self.step)
                if text and not self._search:
                    self.say(f"No step contains “{text}”.", theme.WARN)

            self.run_task("Searching", lambda: Search(opened, query) if query else None, found)

        await self.ask("Search", search)

    def action_back(self) -> None:
        if self._search:
            self._search = None
            self.go(self.step)
        else:
            super().action_back()

    def action_unfold(self) -> None:
        self._is_unfolded = not self._is_unfolded
        self._show()

    def action_enlarge(self) -> None:
        shown = self._pane_contents()
        focused = next((pane for pane in shown if pane.has_focus), self._result)
        self._open_full_screen(*shown[focused])

    def action_context(self) -> None:
        outline, step = self.opened.outline, self.step
        if step and (latest := outline.place(step).model_step):
            title = theme.line(f"The whole context, as sent at step {latest:,}")
            self._open_full_screen(title, lambda: contents.messages(outline.context(step)))
        else:
            self.say("No model has been called yet.")

    def action_overview(self) -> None:
        self._open_full_screen(theme.line("The run"), partial(contents.overview, self.opened))

    def action_timeline(self) -> None:
        if self.step:
            self.app.push_screen(TimelineScreen(self.opened, self.step, self.go))
        else:
            self.say("There is no step to put on a timeline.")

    def action_diff(self) -> None:
        self.app.push_screen(Picker(self.opened))

    async def action_export(self) -> None:
        def write(path: str) -> int:
            from ..export.pages import save_run

            return save_run(self.opened.name, path).size

        await self.export(self.opened.run.id, write)

    def action_reload(self) -> None:
        def reloaded(opened: OpenedRun) -> None:
            more = len(opened.run.steps) - self._total
            self._load(opened, len(opened.run.steps) if self.step == self._total else self.step)
            self.say(f"Reloaded: {count(max(more, 0), 'new step')}.")

        self.run_task("Reloading", partial(open_run, self.opened.name), reloaded)

    def _load(self, opened: OpenedRun, step: int) -> None:
        """Show a newly opened or reloaded run, with `step` selected."""
        self.opened, self._search = opened, None
        self._cached_row.cache_clear()
        for pane in self.query(Pane):
            pane.redact_slice = opened.redact_slice
        self._diagnosis.display = bool(lines.diagnosis(opened, step))
        self._findings.display = bool(contents.diagnosis(opened))
        self.set_class(not opened.run.steps, "empty")
        self._folds = self._folds.carried_to(opened.outline.tree)
        self._steps.gutter_width = 2 if opened.outline.tree.is_nested else 0
        self.go(step)
        self.set_focus(self._steps if opened.run.steps else self._result)
        if opened.pricing:
            # The delay lets the first frame be drawn before pricing competes for the interpreter.
            self.set_timer(
                0.2, lambda: in_background(self, "pricing", opened.price, self._on_pricing_done, self.redraw)
            )

    def _on_pricing_done(self, _: None) -> None:
        self._show()

    def _arrange_for(self, width: int, height: int) -> None:
        self.set_class(width >= _WIDE, "wide")
        self.set_class(height >= _TALL, "tall")

    def _step_changed(self) -> None:
        self._is_unfolded = False
        if self._search:
            self._search.select_step(self.step)
        self._show()

    def _show(self) -> None:
        hit = self._search.current_hit() if self._search else None
        for pane, (title, content) in self._pane_contents().items():
            wanted = hit[1] if hit and self._pane_of(hit[0]) is pane else None
            pane.show(title, content, unfolded=self._is_unfolded, query=self._search_query, wanted=wanted)
        self.redraw()

    def _pane_of(self, section: Section) -> Pane:
        is_tall = self.has_class("tall")
        return {
            Section.ACTION: self._action,
            Section.RESULT: self._result,
            Section.CONTEXT: self._new_context if is_tall else self._action,
            Section.FINDINGS: self._findings if is_tall else self._result,
        }[section]

    def _pane_contents(self) -> dict[Pane, tuple[Text, Callable[[], Content]]]:
        """Return the title of each visible pane, and a function that builds its content."""
        opened, step = self.opened, self.step
        if not step:
            title = "This run has no steps" + (" yet" if opened.run.status == Status.RUNNING else "")
            return {self._result: (theme.line(title), partial(contents.overview, opened))}
        latest = opened.outline.place(step).model_step
        context_title = "New in the context" + (f" at step {latest:,}" if latest and latest != step else "")
        action, new_context = (
            partial(contents.action, opened, step),
            partial(contents.new_context, opened, step),
        )
        result = partial(contents.result, opened, step)
        result_title = contents.result_title(opened.outline.step(step))
        if self.has_class("tall"):
            return {
                self._action: (theme.line("Action"), action),
                self._result: (result_title, result),
                self._new_context: (theme.line(context_title), new_context),
                self._findings: (theme.line("Diagnosis"), partial(contents.diagnosis, opened, step)),
            }
        return {
            self._action: (theme.line("Action"), lambda: action() + heading(context_title) + new_context()),
            self._result: (
                result_title,
                lambda: result() + contents.step_findings(opened, step),
            ),
        }

    def _open_full_screen(self, title: Text, content: Callable[[], Content]) -> None:
        self.app.push_screen(PaneScreen(title, content, self.opened, self._search_query))

    def _position(self, width: int) -> Text:
        """Return the second header line, with the number of search matches or problems on the right."""
        left = lines.position(self.opened, self.step)
        if search := self._search:
            place = "-" if search.current is None else f"{search.current + 1:,}"
            more = "  n next, esc ends" if width >= _WIDE else ""
            right = theme.line((f"match {place} of {search.total:,}", theme.WARN), (more, theme.DIM))
        else:
            problems = len(self.opened.outline.problems)
            right = theme.line((count(problems, "problem") if problems else "", theme.BAD))
        return theme.spread(left, right, width)

    def _step_row(self, index: int, width: int) -> Text:
        step = self._folds.shown[index]
        row = theme.line(self._fold_mark(step), self._cached_row(step))
        if self._search and step in self._search.steps:
            return theme.line(theme.fitted(row, width - 2), (" ◀", theme.WARN))
        return row

    def _fold_mark(self, step: int) -> Text:
        """Return the mark before a step that holds others. It is red if a problem is folded away."""
        tree = self._folds.tree
        if step not in self._folds.folded:
            return theme.line(
                ("▾" if tree.size(step) else " " if self._steps.gutter_width else "", theme.DIM)
            )
        hides_problem = any(tree.holds(step, problem) for problem in self.opened.outline.problems)
        return theme.line(("▸", theme.BAD if hides_problem else theme.BRIGHT))
