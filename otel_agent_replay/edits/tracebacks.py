"""Finds the user's own lines in the text of a recorded traceback."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

_FRAME = re.compile(r'^[ |]*File "(.+)", line (\d+), in (.+)\n(?![ |]*File ")', re.MULTILINE)
_WHILE_HANDLING = "During handling of the above exception"
_CAUSED = "The above exception was the direct cause"


class TracebackFrame(NamedTuple):
    """A frame of a recorded traceback that lies in the user's code."""

    path: str  # where the file is now
    name: str  # the path relative to the project's folder
    line: int
    function: str


def python_frames(traceback: str, locate: Callable[[str], str | None], folder: str) -> list[TracebackFrame]:
    """Return the user's frames in a Python traceback. The last is where the error first arose.

    `locate` returns the current path of a recorded file, or None if the file is not the user's.
    """
    frames = []
    for part in reversed(traceback.rpartition(_WHILE_HANDLING)[2].split(_CAUSED)):
        for file, line, function in _FRAME.findall(part):
            if path := locate(file):
                name = os.path.relpath(path, folder)
                frames.append(TracebackFrame(path, name, int(line), function))
    return frames


def javascript_frames(stack: str, locate: Callable[[str], str | None], folder: str) -> list[TracebackFrame]:
    """Like `python_frames`, for a JavaScript stack."""
    from ..replay.node.probes import stack_frames

    frames = (frame for part in stack.split("\nCaused by: ") for frame in reversed([*stack_frames(part)]))
    return [
        TracebackFrame(path, os.path.relpath(path, folder), line, function.rpartition(".")[2])
        for file, line, function in frames
        if (path := locate(file))
    ]
