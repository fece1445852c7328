"""Pairs each of today's effects with a recorded one."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Protocol

from ..model.effect import Effect
from ..wire.effects import RecordedEffect
from .compare import Difference
from .report import ReportFile

_HTTP = ("model", "http")


class CompareFunction(Protocol):
    def __call__(self, recorded: Effect, effect: Effect, *, commit: bool) -> Difference | None: ...


class Matcher:
    """Identical requests queue in recorded order, and one from the same lane comes first."""

    def __init__(self, effects: list[RecordedEffect], compare: CompareFunction, report: ReportFile) -> None:
        self._effects, self._compare, self._report = effects, compare, report
        self._waiting: dict[str | None, dict[RecordedEffect, None]] = defaultdict(dict)
        self._by_lane: dict[tuple[str | None, str], dict[RecordedEffect, None]] = defaultdict(dict)
        for recorded in effects:
            self._waiting[recorded.span.parent_id][recorded] = None
            self._by_lane[recorded.span.parent_id, recorded.lane][recorded] = None

    def take(self, scope: str, effect: Effect, lane: str) -> RecordedEffect | None:
        for candidates in self._by_lane[scope, lane], self._waiting[scope]:
            taken = []
            found = None
            for recorded in candidates:
                if (
                    _same_family(recorded.effect, effect)
                    and self._compare(recorded.effect, effect, commit=True) is None
                ):
                    taken.append(recorded)
                    if self._report.claim(recorded.span.span_id):
                        found = recorded
                        break
            for recorded in taken:
                del self._waiting[scope][recorded], self._by_lane[scope, recorded.lane][recorded]
            if found:
                return found
        return None

    def fits(self, scope: str, effect: Effect) -> bool:
        """Whether `take` would find one."""
        alike = (item for item in self.waiting(scope) if _same_family(item.effect, effect))
        return any(self._compare(item.effect, effect, commit=False) is None for item in alike)

    def everything(self) -> list[RecordedEffect]:
        return self._effects

    def waiting(self, scope: str) -> Iterator[RecordedEffect]:
        return (item for item in list(self._waiting[scope]) if not self._report.is_claimed(item.span.span_id))

    def is_next_for_its_address(self, scope: str, effect: Effect, lane: str) -> bool:
        origin = effect.request["url"]
        for candidates in self._by_lane[scope, lane], self._waiting[scope]:
            for recorded in candidates:
                url = str(recorded.effect.request.get("url"))
                if url == origin or url.startswith(origin + "/"):
                    return recorded.effect.request == effect.request
        return False

    def nearest(
        self, scope: str, effect: Effect, lane: str
    ) -> tuple[RecordedEffect | None, Difference | None]:
        """What the recording did at this point, and how this effect differs if it is of the same kind."""
        waiting = [
            item
            for item in islice(self.waiting(scope), 500)
            if effect.background or not item.effect.background
        ]
        expected = next((item for item in waiting if item.lane == lane), next(iter(waiting), None))
        if expected is None or expected.effect.kind != effect.kind:
            return expected, None
        return expected, self._compare(expected.effect, effect, commit=False)


def _same_family(recorded: Effect, effect: Effect) -> bool:
    return recorded.kind == effect.kind or (recorded.kind in _HTTP and effect.kind in _HTTP)
