"""Reads the spans of other people's tracing, one dialect a file."""

from typing import Any

from ... import config
from ...model.span import LOG, Span
from ...providers.loose_json import as_text
from ...wire import attributes as names
from . import envelopes, genai, genai_logs, indexed, openinference, vercel
from .parsed_span import CUT, DROPPED, OFF, UNREADABLE, ParseCache, ParsedSpan, failure_of

# Lengths at which people have attribute values cut.
_LIMITS = frozenset(
    [2**power - less for power in range(7, 21) for less in (0, 1)]
    + [digit * 10**power for digit in (1, 2, 4, 5, 8) for power in range(2, 7)]
    + [250, 2500, 12_000]
)


def sightings(trace: list[Span]) -> list[ParsedSpan]:
    """What the spans of one trace say, in start order. A span that cannot be read spoils only itself."""
    logs: dict[str | None, list[Span]] = {}
    for span in trace:
        if span.kind == LOG:
            logs.setdefault(span.parent_id, []).append(span)
    found, memory = [], ParseCache()
    for span in sorted(trace, key=lambda span: (span.start_ns, span.span_id)):
        if span.kind == LOG or not span.attributes:
            continue
        try:
            seen = _read(span, logs.get(span.span_id, []), memory)
        except Exception:
            if config.strict():
                raise
            seen = ParsedSpan("model", span, "unknown", losses={UNREADABLE})
        if seen:
            seen.error = failure_of(span)
            if seen.kind == "model":
                _weigh(seen)
            elif seen.kind == "tool":
                envelopes.unwrap(seen)
            found.append(seen)
    return found


def _read(span: Span, logs: list[Span], memory: ParseCache) -> ParsedSpan | None:
    attributes = span.attributes
    standard = genai.KINDS.get(as_text(attributes.get("gen_ai.operation.name")))
    kind = openinference.KINDS.get(as_text(attributes.get("openinference.span.kind")).upper())
    if kind == "tool" and span.name.startswith("handoff") and "tool.name" not in attributes:
        return None  # the model's own call of the hand-off is the step
    if kind and not (kind == "model" and "gen_ai.input.messages" in attributes):
        return openinference.read(kind, span, memory)
    if (operation := as_text(attributes.get("ai.operationId"))) and not standard:
        return vercel.read(vercel.kind_of(operation), span, memory)
    older = indexed.KINDS.get(as_text(attributes.get("llm.request.type")))
    kind = kind or standard or older or indexed.ENTITIES.get(as_text(attributes.get("traceloop.span.kind")))
    if kind is None and "gen_ai.request.model" in attributes and "gen_ai.operation.name" not in attributes:
        kind = (
            "model"
            if any(name.startswith(("gen_ai.usage.", "gen_ai.prompt.")) for name in attributes)
            else None
        )
    if kind is None:
        # Of a call whose oldest attributes were dropped, only its answer may be left to know it by.
        is_call = span.dropped_attributes and "gen_ai.completion.0.role" in attributes
        return indexed.read("model", span, memory) if is_call else None
    if kind != "model":
        return genai.read(kind, span, attributes, memory) if standard else indexed.read(kind, span, memory)
    if "gen_ai.input.messages" in attributes:
        return genai.read(kind, span, attributes, memory)
    events = _events(span, logs)
    for name, _, details in events:
        if name == genai.DETAILS_EVENT:
            return genai.read(kind, span, details | attributes, memory)
    if any(name in genai_logs.ROLES or name == genai_logs.CHOICE for name, _, _ in events):
        return genai_logs.read(span, [(name, body) for name, body, _ in events], memory)
    if older or any(name.startswith(("gen_ai.prompt.", "gen_ai.completion.")) for name in attributes):
        return indexed.read(kind, span, memory)
    return genai.read(kind, span, attributes, memory)


def _events(span: Span, logs: list[Span]) -> list[tuple[str, Any, dict[str, Any]]]:
    """Name, body and attributes."""
    logs = sorted(
        logs,
        key=lambda log: (log.start_ns, str(log.attributes.get(names.LOG_POSITION)).zfill(9), log.span_id),
    )
    found = [(log.name, log.attributes.get(names.LOG_BODY), log.attributes) for log in logs]
    return found or [
        (event.name, event.attributes.get("gen_ai.event.content", event.attributes), event.attributes)
        for event in span.events
    ]


def _weigh(seen: ParsedSpan) -> None:
    """Settle what a model call has lost, from all that could be read of it."""
    answered = seen.output is not None or seen.error is not None
    if seen.is_wire and seen.input is not None and answered and CUT not in seen.losses:
        return
    if seen.dialect in (indexed.NAME, openinference.NAME) and not seen.losses:
        # Plain text shows no sign of a cut but its length.
        texts = [value for value in seen.span.attributes.values() if isinstance(value, str)]
        longest = max(texts, key=len, default="")
        if len(longest) in _LIMITS and not longest.endswith(("}", "]")):
            seen.losses.add(CUT)
    if seen.missing or ((seen.input is None or not answered) and seen.span.dropped_attributes):
        seen.losses.add(DROPPED)
    elif (seen.input is None or not answered) and not seen.losses:
        seen.losses.add(OFF)
