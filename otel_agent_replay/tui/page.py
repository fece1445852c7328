"""One pane that fills the screen."""

import re
from collections.abc import Callable
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from . import theme
from .blocks import Content
from .frame import BaseScreen
from .opened_run import OpenedRun
from .widgets import Pane


def pattern(text: str) -> re.Pattern[str] | None:
    return re.compile(re.escape(text), re.IGNORECASE) if text else None


class PaneScreen(BaseScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,c,i", "back"),
        Binding("u", "unfold"),
        Binding("slash", "search", priority=True),
        Binding("n", "match(1)"),
        Binding("N", "match(-1)"),
    ]
    HINTS: ClassVar[dict[str, str]] = {
        "esc": "back",
        "↑↓": "scroll",
        "u": "unfold",
        "/": "search",
        "n": "next match",
    }

    def __init__(
        self,
        title: Text,
        content: Callable[[], Content],
        opened: OpenedRun | None = None,
        wanted: re.Pattern[str] | None = None,
    ) -> None:
        super().__init__()
        self._title, self._content, self._wanted = title, content, wanted
        self._pane = Pane(clean=opened.clean) if opened else Pane()

    def body(self) -> ComposeResult:
        yield self._pane

    def on_mount(self) -> None:
        self._show()

    def action_unfold(self) -> None:
        self._show(whole=not self._pane.is_whole)

    async def action_search(self) -> None:
        def search(text: str) -> None:
            self._wanted = pattern(text)
            self._show(whole=True)

        await self.ask("Search", search)

    def action_match(self, by: int) -> None:
        if not self._pane.next_match(by):
            self.say("Nothing here matches. Press / to search.", theme.WARN)

    def _show(self, *, whole: bool = False) -> None:
        self._pane.show(self._title, self._content, whole=whole, wanted=self._wanted)
