"""Pairs each of the replay's effects with a recorded one."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import NamedTuple, Protocol

from ..model.effect import Effect
from ..model.kinds import Kind
from ..model.requests import HttpRequest, QueryRequest
from ..redact import has_placeholder
from ..wire.effects import RecordedEffect
from .compare import Difference
from .report import ReportFile

# A model call is an HTTP request whose protocol was recognised, so one may match the other.
_OVER_HTTP = (Kind.MODEL, Kind.HTTP)
_MAX_LOOKAHEAD = 500

_Queue = dict[RecordedEffect, None]  # an ordered set


class CompareFunction(Protocol):
    def __call__(self, recorded: Effect, effect: Effect, *, commit: bool) -> Difference | None:
        """Return the first difference. With `commit`, a match also binds its redaction placeholders."""


class ExpectedEffect(NamedTuple):
    """What the recording did where the replay did something else."""

    recorded: RecordedEffect
    difference: Difference | None  # None if the two are of different kinds


class Matcher:
    """The recorded effects that are still unmatched, queued by scope and by lane.

    A scope is the id of the parent span, and a lane is the name of a thread or task. Identical requests
    are matched in recorded order, with those of the same lane first. A match is claimed in the report,
    so that no other process of the replay can take it too.
    """

    def __init__(
        self,
        effects: list[RecordedEffect],
        compare: CompareFunction,
        report: ReportFile,
        *,
        steps: Mapping[str, int],
        lock: "threading.RLock",
        loosely: CompareFunction | None = None,
    ) -> None:
        """`steps` gives the step number of a span. `lock` is held while `compare` runs.

        If `compare` finds no match for a model call, the call is compared again `loosely`.
        """
        self.effects, self._loosely = effects, loosely
        self._compare, self._report, self._steps, self._lock = compare, report, steps, lock
        self._by_scope: dict[str | None, _Queue] = defaultdict(dict)
        self._by_lane: dict[tuple[str | None, str], _Queue] = defaultdict(dict)
        for recorded in effects:
            self._by_scope[recorded.span.parent_id][recorded] = None
            self._by_lane[recorded.span.parent_id, recorded.lane][recorded] = None

    def take(self, scope: str, effect: Effect, lane: str) -> RecordedEffect | None:
        """Claim and return the first unmatched effect with the same request."""
        with self._lock:
            for compare in self._comparisons(effect):
                for queue in self._by_lane[scope, lane], self._by_scope[scope]:
                    if match := self._take_from(queue, scope, effect, compare):
                        return match
        return None

    def _comparisons(self, effect: Effect) -> list[CompareFunction]:
        return (
            [self._compare, self._loosely] if self._loosely and effect.kind == Kind.MODEL else [self._compare]
        )

    def _take_from(
        self, queue: _Queue, scope: str, effect: Effect, compare: CompareFunction
    ) -> RecordedEffect | None:
        claimed, match = [], None  # `claimed` also gets those that another process has taken
        for recorded in queue:
            if _may_match(recorded.effect, effect) and not compare(recorded.effect, effect, commit=True):
                claimed.append(recorded)
                if self._report.claim(recorded.span.span_id):
                    match = recorded
                    break
        for recorded in claimed:
            del self._by_scope[scope][recorded], self._by_lane[scope, recorded.lane][recorded]
        return match

    def peek(self, scope: str, is_wanted: Callable[[Effect], bool], lane: str) -> Effect | None:
        """Return the first unmatched effect that is wanted, without claiming it."""
        with self._lock:
            for queue in self._by_lane[scope, lane], self._by_scope[scope]:
                for recorded in queue:
                    if is_wanted(recorded.effect) and not self._report.is_claimed(recorded.span.span_id):
                        return recorded.effect
        return None

    def next_in_lane(self, scope: str, lane: str) -> Effect | None:
        """Return the first unmatched effect of one lane."""
        with self._lock:
            return next((recorded.effect for recorded in self._by_lane[scope, lane]), None)

    def has_match(self, scope: str, effect: Effect) -> bool:
        """True if `take` would find a match."""
        with self._lock:
            return any(
                _may_match(recorded.effect, effect)
                and not self._compare(recorded.effect, effect, commit=False)
                and not self._report.is_claimed(recorded.span.span_id)
                for recorded in self._by_scope[scope]
            )

    def is_identical(self, recorded: RecordedEffect, effect: Effect) -> bool:
        with self._lock:
            same_kind = recorded.effect.kind == effect.kind
            return same_kind and not self._compare(recorded.effect, effect, commit=False)

    def last_identical(self, effect: Effect) -> RecordedEffect | None:
        """Return the last effect with the same request, in any scope, whether or not it is matched."""
        return next((each for each in reversed(self.effects) if self.is_identical(each, effect)), None)

    def queries_with(self, statement: str) -> list[RecordedEffect]:
        """Return the queries with this statement, whatever their parameters, scope and state."""
        wanted = _bare_query(statement)
        with self._lock:
            return [
                recorded
                for text, queries in self._queries_by_statement.items()
                if text == statement
                or (has_placeholder(text) and not self._compare(_bare_query(text), wanted, commit=False))
                for recorded in queries
            ]

    @cached_property
    def _queries_by_statement(self) -> dict[str, list[RecordedEffect]]:
        found = defaultdict(list)
        for recorded in self.effects:
            if recorded.effect.kind == Kind.QUERY:
                found[str(recorded.effect.request.get("statement"))].append(recorded)
        return found

    def unmatched(self, scope: str) -> Iterator[RecordedEffect]:
        queued = list(self._by_scope[scope])
        return (recorded for recorded in queued if not self._report.is_claimed(recorded.span.span_id))

    def unmatched_steps(self, scope: str) -> Iterator[RecordedEffect]:
        """Return the unmatched effects that a replay may not leave out."""
        return (recorded for recorded in self.unmatched(scope) if not recorded.effect.background)

    def has_steps_left(self, scope: str, *, before: int | None = None) -> bool:
        """True if any step is unmatched, or with `before`, any step with a lower number."""
        steps = self.unmatched_steps(scope)
        return any(before is None or (self.step_of(recorded) or 0) < before for recorded in steps)

    def step_of(self, recorded: RecordedEffect | None) -> int | None:
        return self._steps.get(recorded.span.span_id) if recorded else None

    def is_next_for_its_address(self, scope: str, effect: Effect, lane: str) -> bool:
        """True if the next recorded request to this effect's URL, or to a path under it, is the same."""
        origin = effect.request_as(HttpRequest)["url"]
        with self._lock:
            for queue in self._by_lane[scope, lane], self._by_scope[scope]:
                for recorded in queue:
                    url = str(recorded.effect.request.get("url"))
                    if url == origin or url.startswith(origin + "/"):
                        return recorded.effect.request == effect.request
        return False

    def comes_next(self, scope: str, effect: Effect, lane: str) -> bool:
        """True if the lane has this effect next, apart from those that a replay may leave out."""
        with self._lock:
            for recorded in self._by_lane[scope, lane] or self._by_scope[scope]:
                if self.is_identical(recorded, effect):
                    return True
                if not recorded.effect.background:
                    break
        return False

    def expected(self, scope: str, effect: Effect, lane: str) -> ExpectedEffect | None:
        """Return what the recording did next, preferably in the same lane, or None if it did no more."""
        with self._lock:
            candidates = [
                recorded
                for recorded in islice(self.unmatched(scope), _MAX_LOOKAHEAD)
                if effect.background or not recorded.effect.background
            ]
            if not candidates:
                return None
            recorded = next((each for each in candidates if each.lane == lane), candidates[0])
            if recorded.effect.kind != effect.kind:
                return ExpectedEffect(recorded, None)
            compare = self._comparisons(effect)[-1]
            return ExpectedEffect(recorded, compare(recorded.effect, effect, commit=False))


def _bare_query(statement: str) -> Effect:
    return Effect(Kind.QUERY, "", QueryRequest(system="", statement=statement))


def _may_match(recorded: Effect, effect: Effect) -> bool:
    return recorded.kind == effect.kind or (recorded.kind in _OVER_HTTP and effect.kind in _OVER_HTTP)
