"""Removes typed passwords from a stored run that still has them, and keeps the run replayable."""

from dataclasses import replace
from typing import Any

from ..model.span import Attributes, Span
from ..redact import Redactor, highest_placeholder
from ..redact.assignments import Language
from ..redact.findings import PAIR
from ..redact.pairs import SecretField
from ..store.segments.derive import run_of
from ..wire import attributes as names
from ..wire.effects import json_attribute, outcome_from_json, outcome_to_json
from ..wire.lossless_json import dumps
from .qa.playwright_actions import actions_of, passwords


def without_typed_passwords(traces: dict[str, list[Span]]) -> dict[str, list[Span]]:
    """Return the traces with a placeholder wherever a password that a browser tool typed appears."""
    runs = filter(None, (run_of(spans, live=False) for spans in traces.values()))
    if not (typed := [each for run in runs for each in passwords(actions_of(run))]):
        return traces
    values = (value for spans in traces.values() for span in spans for value in span.attributes.values())
    redactor = Redactor((), max(highest_placeholder(str(value)) for value in values) + 1)
    for each in typed:
        redactor.member(SecretField("password", PAIR), each)
    return {key: [_redacted(redactor, span) for span in spans] for key, spans in traces.items()}


def _redacted(redactor: Redactor, span: Span) -> Span:
    def attributes(given: Attributes) -> Attributes:
        return {name: _attribute(redactor, span, name, value) for name, value in given.items()}

    clean = replace(
        span,
        name=redactor.text(span.name),
        status_message=redactor.text(span.status_message),
        attributes=attributes(span.attributes),
        events=[replace(event, attributes=attributes(event.attributes)) for event in span.events],
    )
    if clean != span:
        clean.attributes[names.REDACTED] = sorted({*span.attributes.get(names.REDACTED, ()), PAIR})
    return clean


def _attribute(redactor: Redactor, span: Span, name: str, value: Any) -> Any:
    if name == names.SOURCE:
        source = json_attribute(span, name)
        language: Language = "python" if source["path"].endswith(".py") else "javascript"
        return dumps(source | {"text": redactor.source(source["text"], language)})
    if name == names.OUTCOME and "sizes" in (stored := json_attribute(span, name)):
        # The sizes of a body's chunks change with its content.
        outcome = outcome_from_json(stored)
        outcome.value, outcome.chunks = redactor.value(outcome.value), redactor.chunks(outcome.chunks)
        return dumps(
            stored
            | outcome_to_json(outcome)
            | redactor.value({"error": outcome.error} if outcome.error else {})
        )
    return redactor.value(value)
