"""Line, list and pane widgets that draw only their visible rows, however much they hold."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import ClassVar

from rich.console import Console
from rich.style import Style
from rich.text import Span, Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widget import Widget

from . import theme
from .background import in_background
from .blocks import Block, Content, Hit, Layout, SliceRedactor, layout_rows, styled_row

CACHED_ROWS = 512  # summarising one step can mean reading megabytes
_SCROLL_MARGIN = 2  # rows kept visible above and below the cursor


@lru_cache(CACHED_ROWS)
def _rendered(plain: str, spans: tuple[Span, ...], width: int, base: Style, console: Console) -> Strip:
    return Strip(theme.fitted(Text(plain, spans=list(spans)), width).render(console), width).apply_style(base)


class _CachedRowWidget(Widget):
    """A widget that caches its rendered rows, since a key press leaves most of them unchanged."""

    def render_lines(self, crop: Region) -> list[Strip]:
        # Textual computes it from the widget's ancestors, so read it once for all lines.
        self._base_style = self.rich_style
        return super().render_lines(crop)

    def strip(self, text: Text, width: int, style: str = "") -> Strip:
        base = self._base_style + Style.parse(style) if style else self._base_style
        return _rendered(text.plain, tuple(text.spans), width, base, self.app.console)


class Line(_CachedRowWidget):
    """A widget of one row. `draw` is given the available width."""

    def __init__(self, draw: Callable[[int], Text], classes: str = "") -> None:
        super().__init__(classes=classes)
        self._draw = draw

    def render_line(self, y: int) -> Strip:
        return self.strip(self._draw(self.size.width), self.size.width)


class Rows(ScrollView, _CachedRowWidget, can_focus=True, inherit_bindings=False):
    """A scrolling list with a cursor. `draw` is given a row's index and the available width."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
        Binding("home", "end(False)"),
        Binding("end", "end(True)"),
    ]

    class Chosen(Message):
        """Posted when a row is double-clicked."""

    class GutterClicked(Message):
        """Posted when the start of a row is clicked, once the cursor is on that row."""

    def __init__(self, draw: Callable[[int, int], Text], moved: Callable[[], object] = lambda: None) -> None:
        super().__init__()
        self._draw, self._moved = draw, moved
        self.count = self.cursor = 0
        self.gutter_width = 0  # the cells at the start of a row that act as a button

    def fill(self, count: int, cursor: int) -> None:
        """Set the number of rows and move the cursor."""
        self.count, self.virtual_size = count, Size(0, count)
        self.go(cursor)

    def go(self, index: int) -> None:
        self.cursor = max(min(index, self.count - 1), 0)
        self._scroll_to_cursor(min(_SCROLL_MARGIN, (self.size.height - 1) // 2))
        self.refresh()
        self._moved()

    def visible_range(self) -> range:
        return range(self.scroll_offset.y, min(self.scroll_offset.y + self.size.height, self.count))

    def action_move(self, by: int) -> None:
        self.go(self.cursor + by)

    def action_page(self, by: int) -> None:
        self.go(self.cursor + by * self.size.height)

    def action_end(self, last: bool) -> None:
        self.go(self.count if last else 0)

    def on_resize(self) -> None:
        self._scroll_to_cursor((self.size.height - 1) // 2)

    def on_click(self, event: events.Click) -> None:
        if (at := event.get_content_offset(self)) is not None and at.y + self.scroll_offset.y < self.count:
            self.go(at.y + self.scroll_offset.y)
            if at.x < self.gutter_width:
                self.post_message(self.GutterClicked())
            elif event.chain == 2:
                self.post_message(self.Chosen())

    def render_line(self, y: int) -> Strip:
        index, width = y + self.scroll_offset.y, self.scrollable_content_region.width
        if index >= self.count:
            return Strip.blank(width, self._base_style)
        cursor = theme.CURSOR_WITHOUT_COLOUR if self.app.no_color else theme.CURSOR
        return self.strip(self._draw(index, width), width, cursor if index == self.cursor else "")

    def _scroll_to_cursor(self, margin: int) -> None:
        if self.size.height:
            around = Region(0, self.cursor - margin, 1, 2 * margin + 1)
            self.scroll_to_region(around, animate=False, force=True, immediate=True, x_axis=False)


class Pane(ScrollView, _CachedRowWidget, can_focus=True, inherit_bindings=False):
    """A scrolling view of blocks, which are laid out in the background."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "by(-1)"),
        Binding("down,j", "by(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown,space", "page(1)"),
        Binding("home", "end(False)"),
        Binding("end", "end(True)"),
    ]

    def __init__(
        self, id: str | None = None, redact_slice: SliceRedactor = lambda text, start, end: text[start:end]
    ) -> None:
        super().__init__(id=id)
        self.redact_slice = redact_slice
        self.rows: Content = []
        self._content: Callable[[], Content] = list
        self.is_unfolded = False
        self._search_query: re.Pattern[str] | None = None
        self._matches: list[int] = []
        self._wanted: Hit | None = None
        self._match: int | None = None
        self._width = 0

    def show(
        self,
        title: Text,
        content: Callable[[], Content],
        *,
        unfolded: bool = False,
        query: re.Pattern[str] | None = None,
        wanted: Hit | None = None,
    ) -> None:
        """Replace the content, unfold the hits of `query`, and scroll to `wanted` or else the first."""
        self._wanted = wanted
        self.border_title = title
        self._content, self.is_unfolded, self._search_query = content, unfolded, query
        self._lay_out()

    def next_match(self, by: int) -> bool:
        """Move by this many matches and scroll there. Return False if nothing matches."""
        if self._matches:
            self._match = ((self._match or 0) + by) % len(self._matches)
            self._scroll_to_match()
            self.refresh()
        return bool(self._matches)

    def _scroll_to_match(self) -> None:
        if self._matches:
            self.action_by(self._matches[self._match or 0] - self.size.height // 2 - self.scroll_offset.y)

    def on_resize(self) -> None:
        if self.scrollable_content_region.width != self._width:
            self._lay_out()

    def action_by(self, rows: int) -> None:
        self.scroll_to(y=self.scroll_offset.y + rows, animate=False, force=True, immediate=True)

    def action_page(self, by: int) -> None:
        self.action_by(by * max(self.size.height - 1, 1))

    def action_end(self, last: bool) -> None:
        self.action_by(len(self.rows) * (1 if last else -1))

    def render_line(self, y: int) -> Strip:
        if (index := y + self.scroll_offset.y) >= len(self.rows):
            return Strip.blank(self._width, self._base_style)
        return self.strip(styled_row(self.rows[index], self._width, self._match), self._width)

    def _lay_out(self) -> None:
        self._width = width = self.scrollable_content_region.width
        content, unfolded, query = self._content, self.is_unfolded, self._search_query
        wanted = self._wanted

        def work() -> Layout:
            return layout_rows(
                content(), width, self.redact_slice, unfolded=unfolded, query=query, wanted=wanted
            )

        if width > 0:
            waiting = Layout([Block("Reading…", theme.DIM)], [], None)
            in_background(self, "layout", work, self._set_rows, lambda: self._set_rows(waiting))

    def _set_rows(self, layout: Layout) -> None:
        self.rows, self._matches, self._match = layout
        self.virtual_size, self.scroll_y = Size(0, len(self.rows)), 0
        if self._matches and self._matches[self._match or 0] >= self.size.height - 1:
            self.call_after_refresh(self._scroll_to_match)
        self.refresh()
