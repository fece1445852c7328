"""Hooks for what an agent reads from its surroundings: the clock, random numbers, files, variables and stdin.

A read is never a step, and a replay does not diverge at a read that was not recorded.
"""

from collections.abc import Callable
from typing import Any

from ...model.effect import ReadKind
from .. import callers
from ..containment import contained
from ..session import MISSING, Scope, current, within

# Library functions whose reads count as the agent's own, each with its module. Pydantic AI's timestamps the
# messages that an agent keeps, and that of smolagents runs the code that a model wrote.
_LIBRARY_READERS = {"now_utc": "pydantic_ai._utils", "evaluate_call": "smolagents.local_python_executor"}


def read(scope: Scope, kind: ReadKind, key: str, produce: Callable[[], Any]) -> Any:
    """Return the recorded value if there is one, or else a fresh one, and record it. Values are JSON data."""
    value = scope.session.recorded_read(scope, kind, key)
    if value is MISSING:
        with within(None):
            value = produce()
    scope.session.record_read(scope, kind, key, value)
    return value


def read_here(kind: ReadKind, produce: Callable[[], Any]) -> Any:
    """Do as `read` does, with the calling line as the key. Return `MISSING` if a library is the reader."""
    frame = callers.caller()
    if frame is None:
        return MISSING
    module = _LIBRARY_READERS.get(frame.f_code.co_name)
    if module and callers.module_of(frame) == module and (scope := current()):
        return read(scope, kind, f"{module}.{frame.f_code.co_name}", produce)
    if not callers.is_user(frame) or (scope := current()) is None:
        return MISSING
    key = ""
    with contained(scope.session, "finding the line of a read"):
        key = callers.read_key(frame, scope.session.root)
    return read(scope, kind, key, produce)
