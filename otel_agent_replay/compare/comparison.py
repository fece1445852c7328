"""Aligns the steps of two runs."""

from collections.abc import Callable, Hashable
from datetime import timedelta
from typing import Any, Literal, NamedTuple

from ..model.run import Run, Step
from ..view.text import count
from .alignment import common, stretches
from .changes import Change, canonical, changes_between
from .facts import Facts, facts_of, shape_of
from .masks import Mask, ids_in
from .totals import totals_of

_FARTHEST_SWAP = 64  # rows that a step may have moved by running beside the others


class ComparisonRow(NamedTuple):
    a: int | None  # step numbers
    b: int | None
    state: Literal["same", "changed", "removed", "added"]


class Comparison:
    """Two runs are the same if their steps and their outcomes are. Tokens, cost and time do not count."""

    def __init__(
        self, a: Run, b: Run, facts: list[list[Facts]], endings: list[Facts], *, exact: bool
    ) -> None:
        self.a, self.b, self._facts, self.exact = a, b, facts, exact
        self.rows = _aligned(a, b, facts)
        self.first = next((row for row in self.rows if row.state != "same"), None)
        self.ending = changes_between(*endings)
        self.is_same = not (self.first or self.ending)
        self.totals = totals_of(a, b)

    @property
    def headline(self) -> str:
        if self.is_same:
            apart = "" if self.exact else ", apart from ids and times"
            return f"The runs are the same{apart}: {count(len(self.rows), 'step')}."
        if self.first is None:
            return "The runs take the same steps, and end differently."
        states = [row.state for row in self.rows]
        tally = [
            f"{states.count(state):,} {state}"
            for state in ("changed", "removed", "added", "same")
            if state in states
        ]
        return f"The runs part at step {self.first.a or self.first.b}: {', '.join(tally)}."

    def changes(self, row: ComparisonRow) -> list[Change]:
        """For a step that one run lacks, all that it holds."""
        if row.state == "same":
            return []
        old, new = (self._facts[side][step - 1] if step else {} for side, step in enumerate((row.a, row.b)))
        if not (old and new):  # its heading says what it is
            old, new = ({k: v for k, v in each.items() if k not in ("kind", "name")} for each in (old, new))
        return changes_between(old, new)

    def to_json(self) -> dict[str, Any]:
        def listed(changes: list[Change]) -> list[dict[str, Any]]:
            return [{"path": each.path, "words": each.words} for each in changes]

        figures = "trace_id id agent status exit_code error input_tokens output_tokens cost_usd duration_ms"
        a, b = (run.to_json(steps=False) for run in (self.a, self.b))
        return {
            "same": self.is_same,
            "first_difference": self.first and (self.first.a or self.first.b),
            "a": {name: a[name] for name in figures.split()},
            "b": {name: b[name] for name in figures.split()},
            "steps": [row._asdict() | {"changes": listed(self.changes(row))} for row in self.rows],
            "ending": listed(self.ending),
        }


def compare(a: Run, b: Run, *, exact: bool = False) -> Comparison:
    """`exact` counts ids and times in the content too."""
    facts = [list(facts_of(run, whole_requests=a.source == b.source)) for run in (a, b)]
    endings = [_ending(a, b), _ending(b, a)]
    if not exact:
        mask = Mask((a, b), ids_in(facts[0]) & ids_in(facts[1]))
        facts, endings = [mask.value(side) for side in facts], mask.value(endings)
    return Comparison(a, b, facts, endings, exact=exact)


def _ending(run: Run, other: Run) -> Facts:
    """As far as both runs know it."""
    if "unknown" in (run.status, other.status) and run.source != other.source:
        return {}
    facts = {
        "status": run.status,
        "error": run.error and f"{run.error.type}: {run.error.message}",
        "exit code": None if other.exit_code is None else run.exit_code,
        "ending": run.ending if run.source == other.source else None,
    }
    return {name: value for name, value in facts.items() if value is not None}


def _aligned(a: Run, b: Run, facts: list[list[Facts]]) -> list[ComparisonRow]:
    """Equal steps first. Between those, steps that do the same job, and then any two model calls."""
    contents = [[canonical(each) for each in side] for side in facts]
    ways: list[Callable[[int, Step], Hashable]] = [
        lambda side, step: contents[side][step.step - 1],
        lambda _, step: shape_of(step),
        lambda _, step: step.kind if step.kind == "model" else id(step),
    ]

    def rows_of(old: list[Step], new: list[Step], level: int) -> list[ComparisonRow]:
        if level == len(ways) or not (old and new):
            return [ComparisonRow(s.step, None, "removed") for s in old] + [
                ComparisonRow(None, s.step, "added") for s in new
            ]
        keys = [ways[level](0, step) for step in old], [ways[level](1, step) for step in new]
        rows = []
        for removed, added, pair in stretches(common(*keys), len(old), len(new)):
            rows += rows_of([old[at] for at in removed], [new[at] for at in added], level + 1)
            if pair:
                i, j = old[pair[0]].step, new[pair[1]].step
                rows.append(
                    ComparisonRow(i, j, "same" if contents[0][i - 1] == contents[1][j - 1] else "changed")
                )
        return rows

    old, new = a.steps, _in_step(a.steps, b.steps, contents)
    # Two runs that were given different tasks part at once, whatever their answers look like.
    if old and new and old[0].kind == new[0].kind == "model":
        first = new[0].step - 1
        is_shifted = contents[0][0] in contents[1] or contents[1][first] in contents[0]
        if facts[0][0]["input"] != facts[1][first]["input"] and not is_shifted:
            return [ComparisonRow(1, first + 1, "changed"), *rows_of(old[1:], new[1:], 0)]
    return rows_of(old, new, 0)


def _in_step(old: list[Step], new: list[Step], contents: list[list[str]]) -> list[Step]:
    """The second run's steps, those that only started in another order while running together put back."""
    new, at, i = list(new), 0, 0
    while at < len(new) and i < len(old):
        wanted = contents[0][old[i].step - 1]
        ahead = range(at, min(at + _FARTHEST_SWAP, len(new)))
        twin = next((k for k in ahead if contents[1][new[k].step - 1] == wanted), None)
        if twin is not None and twin > at:
            beside = {contents[0][s.step - 1] for s in old[i : i + _FARTHEST_SWAP] if _overlap(old[i], s)}
            if all(_overlap(new[twin], s) or contents[1][s.step - 1] in beside for s in new[at:twin]):
                new[at : twin + 1] = [new[twin], *new[at:twin]]
            else:
                at = twin
        at, i = at + (twin is not None), i + 1
    return new


def _overlap(one: Step, other: Step) -> bool:
    """Of siblings. One that holds another overlaps it, but was not free to start later."""
    first, second = sorted((one, other), key=lambda step: step.step)
    is_inside = second.parent == first.step
    return not is_inside and second.started_at < first.started_at + timedelta(
        milliseconds=first.latency_ms or 0
    )
