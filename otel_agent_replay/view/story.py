"""Where each step stands in its run. `docs/viewing.md` defines these terms for users.

One pass over the steps' numbers sets it up. Their content is read only for the step that is asked about.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import NamedTuple

from ..model.conversation import conversation
from ..model.diagnosis import Finding
from ..model.message import Message
from ..model.run import Run, Step, is_logged
from .content import listed, messages_in, parts_of
from .repeats import repeated_from

_PHASES = {"verification": "verify", "approval": "approve", "retrieval": "retrieve", "compaction": "compact"}
_CANDIDATES = 8  # earlier calls that a call may continue, where conversations go on side by side


class StepPlace(NamedTuple):
    """The state of a run once a step is done. An unknown number is None."""

    depth: int
    iteration: int  # the main agent's model calls so far, from 1
    cost_usd: float | None
    cost_is_partial: bool  # some calls so far have no price
    model_step: int | None  # the latest model call of this step's agent, which set its context
    compactions: int
    cache_hit_rate: float | None
    efficiency: float | None


class NewMessages(NamedTuple):
    """How a model call's context differs from the one that it continues."""

    messages: list[Message]  # but for the model's own last answer
    kept: int | None  # earlier messages that were sent again; a log does not say
    dropped: int  # those that were left out or rewritten


@dataclass(slots=True)
class _Usage:
    """Input tokens of the calls that say how many were cached."""

    sent: int = 0
    cached: int = 0
    useful: int = 0  # uncached and new

    def add(self, sent: int, cached: int, before: int) -> None:
        cached = min(max(cached, 0), sent)
        self.sent += sent
        self.cached += cached
        self.useful += min(sent - before if sent >= before else sent, sent - cached)

    def rates(self) -> tuple[float | None, float | None]:
        if not self.sent:
            return None, None
        uncached = self.sent - self.cached
        return self.cached / self.sent, self.useful / uncached if uncached else 1.0


def cited(run: Run) -> list[int]:
    """The steps that something is wrong with, the most telling first."""
    found = [each.step for each in [run.error, *run.labels, run.root_cause] if each]
    return [step for step in found if step and 0 < step <= len(run.steps)]


class Story:
    """Steps are named by their number, from 1. Label the run first."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._calls: dict[int | None, list[int]] = {}  # the model steps of each agent, by its parent step
        self._places = self._placed()
        failed = (step.step for step in run.steps if step.error or step.outcome == "failed")
        self.problems = sorted({*failed, *cited(run)})

    def step(self, number: int) -> Step:
        return self.run.steps[number - 1]

    def place(self, number: int) -> StepPlace:
        return self._places[number - 1]

    @property
    def landing(self) -> int:
        """The step to open at, or 0 for a run that has none."""
        last = len(self.run.steps)
        return next(iter(cited(self.run)), last if self.run.status in ("failed", "running") else min(last, 1))

    def next_problem(self, number: int, *, backwards: bool = False) -> int | None:
        """The next step with an error or a finding. It goes round."""
        at = bisect_left(self.problems, number) - 1 if backwards else bisect_right(self.problems, number)
        return self.problems[at % len(self.problems)] if self.problems else None

    def findings(self, number: int) -> list[Finding]:
        """The labels of a step, then the root cause if it lies there."""
        return [each for each in [*self.run.labels, self.run.root_cause] if each and each.step == number]

    def phase(self, number: int) -> str:
        step = self.step(number)
        if step.kind != "model":
            return _PHASES.get(step.kind, "act")
        kinds = {part.get("type") for message in messages_in(step.output) for part in parts_of(message)}
        return "answer" if kinds and "tool_call" not in kinds and not step.error else "plan"

    def context(self, number: int) -> list[Message]:
        """All that the step's agent was last sent."""
        if (latest := self.place(number).model_step) is None:
            return []
        step = self.step(latest)
        return conversation(self.run, step) if is_logged(self.run) else messages_in(step.input)

    def news(self, number: int) -> NewMessages:
        """Of a model step."""
        step = self.step(number)
        sent, calls = listed(step.input), self._calls.get(step.parent, [])
        at = bisect_left(calls, number)
        is_log = is_logged(self.run)
        earlier = [
            self.step(each) for each in reversed(calls[max(at - (1 if is_log else _CANDIDATES), 0) : at])
        ]
        if not earlier:
            return NewMessages(messages_in(sent), None if is_log else 0, 0)
        before, start = earlier[0], -1
        for each in earlier:
            if (
                len(listed(each.input)) > start
                and (shared := _shared_start(listed(each.input), sent)) > start
            ):
                before, start = each, shared
        old, answer = listed(before.input), messages_in(before.output)
        if is_log:  # only some logs repeat the conversation, and then as the same objects
            seen = set(map(id, old + answer))
            return NewMessages([message for message in messages_in(sent) if id(message) not in seen], None, 0)
        again = repeated_from(old, sent)
        rest = set(map(id, old[start:again]))
        unsure = sent[start:] if again is None else sent[start:again] + sent[len(old) :]
        fresh = [message for message in unsure if id(message) not in rest]
        kept = len(sent) - len(fresh)
        said = [_spoken(message) for message in answer]
        return NewMessages(
            [each for each in messages_in(fresh) if _spoken(each) not in said], kept, max(len(old) - kept, 0)
        )

    def _placed(self) -> list[StepPlace]:
        places: list[StepPlace] = []
        usage, sizes = _Usage(), dict[int | None, int]()
        cost: float | None = None
        iteration, compactions, is_partial, rates = 0, 0, False, usage.rates()
        for step in self.run.steps:
            above = places[step.parent - 1] if step.parent and 0 < step.parent <= len(places) else None
            if step.cost_usd is not None:
                cost = (cost or 0) + step.cost_usd
            if step.kind == "model":
                self._calls.setdefault(step.parent, []).append(step.step)
                iteration += above is None
                is_partial |= step.cost_usd is None and not step.error
                if step.input_tokens is not None and step.input_tokens >= 0:
                    if step.cached_tokens is not None:
                        usage.add(step.input_tokens, step.cached_tokens, sizes.get(step.parent, 0))
                        rates = usage.rates()
                    sizes[step.parent] = step.input_tokens
            elif step.kind == "compaction" and not step.error:
                compactions += 1
            own = self._calls.get(step.parent)
            latest = own[-1] if own else above.model_step if above else None
            depth = above.depth + 1 if above else 0
            places.append(
                StepPlace(
                    depth,
                    max(iteration, 1),
                    cost,
                    is_partial and cost is not None,
                    latest,
                    compactions,
                    *rates,
                )
            )
        return places


def _shared_start(old: list[Message], new: list[Message]) -> int:
    if new[: len(old)] == old:  # the usual case, which needs no loop in Python
        return len(old)
    pairs = enumerate(zip(old, new, strict=False))
    return next(
        (at for at, (one, other) in pairs if one is not other and one != other), min(len(old), len(new))
    )


def _spoken(message: Message) -> tuple[object, object]:
    """An answer as the next request sends it back, which is often without its reasoning."""
    return message.get("role"), [part for part in parts_of(message) if part.get("type") != "reasoning"]
