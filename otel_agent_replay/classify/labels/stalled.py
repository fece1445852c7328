"""Detects that the agent kept asking the user for the same thing, and the conversation ended without it."""

import re
from collections import defaultdict
from collections.abc import Iterator

from ...model.diagnosis import Finding
from ...model.run import Status
from ..calls import is_write_tool
from ..names import Label
from ..run_facts import RunFacts
from ..text import head_and_tail, message_text, quote_sentence

_REQUEST = re.compile(
    r"(?i)\b(?:(?:i|we)(?:['’]ll| will| still| do)? (?:need|require)(?! to\b)"
    r"|(?:please|could you|can you) (?:provide|share|send|enter|give me|tell me))\b([^.?!\n]{1,160})"
)
_REQUESTED_THING = re.compile(
    r"(?i)(?:\b(?:the|your|and)|,) (?!the |your |and |following )(\w{2,30} \w{2,30})"
)
_RECENT_ANSWERS = 12


def detect(facts: RunFacts) -> Iterator[Finding]:
    needed = facts.thresholds.stalled_requests
    if len(facts.turns) < needed or facts.run.status == Status.RUNNING:
        return
    # Find the last call that made progress. A final call such as a hand-over does not count.
    progress = (
        call.step
        for call in reversed(facts.calls)
        if call.succeeded and (call.step is not facts.last or is_write_tool(call.step.name))
    )
    last_progress = next((step.step for step in progress), 0)
    asked: dict[str, dict[int, re.Match[str]]] = defaultdict(dict)
    for step in facts.models[-_RECENT_ANSWERS:]:
        for request in (
            _REQUEST.finditer(head_and_tail(message_text(step.output))) if step.step > last_progress else ()
        ):
            for thing in _REQUESTED_THING.findall(request[1]):
                asked[thing.lower().removesuffix("s")].setdefault(step.step, request)
    for requests in asked.values():
        if len(requests) >= needed:
            first, second, *_ = requests
            evidence = (
                f"The agent asked for the same thing in {len(requests)} answers from step {first} on, "
                f"and got no further: {quote_sentence(requests[second])}."
            )
            action = "Give the agent another way to find that, or have it hand over when the user cannot say."
            yield Finding(Label.STALLED, second, 0.55, evidence, action)
            return
