"""A waterfall of the steps. Its axis fits the rows in sight, so a long run needs no zooming."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from ..view.text import duration
from ..view.timeline import SLACK_MS, Bar, bars
from . import lines, theme
from .frame import BaseScreen
from .opened_run import OpenedRun
from .widgets import CACHED_ROWS, Line, Rows

_TICK = 16  # cells
_TOOK = 10


Tracks = dict[int | None, list[Bar]]


def _tracks(found: list[Bar]) -> Tracks:
    tracks: Tracks = {}
    for bar in found:
        tracks.setdefault(bar.track if bar.track and 0 < bar.track < bar.step else None, []).append(bar)
    return tracks


def _nested(tracks: Tracks) -> list[Bar]:
    """Each sub-agent's steps follow the call that started it, though they ran among those of others."""
    ordered, pending = [], tracks[None][::-1]
    while pending:
        ordered.append(bar := pending.pop())
        pending += tracks.get(bar.step, [])[::-1]
    return ordered


def _overlapping(tracks: Tracks) -> set[int]:
    found: set[int] = set()
    for track in tracks.values():
        longest = track[0]  # the one that ends last so far
        for bar in track[1:]:
            if bar.start_ms + SLACK_MS < _end(longest):
                found |= {bar.step, longest.step}
            longest = max(longest, bar, key=_end)
    return found


def _end(bar: Bar) -> float:
    return bar.start_ms + max(bar.length_ms or 0, 0)


class Timeline(BaseScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,t", "choose"),
        Binding("left,h", "move(-1)"),
        Binding("right,l", "move(1)"),
        Binding("n", "problem(False)"),
        Binding("N", "problem(True)"),
    ]
    HINTS: ClassVar[dict[str, str]] = {"esc": "back", "↑↓": "step", "enter": "open", "n": "problem"}

    def __init__(self, opened: OpenedRun, step: int, chosen: Callable[[int], None]) -> None:
        super().__init__()
        self._opened, self._first, self._chosen = opened, step, chosen
        tracks = _tracks(bars(opened.run))
        self._bars, self._parallel = _nested(tracks), _overlapping(tracks)
        self._index = {bar.step: at for at, bar in enumerate(self._bars)}
        self._described = lru_cache(CACHED_ROWS)(partial(lines.step_line, opened))
        self._rows = Rows(self._row, self.redraw)

    @property
    def step(self) -> int:
        return self._bars[self._rows.cursor].step

    def body(self) -> ComposeResult:
        yield Line(lambda width: lines.title(self._opened, width), "bar")
        yield Line(lambda _: lines.position(self._opened, self.step), "bar")
        yield Line(self._axis, "columns")
        yield self._rows

    def on_mount(self) -> None:
        self._rows.border_title = theme.line("Timeline")
        self._rows.border_subtitle = theme.line(
            "◆ model  ● tool  ■ verification  ║ in parallel  │ inside a step"
        )
        self._rows.fill(len(self._bars), self._index[self._first])
        self.watch(self._rows, "scroll_y", self.redraw, init=False)

    def on_rows_chosen(self) -> None:
        self.action_choose()

    def action_move(self, by: int) -> None:
        self._rows.action_move(by)

    def action_problem(self, backwards: bool) -> None:
        if step := self._opened.story.next_problem(self.step, backwards=backwards):
            self._rows.go(self._index[step])

    def action_choose(self) -> None:
        self.action_back()
        self._chosen(self.step)

    def _scale(self, width: int) -> tuple[int, int, float, float]:
        """The widths of the names and of the plot, when the plot starts, and the milliseconds in a cell."""
        names = min(width * 2 // 5, 56)
        plot = max(width - names - _TOOK - 3, 1)
        shown = [self._bars[at] for at in self._rows.in_sight()] or self._bars[:1]
        start = min(bar.start_ms for bar in shown)
        end = max(map(_end, shown))
        return names, plot, start, max(end - start, 1) / plot

    def _axis(self, width: int) -> Text:
        names, plot, start, cell = self._scale(width)
        ticks = [f"╷+{duration(at * cell)}".ljust(_TICK) for at in range(_TICK, plot - 8, _TICK)]
        first = f"╷{duration(start)}".ljust(_TICK)
        return theme.line(
            ("  STEP".ljust(names) + "TOOK".rjust(_TOOK) + "   " + first + "".join(ticks), theme.DIM)
        )

    def _row(self, index: int, width: int) -> Text:
        names, plot, start, cell = self._scale(width)
        bar = self._bars[index]
        step = self._opened.story.step(bar.step)
        left = min(max(round((bar.start_ms - start) / cell), 0), plot - 1)
        cells = min(round((_end(bar) - start) / cell), plot) - left
        colour = theme.BAD if step.error or step.outcome == "failed" else theme.kind(step.kind)[1]
        drawn = "▆" * cells if cells > 0 else "╌╌" if bar.length_ms is None else "▖"
        grid = "".join(" " if at % _TICK else "┊" for at in range(plot))
        return theme.line(
            theme.fitted(self._described(bar.step), names),
            (duration(bar.length_ms).rjust(_TOOK), theme.DIM),
            (" ║ " if bar.step in self._parallel else "   ", theme.WARN),
            (grid[:left], theme.FAINT),
            (drawn[: plot - left], colour),
            (grid[left + len(drawn) :], theme.FAINT),
        )
