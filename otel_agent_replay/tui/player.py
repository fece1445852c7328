"""The Textual application: its look, and the way from one screen to another."""

import os
from functools import partial
from typing import ClassVar

from rich.traceback import Traceback
from textual.app import App
from textual.binding import Binding, BindingType

from . import theme
from .frame import BaseScreen
from .help import manual
from .opened_run import open_run
from .page import PaneScreen
from .picker import Picker
from .run_screen import RunScreen


class Help(PaneScreen):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("question_mark", "back")]


class Player(App[None]):
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", priority=True)]
    CSS = """
    Line { height: 1; padding: 0 1; }
    Line.bar { background: $panel; }
    Line.diagnosis { background: #35191f; }
    Line.columns { padding: 0 2; }
    Rows, Pane {
        width: 1fr; height: 1fr; padding: 0 0 0 1; background: $background;
        border: round #364054; border-title-color: #aab4c5; border-title-style: bold;
        border-subtitle-color: #8b95a7;
        overflow: hidden auto; scrollbar-size-vertical: 1; scrollbar-gutter: stable;
    }
    Rows:focus, Pane:focus { border: round $primary; border-title-color: $primary; }
    Rows:focus:nocolor, Pane:focus:nocolor { border: heavy $primary; }
    #main { height: 1fr; }
    #main > Rows { height: 34%; min-height: 5; }
    .wide #main { layout: horizontal; }
    .wide #main > Rows { width: 30%; max-width: 70; height: 1fr; }
    #below { display: none; height: 36%; }
    .tall #below { display: block; }
    .empty #main > Rows, .empty #action, .empty #main #below { display: none; }
    Question { background: transparent; }
    Question Horizontal { dock: bottom; height: 1; background: $panel; }
    Question Line { padding: 0; }
    Question Input, Question Input:focus { width: 1fr; background: $panel; background-tint: transparent; }
    """

    def __init__(self, first: BaseScreen) -> None:
        # With its own colours, Textual would answer NO_COLOR with shades of grey.
        super().__init__(ansi_color="NO_COLOR" in os.environ)
        self._first = first
        self.title = "agent-replay play"
        self.register_theme(theme.THEME)
        self.theme = theme.THEME.name

    def on_mount(self) -> None:
        self.push_screen(self._first)

    def _fatal_error(self) -> None:
        """Textual's own report lists local variables, which hold the content of the run."""
        self.panic(Traceback())

    def action_help(self) -> None:
        self.push_screen(Help(theme.line("Help"), manual))

    def on_picker_picked(self, picked: Picker.Picked) -> None:
        picker = picked.picker
        if picker.beside is None:
            picker.attempt(
                "Opening", partial(open_run, picked.name), lambda run: self.push_screen(RunScreen(run))
            )
        else:
            from .diff_screen import DiffScreen, compared

            work = partial(compared, picker.beside, picked.name)
            picker.attempt("Comparing", work, lambda found: self.push_screen(DiffScreen(found)))
