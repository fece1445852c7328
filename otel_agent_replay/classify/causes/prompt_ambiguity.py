"""Detects that the user or the model says that the request can be read in more than one way."""

import re
from collections.abc import Iterator

from ...model.diagnosis import Finding
from ..names import RootCause
from ..run_facts import RunFacts
from ..symptom import Symptom
from ..text import head_and_tail, message_text, quote_sentence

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
_MAX_EXAMINED = 20  # turns, and model calls


def detect(facts: RunFacts, symptom: Symptom) -> Iterator[Finding]:
    for turn in facts.turns[1:][-_MAX_EXAMINED:]:
        if found := _CORRECTION.search(head_and_tail(turn.text)):
            step = turn.previous_answer or turn.step
            yield Finding(
                RootCause.PROMPT_AMBIGUITY, step.step, 0.6, f"The user said {quote_sentence(found)}.", _ACTION
            )
    if facts.answer and (found := _QUESTION.search(head_and_tail(facts.answer))):
        evidence = f"The run ends on a question that nobody answered: {quote_sentence(found)}."
        yield Finding(RootCause.PROMPT_AMBIGUITY, facts.models[-1].step, 0.6, evidence, _ACTION)
    # Look only after the user's last turn, since an earlier doubt has been answered.
    since = facts.turns[-1].step.step if facts.turns else 0
    for step in [step for step in facts.models if step.step >= since][:_MAX_EXAMINED]:
        if found := _DOUBT.search(head_and_tail(message_text(step.output))):
            yield Finding(
                RootCause.PROMPT_AMBIGUITY,
                step.step,
                0.58,
                f"The model said {quote_sentence(found)}.",
                _ACTION,
            )
