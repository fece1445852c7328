"""Hooks for what an agent reads from its surroundings: the clock, random numbers, files, variables and stdin.

A read is never a step, and a replay does not diverge at a read that was not recorded.
"""

import sys
from collections.abc import Callable
from typing import Any

from ...model.effect import ReadKind
from .. import callers
from ..callers import HELPER, LIBRARY, classify
from ..containment import contained
from ..interruptions import raise_if_swallowed, raised
from ..patches import hide_our_frames, restore_scope
from ..session import MISSING, Scope, current, within
from .library_reads import library_key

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


def read_here(kind: ReadKind, produce: Callable[[], Any], *, libraries_too: bool = False) -> Any:
    """Do as `read` does, with the calling line as the key. Return `MISSING` if it is not to be recorded."""
    scope = current()
    if scope is None or not scope.session.takes_reads or (key := reader_key(scope, libraries_too)) is None:
        return MISSING
    return read(scope, kind, key, produce)


def settle(scope: Scope, kind: ReadKind, key: str, fresh: Any) -> Any:
    """Do as `read` does, for a value that has been produced already."""
    value = scope.session.recorded_read(scope, kind, key)
    if value is MISSING:
        value = fresh
    scope.session.record_read(scope, kind, key, value)
    return value


def result_hook(
    original: Any, on_result: Callable[[Scope, str, Any, tuple[Any, ...]], Any], *, libraries_too: bool = True
) -> Any:
    """Return a hook for a function that is often called in a loop, and does no harm in a replay.

    It always calls `original`, once. If the read is to be recorded, it returns
    `on_result(scope, key, result, args)`.
    """

    def hook(*args: Any, **kwargs: Any) -> Any:
        scope = None
        try:
            result = original(*args, **kwargs) if args or kwargs else original()
            scope = current()
            if (
                scope is None
                or not scope.session.takes_reads
                or (key := reader_key(scope, libraries_too)) is None
            ):
                return result
            result = on_result(scope, key, result, args)
            if raised:
                raise_if_swallowed(sys._getframe(), is_contained=False)
            return result
        except BaseException as error:
            restore_scope(scope)
            hide_our_frames(error)
            raise

    return hook


def reader_key(scope: Scope, libraries_too: bool = False) -> str | None:
    """Return the key of the read that the calling hook handles, or None if it is not to be recorded.

    A library's read has a key only with `libraries_too`, and if `library_reads` gives it one.
    """
    try:
        frame = sys._getframe(2)
    except ValueError:  # called straight from C, as by `atexit`
        return None
    # This is `callers.caller`, written out because an event loop comes here several times on every turn.
    while (owner := classify(frame.f_code.co_filename)) is HELPER and frame.f_back is not None:
        frame = frame.f_back
    function = frame.f_code.co_name
    if function in _LIBRARY_READERS and callers.module_of(frame) == _LIBRARY_READERS[function]:
        return f"{_LIBRARY_READERS[function]}.{function}"
    if owner is LIBRARY:
        return library_key(scope.session, frame) if libraries_too else None
    if not callers.is_user(frame):
        return None
    try:
        return callers.read_key(frame, scope.session.root)
    except Exception:
        with contained(scope.session, "finding the line of a read"):  # entered late, since it takes time
            raise
    return ""
