"""The base of every screen, with a bottom line for key hints, messages and prompts."""

import os
from collections.abc import Callable
from functools import partial
from typing import ClassVar, TypeVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.screen import ModalScreen, Screen
from textual.widgets import Input

from ..errors import AgentReplayError
from ..view.text import size
from ..wire.terminal import visible
from . import theme
from .background import in_background
from .widgets import Line

Value = TypeVar("Value")

_PERMANENT_HINTS = {"?": "help", "q": "quit"}


class PromptScreen(ModalScreen[str | None]):
    """A one-line text prompt over the bottom line. It is dismissed with the text, or None on escape."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss(None)")]

    def __init__(self, label: str, suggestion: str) -> None:
        super().__init__()
        self._label, self._suggestion = theme.line((f" {label} ", f"bold {theme.ACCENT}")), suggestion

    def compose(self) -> ComposeResult:
        label = Line(lambda _: self._label)
        label.styles.width = self._label.cell_len
        yield Horizontal(label, Input(self._suggestion, compact=True))

    def on_mount(self) -> None:
        self.set_focus(self.query_one(Input))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)


class BaseScreen(Screen[None], inherit_bindings=False):
    """A screen with the common keys and the bottom line. Subclasses provide `body` and `HINTS`."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "app.focus_next"),
        Binding("shift+tab", "app.focus_previous"),
        Binding("escape", "back"),
        Binding("question_mark", "app.help"),
        Binding("q", "app.quit"),
    ]
    HINTS: ClassVar[dict[str, str]] = {}  # by key; hints are dropped from the end if the line is too narrow

    def __init__(self) -> None:
        super().__init__()
        self._message: Text | None = None
        self._is_working = False
        self._bottom_line = Line(self._draw_bottom_line, "bar")

    def body(self) -> ComposeResult:
        """Yield the widgets above the bottom line."""
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        yield from self.body()
        yield self._bottom_line

    def on_key(self, _: events.Key) -> None:
        if self._message and not self._is_working:
            self.say("")

    def action_back(self) -> None:
        if len(self.app.screen_stack) > 2:  # Textual keeps its default screen under our first one
            self.app.pop_screen()

    def redraw(self) -> None:
        for each in self.query(Line):
            each.refresh()

    def say(self, message: str, colour: str = "") -> None:
        """Show a message in the bottom line until the next key is pressed."""
        self._message = theme.line((message, colour)) if message else None
        self._bottom_line.refresh()

    async def ask(self, label: str, on_answer: Callable[[str], object], suggestion: str = "") -> None:
        """Prompt for a line of text, and pass it to `on_answer` unless the user cancels.

        Bind the key that opens the prompt with `priority=True`, so that text typed ahead is not read as
        commands.
        """

        def answered(answer: str | None) -> None:
            if answer is not None:
                on_answer(answer.strip())

        self.say("")
        await self.app.push_screen(PromptScreen(label, suggestion), answered)

    def run_task(self, activity: str, work: Callable[[], Value], on_done: Callable[[Value], object]) -> None:
        """Run `work` in the background, and pass its result to `on_done`.

        An expected error is shown in the bottom line, and the player keeps running. `activity` names the
        work, as in "Opening".
        """

        def guarded() -> Callable[[], object]:
            try:
                return partial(on_done, work())
            except AgentReplayError as error:
                return partial(self._show_error, str(error))
            except OSError as error:
                return partial(
                    self._show_error, f"{activity} failed: {error}. Check the path and its permissions."
                )

        def show_activity() -> None:
            self._is_working = True
            self.say(f"{activity}…", theme.DIM)

        def finish(report: Callable[[], object]) -> None:
            self._is_working = False
            self.say("")
            report()

        in_background(self, activity, guarded, finish, show_activity)

    async def export(self, stem: str, write: Callable[[str], int]) -> None:
        """Ask for a path, and call `write` with it. `write` returns the number of bytes that it wrote."""

        def export_to(answer: str) -> None:
            if os.path.lexists(path := os.path.expanduser(answer)):
                self.say(f"{answer} exists already. Press e, and give another name.", theme.BAD)
            elif answer:
                self.run_task(
                    "Exporting",
                    partial(write, path),
                    lambda written: self.say(f"Wrote {answer} ({size(written)}).", theme.GOOD),
                )

        await self.ask("Export as HTML to", export_to, f"{stem}.html")

    def _show_error(self, message: str) -> None:
        """Show an error in the bottom line, and also as a notification if it does not fit there."""
        if len(message) > self.size.width - 2:
            self.app.notify(visible(message[:2000]), severity="error", markup=False, timeout=10)
        self.say(message, theme.BAD)

    def _draw_bottom_line(self, width: int) -> Text:
        if self._message:
            return self._message
        hints = [_hint(key, description) for key, description in self.HINTS.items()]
        always = theme.line(*(_hint(key, description) for key, description in _PERMANENT_HINTS.items()))
        always.rstrip()
        while hints and sum(hint.cell_len for hint in hints) + always.cell_len > width:
            hints.pop()
        return theme.line(theme.fitted(theme.line(*hints), width - always.cell_len), always)


def _hint(key: str, description: str) -> Text:
    return theme.line((key, f"bold {theme.ACCENT}"), (f" {description}  ", theme.DIM))
