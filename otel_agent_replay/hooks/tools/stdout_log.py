"""Logs what is written to stdout, for the run as a whole and for each tool.

A replay can then print a tool's output without running the tool.
"""

import sys
from contextlib import suppress
from typing import Any

from ...config.limits import PRINTED_CHARACTERS
from ..patches import hide_our_frames
from ..session import RunState, ToolFrame, current

_MAX_WRITES = 100_000


def log_tool_output(tool: ToolFrame | None, text: str) -> None:
    """Add printed text to the log of a tool and of each tool around it."""
    while tool is not None:
        if len(tool.printed) < _MAX_WRITES:
            tool.printed.append(text)
        tool = tool.outer


def printed_tail(state: RunState) -> str:
    """Return the end of what the run has printed.

    It is cut at the start of a line, because redaction would miss a secret that was cut in half.
    """
    text = "".join(state.printed)
    return text if len(text) <= PRINTED_CHARACTERS else text[-PRINTED_CHARACTERS:].partition("\n")[2]


def watch_stdout() -> None:
    """Start logging the current `sys.stdout`, unless that has been done or the stream does not allow it.

    `write` is shadowed on the stream itself, which leaves its type and every reference to it alone.
    """
    stream = sys.stdout
    with suppress(AttributeError, TypeError):
        if "write" in vars(stream):
            return
        original = stream.write

        def write(text: Any) -> Any:
            try:
                written = original(text)
            except BaseException as error:
                hide_our_frames(error)
                raise
            if (scope := current()) and stream is sys.stdout and isinstance(text, str):
                log_tool_output(scope.tool, text)
                state = scope.session.state
                state.printed.append(text)
                state.printed_size += len(text) + 1
                if state.printed_size > 4 * PRINTED_CHARACTERS:
                    state.printed = [printed_tail(state)]
                    state.printed_size = PRINTED_CHARACTERS
            return written

        vars(stream)["write"] = write
