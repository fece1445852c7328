"""Reads the OpenTelemetry GenAI conventions, with messages as JSON on the span or in one log event."""

from typing import Any, cast

from ...model.message import Message, Part, PartType, Role, ToolDefinition
from ...model.span import Attributes, Span
from ...providers import parts
from ...providers.loose_json import as_list, as_object, as_text, objects, parse_json
from .parsed_span import ParseCache, ParsedSpan, SpanCategory, first_count, first_text, maybe_json

NAME = "genai"
DETAILS_EVENT = "gen_ai.client.inference.operation.details"

KINDS = {
    **dict.fromkeys(("chat", "text_completion", "generate_content"), SpanCategory.MODEL),
    **dict.fromkeys(("invoke_agent", "invoke_workflow"), SpanCategory.AGENT),
    "execute_tool": SpanCategory.TOOL,
    "retrieval": SpanCategory.RETRIEVAL,
    "embeddings": SpanCategory.EMBEDDING,
}
_REQUEST_PREFIX = "gen_ai.request."


def read(kind: SpanCategory, span: Span, attributes: Attributes, cache: ParseCache) -> ParsedSpan:
    parsed = ParsedSpan(kind, span, NAME)
    if kind == SpanCategory.MODEL:
        describe_call(parsed, attributes)
        _read_messages(parsed, attributes, cache)
    elif kind == SpanCategory.TOOL:
        parsed.name = first_text(attributes, "gen_ai.tool.name") or span.name.removeprefix("execute_tool ")
        parsed.call_id = first_text(attributes, "gen_ai.tool.call.id")
        # The second names are those of Pydantic AI's earlier formats.
        parsed.input = maybe_json(
            attributes.get("gen_ai.tool.call.arguments", attributes.get("tool_arguments"))
        )
        result = attributes.get("gen_ai.tool.call.result", attributes.get("tool_response"))
        parsed.output, parsed.has_output = tool_result(result), result is not None
    elif kind == SpanCategory.RETRIEVAL:
        parsed.name = first_text(attributes, "gen_ai.data_source.id") or span.name
        parsed.input = {"query": attributes.get("gen_ai.retrieval.query.text")}
        parsed.output = maybe_json(attributes.get("gen_ai.retrieval.documents"))
    else:
        parsed.name = first_text(attributes, "gen_ai.agent.name", "gen_ai.workflow.name") or ""
    return parsed


def tool_result(value: Any) -> Any:
    """Return a tool's result. Some instrumentors write a string result as it is, and others as JSON."""
    if isinstance(value, str) and value.startswith('"') and isinstance(text := parse_json(value), str):
        return text
    return maybe_json(value)


def describe_call(parsed: ParsedSpan, attributes: Attributes) -> None:
    """Fill in the model, settings and usage, which all dialects with `gen_ai.*` attributes write alike."""
    parsed.name = first_text(attributes, "gen_ai.request.model") or ""
    parsed.provider = first_text(attributes, "gen_ai.provider.name", "gen_ai.system")
    parsed.response_model = first_text(attributes, "gen_ai.response.model")
    parsed.response_id = first_text(attributes, "gen_ai.response.id")
    parsed.settings = {
        name.removeprefix(_REQUEST_PREFIX): value
        for name, value in attributes.items()
        if name.startswith(_REQUEST_PREFIX) and name != "gen_ai.request.model"
    }

    def usage(*names: str) -> int | None:
        return first_count(attributes, *(f"gen_ai.usage.{name}" for name in names))

    parsed.input_tokens = usage("input_tokens", "prompt_tokens")
    parsed.output_tokens = usage("output_tokens", "completion_tokens")
    parsed.cached_tokens = usage(
        "cache_read.input_tokens", "cache_read_input_tokens", "details.cache_read_tokens"
    )
    parsed.cache_write_tokens = usage(
        "cache_creation.input_tokens",
        "cache_write.input_tokens",
        "cache_creation_input_tokens",
        "cache_write_input_tokens",
        "details.cache_write_tokens",
    )


