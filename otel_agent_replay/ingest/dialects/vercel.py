"""Reads the `ai.*` attributes of the Vercel AI SDK, up to version 6."""

from typing import Any

from ...model.message import Message
from ...model.span import Span
from ...providers import parts
from ...providers.loose_json import as_object, objects
from . import genai
from .parsed_span import ParseCache, ParsedSpan, SpanCategory, first_count, first_text, maybe_json

NAME = "vercel-ai"


def kind_of(operation: str) -> SpanCategory:
    """Return the category of a span with this `ai.operationId`."""
    if operation.endswith((".doGenerate", ".doStream")):
        return SpanCategory.MODEL
    if operation.startswith("ai.embed"):
        return SpanCategory.EMBEDDING
    return SpanCategory.TOOL if operation == "ai.toolCall" else SpanCategory.AGENT


def read(kind: SpanCategory, span: Span, cache: ParseCache) -> ParsedSpan:
    parsed, attributes = ParsedSpan(kind, span, NAME), span.attributes
    if kind == SpanCategory.MODEL:
        _read_call(parsed, cache)
    elif kind == SpanCategory.TOOL:
        parsed.name = first_text(attributes, "ai.toolCall.name") or span.name
        parsed.call_id = first_text(attributes, "ai.toolCall.id")
        parsed.input = maybe_json(attributes.get("ai.toolCall.args", attributes.get("ai.toolCall.input")))
        result = attributes.get("ai.toolCall.result", attributes.get("ai.toolCall.output"))
        parsed.output, parsed.has_output = genai.tool_result(result), result is not None
    else:
        parsed.name = first_text(attributes, "ai.telemetry.functionId") or ""
    return parsed


def _read_call(parsed: ParsedSpan, cache: ParseCache) -> None:
    attributes = parsed.span.attributes
    genai.describe_call(parsed, attributes)
    parsed.name = first_text(attributes, "ai.model.id") or parsed.name
    parsed.provider = (first_text(attributes, "ai.model.provider") or "").partition(".")[0] or parsed.provider
    parsed.response_model = first_text(attributes, "ai.response.model") or parsed.response_model
    parsed.response_id = first_text(attributes, "ai.response.id") or parsed.response_id
    for member, names in (
        ("input_tokens", ("inputTokens", "promptTokens")),
        ("output_tokens", ("outputTokens", "completionTokens")),
        ("cached_tokens", ("inputTokenDetails.cacheReadTokens", "cachedInputTokens")),
        ("cache_write_tokens", ("inputTokenDetails.cacheWriteTokens",)),
    ):
        if (count := first_count(attributes, *(f"ai.usage.{name}" for name in names))) is not None:
            setattr(parsed, member, count)
    if isinstance(messages := parsed.parse(attributes.get("ai.prompt.messages")), list):
        parsed.input = cache.history(NAME, messages, _turn)
    content_parts = parts.reasoning(attributes.get("ai.response.reasoning"))
    content_parts += parts.text(attributes.get("ai.response.text") or attributes.get("ai.response.object"))
    for call in objects(parsed.parse(attributes.get("ai.response.toolCalls"))):
        arguments = call.get("input", call.get("args"))
        content_parts.append(
            genai.requested_call(parsed, call.get("toolCallId"), call.get("toolName"), arguments)
        )
    if content_parts or "ai.response.text" in attributes:
        parsed.output = [
            parts.answer(
                content_parts, (first_text(attributes, "ai.response.finishReason") or "").replace("-", "_")
            )
        ]
    if (tools := attributes.get("ai.prompt.tools")) is not None:
        parsed.tools = cache.tools(tools, lambda: genai.tool_definitions(tools)) or None


def _turn(message: Any) -> list[Message]:
    message = as_object(message)
    content_parts = parts.text(message.get("content"))
    for part in objects(message.get("content")):
        match part.get("type"):
            case "text":
                content_parts += parts.text(part.get("text"))
            case "reasoning":
                content_parts += parts.reasoning(part.get("text"))
            case "tool-call":
                arguments = part.get("input", part.get("args"))
                content_parts.append(parts.tool_call(part.get("toolCallId"), part.get("toolName"), arguments))
            case "tool-result":
                result = as_object(part.get("output")).get("value", part.get("result"))
                content_parts.append(
                    parts.tool_response(part.get("toolCallId"), result, part.get("toolName"))
                )
            case _:
                content_parts.append(parts.generic(part))
    return parts.turn(message.get("role"), content_parts)
