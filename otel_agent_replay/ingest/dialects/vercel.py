"""The `ai.*` attributes of the Vercel AI SDK, up to version 6."""

from typing import Any

from ...model.message import Message
from ...model.span import Span
from ...providers import parts
from ...providers.loose_json import as_object, objects
from . import genai
from .parsed_span import ParseCache, ParsedSpan, count_of, structured, text_of

NAME = "vercel-ai"


def kind_of(operation: str) -> str:
    if operation.endswith((".doGenerate", ".doStream")):
        return "model"
    if operation.startswith("ai.embed"):
        return "embedding"
    return "tool" if operation == "ai.toolCall" else "agent"


def read(kind: str, span: Span, memory: ParseCache) -> ParsedSpan:
    seen, attributes = ParsedSpan(kind, span, NAME), span.attributes
    if kind == "model":
        _read_call(seen, memory)
    elif kind == "tool":
        seen.name = text_of(attributes, "ai.toolCall.name") or span.name
        seen.call_id = text_of(attributes, "ai.toolCall.id")
        seen.input = structured(attributes.get("ai.toolCall.args", attributes.get("ai.toolCall.input")))
        result = attributes.get("ai.toolCall.result", attributes.get("ai.toolCall.output"))
        seen.output, seen.has_output = genai.tool_result(result), result is not None
    else:
        seen.name = text_of(attributes, "ai.telemetry.functionId") or ""
    return seen


def _read_call(seen: ParsedSpan, memory: ParseCache) -> None:
    attributes = seen.span.attributes
    genai.describe_call(seen, attributes)
    seen.name = text_of(attributes, "ai.model.id") or seen.name
    seen.provider = (text_of(attributes, "ai.model.provider") or "").partition(".")[0] or seen.provider
    seen.response_model = text_of(attributes, "ai.response.model") or seen.response_model
    seen.response_id = text_of(attributes, "ai.response.id") or seen.response_id
    for member, names in (
        ("input_tokens", ("inputTokens", "promptTokens")),
        ("output_tokens", ("outputTokens", "completionTokens")),
        ("cached_tokens", ("inputTokenDetails.cacheReadTokens", "cachedInputTokens")),
        ("cache_write_tokens", ("inputTokenDetails.cacheWriteTokens",)),
    ):
        if (count := count_of(attributes, *(f"ai.usage.{name}" for name in names))) is not None:
            setattr(seen, member, count)
    if isinstance(given := seen.parse(attributes.get("ai.prompt.messages")), list):
        seen.input = memory.history(NAME, given, _turn)
    found = parts.reasoning(attributes.get("ai.response.reasoning"))
    found += parts.text(attributes.get("ai.response.text") or attributes.get("ai.response.object"))
    for call in objects(seen.parse(attributes.get("ai.response.toolCalls"))):
        arguments = call.get("input", call.get("args"))
        found.append(genai.requested_call(seen, call.get("toolCallId"), call.get("toolName"), arguments))
    if found or "ai.response.text" in attributes:
        seen.output = [
            parts.answer(found, (text_of(attributes, "ai.response.finishReason") or "").replace("-", "_"))
        ]
    if (tools := attributes.get("ai.prompt.tools")) is not None:
        seen.tools = memory.tools(tools, lambda: genai.tool_definitions(tools)) or None


def _turn(message: Any) -> list[Message]:
    message = as_object(message)
    found = parts.text(message.get("content"))
    for part in objects(message.get("content")):
        match part.get("type"):
            case "text":
                found += parts.text(part.get("text"))
            case "reasoning":
                found += parts.reasoning(part.get("text"))
            case "tool-call":
                arguments = part.get("input", part.get("args"))
                found.append(parts.tool_call(part.get("toolCallId"), part.get("toolName"), arguments))
            case "tool-result":
                result = as_object(part.get("output")).get("value", part.get("result"))
                found.append(parts.tool_response(part.get("toolCallId"), result, part.get("toolName")))
            case _:
                found.append(parts.generic(part))
    return parts.turn(message.get("role"), found)
