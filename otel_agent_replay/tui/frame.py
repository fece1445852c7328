"""What every screen has: a last line for keys, messages and questions."""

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
from ..view.text import size, visible
from . import theme
from .background import in_background
from .widgets import Line

Value = TypeVar("Value")

_ALWAYS = {"?": "help", "q": "quit"}


class Question(ModalScreen[str | None]):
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
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "app.focus_next"),
        Binding("shift+tab", "app.focus_previous"),
        Binding("escape", "back"),
        Binding("question_mark", "app.help"),
        Binding("q", "app.quit"),
    ]
    HINTS: ClassVar[dict[str, str]] = {}  # the last ones are left out where there is no room

    def __init__(self) -> None:
        super().__init__()
        self._said: Text | None = None
        self._is_working = False
        self._last_line = Line(self._keys, "bar")

    def body(self) -> ComposeResult:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        yield from self.body()
        yield self._last_line

    def on_key(self, _: events.Key) -> None:
        if self._said and not self._is_working:
            self.say("")

    def action_back(self) -> None:
        if len(self.app.screen_stack) > 2:  # Textual's own screen is under the first
            self.app.pop_screen()

    def redraw(self) -> None:
        for each in self.query(Line):
            each.refresh()

    def say(self, message: str, colour: str = "") -> None:
        """Until the next key."""
        self._said = theme.line((message, colour)) if message else None
        self._last_line.refresh()

    async def ask(self, label: str, then: Callable[[str], object], suggestion: str = "") -> None:
        """Bind its key with priority, so that what is typed ahead is not taken for commands."""

        def answered(answer: str | None) -> None:
            if answer is not None:
                then(answer.strip())

        self.say("")
        await self.app.push_screen(Question(label, suggestion), answered)

    def attempt(self, doing: str, work: Callable[[], Value], done: Callable[[Value], object]) -> None:
        """What goes wrong is said, and the player carries on."""

        def guarded() -> Callable[[], object]:
            try:
                return partial(done, work())
            except AgentReplayError as error:
                return partial(self._refuse, str(error))
            except OSError as error:
                return partial(self._refuse, f"{doing} failed: {error}. Check the path and its permissions.")

        def meanwhile() -> None:
            self._is_working = True
            self.say(f"{doing}…", theme.DIM)

        def finish(then: Callable[[], object]) -> None:
            self._is_working = False
            self.say("")
            then()

        in_background(self, doing, guarded, finish, meanwhile)

    async def export(self, stem: str, write: Callable[[str], int]) -> None:
        def to(answer: str) -> None:
            if os.path.lexists(path := os.path.expanduser(answer)):
                self.say(f"{answer} exists already. Press e, and give another name.", theme.BAD)
            elif answer:
                self.attempt(
                    "Exporting",
                    partial(write, path),
                    lambda n: self.say(f"Wrote {answer} ({size(n)}).", theme.GOOD),
                )

        await self.ask("Export as HTML to", to, f"{stem}.html")

    def _refuse(self, message: str) -> None:
        if len(message) > self.size.width - 2:
            self.app.notify(visible(message[:2000]), severity="error", markup=False, timeout=10)
        self.say(message, theme.BAD)

    def _keys(self, width: int) -> Text:
        if self._said:
            return self._said
        hints = [_hint(key, does) for key, does in self.HINTS.items()]
        always = theme.line(*(_hint(key, does) for key, does in _ALWAYS.items()))
        always.rstrip()
        while hints and sum(hint.cell_len for hint in hints) + always.cell_len > width:
            hints.pop()
        return theme.line(theme.fitted(theme.line(*hints), width - always.cell_len), always)


def _hint(key: str, does: str) -> Text:
    return theme.line((key, f"bold {theme.ACCENT}"), (f" {does}  ", theme.DIM))
