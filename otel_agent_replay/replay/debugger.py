"""Opens pdb in the user's own frame."""

import sys
from types import FrameType, TracebackType

from ..hooks import callers
from ..hooks.session import within
from ..installation import MODULE_NAME
from ..wire.values.tracebacks import PACKAGE, TRAMPOLINE


def _is_real(frame: FrameType) -> bool:
    """False for a frame of a served exception, which was rebuilt and holds no variables."""
    return "__name__" in frame.f_globals


def _is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(PACKAGE) or TRAMPOLINE in frame.f_code.co_varnames


def break_here(message: str) -> bool:
    """Open the debugger at the line that is taking the current step. Return False if the user quits."""
    with within(None):
        import pdb

    frame = callers.user_frame() or next(each for each in callers.stack() if not _is_ours(each))
    # `Pdb.set_trace` would stop at the next line, inside this package. This does the same set-up, and
    # then stops at once in the user's frame.
    debugger = pdb.Pdb(skip=[f"{MODULE_NAME}.*", "wrapt.*"])
    debugger.reset()
    for outer in callers.stack(frame):
        outer.f_trace = debugger.trace_dispatch
        debugger.botframe = outer
    print(message, file=sys.stderr)
    debugger.interaction(frame, None)
    if frame.f_trace is not None and not debugger.quitting:  # stepping, or there are breakpoints
        sys.settrace(debugger.trace_dispatch)
    return not debugger.quitting


def post_mortem(error: BaseException) -> None:
    """Open the debugger in the innermost frame of the user's code that `error` passed through."""
    with within(None):
        import pdb

    entries, traceback = [], error.__traceback__
    while traceback is not None:
        entries.append(traceback)
        traceback = traceback.tb_next
    if not all(_is_real(entry.tb_frame) for entry in entries):
        print(
            "agent-replay: this exception came from the recording, so the debugger starts at its caller. "
            "Add --run-tool NAME to debug inside a tool.",
            file=sys.stderr,
        )
    entries = [entry for entry in entries if _is_real(entry.tb_frame)]
    # pdb starts in the innermost frame, so leave out the libraries' frames below the user's last one.
    user_indexes = [
        index
        for index, entry in enumerate(entries)
        if callers.classify(entry.tb_frame.f_code.co_filename) == callers.USER
    ]
    for entry in reversed(entries[: user_indexes[-1] + 1] if user_indexes else entries):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    if traceback is not None:
        pdb.post_mortem(traceback)
