"""The agent kept asking for the same thing, and the conversation ended without it."""

import re
from collections import defaultdict
from collections.abc import Iterator

from ...model.diagnosis import Finding
from ..calls import acts
from ..run_facts import RunFacts
from ..text import around, ends, said

_REQUEST = re.compile(
    r"(?i)\b(?:(?:i|we)(?:['’]ll| will| still| do)? (?:need|require)(?! to\b)"
    r"|(?:please|could you|can you) (?:provide|share|send|enter|give me|tell me))\b([^.?!\n]{1,160})"
)
_THING = re.compile(r"(?i)(?:\b(?:the|your|and)|,) (?!the |your |and |following )(\w{2,30} \w{2,30})")
_RECENT = 12


def detect(case: RunFacts) -> Iterator[Finding]:
    needed = case.thresholds.stalled_requests
    if len(case.turns) < needed or case.run.status == "running":
        return
    # A call on which the run ends, such as a hand-over, is not the work going on.
    worked = (
        call.step
        for call in reversed(case.calls)
        if call.succeeded and (call.step is not case.last or acts(call.step.name))
    )
    since = next((step.step for step in worked), 0)
    asked: dict[str, dict[int, re.Match[str]]] = defaultdict(dict)
    for step in case.models[-_RECENT:]:
        for request in _REQUEST.finditer(ends(said(step.output))) if step.step > since else ():
            for thing in _THING.findall(request[1]):
                asked[thing.lower().removesuffix("s")].setdefault(step.step, request)
    for requests in asked.values():
        if len(requests) >= needed:
            first, second, *_ = requests
            evidence = (
                f"The agent asked for the same thing in {len(requests)} answers from step {first} on, "
                f"and got no further: {around(requests[second])}."
            )
            action = "Give the agent another way to find that, or have it hand over when the user cannot say."
            yield Finding("stalled", second, 0.55, evidence, action)
            return
