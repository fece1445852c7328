"""Detects that an exception ended the run."""

from collections.abc import Iterator

from ...model.diagnosis import Finding
from ..names import Label
from ..run_facts import RunFacts
from ..text import quote


def detect(facts: RunFacts) -> Iterator[Finding]:
    if error := facts.crash:
        evidence = f"The run ended with {quote(f'{error.type}: {error.message}')}."
        action = "Replay the run to see the exception under a debugger, and verify the fix against it."
        yield Finding(Label.CRASH, error.step or facts.last_step_number, 0.7, evidence, action)
