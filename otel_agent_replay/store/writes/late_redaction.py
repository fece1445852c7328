"""Removes the secrets that only a whole run gives away, and keeps the run replayable."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from ...ingest.assemble import is_own_format
from ...ingest.early_secrets import early_secrets, secrets_in_last_call
from ...model.run import Run
from ...model.span import Attributes, Span
from ...redact import Redactor, highest_placeholder
from ...redact.assignments import Language
from ...redact.findings import NUMBER, PAIR
from ...redact.pairs import SecretField
from ...wire import attributes as names
from ...wire.effects import json_attribute, outcome_from_json, outcome_to_json, rules_applied
from ...wire.lossless_json import dumps
from ...wire.manifests import SpoolPosition, arrival, manifest, was_shipped
from ..segments.derive import run_of


def without_early_secrets(spans: list[Span]) -> list[Span]:
    """Return a recording that has ended without the secrets that it stored before it knew them."""
    if not (is_own_format(spans) and rules_applied(spans)):
        return spans
    arrived = arrival(spans)  # the manifests of a trace that is still arriving could not be made again
    run = run_of(spans, live=False) if arrived.is_intact and arrived.finished else None
    return without_secrets({run.trace_id: spans}, {run.trace_id: run})[run.trace_id] if run else spans


def without_secrets(
    traces: dict[str, list[Span]], runs: dict[str, Run], typed: Sequence[str] = ()
) -> dict[str, list[Span]]:
    """Return the traces without their early secrets and the `typed` ones. `runs` has the same keys."""
    early: dict[str, str] = {}
    for key, run in runs.items():
        early |= early_secrets(run) | secrets_in_last_call(traces[key])
    if not (typed or early):
        return traces
    values = (value for spans in traces.values() for span in spans for value in span.attributes.values())
    unused = count(max(highest_placeholder(str(value)) for value in values) + 1)
    # A replay lets no two placeholders stand for one value, so a secret keeps the number that it has.
    redactor = Redactor.with_numbering(
        (), lambda secret: highest_placeholder(early.get(secret, "")) or next(unused)
    )
    for secret in *early, *typed:
        redactor.member(SecretField("password", NUMBER if early.get(secret, "").isdigit() else PAIR), secret)
    return {key: _redacted_trace(redactor, spans) for key, spans in traces.items()}


def _redacted_trace(redactor: Redactor, spans: list[Span]) -> list[Span]:
    """Redact a trace. One that was shipped intact gets new manifests, or it would count as damaged."""
    manifests = [span for span in spans if names.MANIFEST in span.attributes]
    content = [span for span in spans if names.MANIFEST not in span.attributes]
    if (clean := [_redacted(redactor, span) for span in content]) == content:
        return spans
    if (arrived := arrival(spans)).is_intact and manifests:
        shipped, like = [span for span in clean if was_shipped([span])], manifests[0]
        like = replace(like, span_id=like.parent_id or like.span_id)
        manifests = [
            manifest(
                shipped,
                SpoolPosition(file, 0),
                stop,
                last=arrived.finished,
                host=arrived.host,
                like=like,
                remade=True,
            )
            for file, stop in arrived.reached.items()
        ]
    return clean + manifests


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
