"""Chooses the statements that report when they run, from what a fix has changed and where the run failed."""

import re
from dataclasses import dataclass

from ..edits.statements import Statement
from ..edits.tracebacks import TracebackFrame
from ..replay.policy import Place
from . import failure_path as failures
from . import shortcuts
from .edits import Edit
from .failure_path import FailurePath
from .shortcuts import Shortcut


@dataclass(slots=True)
class StatementWatch:
    """A statement's number is its place in `statements`."""

    statements: list[Statement]
    edit: Edit
    failing: FailurePath
    shortcuts: list[Shortcut]  # around a crash: an expectation that is met excuses them
    spelled_out: list[Shortcut]  # to an expectation
    folder: str  # the project's, from which files are named

    def probes(self) -> dict[str, dict[Place, int]]:
        found: dict[str, dict[Place, int]] = {}
        for number, each in enumerate(self.statements):
            found.setdefault(each.path, {})[each.line, each.node.col_offset] = number
        return found


def watch(
    before: dict[str, str],
    today: dict[str, str],
    frames: list[TracebackFrame] | None,
    outputs: list[re.Pattern[str]],
    *,
    exact: bool,
    folder: str,
) -> StatementWatch:
    """`frames` is None if the run did not crash. `outputs` are expected of it, and it did not give them."""
    crashed, named = frames is not None, {frame.path for frame in frames or ()}

    def matters(path: str) -> bool:
        may_declare = frames == [] and failures.DECLARES.search(before[path])
        return before[path] != today[path] or path in named or bool(may_declare)

    edit = Edit(before, {path: today[path] for path in filter(matters, today)})
    failing = FailurePath() if frames is None else failures.find(edit, frames, exact=exact)
    around = shortcuts.around_a_crash(edit, failing) if crashed else []
    spelled = [each for output in outputs for each in shortcuts.spelling_out(edit, output, crashed=crashed)]
    tries = {each.handled_try() for each in failing.path} - {None}
    steering = [
        each
        for each in edit.new
        if each.scope in failing.scopes and (each.is_branch or each.leaves or each.parent in tries)
    ]
    suspects = [each.statement for each in around if each.statement]
    watched = dict.fromkeys([*edit.changed, *failing.path, *failing.turns, *steering, *suspects])
    return StatementWatch(list(watched), edit, failing, around, spelled, folder)
