"""Finds where a recorded failure lies in today's code, by comparing lines of text."""

import os
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher

from ..attempts.result import AttemptResult
from ..attempts.runner import AttemptRunner
from ..attempts.target import ReplayTarget
from ..edits.tracebacks import TracebackFrame
from ..model.effect import Site
from ..model.run import Failure
from ..replay.policy import AttemptRules, FailureWatch
from .code import CodeVersions

_ALIKE = 0.6  # the least similarity at which an edited line counts as the same line
_MAX_COMPARED_LINES = 200


@dataclass(slots=True)
class FailurePlace:
    """The frames of a recorded traceback, with today's line numbers. The last is where it failed."""

    frames: list[TracebackFrame] = field(default_factory=list)
    line: TracebackFrame | None = None  # the line that failed, if today's code still has it or its like
    new_lines: dict[str, set[int]] = field(default_factory=dict)  # by file, those like no recorded one

    def watch(self, error: Failure) -> FailureWatch:
        return FailureWatch(error.type, *((self.line.path, self.line.line) if self.line else ("", 0)))

    def lies_after(self, stack: list[Site]) -> bool:
        """True if a call stack, innermost first, comes from new code above the failure in its function."""
        frames = [site._replace(file=os.path.realpath(site.file)) for site in stack]
        if not any(site.line in self.new_lines.get(site.file, ()) for site in frames):
            return False
        for failed in reversed(self.frames):
            for site in frames:
                is_same = _name(site.function) == _name(failed.function)
                if is_same and site.file == os.path.realpath(failed.path) and site.line != failed.line:
                    return site.line < failed.line
        return False


def _name(function: str) -> str:
    """Return a function's bare name. V8 spells it one way in a stack's text, and another in its frames."""
    return function.rpartition(".")[2].replace("<anonymous>", "")


def find(target: ReplayTarget, code: CodeVersions) -> FailurePlace:
    """Return where the recorded traceback's lines are in today's code."""
    place, numbers = FailurePlace(), {}
    for source in code.changed:
        before, today = source.recorded_today().split("\n"), (source.today or "").split("\n")
        numbers[source.today_path] = found = _todays_numbers(before, today)
        kept = {number for number, is_alike in found.values() if is_alike}
        place.new_lines[os.path.realpath(source.today_path)] = set(range(1, len(today) + 1)) - kept
    for frame in code.frames(target):
        number, is_alike = numbers.get(frame.path, {}).get(
            frame.line, (frame.line, frame.path not in numbers)
        )
        place.frames.append(frame._replace(line=number))
        place.line = place.frames[-1] if is_alike and code.is_exact else None
    return place


def _todays_numbers(before: list[str], today: list[str]) -> dict[int, tuple[int, bool]]:
    """Return where each old line is today, and whether it is still there or has one like it."""
    before, today = ([line.strip() for line in lines] for lines in (before, today))
    numbers = {}
    for tag, start, end, new_start, new_end in SequenceMatcher(None, before, today).get_opcodes():
        is_small = max(end - start, new_end - new_start) <= _MAX_COMPARED_LINES
        for at in range(start, end):
            if tag == "equal":
                numbers[at + 1] = new_start + at - start + 1, True
                continue
            candidates = range(new_start, new_end) if is_small else ()
            scores = ((SequenceMatcher(None, before[at], today[new]).ratio(), -new) for new in candidates)
            score, best = max(scores, default=(0, 0))
            numbers[at + 1] = (1 - best, True) if score >= _ALIKE else (new_start + 1, False)
    return numbers


def has_recorded_error(result: AttemptResult) -> bool:
    """True if an attempt ended in an exception that fits all that the recording shows of its own."""
    recorded, error = result.spec.target.run.error, result.error()
    if not (recorded and error):
        return False
    # Other tracing that keeps no class calls every exception `Error`.
    has_its_class = recorded.type == error.type or bool(result.plan.rebuilt and recorded.type == "Error")
    return has_its_class and result.is_same_text(recorded.message, error.message)


def recover_caught_error(runner: AttemptRunner, code: CodeVersions) -> None:
    """Give a Node run that has only an exit code the error that its old code last threw.

    An agent that ends in `main().catch(...)` records no error, so this runs the old code to find it.
    """
    target, error = runner.target, runner.target.run.error
    has_only_exit_code = target.run.exit_code and not any(span.events for span in target.interpreters)
    if error is None or error.traceback or not code.old_files or not has_only_exit_code:
        return
    rules = AttemptRules(supplied=code.old_files, watch=FailureWatch(None))
    result = runner.attempt_quietly(replace(runner.spec.plan, policy=rules))
    for thrown in reversed(result.report.raised):
        target.run.error = Failure(thrown.type, thrown.message, step=error.step, traceback=thrown.stack)
        if code.frames(target):
            return
    target.run.error = error
