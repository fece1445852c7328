"""Computes each step's place in its run: iteration, phase, cost so far and context.

`docs/guides/viewing.md` defines these terms. The set-up is one pass over the steps' figures, and a step's
content is read only when that step is asked about.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import NamedTuple

from ..model.conversation import conversation
from ..model.diagnosis import Finding
from ..model.kinds import Kind
from ..model.message import Message, PartType
from ..model.run import Run, Status, Step, StepOutcome, is_logged
from ..model.terms import Term
from .blame import deciding_step
from .content import as_list, messages_in, parts_of
from .queries import QueryGroup, groups_at, groups_by_step
from .repeats import repeated_from
from .step_tree import StepTree
from .text import shared_length


class Phase(Term):
    """The part of an agent's loop that a step belongs to."""

    PLAN = "plan"
    ANSWER = "answer"
    ACT = "act"
    VERIFY = "verify"
    APPROVE = "approve"
    RETRIEVE = "retrieve"
    COMPACT = "compact"


_PHASES = {
    Kind.VERIFICATION: Phase.VERIFY,
    Kind.APPROVAL: Phase.APPROVE,
    Kind.RETRIEVAL: Phase.RETRIEVE,
    Kind.COMPACTION: Phase.COMPACT,
}
# An agent can hold several conversations at once, so a call may continue any of this many earlier calls.
CONTINUATION_CANDIDATES = 8


class StepPlace(NamedTuple):
    """The state of a run after one of its steps. An unknown number is None."""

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

    messages: list[Message]  # without the model's own previous answer
    kept: int | None  # how many earlier messages were sent again; None for a log, which does not say
    dropped: int  # how many earlier messages were left out or rewritten


@dataclass(slots=True)
class _CacheUsage:
    """Running totals of input tokens, over the calls that report how many were cached."""

    sent: int = 0
    cached: int = 0
    useful: int = 0  # tokens that were both uncached and new to the context

    def add(self, sent: int, cached: int, previously_sent: int) -> None:
        cached = min(max(cached, 0), sent)
        self.sent += sent
        self.cached += cached
        # The new tokens are the growth since the agent's previous call, or all of a context that shrank.
        new = sent - previously_sent if sent >= previously_sent else sent
        self.useful += min(new, sent - cached)

    def rates(self) -> tuple[float | None, float | None]:
        """Return the cache hit rate and the efficiency, or None for both if no tokens were counted."""
        if not self.sent:
            return None, None
        uncached = self.sent - self.cached
        return self.cached / self.sent, self.useful / uncached if uncached else 1.0


def failing_steps(run: Run) -> list[int]:
    """Return the steps that the run's error, labels and root cause point at, in that order."""
    found = [each.step for each in [run.error, *run.labels, run.root_cause] if each]
    return [step for step in found if step and 0 < step <= len(run.steps)]


def marked_steps(run: Run) -> list[int]:
    """Return the step that `blame` found, and then the failing steps."""
    blamed = deciding_step(run.blame)
    return ([blamed] if blamed else []) + failing_steps(run)


def next_position(positions: list[int], current: int, *, backwards: bool = False) -> int | None:
    """Return the next of some sorted positions, wrapping around at either end, or None if there is none."""
    index = bisect_left(positions, current) - 1 if backwards else bisect_right(positions, current)
    return positions[index % len(positions)] if positions else None


