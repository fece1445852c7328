"""An exception ended the run."""

from collections.abc import Iterator

from ...model.diagnosis import Finding
from ..run_facts import RunFacts
from ..text import quote


def detect(case: RunFacts) -> Iterator[Finding]:
    if error := case.crash:
        evidence = f"The run ended with {quote(f'{error.type}: {error.message}')}."
        action = "Replay the run to see the exception under a debugger, and verify the fix against it."
        yield Finding("crash", error.step or case.last_number, 0.7, evidence, action)
