"""Detects that the conversation outgrew the model's context window."""

import re
from collections.abc import Iterator

from ...model.diagnosis import Finding
from ...model.kinds import Kind
from ..names import Label
from ..run_facts import RunFacts
from ..text import quote

_ACTION = "Shorten large tool results, or split the task so that each part starts with a fresh context."
_TOO_LONG = re.compile(
    r"(?i)context[ _]?(?:length|window|limit|size)[ _]?(?:exceeded|is full)|maximum context length"
    r"|(?:prompt|input) is too long|exceeds? (?:the )?(?:model's |available |maximum )?context"
    r"|input token count.{0,40}exceeds|too many input tokens|ran out of room in the model's context"
)


def detect(facts: RunFacts) -> Iterator[Finding]:
    run, limits = facts.run, facts.thresholds
    compactions, first_full, refused = [], None, None
    compaction, model = Kind.COMPACTION, Kind.MODEL  # looking up an enum member is slow in this loop
    for step in run.steps:
        if step.kind == compaction:
            compactions.append(step.step)
        elif step.kind == model:
            if step.error and _TOO_LONG.search(error := f"{step.error.type}: {step.error.message}"[:2000]):
                refused = step.step, error
            if first_full is None and (step.context_fill or 0) > limits.context_fill:
                first_full = step
    if (
        not refused
        and run.error
        and _TOO_LONG.search(error := f"{run.error.type}: {run.error.message}"[:2000])
    ):
        yield _finding(run.error.step or facts.last_step_number, 0.95, f"The run ended with {quote(error)}.")
    if refused:
        recovered = facts.models and facts.models[-1].step > refused[0] and not facts.models[-1].error
        yield _finding(
            refused[0], 0.6 if recovered else 0.95, f"The provider refused it: {quote(refused[1])}."
        )
    if (count := max(len(compactions), run.compactions)) > limits.compactions:
        number = compactions[limits.compactions] if len(compactions) == count else facts.last_step_number
        evidence = f"The conversation was compacted {count} times, more than {limits.compactions}."
        yield _finding(number, 0.7, evidence)
    if first_full:
        share = f"{first_full.context_fill:.0%}"
        evidence = f"The input filled {share} of the context window of {quote(first_full.name)}."
        yield _finding(first_full.step, 0.6, evidence)


def _finding(step: int | None, confidence: float, evidence: str) -> Finding:
    return Finding(Label.CONTEXT_OVERFLOW, step, confidence, evidence, _ACTION)
