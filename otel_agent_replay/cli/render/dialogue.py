"""Speaks to the user on stderr while a command works: warnings, questions, and the name to type for a run."""

import os
import sys

from ...wire.terminal import print_status, visible


def warn(text: str) -> None:
    print_status(f"agent-replay: {text}")


def can_ask() -> bool:
    """True if there is a terminal at which the user can answer a question."""
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def confirm(question: str) -> bool:
    """Ask a yes-or-no question. Without a terminal, the answer is no."""
    if not can_ask():
        return False
    print(f"{visible(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def name_to_type(given: str, run_id: str) -> str:
    """Return what a suggested command calls a run: its id, or its path, since the store may not have it."""
    return given if os.path.isfile(given) else run_id
