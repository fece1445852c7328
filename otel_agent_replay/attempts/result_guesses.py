"""Tries the readings of a tool's result, where a trace has only its text and the function no annotation.

`{"a": 1}` may have been a dictionary or a string. A replay costs nothing, so each is tried in turn.
"""

import math
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, Any, Generic, TypeVar

from ..replay.plan import Plan
from ..store import temporary
from .launch import afresh, forget, redirected

T = TypeVar("T")

_MOST_ATTEMPTS = 8


@dataclass(slots=True)
class _Tried(Generic[T]):
    plan: Plan
    result: T
    progress: float
    guesses: dict[str, int]  # a tool -> how many readings it has, in the order of their last calls
    output: dict[int, IO[bytes]]


def best_attempt(
    plan: Plan, attempt: Callable[[Plan], tuple[T, dict[str, list[Any]], float]], warn: Callable[[str], None]
) -> T:
    """An attempt gives its result, its events, and how far it got: infinity if there is no need for more.

    Output that does not go to a terminal is held back, and only the best attempt's is passed on.
    """
    if plan.break_at or plan.post_mortem:
        return attempt(plan)[0]
    with ExitStack() as files:

        def tried(plan: Plan) -> _Tried[T]:
            output: dict[int, IO[bytes]] = {
                fd: files.enter_context(temporary.file()) for fd in (1, 2) if not os.isatty(fd)
            }
            try:
                with redirected(output):
                    result, events, progress = attempt(plan)
            except BaseException:
                _pass_on(output)
                raise
            guesses: dict[str, int] = {}
            for name, count in events.get("guess", ()):
                guesses[name] = max(guesses.pop(name, 0), count)
            return _Tried(plan, result, progress, guesses, output)

        best = tried(plan)
        seen = [plan.readings]
        while best.progress < math.inf and len(seen) < _MOST_ATTEMPTS:
            untried = (
                (name, readings)
                for name, count in reversed(best.guesses.items())
                for choice in range(1, count)
                if (readings := best.plan.readings | {name: choice}) not in seen
            )
            if (found := next(untried, None)) is None:
                break
            seen.append(found[1])
            if os.isatty(1) or os.isatty(2):
                warn(
                    f"Trying another reading of what {found[0]} returned. A return "
                    "annotation would settle it."
                )
            other = tried(afresh(plan, readings=found[1]))
            best, worse = (other, best) if other.progress > best.progress else (best, other)
            forget(worse.plan)
        _pass_on(best.output)
        return best.result


def _pass_on(output: dict[int, IO[bytes]]) -> None:
    for fd, file in output.items():
        file.seek(0)
        with open(fd, "wb", closefd=False) as stream:
            shutil.copyfileobj(file, stream)
