"""The main screen: a run's steps, and what happened at one of them."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import lru_cache, partial
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Horizontal, Vertical

from ..view.text import count
from . import contents, lines, theme
from .background import in_background
from .blocks import Content, heading
from .frame import BaseScreen
from .opened_run import OpenedRun, open_run
from .page import PaneScreen, pattern
from .picker import Picker
from .timeline import Timeline
from .widgets import CACHED_ROWS, Line, Pane, Rows, following

_WIDE, _TALL = 120, 34  # from here the list stands beside the panes, and the news has a pane of its own


class RunScreen(BaseScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h", "move(-1)"),
        Binding("right,l", "move(1)"),
        Binding("n", "next(False)"),
        Binding("N", "next(True)"),
        Binding("g", "go_to", priority=True),
        Binding("slash", "search", priority=True),
        Binding("u", "unfold"),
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
        self.opened, self._first = opened, step or opened.story.landing
        self._row = lru_cache(CACHED_ROWS)(lambda step: lines.step_line(self.opened, step))
        self._steps = Rows(self._step_row, self._moved)
        self._action, self._result, self._news = Pane("action"), Pane("result"), Pane("news")
        self._diagnosis = Line(lambda _: lines.diagnosis(self.opened, self.step), "diagnosis")
        self._findings = Pane("findings")
        self._is_unfolded = False
        self._wanted: re.Pattern[str] | None = None
        self._matches: list[int] = []

    @property
    def step(self) -> int:
        """0 in a run that has none."""
        return min(self._steps.cursor + 1, self._steps.count)

    def body(self) -> ComposeResult:
        yield Line(lambda width: lines.title(self.opened, width), "bar")
        yield Line(self._position, "bar")
        yield self._diagnosis
        panes = Horizontal(self._action, self._result), Horizontal(self._news, self._findings, id="below")
        yield Container(self._steps, Vertical(*panes), id="main")
        yield Line(lambda width: lines.context_bar(self.opened, self.step, width))

    def on_mount(self) -> None:
        self._steps.border_title = theme.line("Steps")
        self._arrange_for(*self.app.size)
        self._take(self.opened, self._first)

    def on_resize(self, event: events.Resize) -> None:
        self._arrange_for(*event.size)
        self._show()

    def on_rows_chosen(self) -> None:
        self.action_enlarge()

    def go(self, step: int) -> None:
        self._steps.go(step - 1)

    def action_move(self, by: int) -> None:
        self.go(self.step + by)

    def action_next(self, backwards: bool) -> None:
        if step := following(self._matches or self.opened.story.problems, self.step, backwards):
            self.go(step)
        else:
            self.say("No step has an error or a finding.")

    async def action_go_to(self) -> None:
        def go(answer: str) -> None:
            digits = answer.replace(",", "")
            if re.fullmatch("[0-9]{1,12}", digits) and 1 <= int(digits) <= self._steps.count:
                self.go(int(digits))
            elif answer:
                self.say(
                    f"There is no step {answer}. The run has {count(self._steps.count, 'step')}.", theme.BAD
                )

        await self.ask("Go to step", go)

    async def action_search(self) -> None:
        def search(text: str) -> None:
            opened, wanted = self.opened, pattern(text)
            steps = range(1, self._steps.count + 1)

            def found(matches: list[int]) -> None:
                self._wanted, self._matches = wanted if matches else None, matches
                self.go(following(matches, self.step - 1) or self.step)
                if text and not matches:
                    self.say(f"No step holds “{text}”.", theme.WARN)

            self.attempt(
                "Searching",
                lambda: [at for at in steps if wanted and contents.mentions(opened, at, wanted)],
                found,
            )

        await self.ask("Search", search)

    def action_back(self) -> None:
        if self._wanted:
            self._wanted, self._matches = None, []
            self.go(self.step)
        else:
            super().action_back()

    def action_unfold(self) -> None:
        self._is_unfolded = not self._is_unfolded
        self._show()

    def action_enlarge(self) -> None:
        shown = self._shown()
        self._open(*next((shown[pane] for pane in shown if pane.has_focus), shown[self._result]))

    def action_context(self) -> None:
        story, step = self.opened.story, self.step
        if step and (latest := story.place(step).model_step):
            title = theme.line(f"The whole context, as sent at step {latest:,}")
            self._open(title, lambda: contents.messages(story.context(step)))
        else:
            self.say("No model has been called yet.")

    def action_overview(self) -> None:
        self._open(theme.line("The run"), partial(contents.overview, self.opened))

    def action_timeline(self) -> None:
        if self.step:
            self.app.push_screen(Timeline(self.opened, self.step, self.go))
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
            more = len(opened.run.steps) - self._steps.count
            self._take(opened, len(opened.run.steps) if self.step == self._steps.count else self.step)
            self.say(f"Reloaded: {count(max(more, 0), 'new step')}.")

        self.attempt("Reloading", partial(open_run, self.opened.name), reloaded)

    def _take(self, opened: OpenedRun, step: int) -> None:
        self.opened, self._wanted, self._matches = opened, None, []
        self._row.cache_clear()
        for pane in self.query(Pane):
            pane.clean = opened.clean
        self._diagnosis.display = bool(lines.diagnosis(opened, step))
        self._findings.display = bool(opened.run.labels or opened.run.root_cause)
        self.set_class(not opened.run.steps, "empty")
        self._steps.fill(len(opened.run.steps), step - 1)
        self.set_focus(self._steps if opened.run.steps else self._result)
        if opened.pricing:
            self.set_timer(
                0.2, lambda: in_background(self, "pricing", opened.price, self._priced, self.redraw)
            )

    def _priced(self, _: None) -> None:
        self._show()

    def _arrange_for(self, width: int, height: int) -> None:
        self.set_class(width >= _WIDE, "wide")
        self.set_class(height >= _TALL, "tall")

    def _moved(self) -> None:
        self._is_unfolded = False
        self._show()

    def _show(self) -> None:
        for pane, (title, content) in self._shown().items():
            pane.show(title, content, whole=self._is_unfolded, wanted=self._wanted)
        self.redraw()

    def _shown(self) -> dict[Pane, tuple[Text, Callable[[], Content]]]:
        opened, step = self.opened, self.step
        if not step:
            title = "This run has no steps" + (" yet" if opened.run.status == "running" else "")
            return {self._result: (theme.line(title), partial(contents.overview, opened))}
        latest = opened.story.place(step).model_step
        news_title = "New in the context" + (f" at step {latest:,}" if latest and latest != step else "")
        action, news = partial(contents.action, opened, step), partial(contents.news, opened, step)
        result, outcome = (
            partial(contents.result, opened, step),
            contents.result_title(opened.story.step(step)),
        )
        if self.has_class("tall"):
            return {
                self._action: (theme.line("Action"), action),
                self._result: (outcome, result),
                self._news: (theme.line(news_title), news),
                self._findings: (theme.line("Diagnosis"), partial(contents.diagnosis, opened, step)),
            }
        return {
            self._action: (theme.line("Action"), lambda: action() + heading(news_title) + news()),
            self._result: (
                outcome,
                lambda: result() + contents.findings(opened, opened.story.findings(step)),
            ),
        }

    def _open(self, title: Text, content: Callable[[], Content]) -> None:
        self.app.push_screen(PaneScreen(title, content, self.opened, self._wanted))

    def _position(self, width: int) -> Text:
        left = lines.position(self.opened, self.step)
        if self._matches:
            at = bisect_right(self._matches, self.step)
            more = "  n next, esc ends" if width >= _WIDE else ""
            right = theme.line((f"match {at:,} of {len(self._matches):,}", theme.WARN), (more, theme.DIM))
        else:
            problems = len(self.opened.story.problems)
            right = theme.line((count(problems, "problem") if problems else "", theme.BAD))
        return theme.spread(left, right, width)

    def _step_row(self, index: int, width: int) -> Text:
        at = bisect_left(self._matches, index + 1)
        if self._matches[at : at + 1] == [index + 1]:
            return theme.line(theme.fitted(self._row(index + 1), width - 2), (" ◀", theme.WARN))
        return self._row(index + 1)
