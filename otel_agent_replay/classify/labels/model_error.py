"""Detects that the last model call failed, or that its answer was withheld."""

from collections.abc import Iterator

from ...model.diagnosis import Finding
from ...model.kinds import Kind
from ...model.message import FinishReason
from ...model.run import LogEnding, Status
from ..names import Label
from ..run_facts import RunFacts
from ..text import quote

_INTERRUPTIONS = ("CancelledError", "KeyboardInterrupt", "GeneratorExit")


def detect(facts: RunFacts) -> Iterator[Finding]:
    last = facts.last
    if last is None or last.kind != Kind.MODEL or facts.run.status == Status.RUNNING:
        return
    if last.error and last.error.type not in _INTERRUPTIONS and facts.run.ending != LogEnding.USER_CANCELLED:
        evidence = f"The call of {last.name} failed with {quote(f'{last.error.type}: {last.error.message}')}."
        action = "Check the key, the quota and the request. Retry or fall back if the provider was at fault."
        yield Finding(Label.MODEL_ERROR, last.step, 0.85, evidence, action)
    elif last.finish_reason == FinishReason.CONTENT_FILTER:
        evidence = 'The last answer was withheld: its finish reason is "content_filter".'
        action = "Find what in the request set off the filter, and handle a withheld answer."
        yield Finding(Label.MODEL_ERROR, last.step, 0.8, evidence, action)
