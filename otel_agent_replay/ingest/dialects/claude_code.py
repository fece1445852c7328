"""Reads the spans that Claude Code writes about itself, and the content in its log events.

An event belongs to the span that was current, which is seldom the call that it is about. So events are
matched to calls across the whole trace.
"""

from bisect import bisect_left
from typing import Any

from ...model.run import Failure
from ...model.span import Attributes, Span, SpanKind
from ...providers import parts
from ...providers.anthropic_messages import AnthropicMessages
from ...providers.loose_json import as_object, as_text
from . import genai
from .parsed_span import (
    ContentLoss,
    Dialect,
    ParseCache,
    ParsedSpan,
    SpanCategory,
    failure_of,
    first_count,
    first_text,
    maybe_json,
)

NAME = "claude-code-otel"

_KINDS = {
    "claude_code.interaction": SpanCategory.AGENT,
    "claude_code.llm_request": SpanCategory.MODEL,
    "claude_code.tool": SpanCategory.TOOL,
}
_CUT_MARK = "[TRUNCATED - Content exceeds"
_REDACTED = "<REDACTED>"
_CLOCK_SLACK_NS = 2_000_000  # events are timed in whole milliseconds


class _TraceIndex:
    """The log events and inner spans of a trace, by the call that each is about."""

    def __init__(self, trace: list[Span]) -> None:
        self.executions: dict[str | None, Span] = {}  # by the id of the tool's span
        self.decisions: dict[str | None, Span] = {}  # likewise
        self.tool_results: dict[str | None, Attributes] = {}  # by call id
        self.responses: dict[str | None, Attributes] = {}  # by message id
        self.requests: dict[str | None, Attributes] = {}  # by `request_body_id`
        self._texts: dict[str | None, list[Span]] = {}  # by parent, in order of time
        self._calls: dict[str | None, list[Span]] = {}  # likewise
        for span in sorted(trace, key=lambda span: span.start_ns):
            attributes = span.attributes
            name = first_text(attributes, "event.name") if span.kind == SpanKind.LOG else span.name
            match name:
                case "claude_code.tool.execution":
                    self.executions[span.parent_id] = span
                case "claude_code.tool.blocked_on_user":
                    self.decisions[span.parent_id] = span
                case "claude_code.llm_request":
                    self._calls.setdefault(span.parent_id, []).append(span)
                case "tool_result" if key := first_text(attributes, "tool_use_id"):
                    self.tool_results[key] = attributes
                case "api_response_body" if key := first_text(attributes, "message.id"):
                    self.responses[key] = attributes
                case "api_request_body" if key := first_text(attributes, "request_body_id"):
                    self.requests[key] = attributes
                case "assistant_response":
                    self._texts.setdefault(span.parent_id, []).append(span)

    def answer_text(self, call: Span) -> str | None:
        """Return the text that was logged between the start of this call and that of the next beside it.

        The event names no call, so there is no answer for a call that overlaps its neighbour.
        """
        calls, texts = self._calls[call.parent_id], self._texts.get(call.parent_id, [])
        position = bisect_left(calls, call.start_ns, key=_start)
        following = calls[position + 1].start_ns if position + 1 < len(calls) else None
        if (position and (calls[position - 1].end_ns or 0) > call.start_ns + _CLOCK_SLACK_NS) or (
            following is not None and following + _CLOCK_SLACK_NS < (call.end_ns or 0)
        ):
            return None
        end = len(texts) if following is None else bisect_left(texts, following, key=_start)
        found = texts[bisect_left(texts, call.start_ns, key=_start) : end]
        return first_text(found[0].attributes, "response") if len(found) == 1 else None


def _start(span: Span) -> int:
    return span.start_ns


def _read(span: Span, logs: list[Span], cache: ParseCache) -> ParsedSpan | None:
    if (kind := _KINDS.get(span.name)) is None:
        return None  # a part of a tool call, or a hook
    parsed = ParsedSpan(kind, span, NAME)
    if kind == SpanCategory.MODEL:
        _read_call(parsed, cache)
    elif kind == SpanCategory.TOOL:
        _read_tool(parsed, cache.index(_TraceIndex))
    return parsed


