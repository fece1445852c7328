"""The screen that lists runs, for choosing one to open or to compare with."""

import os
from functools import partial
from typing import ClassVar, NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message

from ..model.run import Run
from ..view.text import count, dollars, duration, one_line
from . import lines, theme
from .frame import BaseScreen
from .opened_run import OpenedRun
from .widgets import Line, Rows

_MAX_LISTED_RUNS = 200
_WIDE = 110


class RunChoice(NamedTuple):
    """A run in the list, and how it is related to the run that it would be compared with."""

    run: Run
    relation: str = ""


def run_choices(compare_with: Run | None, text: str = "") -> list[RunChoice]:
    """Return the recent runs that contain `text`. Those related to `compare_with` come first, however old."""
    from ..backend.selection import open_backend
    from ..store.query.search import Conditions
    from ..store.query.views import literal

    recent = partial(Conditions, limit=_MAX_LISTED_RUNS, grep=text or None)
    if compare_with is None:
        return [RunChoice(run) for run in open_backend().list_runs(recent())]
    own, origin = literal(compare_with.trace_id), literal(compare_with.origin or "")
    related = open_backend().list_runs(
        recent(replays=True, where=f"trace_id = {origin} OR origin IN ({own}, {origin})")
    )
    found = [RunChoice(run, "its origin") for run in related if run.trace_id == compare_with.origin]
    found += [RunChoice(run, "replay or fork") for run in related if run.origin == compare_with.trace_id]
    found += [RunChoice(run, "same origin") for run in related]
    found += [
        RunChoice(run, "same agent") for run in open_backend().list_runs(recent(agent=compare_with.agent))
    ]
    found += [RunChoice(run) for run in open_backend().list_runs(recent())]
    unique: dict[str, RunChoice] = {}
    for choice in found:
        unique.setdefault(choice.run.trace_id, choice)
    return [choice for trace_id, choice in unique.items() if trace_id != compare_with.trace_id]


class Picker(BaseScreen):
    """A searchable list of runs. If `compare_with` is given, the chosen run is compared with it."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "choose"),
        Binding("o", "name", priority=True),
        Binding("slash", "search", priority=True),
        Binding("r", "reload"),
    ]
    HINTS: ClassVar[dict[str, str]] = {
        "enter": "choose",
        "/": "search",
        "o": "id or file",
        "r": "reload",
        "esc": "back",
    }

    class Picked(Message):
        """Posted when the user chooses a run. `name` is a run id or a path."""

        def __init__(self, picker: "Picker", name: str) -> None:
            super().__init__()
            self.picker, self.name = picker, name

    def __init__(self, compare_with: OpenedRun | None = None, found: list[RunChoice] | None = None) -> None:
        super().__init__()
        self.compare_with, self._choices, self._search_text = compare_with, found, ""
        self._rows = Rows(self._row)

    def body(self) -> ComposeResult:
        yield Line(self._heading, "bar")
        yield Line(self._columns, "columns")
        yield self._rows

    def on_mount(self) -> None:
        if self._choices is None:
            self.action_reload()
        else:
            self._set_choices(self._choices)

    def on_rows_chosen(self) -> None:
        self.action_choose()

    def action_choose(self) -> None:
        if self._choices:
            self.post_message(self.Picked(self, self._choices[self._rows.cursor].run.trace_id))

    async def action_name(self) -> None:
        def pick(name: str) -> None:
            if name:
                self.post_message(self.Picked(self, os.path.expanduser(name)))

        await self.ask("Id or file", pick)

    async def action_search(self) -> None:
        await self.ask("Runs that contain", self._search)

    def action_back(self) -> None:
        if self._search_text:
            self._search("")
        else:
            super().action_back()

    def action_reload(self) -> None:
        self.run_task(
            "Listing runs",
            partial(run_choices, self.compare_with.run if self.compare_with else None, self._search_text),
            self._set_choices,
        )

    def _search(self, text: str) -> None:
        self._search_text = text
        self.action_reload()

    def _set_choices(self, found: list[RunChoice]) -> None:
        self._choices = found
        self._rows.border_title = theme.line(
            count(len(found), "run") if found else "No runs. Press o to give an id or a file"
        )
        self._rows.fill(len(found), 0)
        self.redraw()

    def _heading(self, _: int) -> Text:
        title = f"Compare {self.compare_with.run.id} with…" if self.compare_with else "Recent runs"
        return theme.dotted(
            [
                (title, theme.BRIGHT),
                (f"containing “{self._search_text}”", theme.WARN) if self._search_text else None,
            ]
        )

    def _columns(self, width: int) -> Text:
        names = "RELATION", "ID", "STARTED", "AGENT", "STATUS", "CALLS", "COST", "TOOK", "NOTE"
        return self._table_line([(name, theme.DIM) for name in names], width - 1)  # the list has a scroll bar

    def _row(self, index: int, width: int) -> Text:
        run, relation = (self._choices or [])[index]
        notes = [finding.label for finding in run.labels]
        notes += [f"{run.error.type}: {run.error.message}"] if run.error else []
        cells = [
            (relation, theme.TEAL),
            (run.id, theme.ACCENT),
            (f"{run.started_at.astimezone():%m-%d %H:%M}", theme.DIM),
            (one_line(run.agent, 40), ""),
            lines.status(run),
            (f"{run.model_calls + run.tool_calls:,}", theme.DIM),
            (dollars(run.cost_usd), theme.DIM),
            (duration(run.duration_ms), theme.DIM),
            (one_line(", ".join(notes) or run.goal or "", 200), theme.BAD if notes else theme.DIM),
        ]
        return self._table_line(cells, width)

    def _table_line(self, cells: list[tuple[str, str]], width: int) -> Text:
        """Lay out one line of the table. A column with a width of 0 is hidden."""
        widths = [14 if self.compare_with else 0, 16, 11, 22, 7, 6, 8, 8]
        if width < _WIDE:
            widths[2:] = (0, 12, 7, 0, 0, 0) if self.compare_with else (11, 14, 7, 0, 0, 0)
        shown = [
            theme.fitted(theme.line(cell), size) for cell, size in zip(cells, widths, strict=False) if size
        ]
        return theme.line("  ").join([*shown, theme.line(cells[-1])])
