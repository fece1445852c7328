"""What the watched statements did in one attempt."""

import ast
import os
from collections.abc import Iterable
from typing import NamedTuple

from ..edits.expressions import conditions, variables
from ..edits.statements import Statement
from ..replay.report import ProbeReport
from .watch import StatementWatch

_NOT_FAILURES = ("ImportError", "ModuleNotFoundError", "StopIteration", "StopAsyncIteration")


class RaisedError(NamedTuple):
    statement: Statement | None  # None in a file that the recording does not hold
    late: bool
    type: str
    message: str


class Coverage:
    """Late is from the last recorded step on. An earlier turn of a loop says nothing of the failing one."""

    def __init__(self, watch: StatementWatch, probes: ProbeReport, *, strayed: bool) -> None:
        self._edit, self._failing = watch.edit, watch.failing
        known = dict(enumerate(watch.statements))
        reached = [(known[number], late) for number, late in probes.reached if number in known]
        self.reached = {each for each, _ in reached}
        # A run that went live early never takes the last step.
        self._late = {each for each, late in reached if late or strayed}
        self._repeated = {known.get(number) for number in probes.repeated}
        self._items = {(known.get(number), stage, count) for number, stage, count in probes.items}
        self.raised = [RaisedError(known.get(each[0]), *each[1:]) for each in probes.raised]

    def unreached(self) -> list[Statement]:
        return [each for each in self._edit.changed if each not in self.reached]

    def has_come_to_the_failure(self) -> bool:
        branched = any(each.changed and each.is_branch for each in self._late)
        return branched or not self._late.isdisjoint(self._failing.heirs)

    def caught_instead(self) -> RaisedError | None:
        """Another error from the failing code, or from what was written to replace it."""
        functions = {each.function for each in self._edit.old}
        for raised in self.raised if self._edit.catches else ():
            each = raised.statement
            if each is None or raised.type in _NOT_FAILURES or (each in self._late and not raised.late):
                continue
            replaces = each.changed and (each.function not in functions or self._failing.concerns(each.head))
            if each in self._failing.path or (replaces and raised.late):
                return raised
        return None

    def stepped_around(self) -> Statement | None:
        """A new way out before the failing code, which is not there for the data that it failed on."""
        failing = self._failing
        checks = failing.heirs if failing.place else failing.path
        for each in self._ways_out():
            if each not in self._edit.added or each.handled_try():
                continue
            skips_a_check = failing.checks and any(
                check.scope == each.scope and check not in self._late for check in checks
            )
            if skips_a_check or not any(g.changed and failing.concerns(g.head) for g in each.guards()):
                return each
        return None

    def skipping_all(self) -> Statement | None:
        """A new condition that was put to several items, and kept each of them from the failing code."""
        failing = self._failing
        loops = (above.node for each in failing.path for above in each.above())
        items = {
            name
            for loop in loops
            if isinstance(loop, ast.For | ast.AsyncFor)
            for name in variables(loop.target, ast.Store)
        }
        if failing.checks or not items & failing.data or not self.reached.isdisjoint(failing.heirs):
            return None
        ran = [each for each in self._edit.changed if each in self.reached and each.scope in failing.scopes]
        if not all(each.is_branch or each.gives_up or each.only_logs for each in ran):
            return None  # they may have been dealt with in another way
        return next((each for each in ran if each.is_branch and each in self._repeated), None)

    def emptied(self) -> Statement | None:
        """A loop that failed on an item, and now gets none. Leaving out the only item is like a guard."""
        failing, items = self._failing, self._items
        ran = [each for each in self._edit.changed if each in self.reached and failing.concerns(each.head)]
        sifted = [each for each in ran if (each, "offered", 1) in items and (each, "kept", 1) not in items]
        sifted_all = any((each, "offered", 2) in items for each in sifted)
        if sifted and not sifted_all:
            return None
        # A guard that turns back without a look at the items may have found that it was given no list.
        looked = any((each, "offered", 2) in items or "filter(" in each.text for each in ran)
        for turn in failing.turns:
            if turn not in self.reached and (looked or turn.parent in self.reached):
                return turn.parent
        for each in failing.heirs:
            loops = each.path.endswith(".py") and any(
                isinstance(node, ast.comprehension) for node in ast.walk(each.head)
            )
            had_items = sifted_all or (failing.in_a_comprehension and each in self.reached)
            if loops and had_items and (each, "kept", 1) not in items:
                return each
        return None

    def has_run_the_failing_code(self) -> bool:
        """Or a condition on its data has steered clear of it."""
        failing = self._failing
        if not self._late.isdisjoint(failing.heirs):
            return True
        # Other tasks, or a `finally`, may have taken steps after the failure.
        turns = (each for each in self._late if each.changed and (each.is_branch or each.leaves))
        turned = any(failing.lies_after(each) or each.is_in_a_loop for each in turns)
        if not (turned or self.reached.isdisjoint(failing.heirs)):
            return True
        return bool(failing.heirs) and (
            any(failing.concerns(guard.head) for each in self._ways_out() for guard in each.guards())
            or any(map(self._is_steered_around, failing.path))
        )

    def _ways_out(self) -> list[Statement]:
        """Those that were taken, and come before a statement that the failure passed through."""
        return [
            each
            for each in self._edit.new
            if each.leaves and each in self._late and self._failing.lies_after(each)
        ]

    def _is_steered_around(self, each: Statement) -> bool:
        if each in self._late:
            return each.changed and any(map(self._failing.concerns, conditions(each.head)))
        if attempt := each.handled_try():
            tried = {other for other in self._late if other.parent is attempt and other.block == "body"}
            return bool(tried) and not any(raised.statement in tried for raised in self.raised)
        last = next((above for above in each.above() if above.is_branch and above in self._late), None)
        return last is not None and self._failing.concerns(last.head)


def places(statements: Iterable[Statement], folder: str) -> str:
    listed = dict.fromkeys(statements)
    lines: dict[str, list[int]] = {}
    for each in listed:
        if each.parent not in listed:
            lines.setdefault(os.path.relpath(each.path, folder), []).append(each.line)
    return "; ".join(
        f"{path}:{', '.join(map(str, numbers[:8]))}{', ...' * (len(numbers) > 8)}"
        for path, numbers in lines.items()
    )
