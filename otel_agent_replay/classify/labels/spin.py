"""Detects that the agent repeats the same calls with nothing changing."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ...model.diagnosis import Finding
from ...model.run import LogEnding, is_logged
from ..calls import CallFacts, is_edit_tool, is_polling_tool
from ..names import Label
from ..run_facts import RunFacts
from ..text import message_text, quote

_ACTION = "Stop the loop when a call repeats with the same result, and tell the model what it has tried."
# Churn is at least 8 repeats, of at least 4 different calls, within 30 calls.
_CHURN_WINDOW, _CHURN_REPEATS, _CHURN_DISTINCT = 30, 8, 4
_LONG_WRITE = 200  # characters; a shorter edit is often repeated for a good reason
_CALLS_TO_ESCAPE = 10  # with more calls than this after a short loop, the agent is taken to have left it


class _Loop(NamedTuple):
    """A repetition that was found, and the call at which it ends."""

    finding: Finding
    last_call: CallFacts


def detect(facts: RunFacts) -> Iterator[Finding]:
    if facts.run.ending in (LogEnding.SPIN_DETECTED, LogEnding.STALL_DETECTED):
        yield Finding(
            Label.SPIN, facts.last_step_number, 0.8, f"The log ends with {quote(facts.run.ending)}.", _ACTION
        )
    yield from _same_exchange(facts)
    if len({call.key for call in facts.calls}) == len(facts.calls):
        return
    # Each user turn and each sub-agent is examined separately, since either starts afresh.
    groups: dict[tuple[int | None, int], list[CallFacts]] = defaultdict(list)
    for call in facts.calls:
        if call.step.input is not None and (call.step.output is not None or call.error):
            groups[call.subagent, call.turn].append(call)
    passing_step = facts.checks[-1].step.step if facts.ended_well and facts.checks else 0
    for calls in groups.values():
        if len(calls) >= facts.thresholds.spin_repeats:
            originals = _first_occurrences(calls)
            found = (
                _cycle(facts, calls, originals)
                or _repeated_edit(facts, calls, originals)
                or _churn(calls, originals)
            )
            if found is None:
                continue
            # A loop did no harm if the run went on to end well.
            recovered = found.last_call.step.step < passing_step or (facts.ended_well and not facts.checks)
            if not recovered:
                yield found.finding


def _same_exchange(facts: RunFacts) -> Iterator[Finding]:
    """Find a conversation without tool calls that ends by repeating the same message and answer."""
    turns = facts.turns[-facts.thresholds.spin_repeats :]
    if len(turns) < facts.thresholds.spin_repeats or turns[-1].step is not facts.last:
        return
    if facts.calls and facts.calls[-1].step.step > turns[0].step.step:
        return
    # Repeated samples of one request are also alike, but there the conversation does not grow.
    grows = is_logged(facts.run) or len(turns[-1].step.input) > len(turns[0].step.input)
    if grows and len({(turn.text, message_text(turn.step.output)) for turn in turns}) == 1:
        evidence = (
            f"The last {len(turns)} answers to {quote(turns[0].text, 80)} "
            f"were all {quote(message_text(turns[0].step.output))}."
        )
        yield Finding(Label.SPIN, turns[1].step.step, 0.7, evidence, _ACTION)


def _first_occurrences(calls: list[CallFacts]) -> list[int]:
    """For each call, return the index of the first call with the same tool, arguments and result."""
    counts = Counter(call.key for call in calls)
    known: dict[Hashable, int] = {}
    return [
        known.setdefault((call.key, call.result), index) if counts[call.key] > 1 else index
        for index, call in enumerate(calls)
    ]


def _cycle(facts: RunFacts, calls: list[CallFacts], originals: list[int]) -> _Loop | None:
    """Find a sequence of calls that is repeated back to back with the same results."""
    needed = facts.thresholds.spin_repeats
    repeated = [index for index, original in enumerate(originals) if original != index]
    latest = {call.key: original for call, original in zip(calls, originals, strict=True)} if repeated else {}
    best = None  # the rounds, period, first index and last index of the cycle with the most rounds
    for period in range(1, facts.thresholds.spin_cycle + 1):
        streak, previous = 0, -1
        for index in repeated:
            if index < period or originals[index] != originals[index - period]:
                continue
            streak = streak + 1 if previous == index - 1 else 1
            previous = index
            rounds = streak // period + 1
            if rounds < needed or (best and rounds <= best[0]):
                continue
            cycle = range(index - period + 1, index + 1)
            if any(latest[calls[at].key] != originals[at] for at in cycle):
                continue  # polling that got its answer in the end
            calls_after = len(calls) - 1 - index
            is_polling = all(is_polling_tool(calls[at].step.name) for at in cycle)
            if (is_polling and calls_after) or (calls_after > _CALLS_TO_ESCAPE and rounds < needed + 2):
                continue
            best = rounds, period, index - streak + 1 - period, index
    if best is None:
        return None
    rounds, period, start, end = best
    first, again = calls[start], calls[start + period]
    tool_names = " → ".join(call.step.name for call in calls[start : start + period])
    evidence = (
        f"{tool_names} ran {rounds} times in a row with the same arguments and results, in steps "
        f"{first.step.step} to {calls[end].step.step}: "
        f"{quote(first.step.input, 80)} gave {quote(first.result)}."
    )
    confidence = 0.9 if rounds > needed else 0.8
    return _Loop(Finding(Label.SPIN, again.step.step, confidence, evidence, _ACTION), calls[end])


def _repeated_edit(facts: RunFacts, calls: list[CallFacts], originals: list[int]) -> _Loop | None:
    """Find the same long edit made several times, even with other calls in between."""
    same: dict[int, list[CallFacts]] = defaultdict(list)
    for index, original in enumerate(originals):
        if original != index and is_edit_tool(calls[index].step.name):
            same[original].append(calls[index])
    for original, again in same.items():
        first = calls[original]
        if len(again) + 1 >= facts.thresholds.spin_repeats and len(str(first.step.input)) >= _LONG_WRITE:
            evidence = (
                f"{first.step.name} wrote the same content {len(again) + 1} times, "
                f"in steps {first.step.step} "
                f"to {again[-1].step.step}, always with the result {quote(first.result)}."
            )
            return _Loop(Finding(Label.SPIN, again[0].step.step, 0.65, evidence, _ACTION), again[-1])
    return None


def _churn(calls: list[CallFacts], originals: list[int]) -> _Loop | None:
    """Find many repeats of earlier calls in no fixed order.

    A new edit resets what counts as earlier, since it is a good reason to look again.
    """
    repeats: deque[int] = deque()
    seen: set[int] = set()
    for index, (call, original) in enumerate(zip(calls, originals, strict=True)):
        if call.files and original == index:
            seen.clear()
        if original in seen and not is_polling_tool(call.step.name):
            repeats.append(index)
            while repeats[0] <= index - _CHURN_WINDOW:
                repeats.popleft()
            if len(repeats) >= _CHURN_REPEATS and len({originals[at] for at in repeats}) >= _CHURN_DISTINCT:
                first = calls[repeats[0]]
                evidence = (
                    f"{len(repeats)} calls in steps {first.step.step} to "
                    f"{call.step.step} repeat an earlier call "
                    f"and get its result again, such as {first.step.name} with {quote(first.step.input)}."
                )
                return _Loop(Finding(Label.SPIN, first.step.step, 0.6, evidence, _ACTION), call)
        seen.add(original)
    return None
