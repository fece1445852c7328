"""Finds the types of tools' results by trial, where a trace has only text and the function no annotation.

`{"a": 1}` may have been a dictionary or a string. Each possibility is called a reading. A replay costs
nothing, so the readings are tried in turn.
"""

import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import IO

from ..store import temporary
from .launch import run_attempt
from .processes import rewinding
from .result import AttemptResult
from .spec import AttemptSpec

_MOST_ATTEMPTS = 8

_HeldOutput = dict[int, IO[bytes]]
"""Temporary files with the agent's output, by the descriptor that each is meant for."""


@dataclass(slots=True)
class _Trial:
    result: AttemptResult
    progress: float  # how many recorded spans it matched, or infinity if no other reading is needed
    output: _HeldOutput

    def alternatives(self) -> Iterator[tuple[str, dict[str, int]]]:
        """Yield each tool with the readings that differ in it alone. The tool called last comes first."""
        counts: dict[str, int] = {}
        for tool, count in self.result.report.guesses:
            counts[tool] = max(counts.pop(tool, 0), count)  # popping moves the tool to the end
        for tool, count in reversed(counts.items()):
            for choice in range(1, count):
                yield tool, self.result.plan.readings | {tool: choice}


def run_with_best_guess(
    spec: AttemptSpec, is_settled: Callable[[AttemptResult], bool], warn: Callable[[str], None]
) -> AttemptResult:
    """Try readings until an attempt `is_settled`, and return the attempt that got furthest.

    Output that does not go to a terminal is held back, and only the best attempt's is passed on.
    With exact results, or with a debugger, there is just one attempt.
    """
    if spec.target.capabilities.has_exact_tools or spec.plan.break_at or spec.plan.post_mortem:
        return run_attempt(spec)
    with ExitStack() as files:
        best = _try(spec, is_settled, files)
        tried = [spec.plan.readings]
        while best.progress < math.inf and len(tried) < _MOST_ATTEMPTS:
            untried = next((each for each in best.alternatives() if each[1] not in tried), None)
            if untried is None:
                break
            tool, readings = untried
            tried.append(readings)
            if os.isatty(spec.streams.stdout) or os.isatty(spec.streams.stderr):
                warn(f"Trying another reading of what {tool} returned. A return annotation would settle it.")
            other = _try(replace(spec, plan=replace(spec.plan, readings=readings)), is_settled, files)
            best, worse = (other, best) if other.progress > best.progress else (best, other)
            worse.result.discard()
        _pass_on(best.output)
        return best.result


def _try(spec: AttemptSpec, is_settled: Callable[[AttemptResult], bool], files: ExitStack) -> _Trial:
    streams = spec.streams
    outputs = dict.fromkeys([streams.stdout, streams.stderr])
    held: _HeldOutput = {fd: files.enter_context(temporary.file()) for fd in outputs if not os.isatty(fd)}
    stdout, stderr = (held[fd].fileno() if fd in held else fd for fd in (streams.stdout, streams.stderr))
    try:
        with rewinding(streams, detached=spec.detached):
            result = run_attempt(replace(spec, streams=streams._replace(stdout=stdout, stderr=stderr)))
    except BaseException:
        _pass_on(held)
        raise
    return _Trial(result, math.inf if is_settled(result) else len(result.report.claimed), held)


def _pass_on(output: _HeldOutput) -> None:
    for fd, file in output.items():
        file.seek(0)
        with open(fd, "wb", closefd=False) as stream:
            shutil.copyfileobj(file, stream)
