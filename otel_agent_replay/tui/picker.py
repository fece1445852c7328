"""A list of runs to choose from: one to open, or one to compare with."""

import os
from functools import partial
from typing import ClassVar, NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message

from ..model.run import Run
from ..view.text import count, dollars, duration, local_time, one_line
from . import lines, theme
from .frame import BaseScreen
from .opened_run import OpenedRun
from .widgets import Line, Rows

_LISTED = 200
_WIDE = 110


class Offer(NamedTuple):
    run: Run
    relation: str = ""


def offers(beside: Run | None, text: str = "") -> list[Offer]:
    """Recent runs. Those related to `beside` come first, however old they are."""
    from ..backend.loader import list_runs
    from ..store.query.search import Conditions

    recent = partial(Conditions, limit=_LISTED, grep=text or None)
    if beside is None:
        return [Offer(run) for run in list_runs(recent())]
    own, origin = (f"""'{(each or "").replace("'", "''")}'""" for each in (beside.trace_id, beside.origin))
    family = list_runs(recent(replays=True, where=f"trace_id = {origin} OR origin IN ({own}, {origin})"))
    found = [Offer(run, "its origin") for run in family if run.trace_id == beside.origin]
    found += [Offer(run, "replay or fork") for run in family if run.origin == beside.trace_id]
    found += [Offer(run, "same origin") for run in family]
    found += [Offer(run, "same agent") for run in list_runs(recent(agent=beside.agent))]
    found += [Offer(run) for run in list_runs(recent())]
    first: dict[str, Offer] = {}
    for offer in found:
        first.setdefault(offer.run.trace_id, offer)
    return [offer for trace_id, offer in first.items() if trace_id != beside.trace_id]


class Picker(BaseScreen):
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
        def __init__(self, picker: "Picker", name: str) -> None:
            super().__init__()
            self.picker, self.name = picker, name

    def __init__(self, beside: OpenedRun | None = None, found: list[Offer] | None = None) -> None:
        super().__init__()
        self.beside, self._offers, self._text = beside, found, ""
        self._rows = Rows(self._row)

    def body(self) -> ComposeResult:
        yield Line(self._heading, "bar")
        yield Line(self._columns, "columns")
        yield self._rows

    def on_mount(self) -> None:
        if self._offers is None:
            self.action_reload()
        else:
            self._take(self._offers)

    def on_rows_chosen(self) -> None:
        self.action_choose()

    def action_choose(self) -> None:
        if self._offers:
            self.post_message(self.Picked(self, self._offers[self._rows.cursor].run.trace_id))

    async def action_name(self) -> None:
        await self.ask(
            "Id or file", lambda name: name and self.post_message(self.Picked(self, os.path.expanduser(name)))
        )

    async def action_search(self) -> None:
        await self.ask("Runs that hold", self._search)

    def action_back(self) -> None:
        if self._text:
            self._search("")
        else:
            super().action_back()

    def action_reload(self) -> None:
        self.attempt(
            "Listing runs", partial(offers, self.beside.run if self.beside else None, self._text), self._take
        )

    def _search(self, text: str) -> None:
        self._text = text
        self.action_reload()

    def _take(self, found: list[Offer]) -> None:
        self._offers = found
        self._rows.border_title = theme.line(
            count(len(found), "run") if found else "No runs. o takes an id or a file"
        )
        self._rows.fill(len(found), 0)
        self.redraw()

    def _heading(self, _: int) -> Text:
        title = f"Compare {self.beside.run.id} with…" if self.beside else "Recent runs"
        return theme.dotted(
            [(title, theme.BRIGHT), (f"holding “{self._text}”", theme.WARN) if self._text else None]
        )

    def _columns(self, width: int) -> Text:
        names = "RELATION", "ID", "STARTED", "AGENT", "STATUS", "CALLS", "COST", "TOOK", "NOTE"
        return self._cells([(name, theme.DIM) for name in names], width - 1)  # the list has a scroll bar

    def _row(self, index: int, width: int) -> Text:
        run, relation = (self._offers or [])[index]
        notes = [finding.label for finding in run.labels]
        notes += [f"{run.error.type}: {run.error.message}"] if run.error else []
        cells = [
            (relation, theme.TEAL),
            (run.id, theme.ACCENT),
            (local_time(run.started_at)[5:16], theme.DIM),
            (one_line(run.agent, 40), ""),
            lines.status(run),
            (f"{run.model_calls + run.tool_calls:,}", theme.DIM),
            (dollars(run.cost_usd), theme.DIM),
            (duration(run.duration_ms), theme.DIM),
            (one_line(", ".join(notes) or run.goal or "", 200), theme.BAD if notes else theme.DIM),
        ]
        return self._cells(cells, width)

    def _cells(self, cells: list[tuple[str, str]], width: int) -> Text:
        widths = [14 if self.beside else 0, 16, 11, 22, 7, 6, 8, 8]
        if width < _WIDE:
            widths[2:] = (0, 12, 7, 0, 0, 0) if self.beside else (11, 14, 7, 0, 0, 0)
        shown = [
            theme.fitted(theme.line(cell), size) for cell, size in zip(cells, widths, strict=False) if size
        ]
        return theme.line("  ").join([*shown, theme.line(cells[-1])])
