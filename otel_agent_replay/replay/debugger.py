"""Opens pdb in the user's own frame."""

import sys
from types import FrameType, TracebackType

from ..hooks import callers
from ..hooks.session import within
from ..wire.values.tracebacks import PACKAGE, TRAMPOLINE


def _is_real(frame: FrameType) -> bool:
    """The frames of a served exception are rebuilt, and hold no variables."""
    return "__name__" in frame.f_globals


def break_here(message: str) -> bool:
    """Stop at the line that is taking the current step. Says whether the person wants to go on."""
    with within(None):
        import pdb

    theirs = (f for f in callers.stack() if not f.f_code.co_filename.startswith(PACKAGE))
    frame = callers.user_frame() or next(f for f in theirs if TRAMPOLINE not in f.f_code.co_varnames)
    debugger = pdb.Pdb(skip=["otel_agent_replay.*", "wrapt.*"])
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
    own = [
        at
        for at, entry in enumerate(entries)
        if callers.classify(entry.tb_frame.f_code.co_filename) == callers.USER
    ]
    for entry in reversed(entries[: own[-1] + 1] if own else entries):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    if traceback is not None:
        pdb.post_mortem(traceback)
