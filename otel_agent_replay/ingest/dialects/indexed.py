"""OpenLLMetry's earlier attributes, with one for each field of each message, and its decorators' spans."""

from typing import Any

from ...model.message import Message, Part
from ...model.span import Attributes, Span
from ...providers import parts
from ...providers.loose_json import as_text, objects
from . import genai
from .parsed_span import ParseCache, ParsedSpan, structured, text_of, unflattened

NAME = "openllmetry"
KINDS = {"chat": "model", "completion": "model", "embedding": "embedding"}
ENTITIES = {"tool": "tool", "agent": "agent", "workflow": "agent"}

_BLOCKS = ("text", "input_text", "output_text", "image", "image_url", "tool_use", "tool_result", "thinking")
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant"}


def read(kind: str, span: Span, memory: ParseCache) -> ParsedSpan:
    seen, attributes = ParsedSpan(kind, span, NAME), span.attributes
    if kind == "model":
        _read_call(seen, attributes, memory)
        return seen
    seen.name = text_of(attributes, "traceloop.entity.name") or span.name
    if kind == "tool":
        seen.input = structured(attributes.get("traceloop.entity.input"))
        result = attributes.get("traceloop.entity.output")
        seen.output, seen.has_output = genai.tool_result(result), result is not None
    return seen


def _read_call(seen: ParsedSpan, attributes: Attributes, memory: ParseCache) -> None:
    genai.describe_call(seen, attributes)
    prompt = unflattened(attributes, "gen_ai.prompt.")
    if prompt:
        if seen.span.dropped_attributes:
            # An SDK drops either the oldest attributes or the newest, and cuts a message in two.
            oldest = next(iter(prompt)) > 0 or not seen.name
            seen.missing = "head" if oldest else "" if seen.response_id else "tail"
        items = list(prompt.values())
        items = items[1:] if seen.missing == "head" else items[:-1] if seen.missing else items
        seen.input = memory.history(NAME, items, _turn)
    answers = list(unflattened(attributes, "gen_ai.completion.").values())
    if any(name not in ("role", "finish_reason") for answer in answers for name in answer):
        found = [part for answer in answers for part in _parts(answer, seen)]
        seen.output = [parts.answer(found, answers[-1].get("finish_reason"))]
        if seen.span.dropped_attributes and seen.missing != "head":  # the answer comes last, and may be cut
            seen.output = None
    if functions := list(unflattened(attributes, "llm.request.functions.").values()):
        seen.tools = memory.tools(functions, lambda: genai.tool_definitions(functions))


def _turn(fields: dict[str, Any]) -> list[Message]:
    role = as_text(fields.get("role"))
    if role == "tool" or "tool_call_id" in fields:
        return parts.turn("tool", [parts.tool_response(fields.get("tool_call_id"), fields.get("content"))])
    return parts.turn(_ROLES.get(role, role), _parts(fields, None))


def _parts(fields: dict[str, Any], seen: ParsedSpan | None) -> list[Part]:
    content = fields.get("content")
    blocks = objects(structured(content)) if not seen else []
    if blocks and all(block.get("type") in _BLOCKS for block in blocks):
        found = [part for block in blocks for part in _block(block)]
    else:
        found = (parts.reasoning if fields.get("role") == "thinking" else parts.text)(content)
    known = {part.get("id") for part in found} - {None}
    for call in unflattened(fields, "tool_calls.").values():
        if as_text(call.get("id")) not in known:
            found.append(genai.requested_call(seen, call.get("id"), call.get("name"), call.get("arguments")))
    return found


def _block(block: dict[str, Any]) -> list[Part]:
    """Content that was a list of blocks is written as JSON."""
    match block["type"]:
        case "tool_use":
            return [parts.tool_call(block.get("id"), block.get("name"), block.get("input"))]
        case "tool_result":
            return [parts.tool_response(block.get("tool_use_id"), block.get("content"))]
        case "thinking":
            return parts.reasoning(block.get("thinking"))
        case "image" | "image_url":
            return [parts.generic(block)]
    return parts.text(block.get("text"))
