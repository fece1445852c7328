"""The same calls again and again, with nothing changing."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator

from ...model.diagnosis import Finding
from ...model.run import is_logged
from ..calls import CallFacts, edits, waits
from ..run_facts import RunFacts
from ..text import quote, said

_ACTION = "Stop the loop when a call repeats with the same result, and tell the model what it has tried."
_WINDOW, _STALE, _DISTINCT = 30, 8, 4
_LONG_WRITE = 200
_CALLS_TO_ESCAPE = 10


def detect(case: RunFacts) -> Iterator[Finding]:
    if case.run.ending in ("spin_detected", "stall_detected"):
        yield Finding("spin", case.last_number, 0.8, f"The log ends with {quote(case.run.ending)}.", _ACTION)
    yield from _same_exchange(case)
    if len({call.key for call in case.calls}) == len(case.calls):
        return
    # A person who asks again, or another sub-agent, starts afresh.
    stretches: dict[tuple[int | None, int], list[CallFacts]] = defaultdict(list)
    for call in case.calls:
        if call.step.input is not None and (call.step.output is not None or call.error):
            stretches[call.lane, call.turn].append(call)
    passed = case.checks[-1].step.step if case.ended_well and case.checks else 0
    for calls in stretches.values():
        if len(calls) >= case.thresholds.spin_repeats:
            marks = _marks(calls)
            found = _cycle(case, calls, marks) or _rewrite(case, calls, marks) or _churn(calls, marks)
            if found and not (found[1].step.step < passed or (case.ended_well and not case.checks)):
                yield found[0]


def _same_exchange(case: RunFacts) -> Iterator[Finding]:
    """An agent without tool calls, whose conversation ends on the same words going to and fro."""
    turns = case.turns[-case.thresholds.spin_repeats :]
    if len(turns) < case.thresholds.spin_repeats or turns[-1].step is not case.last:
        return
    if case.calls and case.calls[-1].step.step > turns[0].step.step:
        return
    # Samples of one request are alike too, but do not build on each other.
    grows = is_logged(case.run) or len(turns[-1].step.input) > len(turns[0].step.input)
    if grows and len({(turn.text, said(turn.step.output)) for turn in turns}) == 1:
        evidence = (
            f"The last {len(turns)} answers to {quote(turns[0].text, 80)} "
            f"were all {quote(said(turns[0].step.output))}."
        )
        yield Finding("spin", turns[1].step.step, 0.7, evidence, _ACTION)


def _marks(calls: list[CallFacts]) -> list[int]:
    """A number for each call that is equal where both the call and its result are."""
    counts = Counter(call.key for call in calls)
    known: dict[Hashable, int] = {}
    return [
        known.setdefault((call.key, call.result), index) if counts[call.key] > 1 else index
        for index, call in enumerate(calls)
    ]


def _cycle(case: RunFacts, calls: list[CallFacts], marks: list[int]) -> tuple[Finding, CallFacts] | None:
    needed = case.thresholds.spin_repeats
    repeated = [index for index, mark in enumerate(marks) if mark != index]
    latest = {call.key: mark for call, mark in zip(calls, marks, strict=True)} if repeated else {}
    best = None
    for period in range(1, case.thresholds.spin_cycle + 1):
        streak, previous = 0, -1
        for index in repeated:
            if index < period or marks[index] != marks[index - period]:
                continue
            streak, previous = streak + 1 if previous == index - 1 else 1, index
            rounds = streak // period + 1
            if rounds < needed or (best and rounds <= best[0]):
                continue
            cycle = range(index - period + 1, index + 1)
            if any(latest[calls[at].key] != marks[at] for at in cycle):
                continue  # polling that got its answer in the end
            left = len(calls) - 1 - index
            patient = all(waits(calls[at].step.name) for at in cycle)
            if (patient and left) or (left > _CALLS_TO_ESCAPE and rounds < needed + 2):
                continue
            best = rounds, period, index - streak + 1 - period, index
    if best is None:
        return None
    rounds, period, start, end = best
    first, again = calls[start], calls[start + period]
    what = " → ".join(call.step.name for call in calls[start : start + period])
    evidence = (
        f"{what} ran {rounds} times in a row with the same arguments and results, in steps "
        f"{first.step.step} to {calls[end].step.step}: "
        f"{quote(first.step.input, 80)} gave {quote(first.result)}."
    )
    return Finding("spin", again.step.step, 0.9 if rounds > needed else 0.8, evidence, _ACTION), calls[end]


def _rewrite(case: RunFacts, calls: list[CallFacts], marks: list[int]) -> tuple[Finding, CallFacts] | None:
    """The same piece of work handed in again, with other calls between."""
    same: dict[int, list[CallFacts]] = defaultdict(list)
    for index, mark in enumerate(marks):
        if mark != index and edits(calls[index].step.name):
            same[mark].append(calls[index])
    for mark, again in same.items():
        first = calls[mark]
        if len(again) + 1 >= case.thresholds.spin_repeats and len(str(first.step.input)) >= _LONG_WRITE:
            evidence = (
                f"{first.step.name} wrote the same content {len(again) + 1} times, "
                f"in steps {first.step.step} "
                f"to {again[-1].step.step}, always with the result {quote(first.result)}."
            )
            return Finding("spin", again[0].step.step, 0.65, evidence, _ACTION), again[-1]
    return None


def _churn(calls: list[CallFacts], marks: list[int]) -> tuple[Finding, CallFacts] | None:
    """Going back over old ground in no fixed order. A new edit is a reason to look again."""
    stale: deque[int] = deque()
    seen: set[int] = set()
    for index, (call, mark) in enumerate(zip(calls, marks, strict=True)):
        if call.files and mark == index:
            seen.clear()
        if mark in seen and not waits(call.step.name):
            stale.append(index)
            while stale[0] <= index - _WINDOW:
                stale.popleft()
            if len(stale) >= _STALE and len({marks[at] for at in stale}) >= _DISTINCT:
                first = calls[stale[0]]
                evidence = (
                    f"{len(stale)} calls in steps {first.step.step} to "
                    f"{call.step.step} repeat an earlier call "
                    f"and get its result again, such as {first.step.name} with {quote(first.step.input)}."
                )
                return Finding("spin", first.step.step, 0.6, evidence, _ACTION), call
        seen.add(mark)
    return None
