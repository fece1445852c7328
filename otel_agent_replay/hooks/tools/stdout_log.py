"""Keeps what a tool prints, so that a replay prints the same without running it, and what a run prints."""

import sys
from contextlib import suppress
from typing import Any

from ...config.limits import PRINTED_CHARACTERS
from ..patches import hide
from ..session import RunState, ToolFrame, current

_MOST_WRITES = 100_000


def printed_by(tool: ToolFrame | None, text: str) -> None:
    while tool is not None:
        if len(tool.printed) < _MOST_WRITES:
            tool.printed.append(text)
        tool = tool.outer


def printed_tail(state: RunState) -> str:
    """Cut at a line, so that no secret is left in half for redaction to miss."""
    text = "".join(state.printed)
    return text if len(text) <= PRINTED_CHARACTERS else text[-PRINTED_CHARACTERS:].partition("\n")[2]


def watch_stdout() -> None:
    """Shadow `write` on the stream itself, which leaves its type and every reference to it alone."""
    stream = sys.stdout
    with suppress(AttributeError, TypeError):
        if "write" in vars(stream):
            return
        original = stream.write

        def write(text: Any) -> Any:
            try:
                written = original(text)
            except BaseException as error:
                hide(error)
                raise
            if (scope := current()) and stream is sys.stdout and isinstance(text, str):
                printed_by(scope.tool, text)
                state = scope.session.state
                state.printed.append(text)
                state.printed_size += len(text) + 1
                if state.printed_size > 4 * PRINTED_CHARACTERS:
                    state.printed = [printed_tail(state)]
                    state.printed_size = PRINTED_CHARACTERS
            return written

        vars(stream)["write"] = write
