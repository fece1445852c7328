"""The OpenTelemetry GenAI conventions, with messages as JSON on the span or in one log event."""

from typing import Any

from ...model.message import Message, Part
from ...model.span import Attributes, Span
from ...providers import parts
from ...providers.loose_json import as_list, as_object, as_text, objects, parsed
from .parsed_span import ParseCache, ParsedSpan, count_of, structured, text_of

NAME = "genai"
DETAILS_EVENT = "gen_ai.client.inference.operation.details"

KINDS = {
    **dict.fromkeys(("chat", "text_completion", "generate_content"), "model"),
    **dict.fromkeys(("invoke_agent", "invoke_workflow"), "agent"),
    "execute_tool": "tool",
    "retrieval": "retrieval",
    "embeddings": "embedding",
}
_REQUEST = "gen_ai.request."


def read(kind: str, span: Span, attributes: Attributes, memory: ParseCache) -> ParsedSpan:
    seen = ParsedSpan(kind, span, NAME)
    if kind == "model":
        describe_call(seen, attributes)
        _read_messages(seen, attributes, memory)
    elif kind == "tool":
        seen.name = text_of(attributes, "gen_ai.tool.name") or span.name.removeprefix("execute_tool ")
        seen.call_id = text_of(attributes, "gen_ai.tool.call.id")
        # The second names are those of Pydantic AI's earlier formats.
        seen.input = structured(
            attributes.get("gen_ai.tool.call.arguments", attributes.get("tool_arguments"))
        )
        result = attributes.get("gen_ai.tool.call.result", attributes.get("tool_response"))
        seen.output, seen.has_output = tool_result(result), result is not None
    elif kind == "retrieval":
        seen.name = text_of(attributes, "gen_ai.data_source.id") or span.name
        seen.input = {"query": attributes.get("gen_ai.retrieval.query.text")}
        seen.output = structured(attributes.get("gen_ai.retrieval.documents"))
    else:
        seen.name = text_of(attributes, "gen_ai.agent.name", "gen_ai.workflow.name") or ""
    return seen


def tool_result(value: Any) -> Any:
    """Some instrumentors write a string result as it is, and others as JSON."""
    if isinstance(value, str) and value.startswith('"') and isinstance(text := parsed(value), str):
        return text
    return structured(value)


def describe_call(seen: ParsedSpan, attributes: Attributes) -> None:
    """What every dialect with `gen_ai.*` attributes says in the same way."""
    seen.name = text_of(attributes, "gen_ai.request.model") or ""
    seen.provider = text_of(attributes, "gen_ai.provider.name", "gen_ai.system")
    seen.response_model = text_of(attributes, "gen_ai.response.model")
    seen.response_id = text_of(attributes, "gen_ai.response.id")
    seen.settings = {
        name.removeprefix(_REQUEST): value
        for name, value in attributes.items()
        if name.startswith(_REQUEST) and name != "gen_ai.request.model"
    }

    def usage(*names: str) -> int | None:
        return count_of(attributes, *(f"gen_ai.usage.{name}" for name in names))

    seen.input_tokens = usage("input_tokens", "prompt_tokens")
    seen.output_tokens = usage("output_tokens", "completion_tokens")
    seen.cached_tokens = usage(
        "cache_read.input_tokens", "cache_read_input_tokens", "details.cache_read_tokens"
    )
    seen.cache_write_tokens = usage(
        "cache_creation.input_tokens", "cache_write.input_tokens", "cache_creation_input_tokens"
    )


def tool_definitions(given: Any) -> list[dict[str, Any]]:
    """In any of the spellings that instrumentors and providers use."""
    found = []
    for tool in objects([structured(item) for item in as_list(given)]):
        for inner in objects(tool.get("function_declarations")) or [as_object(tool.get("function")) or tool]:
            schema = inner.get("parameters", inner.get("input_schema", inner.get("inputSchema")))
            kind = None if tool.get("type") == "custom" else tool.get("type")
            found.append(parts.tool(kind, inner.get("name"), inner.get("description"), structured(schema)))
    return found


def requested_call(seen: ParsedSpan | None, call_id: Any, name: Any, arguments: Any) -> Part:
    """With `seen`, the model's own spelling of the arguments is kept for a replay."""
    if seen and isinstance(arguments, str) and isinstance(call_id, str) and arguments:
        seen.spellings[call_id] = arguments
    return parts.tool_call(call_id, name, arguments)


def _read_messages(seen: ParsedSpan, attributes: Attributes, memory: ParseCache) -> None:
    given = seen.parse(attributes.get("gen_ai.input.messages"))
    if isinstance(given, list):
        system = attributes.get("gen_ai.system_instructions")
        if isinstance(system, str) and system.startswith("[{"):
            system = seen.parse(system)
        first = as_object(given[0]) if given else {}
        if system and not (first.get("role") == "system" and first.get("parts") == system):
            given = [{"role": "system", "parts": system}, *given]
        seen.input = memory.history(NAME, given, _turn)
    answers = seen.parse(attributes.get("gen_ai.output.messages"))
    if isinstance(answers, list):
        reasons = as_list(attributes.get("gen_ai.response.finish_reasons"))
        reason = reasons[-1] if reasons else attributes.get("anthropic.message.stop_reason")
        seen.output = [
            parts.answer(_parts(answer, seen), answer.get("finish_reason") or reason)
            for answer in objects(answers)
        ]
        # One answer's items may have been written as a message each.
        if len(seen.output) > 1 and not count_of(attributes, "gen_ai.request.choice.count"):
            seen.output = [parts.answer([part for each in seen.output for part in each["parts"]], reason)]
    if (tools := attributes.get("gen_ai.tool.definitions")) is not None:
        seen.tools = memory.tools(tools, lambda: tool_definitions(structured(tools))) or None


def _turn(message: Any) -> list[Message]:
    if not isinstance(message, dict):
        return []
    role = message.get("role")
    return parts.turn("assistant" if role == "model" else role, _parts(message, None))


def _parts(message: dict[str, Any], seen: ParsedSpan | None) -> list[Part]:
    given = message.get("parts", message.get("content"))
    found = parts.text(given)
    for part in as_list(given):
        if not isinstance(part, dict):
            found += parts.text(part)
            continue
        match as_text(part.get("type")):
            case "text":
                found += parts.text(part.get("content", part.get("text")))
            case "reasoning" | "thinking":
                found += parts.reasoning(part.get("content"))
            case "tool_call":
                found.append(requested_call(seen, part.get("id"), part.get("name"), part.get("arguments")))
            case "tool_call_response":
                result = part.get("response", part.get("result"))
                found.append(parts.tool_response(part.get("id"), result, part.get("name")))
            case kind:
                found.append(part if kind else parts.generic(part))
    return found
