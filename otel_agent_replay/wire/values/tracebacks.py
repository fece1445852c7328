"""Stores and rebuilds tracebacks, so that a replayed exception prints as the recorded one did."""

import ast
import os
from itertools import islice
from types import TracebackType
from typing import Any

from ...config.limits import TRACEBACK_FRAMES
from ...installation import FOLDER

PACKAGE = FOLDER + os.sep
"""The folder of our own code, with a separator at its end."""
TRAMPOLINE = "__agent_replay_error__"
"""The name of a local variable that identifies the frame of a tool's trampoline."""


def without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    """Return the traceback that the agent would have had without the hooks."""
    kept = []
    while traceback is not None:
        code = traceback.tb_frame.f_code
        if not code.co_filename.startswith(PACKAGE) and TRAMPOLINE not in code.co_varnames:
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def frames_of(traceback: TracebackType | None) -> list[list[Any]]:
    """Return each frame's file, function, first and last line, and first and last column."""
    frames = []
    traceback = without_our_frames(traceback)
    while traceback is not None:
        code = traceback.tb_frame.f_code
        # There is one position for each instruction, and `tb_lasti` counts two bytes for each.
        position = next(islice(code.co_positions(), max(traceback.tb_lasti, 0) // 2, None), (None,) * 4)
        line = traceback.tb_lineno or 1
        frames.append([code.co_filename, code.co_name, line, *position[1:]])
        traceback = traceback.tb_next
    return frames[-TRACEBACK_FRAMES:]


def rebuild(frames: list[list[Any]]) -> TracebackType | None:
    """Return a traceback of real frames that point at the recorded positions.

    Python cannot construct a frame, so each comes from running code that raises a `NameError` at that
    position. The code is always the same: no text from the trace is compiled.
    """
    traceback = None
    for file, function, line, last_line, column, last_column in reversed(frames[-TRACEBACK_FRAMES:]):
        if not file.endswith((".py", ">")):
            file = "<recorded>"  # printing a traceback reads the files that it names
        position = {
            "lineno": line,
            "end_lineno": max(last_line or line, line),
            "col_offset": column or 0,
            "end_col_offset": last_column or 0,
        }
        tree = ast.Expression(ast.Name("undefined", ast.Load(), **position))
        try:
            eval(compile(tree, file, "eval").replace(co_name=function), {"__builtins__": {}})
        except NameError as error:
            entry = error.__traceback__ and error.__traceback__.tb_next
            if entry:
                traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, line)
    return traceback
