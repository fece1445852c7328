"""Reads the spans that Google's Agent Development Kit writes about itself.

Its current schema follows the GenAI conventions. The earlier one has a `call_llm` span, with the request
and the response in Gemini's form whichever model was called.
"""

import re
from typing import Any

from ...model.message import Message, Part, PartType
from ...model.run import Failure
from ...model.span import Span
from ...providers import parts
from ...providers.gemini import Gemini
from ...providers.loose_json import as_count, as_object, as_text
from . import genai, payloads
from .parsed_span import ContentLoss, Dialect, ParseCache, ParsedSpan, SpanCategory, maybe_json

NAME = "adk"

_PREFIX = "gcp.vertex.agent."
_REQUEST, _RESPONSE = f"{_PREFIX}llm_request", f"{_PREFIX}llm_response"
_NO_CONTENT = "{}"
_NOT_SERIALIZABLE = "<not serializable>"
# Where the model gave a tool call no id, the trace has the tool's name and the part's position.
_MADE_UP_ID = re.compile(r"(.+)_\d{1,4}")


def _read(span: Span, logs: list[Span], cache: ParseCache) -> ParsedSpan | None:
    attributes = span.attributes
    kind = genai.KINDS.get(as_text(attributes.get("gen_ai.operation.name")))
    if kind is None and _REQUEST in attributes and "gen_ai.request.model" in attributes:
        kind = SpanCategory.MODEL
    # One more tool span sums up calls that ran in parallel.
    if kind is None or attributes.get("gen_ai.tool.name") == "(merged tools)":
        return None
    for log in logs:
        if log.name == genai.DETAILS_EVENT:
            attributes = log.attributes | attributes
    parsed = genai.read(kind, span, attributes, cache)
    parsed.dialect = NAME
    if kind == SpanCategory.TOOL:
        _read_tool(parsed)
    elif kind == SpanCategory.MODEL and _REQUEST in attributes:
        _read_call_llm(parsed, cache)
    elif kind == SpanCategory.MODEL:
        parsed.input = parsed.input and _without_made_up_ids(parsed.input)
        parsed.output = parsed.output and _without_made_up_ids(parsed.output)
    if any(isinstance(value, str) and _NOT_SERIALIZABLE in value for value in attributes.values()):
        parsed.losses.add(ContentLoss.OMITTED)
    return parsed


def _read_call_llm(parsed: ParsedSpan, cache: ParseCache) -> None:
    attributes = parsed.span.attributes
    parsed.provider = None  # the span names the kit, and not the model's provider
    if request := as_object(parsed.parse(attributes[_REQUEST])):
        payloads.read_gemini_request(parsed, request, cache)
    response = as_object(parsed.parse(attributes.get(_RESPONSE)))
    if "content" in response:
        answer = [part for message in Gemini().messages(response["content"]) for part in message["parts"]]
        parsed.output = [parts.answer(answer, response.get("finish_reason"))]
    if parsed.cached_tokens is None:  # earlier versions have this count only in the response
        parsed.cached_tokens = as_count(
            as_object(response.get("usage_metadata")).get("cached_content_token_count")
        )


def _read_tool(parsed: ParsedSpan) -> None:
    attributes = parsed.span.attributes
    if (arguments := attributes.get(f"{_PREFIX}tool_call_args", _NO_CONTENT)) != _NO_CONTENT:
        parsed.input = maybe_json(arguments)
    if (result := attributes.get(f"{_PREFIX}tool_response", _NO_CONTENT)) != _NO_CONTENT:
        parsed.output, parsed.has_output = maybe_json(result), True
    if as_text(parsed.call_id).startswith(("adk-", "<not specified>")):  # no model saw such an id
        parsed.call_id = None
    if attributes.get("error.type") == "TOOL_ERROR":  # a result that reports an error, and not an exception
        parsed.error = Failure("ToolError", str(as_object(parsed.output).get("error", "")))
    parsed.output = _returned_value(parsed.output)


def _returned_value(result: Any) -> Any:
    """Undo the wrapping of a result that is not a dictionary."""
    is_wrapped = (
        isinstance(result, dict) and list(result) == ["result"] and not isinstance(result["result"], dict)
    )
    return result["result"] if is_wrapped else result


def _without_made_up_ids(messages: list[Message]) -> list[Message]:
    """Remove the ids that differ between a call and its result, which are then paired by position."""
    tools: set[str] = set()

    def corrected(part: Part) -> Part:
        if part["type"] == PartType.TOOL_CALL:
            tools.add(part["name"])
        elif part["type"] != PartType.TOOL_RESPONSE:
            return part
        match = _MADE_UP_ID.fullmatch(part["id"] or "")
        return part | {"id": None} if match and match[1] in tools else part

    return [message | {"parts": list(map(corrected, message["parts"]))} for message in messages]


DIALECT = Dialect(
    NAME,
    (f"{_PREFIX}event_id", f"{_PREFIX}invocation_id", _REQUEST, f"{_PREFIX}tool_call_args"),
    _read,
    recognises=lambda span: "openinference.span.kind" not in span.attributes,
    advice={
        ContentLoss.NOT_CAPTURED: (
            "Set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only. If the trace has `call_llm` "
            "spans, set ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true instead."
        )
    },
)