def _read_call(parsed: ParsedSpan, cache: ParseCache) -> None:
    attributes, index = parsed.span.attributes, cache.index(_TraceIndex)
    genai.describe_call(parsed, attributes)
    # A suffix such as `[1m]` picks a context window, and is not part of the model's name.
    parsed.name = (parsed.name or as_text(attributes.get("model"))).partition("[")[0]
    parsed.cached_tokens = first_count(attributes, "cache_read_tokens")
    parsed.cache_write_tokens = first_count(attributes, "cache_creation_tokens")
    parsed.output_tokens = first_count(attributes, "output_tokens")
    if (uncached := first_count(attributes, "input_tokens")) is not None:
        parsed.input_tokens = uncached + (parsed.cached_tokens or 0) + (parsed.cache_write_tokens or 0)
    parsed.retries = max((first_count(attributes, "attempt") or 1) - 1, 0)
    parsed.error = _failure(parsed.span, "APIError")
    parsed.losses.add(ContentLoss.OTHER_PROCESS)

    protocol = AnthropicMessages()
    response = index.responses.get(parsed.response_id, {})
    request = index.requests.get(first_text(response, "request_body_id"), {})
    if body := as_object(parsed.parse(request.get("body"))):
        sent = protocol.parse_request("", body)
        parsed.settings, parsed.tools = sent.settings, cache.tools(sent.tools, lambda: sent.tools)
        parsed.input = cache.history(NAME, protocol.history(body), protocol.messages)
    if parsed.parse(text := as_text(response.get("body"))):
        parsed.output = protocol.parse_reply(text.encode(errors="replace"), "application/json").messages
    elif answer := _content(parsed, index.answer_text(parsed.span)):
        parsed.output = [parts.answer(parts.text(answer), attributes.get("stop_reason"))]
    if parsed.input is None and not parsed.error and ContentLoss.TRUNCATED not in parsed.losses:
        parsed.losses.add(ContentLoss.NOT_CAPTURED)


def _read_tool(parsed: ParsedSpan, index: _TraceIndex) -> None:
    span = parsed.span
    parsed.name = first_text(span.attributes, "tool_name", "gen_ai.tool.name") or "unknown"
    parsed.call_id = first_text(span.attributes, "gen_ai.tool.call.id", "tool_use_id")
    result = index.tool_results.get(parsed.call_id, {})
    parsed.input = maybe_json(_content(parsed, result.get("tool_input")))
    for event in span.events:
        if event.name == "tool.output":
            output = _content(parsed, event.attributes.get("output", event.attributes.get("content")))
            parsed.output, parsed.has_output = maybe_json(output), output is not None
    if execution := index.executions.get(span.span_id):
        parsed.error = _failure(execution, "ToolError")
    elif (asked := index.decisions.get(span.span_id)) and asked.attributes.get("decision") == "reject":
        parsed.error = Failure("PermissionDenied", "Permission to run the tool was refused.")


def _content(parsed: ParsedSpan, value: Any) -> Any:
    """Return logged content, or None if it was withheld. A cut is noted in `losses`."""
    if _CUT_MARK in as_text(value):
        parsed.losses.add(ContentLoss.TRUNCATED)
    return None if value == _REDACTED else value


def _failure(span: Span, kind: str) -> Failure | None:
    """Return a span's error. Earlier versions report one only in attributes, and not in the status."""
    if span.attributes.get("success") not in (False, "false"):
        return failure_of(span)
    status = first_count(span.attributes, "status_code")
    return Failure(
        f"HTTP {status}" if status else kind, span.status_message or as_text(span.attributes.get("error"))
    )


DIALECT = Dialect(
    NAME,
    ("span.type",),
    _read,
    recognises=lambda span: span.name.startswith("claude_code."),
    advice={
        ContentLoss.NOT_CAPTURED: (
            "Set OTEL_LOGS_EXPORTER=otlp and OTEL_LOG_RAW_API_BODIES=1 for Claude Code."
        ),
        ContentLoss.TRUNCATED: "Raise CLAUDE_CODE_OTEL_CONTENT_MAX_LENGTH.",
    },
)
