"""OpenInference. A client's span holds the request and response themselves; a framework's, flat fields."""

from typing import Any

from ... import providers
from ...model.message import Message, Part
from ...model.span import Attributes, Span
from ...providers import parts
from ...providers.loose_json import as_list, as_object, as_text, objects, without
from . import genai
from .parsed_span import (
    CUT,
    FOLDED,
    HIDDEN,
    OFF,
    ParseCache,
    ParsedSpan,
    count_of,
    structured,
    text_of,
    unflattened,
)

NAME = "openinference"
KINDS = {"LLM": "model", "TOOL": "tool", "RETRIEVER": "retrieval", "EMBEDDING": "embedding", "AGENT": "agent"}

_ROLES = {
    "human": "user",
    "ai": "assistant",
    "model": "assistant",
    "tool-call": "assistant",
    "tool-response": "user",
}
_NO_SETTINGS = ("model", "model_name", "tools", "functions", "id", "created_at", "instructions", "_type")


def read(kind: str, span: Span, memory: ParseCache) -> ParsedSpan:
    seen, attributes = ParsedSpan(kind, span, NAME), span.attributes
    given, result = (
        None if value == HIDDEN else value for value in map(attributes.get, ("input.value", "output.value"))
    )
    if kind == "model":
        _read_call(seen, attributes, memory)
    elif kind == "tool":
        seen.name = text_of(attributes, "tool.name") or span.name
        metadata = as_object(structured(attributes.get("metadata")))
        seen.call_id = text_of(attributes, "tool.id", "tool_call.id") or text_of(metadata, "lc_tool_call_id")
        seen.input, seen.output, seen.has_output = structured(given), structured(result), result is not None
    elif kind == "retrieval":
        seen.name, seen.input = span.name, {"query": given}
        seen.output = [
            {
                name.removeprefix("document."): structured(value) if name.endswith("metadata") else value
                for name, value in fields.items()
            }
            for fields in unflattened(attributes, "retrieval.documents.").values()
        ]
    else:
        seen.name = text_of(attributes, "agent.name", "graph.node.id") or ""
    return seen


def _read_call(seen: ParsedSpan, attributes: Attributes, memory: ParseCache) -> None:
    asked, answered = (_json(seen, attributes, side) for side in ("input", "output"))
    settings = as_object(structured(attributes.get("llm.invocation_parameters")))
    echoed = "created_at" in settings  # they were copied from the response
    seen.name = (
        text_of(attributes, "llm.request.model_name")
        or ("" if echoed else text_of(settings, "model", "model_name"))
        or ""
    )
    seen.settings = {
        name: value for name, value in without(settings, *_NO_SETTINGS).items() if value is not None
    }
    seen.provider = text_of(attributes, "llm.provider", "llm.system")
    seen.response_model = text_of(attributes, "llm.response.model_name", "llm.model_name")
    seen.input_tokens = count_of(attributes, "llm.token_count.prompt")
    seen.output_tokens = count_of(attributes, "llm.token_count.completion")
    seen.cached_tokens = count_of(attributes, "llm.token_count.prompt_details.cache_read")
    seen.cache_write_tokens = count_of(attributes, "llm.token_count.prompt_details.cache_write")
    _read_request(seen, as_object(asked), memory)
    _read_response(seen, as_object(answered), as_text(attributes.get("output.value")))
    if seen.input is None:
        _read_flat_input(seen, attributes, memory)
    if seen.output is None:
        _read_flat_output(seen, attributes)
    if seen.tools is None:
        flat = [fields.get("tool.json_schema") for fields in unflattened(attributes, "llm.tools.").values()]
        tools = as_list(settings.get("tools")) or ([] if seen.span.dropped_attributes else flat)
        seen.tools = memory.tools(tools, lambda: genai.tool_definitions(tools)) or None


def _json(seen: ParsedSpan, attributes: Attributes, side: str) -> Any:
    value = attributes.get(f"{side}.value")
    return (
        seen.parse(value) if attributes.get(f"{side}.mime_type") == "application/json" else structured(value)
    )


def _read_request(seen: ParsedSpan, body: dict[str, Any], memory: ParseCache) -> None:
    messages = as_list(body.get("messages"))
    if not isinstance(body.get("model"), str):
        return
    if "input" in body and not messages:
        name = "openai.responses"
    elif messages and all(isinstance(item, dict) and "role" in item for item in messages):
        is_anthropic = "anthropic" in seen.span.scope_name or "system" in body
        name = "anthropic.messages" if is_anthropic else "openai.chat"
    else:
        return
    protocol = providers.by_name(name)
    assert protocol is not None
    ask = protocol.ask("", body)
    seen.name, seen.settings, seen.is_wire = ask.model, ask.settings, True
    seen.tools = memory.tools(ask.tools, lambda: ask.tools)
    seen.input = memory.history(name, protocol.history(body), protocol.messages)


