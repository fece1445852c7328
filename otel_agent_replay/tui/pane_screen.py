"""The screen that one enlarged pane fills."""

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


def search_pattern(text: str) -> re.Pattern[str] | None:
    """Return a pattern that finds the text in any case, or None for an empty search."""
    return re.compile(re.escape(text), re.IGNORECASE) if text else None


class PaneScreen(BaseScreen):
    """One scrollable pane that can be searched and unfolded."""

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
        query: re.Pattern[str] | None = None,
    ) -> None:
        super().__init__()
        self._title, self._content, self._search_query = title, content, query
        self._pane = Pane(redact_slice=opened.redact_slice) if opened else Pane()

    def body(self) -> ComposeResult:
        yield self._pane

    def on_mount(self) -> None:
        self._show()

    def action_unfold(self) -> None:
        self._show(unfolded=not self._pane.is_unfolded)

    async def action_search(self) -> None:
        def search(text: str) -> None:
            self._search_query = search_pattern(text)
            self._show(unfolded=True)

        await self.ask("Search", search)

    def action_match(self, by: int) -> None:
        if not self._pane.next_match(by):
            self.say("Nothing here matches. Press / to search.", theme.WARN)

    def _show(self, *, unfolded: bool = False) -> None:
        self._pane.show(self._title, self._content, unfolded=unfolded, query=self._search_query)
