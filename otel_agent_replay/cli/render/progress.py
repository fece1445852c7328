"""Progress on stderr."""

import os
import sys

_WIDTH = 30
_LINES = 20


def has_bar() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def draw(done: int, total: int) -> None:
    if has_bar():
        full = _WIDTH * done // total
        print(f"{'█' * full}{'░' * (_WIDTH - full)} {done}/{total}", end="", file=sys.stderr, flush=True)


def clear() -> None:
    if has_bar():
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def say(line: str) -> None:
    clear()
    print(line, file=sys.stderr)


def of_parts(done: int, total: int) -> None:
    """A bar at a terminal, and elsewhere a line for every twentieth."""
    clear()
    if has_bar() and done < total:
        draw(done, total)
    elif done * _LINES // total > (done - 1) * _LINES // total:
        print(f"[{done}/{total}] parts done", file=sys.stderr)