def tool_definitions(tools: Any) -> list[ToolDefinition]:
    """Convert a list of tool definitions in any of the shapes that instrumentors and providers use."""
    definitions = []
    for tool in objects([maybe_json(item) for item in as_list(tools)]):
        for inner in objects(tool.get("function_declarations")) or [as_object(tool.get("function")) or tool]:
            schema = inner.get("parameters", inner.get("input_schema", inner.get("inputSchema")))
            kind = None if tool.get("type") == "custom" else tool.get("type")
            definitions.append(
                parts.tool(kind, inner.get("name"), inner.get("description"), maybe_json(schema))
            )
    return definitions


def requested_call(parsed: ParsedSpan | None, call_id: Any, name: Any, arguments: Any) -> Part:
    """Return a tool call part. With `parsed`, also keep the arguments' exact text there for a replay."""
    if parsed and isinstance(arguments, str) and isinstance(call_id, str) and arguments:
        parsed.argument_texts[call_id] = arguments
    return parts.tool_call(call_id, name, arguments)


def _read_messages(parsed: ParsedSpan, attributes: Attributes, cache: ParseCache) -> None:
    messages = parsed.parse(attributes.get("gen_ai.input.messages"))
    if isinstance(messages, list):
        system = attributes.get("gen_ai.system_instructions")
        if isinstance(system, str) and system.startswith("[{"):
            system = parsed.parse(system)
        first = as_object(messages[0]) if messages else {}
        if system and not (first.get("role") == Role.SYSTEM and first.get("parts") == system):
            messages = [{"role": Role.SYSTEM, "parts": system}, *messages]
        parsed.input = cache.history(NAME, messages, turn)
    answers = parsed.parse(attributes.get("gen_ai.output.messages"))
    if isinstance(answers, list):
        reasons = as_list(attributes.get("gen_ai.response.finish_reasons"))
        reason = reasons[-1] if reasons else attributes.get("anthropic.message.stop_reason")
        parsed.output = [
            parts.answer(_parts(answer, parsed), answer.get("finish_reason") or reason)
            for answer in objects(answers)
        ]
        # Unless several choices were requested, these are the items of one answer, written as a message each.
        if len(parsed.output) > 1 and not first_count(attributes, "gen_ai.request.choice.count"):
            parsed.output = [
                parts.answer([part for message in parsed.output for part in message["parts"]], reason)
            ]
    if (tools := attributes.get("gen_ai.tool.definitions")) is not None:
        parsed.tools = cache.tools(tools, lambda: tool_definitions(maybe_json(tools))) or None


def turn(message: Any) -> list[Message]:
    """Convert one item of `gen_ai.input.messages`."""
    if not isinstance(message, dict):
        return []
    role = message.get("role")
    return parts.turn(Role.ASSISTANT if role == "model" else role, _parts(message, None))


def _parts(message: dict[str, Any], parsed: ParsedSpan | None) -> list[Part]:
    """Return a message's parts. `parsed` is given for an answer, to keep the text of its tool calls."""
    content = message.get("parts", message.get("content"))
    content_parts = parts.text(content)
    for part in as_list(content):
        if not isinstance(part, dict):
            content_parts += parts.text(part)
            continue
        match as_text(part.get("type")):
            case PartType.TEXT:
                content_parts += parts.text(part.get("content", part.get("text")))
            case PartType.REASONING | "thinking":
                content_parts += parts.reasoning(part.get("content"))
            case PartType.TOOL_CALL:
                content_parts.append(
                    requested_call(parsed, part.get("id"), part.get("name"), part.get("arguments"))
                )
            case PartType.TOOL_RESPONSE:
                result = part.get("response", part.get("result"))
                content_parts.append(parts.tool_response(part.get("id"), result, part.get("name")))
            case kind:
                content_parts.append(cast(Part, part) if kind else parts.generic(part))
    return content_parts
