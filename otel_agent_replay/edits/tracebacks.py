"""Finds the user's own lines in the text of a recorded traceback."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

_FRAME = re.compile(
    r'^[ |]*File "(.+)", line (\d+), in (.+)\n(?![ |]*File ")(?:[ |]* {4}(\S.*))?', re.MULTILINE
)
_WHILE_HANDLING = "During handling of the above exception"
_CAUSED = "The above exception was the direct cause"


class TracebackFrame(NamedTuple):
    path: str  # today's
    name: str  # from the project's folder
    line: int
    function: str
    text: str


def frames_in(traceback: str, locate: Callable[[str], str | None], folder: str) -> list[TracebackFrame]:
    """The last is where things first went wrong. `locate` gives today's path of a file that is the user's."""
    found = []
    for part in reversed(traceback.rpartition(_WHILE_HANDLING)[2].split(_CAUSED)):
        for file, line, function, text in _FRAME.findall(part):
            if path := locate(file):
                name = os.path.relpath(path, folder)
                found.append(TracebackFrame(path, name, int(line), function, text.strip()))
    return found


def frames_in_stack(stack: str, locate: Callable[[str], str | None], folder: str) -> list[TracebackFrame]:
    """The same for JavaScript, whose stacks do not quote the lines."""
    from ..replay.node.probes import stack_frames

    frames = (each for part in stack.split("\nCaused by: ") for each in reversed([*stack_frames(part)]))
    return [
        TracebackFrame(path, os.path.relpath(path, folder), line, function.rpartition(".")[2], "")
        for file, line, function in frames
        if (path := locate(file))
    ]
