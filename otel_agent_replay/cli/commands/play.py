"""`agent-replay play`: opens runs in the terminal viewer."""

import argparse
import gc
import os
import sys
from typing import TYPE_CHECKING

from ...errors import AgentReplayError
from ...view.text import count

if TYPE_CHECKING:
    from ...tui.frame import BaseScreen

_EPILOG = """\
In the player, ? lists the keys and q quits. With no terminal, it prints what `ls`, `show` or `diff` would.

Examples:
  agent-replay play session.jsonl --step 40
  agent-replay play rpl_3f9a last"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    parser.add_argument("run", metavar="RUN", nargs="?", help="an id, `last` or a file (default: a list)")
    parser.add_argument("other", metavar="OTHER", nargs="?", help="a run to compare it with")
    parser.add_argument("--step", metavar="N", type=int, help="open at this step")


def run(arguments: argparse.Namespace) -> int:
    names = [name for name in (arguments.run, arguments.other) if name is not None]
    if arguments.step is not None and len(names) != 1:
        raise AgentReplayError("--step goes with one run, as in `agent-replay play last --step 3`.")
    if not _has_terminal():
        return _print_instead(names, arguments.step)
    from ...backend.log_files import gc_paused

    with gc_paused():
        from ...tui.player import Player

        screen = first_screen(names, arguments.step)
        gc.freeze()  # otherwise each garbage collection would scan the whole run, and delay key presses
    if screen is None:
        return _print_instead(names, None)
    player = Player(screen)
    player.run()
    return player.return_code or 0


def first_screen(names: list[str], step: int | None = None) -> "BaseScreen | None":
    """Return the screen that the player opens on, or None if no run was named and there is none to list."""
    from ...tui.opened_run import open_run, open_whole
    from ...tui.picker import Picker, run_choices
    from ...tui.run_screen import RunScreen

    if not names:
        return Picker(found=found) if (found := run_choices(None)) else None
    if len(names) == 2:
        from ...tui.diff_screen import DiffScreen, load_comparison

        return DiffScreen(load_comparison(open_whole(names[0]), names[1]))
    opened = open_run(names[0])
    if step is not None and not 1 <= step <= len(opened.run.steps):
        step_count = count(len(opened.run.steps), "step")
        raise AgentReplayError(f"{opened.run.id} has no step {step}. It has {step_count}, counted from 1.")
    return RunScreen(opened, step)


def _has_terminal() -> bool:
    streams = sys.stdin, sys.stdout, sys.stderr  # Textual draws on stderr
    return all(stream and stream.isatty() for stream in streams) and os.environ.get("TERM") != "dumb"


def _print_instead(names: list[str], step: int | None) -> int:
    """Run `ls`, `show` or `diff` in place of the player, depending on how many runs were named."""
    from .. import main

    command = ("ls", "show", "diff")[len(names)]
    flags = [] if step is None else [f"--step={step}"]
    code = main([command, *flags, "--", *names] if names else [command])
    return 0 if code == 1 else code  # `diff` exits 1 if the runs differ, which is not a failure here
