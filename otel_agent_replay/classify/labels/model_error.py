"""The last model call failed, or its answer was withheld."""

from collections.abc import Iterator

from ...model.diagnosis import Finding
from ..run_facts import RunFacts
from ..text import quote

_STOPPED = ("CancelledError", "KeyboardInterrupt", "GeneratorExit")


def detect(case: RunFacts) -> Iterator[Finding]:
    last = case.last
    if last is None or last.kind != "model" or case.run.status == "running":
        return
    if last.error and last.error.type not in _STOPPED and case.run.ending != "user_cancelled":
        evidence = f"The call of {last.name} failed with {quote(f'{last.error.type}: {last.error.message}')}."
        action = "Check the key, the quota and the request. Retry or fall back if the provider was at fault."
        yield Finding("model_error", last.step, 0.85, evidence, action)
    elif last.finish_reason == "content_filter":
        evidence = 'The last answer was withheld: its finish reason is "content_filter".'
        action = "Find what in the request set off the filter, and handle a withheld answer."
        yield Finding("model_error", last.step, 0.8, evidence, action)
