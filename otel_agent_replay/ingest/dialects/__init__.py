"""Parses the spans of third-party tracing. Each dialect of attributes has a module of its own."""

from typing import Any

from ... import config
from ...model.span import Span, SpanKind
from ...providers.loose_json import as_object, as_text
from ...wire import attributes as names
from . import genai, genai_logs, indexed, openinference, vercel
from .parsed_span import ContentLoss, ParseCache, ParsedSpan, SpanCategory, failure_of, first_text, maybe_json

# Values that people commonly set as the limit on an attribute's length.
_COMMON_LENGTH_LIMITS = frozenset(
    [2**power - less for power in range(7, 21) for less in (0, 1)]
    + [digit * 10**power for digit in (1, 2, 4, 5, 8) for power in range(2, 7)]
    + [250, 2500, 12_000]
)


def parse_spans(trace: list[Span]) -> list[ParsedSpan]:
    """Parse the spans of one trace, in start order. A span that cannot be read does not affect the others."""
    logs: dict[str | None, list[Span]] = {}
    for span in trace:
        if span.kind == SpanKind.LOG:
            logs.setdefault(span.parent_id, []).append(span)
    parsed_spans, cache = [], ParseCache()
    for span in sorted(trace, key=lambda span: (span.start_ns, span.span_id)):
        if span.kind == SpanKind.LOG or not span.attributes:
            continue
        try:
            parsed = _read(span, logs.get(span.span_id, []), cache)
        except Exception:
            if config.strict():
                raise
            parsed = ParsedSpan(SpanCategory.MODEL, span, "unknown", losses={ContentLoss.UNREADABLE})
        if parsed:
            parsed.error = failure_of(span)
            if parsed.kind == SpanCategory.MODEL:
                _detect_losses(parsed)
            elif parsed.kind == SpanCategory.TOOL:
                _unwrap_tool_call(parsed)
            parsed_spans.append(parsed)
    return parsed_spans


def _read(span: Span, logs: list[Span], cache: ParseCache) -> ParsedSpan | None:
    """Detect a span's dialect and parse it. Return None for a span that is not about an agent."""
    attributes = span.attributes
    genai_kind = genai.KINDS.get(as_text(attributes.get("gen_ai.operation.name")))
    kind = openinference.KINDS.get(as_text(attributes.get("openinference.span.kind")).upper())
    if kind == SpanCategory.TOOL and span.name.startswith("handoff") and "tool.name" not in attributes:
        return None  # the step for a hand-off is the model's own tool call, not this span
    if kind and not (kind == SpanCategory.MODEL and "gen_ai.input.messages" in attributes):
        return openinference.read(kind, span, cache)
    if (operation := as_text(attributes.get("ai.operationId"))) and not genai_kind:
        return vercel.read(vercel.kind_of(operation), span, cache)
    indexed_kind = indexed.KINDS.get(as_text(attributes.get("llm.request.type")))
    kind = (
        kind
        or genai_kind
        or indexed_kind
        or indexed.ENTITIES.get(as_text(attributes.get("traceloop.span.kind")))
    )
    if kind is None and "gen_ai.request.model" in attributes and "gen_ai.operation.name" not in attributes:
        has_call_data = any(name.startswith(("gen_ai.usage.", "gen_ai.prompt.")) for name in attributes)
        kind = SpanCategory.MODEL if has_call_data else None
    if kind is None:
        # If the SDK dropped a model call's oldest attributes, only its answer may be left to identify it.
        is_call = span.dropped_attributes and "gen_ai.completion.0.role" in attributes
        return indexed.read(SpanCategory.MODEL, span, cache) if is_call else None
    if kind != SpanCategory.MODEL:
        return genai.read(kind, span, attributes, cache) if genai_kind else indexed.read(kind, span, cache)
    if "gen_ai.input.messages" in attributes:
        return genai.read(kind, span, attributes, cache)
    events = _events(span, logs)
    for name, _, details in events:
        if name == genai.DETAILS_EVENT:
            return genai.read(kind, span, details | attributes, cache)
    if any(name in genai_logs.ROLES or name == genai_logs.CHOICE for name, _, _ in events):
        return genai_logs.read(span, [(name, body) for name, body, _ in events], cache)
    if indexed_kind or any(name.startswith(("gen_ai.prompt.", "gen_ai.completion.")) for name in attributes):
        return indexed.read(kind, span, cache)
    return genai.read(kind, span, attributes, cache)


def _events(span: Span, logs: list[Span]) -> list[tuple[str, Any, dict[str, Any]]]:
    """Return the name, body and attributes of each log record of a span, or else of each of its events."""
    logs = sorted(
        logs,
        key=lambda log: (log.start_ns, str(log.attributes.get(names.LOG_POSITION)).zfill(9), log.span_id),
    )
    from_logs = [(log.name, log.attributes.get(names.LOG_BODY), log.attributes) for log in logs]
    return from_logs or [
        (event.name, event.attributes.get("gen_ai.event.content", event.attributes), event.attributes)
        for event in span.events
    ]


def _detect_losses(parsed: ParsedSpan) -> None:
    """Add to `parsed.losses` whatever content a model call turns out to lack."""
    answered = parsed.output is not None or parsed.error is not None
    if (
        parsed.is_wire
        and parsed.input is not None
        and answered
        and ContentLoss.TRUNCATED not in parsed.losses
    ):
        return
    if parsed.dialect in (indexed.NAME, openinference.NAME) and not parsed.losses:
        # Unlike JSON, truncated plain text can be recognised only by its length.
        texts = [value for value in parsed.span.attributes.values() if isinstance(value, str)]
        longest = max(texts, key=len, default="")
        if len(longest) in _COMMON_LENGTH_LIMITS and not longest.endswith(("}", "]")):
            parsed.losses.add(ContentLoss.TRUNCATED)
    if parsed.missing or ((parsed.input is None or not answered) and parsed.span.dropped_attributes):
        parsed.losses.add(ContentLoss.DROPPED)
    elif (parsed.input is None or not answered) and not parsed.losses:
        parsed.losses.add(ContentLoss.NOT_CAPTURED)


def _unwrap_tool_call(parsed: ParsedSpan) -> None:
    """Take a tool's arguments and result out of the wrapper that a framework or instrumentor added.

    Arguments that cannot be found become None, so that those in the model's request are used instead.
    """
    arguments = as_object(parsed.input)
    if "input_str" in arguments and "metadata" in arguments:  # LangChain's callback
        parsed.call_id = parsed.call_id or first_text(as_object(arguments["metadata"]), "lc_tool_call_id")
        parsed.input = arguments.get("inputs")
        parsed.output = as_object(parsed.output).get("output", parsed.output)
    elif isinstance(arguments.get("args"), list) and isinstance(arguments.get("kwargs"), dict):
        parsed.input = None if arguments["args"] else arguments["kwargs"]
    wrapped = as_object(parsed.output)
    message = as_object(wrapped.get("data") or wrapped.get("kwargs")) or wrapped
    # LangChain wraps a result in a ToolMessage.
    if message.get("type", wrapped.get("type")) == "tool" and "tool_call_id" in message:
        parsed.output = maybe_json(message.get("content"))
        parsed.call_id = parsed.call_id or first_text(message, "tool_call_id")
