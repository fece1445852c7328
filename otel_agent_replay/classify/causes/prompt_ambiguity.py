"""The request could be read in more than one way, and someone in the run says so."""

import re
from collections.abc import Iterator

from ...model.diagnosis import Finding
from ..run_facts import RunFacts
from ..symptom import Symptom
from ..text import around, ends, said

_ACTION = "State the missing detail in the prompt, or tell the agent to ask before it acts."
_CORRECTION = re.compile(
    r"(?i)\bnot what i (?:meant|asked|wanted)|\bno[,.!]? i meant\b|\byou misunderstood\b"
)
_DOUBT = re.compile(
    r"(?i)\b(?:request|task|question|instructions?|prompt|requirements?) (?:is|are|was|seems?) "
    r"(?:\w{1,12} ){0,2}(?:ambiguous|unclear|vague|contradictory)|\b(?:unclear|not (?:sure"
    r"|clear)) (?:what|which|whether) "
    r"[^.\n]{0,40}\byou\b|\bassum(?:e|ing) (?:that )?you (?:mean|want)|\byou did(?:n['’]t| not) (?:say"
    r"|specify)"
)
_QUESTION = re.compile(r"(?i)\b(?:(?:could|can) you|please) (?:please )?clarify|\b(?:do|did) you mean\b")
_RECENT = 20


def detect(case: RunFacts, symptom: Symptom) -> Iterator[Finding]:
    for turn in case.turns[1:][-_RECENT:]:
        if found := _CORRECTION.search(ends(turn.text)):
            step = turn.after or turn.step
            yield Finding("prompt_ambiguity", step.step, 0.6, f"The user said {around(found)}.", _ACTION)
    if case.answer and (found := _QUESTION.search(ends(case.answer))):
        evidence = f"The run ends on a question that nobody answered: {around(found)}."
        yield Finding("prompt_ambiguity", case.models[-1].step, 0.6, evidence, _ACTION)
    # A doubt that a person then answered was settled.
    since = case.turns[-1].step.step if case.turns else 0
    for step in [step for step in case.models if step.step >= since][:_RECENT]:
        if found := _DOUBT.search(ends(said(step.output))):
            yield Finding("prompt_ambiguity", step.step, 0.58, f"The model said {around(found)}.", _ACTION)