def _read_response(seen: ParsedSpan, body: dict[str, Any], text: str) -> None:
    if len(as_list(body.get("automatic_function_calling_history"))) > 1:
        seen.losses.add(FOLDED)
    if "generations" in body:  # LangChain's
        generation = as_object(next(iter(as_list(next(iter(as_list(body["generations"])), None))), None))
        metadata = as_object(
            as_object(as_object(generation.get("message")).get("kwargs")).get("response_metadata")
        )
        seen.response_id = text_of(metadata, "id") or text_of(as_object(body.get("llm_output")), "id")
        return
    shapes = {"choices": "openai.chat", "output": "openai.responses", "stop_reason": "anthropic.messages"}
    protocol = next((providers.by_name(name) for field, name in shapes.items() if field in body), None)
    if protocol is None:
        return
    reply = protocol.reply(text.encode(errors="replace"), "application/json")
    seen.output, seen.response_id = reply.messages or None, reply.id
    seen.response_model = reply.model or seen.response_model
    for member in "input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens":
        if getattr(seen, member) is None:
            setattr(seen, member, getattr(reply, member))
    for item in objects(body.get("output")):
        genai.requested_call(seen, item.get("call_id"), "", item.get("arguments"))
    for choice in objects(body.get("choices")):
        for call in objects(as_object(choice.get("message")).get("tool_calls")):
            if isinstance(spelled := as_object(call.get("function")).get("arguments"), str):
                seen.spellings[as_text(call.get("id"))] = spelled


def _read_flat_input(seen: ParsedSpan, attributes: Attributes, memory: ParseCache) -> None:
    flat = unflattened(attributes, "llm.input_messages.")
    items = list(flat.values())
    if not items and (prompts := as_list(attributes.get("llm.prompts"))):
        items = [{"message.content": prompt} for prompt in prompts]
    if not items:
        return
    if any(HIDDEN in fields.values() for fields in items):
        seen.losses.add(OFF)
    if seen.span.dropped_attributes:
        # An SDK drops either the oldest attributes or the newest, and cuts a message in two.
        last_kept = (
            list(attributes).index(
                next(name for name in reversed(attributes) if name.startswith("llm.input_m"))
            )
            if flat
            else 0
        )
        oldest = next(iter(flat), 0) > 0 or "message.role" not in items[0]
        later = any(name.startswith(("llm.output_m", "llm.tools.")) for name in list(attributes)[last_kept:])
        seen.missing = "head" if oldest else "" if later else "tail"
        items = items[1:] if seen.missing == "head" else items[:-1] if seen.missing else items
    seen.input = memory.history(NAME, items, _turn)


def _read_flat_output(seen: ParsedSpan, attributes: Attributes) -> None:
    """One answer may be spread over several messages."""
    answers = list(unflattened(attributes, "llm.output_messages.").values())
    found = [part for fields in answers for part in _parts(fields, seen)]
    if any(HIDDEN in fields.values() for fields in answers):
        seen.losses.add(OFF)
    elif (
        seen.span.dropped_attributes
        and seen.missing != "head"
        and "llm.token_count.completion" not in attributes
    ):
        return  # the limit may have been reached in the middle of the answer
    elif found or (answers and not seen.span.dropped_attributes and CUT not in seen.losses):
        seen.output = [parts.answer(found, attributes.get("llm.finish_reason"))]
    elif attributes.get("output.mime_type", "text/plain") == "text/plain" and (
        text := text_of(attributes, "output.value")
    ):
        seen.output = [parts.answer(parts.text(text), attributes.get("llm.finish_reason"))]


def _turn(fields: dict[str, Any]) -> list[Message]:
    role = as_text(fields.get("message.role"))
    found = _parts(fields, None)
    if role in ("tool", "function") or "message.tool_call_id" in fields:
        result = "".join(part["content"] for part in found if part["type"] == "text")
        found = [parts.tool_response(fields.get("message.tool_call_id"), result, fields.get("message.name"))]
    return parts.turn(_ROLES.get(role, role), found)


def _parts(fields: dict[str, Any], seen: ParsedSpan | None) -> list[Part]:
    found = []
    for block in unflattened(fields, "message.contents.").values():
        text, kind = block.get("message_content.text"), block.get("message_content.type")
        if kind == "image":
            found.append(parts.uri(block.get("message_content.image.image.url"), modality="image"))
        else:  # a tool call that is listed here is listed below as well
            found += parts.reasoning(text) if kind == "reasoning" else parts.text(text)
    if not any(part["type"] == "text" for part in found):
        found += parts.text(fields.get("message.content"))
    for call in unflattened(fields, "message.tool_calls.").values():
        name, arguments = call.get("tool_call.function.name"), call.get("tool_call.function.arguments")
        found.append(genai.requested_call(seen, call.get("tool_call.id"), name, arguments))
    if name := fields.get("message.function_call_name"):
        found.append(parts.tool_call(None, name, fields.get("message.function_call_arguments_json")))
    return found