class RunOutline:
    """Answers a viewer's questions about the steps of a labelled run. Steps are numbered from 1."""

    def __init__(self, run: Run) -> None:
        self.run, self.tree = run, StepTree(run)
        self._calls: dict[int | None, list[int]] = {}  # the model steps of each agent, by its parent step
        self._query_groups = groups_by_step(run)
        self._places = self._compute_places()
        failed = (step.step for step in run.steps if step.error or step.outcome == StepOutcome.FAILED)
        self.problems = sorted({*failed, *marked_steps(run)})

    def step(self, number: int) -> Step:
        return self.run.steps[number - 1]

    def place(self, number: int) -> StepPlace:
        return self._places[number - 1]

    def query_groups(self, number: int) -> list[QueryGroup]:
        """Return the queries to show with a step. For a run that has no steps, ask for 0."""
        return groups_at(self._query_groups, number)

    @property
    def opening_step(self) -> int:
        """The step that a viewer opens at, or 0 if the run has no steps."""
        if steps := marked_steps(self.run):
            return steps[0]
        last = len(self.run.steps)
        return last if self.run.status in (Status.FAILED, Status.RUNNING) else min(last, 1)

    def next_problem(self, number: int, *, backwards: bool = False) -> int | None:
        """Return the next step that has an error or a finding, wrapping around at either end."""
        return next_position(self.problems, number, backwards=backwards)

    def findings(self, number: int) -> list[Finding]:
        """Return the labels of a step, followed by the root cause if it points at that step."""
        return [each for each in [*self.run.labels, self.run.root_cause] if each and each.step == number]

    def phase(self, number: int) -> Phase:
        step = self.step(number)
        if step.kind != Kind.MODEL:
            return _PHASES.get(step.kind, Phase.ACT)
        part_types = {part.get("type") for message in messages_in(step.output) for part in parts_of(message)}
        return (
            Phase.ANSWER
            if part_types and PartType.TOOL_CALL not in part_types and not step.error
            else Phase.PLAN
        )

    def context(self, number: int) -> list[Message]:
        """Return all the messages of the latest model call of the step's agent."""
        if (latest := self.place(number).model_step) is None:
            return []
        step = self.step(latest)
        return conversation(self.run, step) if is_logged(self.run) else messages_in(step.input)

    def new_messages(self, number: int) -> NewMessages:
        """Return the messages that a model step was the first to be sent."""
        step = self.step(number)
        sent, is_log = as_list(step.input), is_logged(self.run)
        previous, shared = self._continued_call(step, 1 if is_log else CONTINUATION_CANDIDATES)
        if previous is None:
            return NewMessages(messages_in(sent), kept=None if is_log else 0, dropped=0)
        old, answer = as_list(previous.input), messages_in(previous.output)
        if is_log:
            # Only some logs repeat the conversation, and those repeat it as the same objects.
            seen = set(map(id, old + answer))
            unseen = [message for message in messages_in(sent) if id(message) not in seen]
            return NewMessages(unseen, kept=None, dropped=0)
        # Only messages outside the common prefix and the repeated stretch need a look one by one.
        repeat_start = repeated_from(old, sent)
        old_ids = set(map(id, old[shared:repeat_start]))
        candidates = sent[shared:] if repeat_start is None else sent[shared:repeat_start] + sent[len(old) :]
        new = [message for message in candidates if id(message) not in old_ids]
        kept = len(sent) - len(new)
        own_answer = [_without_reasoning(message) for message in answer]
        shown = [message for message in messages_in(new) if _without_reasoning(message) not in own_answer]
        return NewMessages(shown, kept=kept, dropped=max(len(old) - kept, 0))

    def _continued_call(self, step: Step, candidates: int) -> tuple[Step | None, int]:
        """Return the agent's recent call that shares the longest prefix with this one, and that length."""
        calls = self._calls.get(step.parent, [])
        index = bisect_left(calls, step.step)
        best, longest = None, -1
        for earlier in map(self.step, reversed(calls[max(index - candidates, 0) : index])):
            old = as_list(earlier.input)
            if len(old) > longest and (shared := shared_length(old, as_list(step.input))) > longest:
                best, longest = earlier, shared
        return best, longest

    def _compute_places(self) -> list[StepPlace]:
        """Return the place of every step, and index the model calls of each agent on the way."""
        places: list[StepPlace] = []
        usage, last_input_tokens = _CacheUsage(), dict[int | None, int]()
        cost: float | None = None
        iteration, compactions, is_partial = 0, 0, False
        hit_rate, efficiency = usage.rates()
        for step in self.run.steps:
            parent = places[step.parent - 1] if step.parent and 0 < step.parent <= len(places) else None
            if step.cost_usd is not None:
                cost = (cost or 0) + step.cost_usd
            if step.kind == Kind.MODEL:
                self._calls.setdefault(step.parent, []).append(step.step)
                if parent is None:
                    iteration += 1
                is_partial |= step.cost_usd is None and not step.error
                if step.input_tokens is not None and step.input_tokens >= 0:
                    if step.cached_tokens is not None:
                        usage.add(
                            step.input_tokens, step.cached_tokens, last_input_tokens.get(step.parent, 0)
                        )
                        hit_rate, efficiency = usage.rates()
                    last_input_tokens[step.parent] = step.input_tokens
            elif step.kind == Kind.COMPACTION and not step.error:
                compactions += 1
            own_calls = self._calls.get(step.parent)
            inherited_call = parent.model_step if parent else None
            places.append(
                StepPlace(
                    depth=self.tree.depth(step.step),
                    iteration=max(iteration, 1),
                    cost_usd=cost,
                    cost_is_partial=is_partial and cost is not None,
                    model_step=own_calls[-1] if own_calls else inherited_call,
                    compactions=compactions,
                    cache_hit_rate=hit_rate,
                    efficiency=efficiency,
                )
            )
        return places


def _without_reasoning(message: Message) -> tuple[object, object]:
    """Return a message's role and parts without its reasoning, which the next request often leaves out."""
    return message.get("role"), [part for part in parts_of(message) if part.get("type") != PartType.REASONING]
