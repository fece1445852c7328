"""Shows progress on stderr: a bar at a terminal, and plain lines anywhere else."""

import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_BAR_CELLS = 30
_LOGGED_LINES = 20  # without a terminal, a job reports its progress this many times at most

_parts_bar: "Progress | None" = None  # the bar of `report_parts`, while it is on the screen


def has_bar() -> bool:
    """True if stderr is a terminal that can redraw a line."""
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def draw(done: int, total: int) -> None:
    """Draw the bar of `verify` on the current line. It is plain text, since `verify` must not import rich."""
    if has_bar():
        bar = ("█" * (_BAR_CELLS * done // total)).ljust(_BAR_CELLS, "░")
        print(f"{bar} {done}/{total}", end="", file=sys.stderr, flush=True)


def clear() -> None:
    """Erase any bar, so that the next line can be printed in its place."""
    global _parts_bar
    if _parts_bar:
        _parts_bar.stop()
        _parts_bar = None
    if has_bar():
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def say(line: str) -> None:
    """Print a line in place of the bar. It does not go through rich, so no markup in it is interpreted."""
    clear()
    print(line, file=sys.stderr)


def report_parts(done: int, total: int) -> None:
    """Report how many parts of a job are done: as a bar at a terminal, and elsewhere as a line every 5%."""
    global _parts_bar
    if has_bar() and done < total:
        _parts_bar = _parts_bar or _start_parts_bar(done, total)
        _parts_bar.update(_parts_bar.task_ids[0], completed=done, total=total, refresh=True)
        return
    clear()
    if done * _LOGGED_LINES // total > (done - 1) * _LOGGED_LINES // total:
        print(f"[{done}/{total}] parts done", file=sys.stderr)


def _start_parts_bar(done: int, total: int) -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    # By default rich redraws from a thread, and replaces sys.stdout and sys.stderr to restyle other output.
    bar = Progress(
        BarColumn(_BAR_CELLS),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("", completed=done, total=total)
    bar.start()
    return bar
