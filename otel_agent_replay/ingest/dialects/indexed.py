"""Reads OpenLLMetry's earlier format, which has an attribute for each field of each message.

It also reads the spans of OpenLLMetry's decorators.
"""

from typing import Any

from ...model.message import Message, Part, Role
from ...model.span import Attributes, Span
from ...providers import parts
from ...providers.loose_json import as_text, objects
from . import genai
from .parsed_span import (
    MissingEnd,
    ParseCache,
    ParsedSpan,
    SpanCategory,
    first_text,
    indexed_attributes,
    maybe_json,
    without_partial_message,
)

NAME = "openllmetry"
# By `llm.request.type`.
KINDS = {"chat": SpanCategory.MODEL, "completion": SpanCategory.MODEL, "embedding": SpanCategory.EMBEDDING}
# By `traceloop.span.kind`, which the decorators set.
ENTITIES = {"tool": SpanCategory.TOOL, "agent": SpanCategory.AGENT, "workflow": SpanCategory.AGENT}

_BLOCK_TYPES = (
    "text",
    "input_text",
    "output_text",
    "image",
    "image_url",
    "tool_use",
    "tool_result",
    "thinking",
)
_ROLES = {"human": Role.USER, "ai": Role.ASSISTANT, "model": Role.ASSISTANT}


def read(kind: SpanCategory, span: Span, cache: ParseCache) -> ParsedSpan:
    parsed, attributes = ParsedSpan(kind, span, NAME), span.attributes
    if kind == SpanCategory.MODEL:
        _read_call(parsed, attributes, cache)
        return parsed
    parsed.name = first_text(attributes, "traceloop.entity.name") or span.name
    if kind == SpanCategory.TOOL:
        parsed.input = maybe_json(attributes.get("traceloop.entity.input"))
        result = attributes.get("traceloop.entity.output")
        parsed.output, parsed.has_output = genai.tool_result(result), result is not None
    return parsed


def _read_call(parsed: ParsedSpan, attributes: Attributes, cache: ParseCache) -> None:
    genai.describe_call(parsed, attributes)
    prompt = indexed_attributes(attributes, "gen_ai.prompt.")
    if prompt:
        if parsed.span.dropped_attributes:
            # An SDK drops either the oldest attributes or the newest, possibly in mid-message.
            if next(iter(prompt)) > 0 or not parsed.name:
                parsed.missing = MissingEnd.HEAD
            elif not parsed.response_id:
                parsed.missing = MissingEnd.TAIL
        items = without_partial_message(list(prompt.values()), parsed.missing)
        parsed.input = cache.history(NAME, items, _turn)
    answers = list(indexed_attributes(attributes, "gen_ai.completion.").values())
    if any(name not in ("role", "finish_reason") for answer in answers for name in answer):
        content_parts = [part for answer in answers for part in _parts(answer, parsed)]
        parsed.output = [parts.answer(content_parts, answers[-1].get("finish_reason"))]
        # The answer's attributes are set last, so it may be incomplete if the newest were dropped.
        if parsed.span.dropped_attributes and parsed.missing != MissingEnd.HEAD:
            parsed.output = None
    if functions := list(indexed_attributes(attributes, "llm.request.functions.").values()):
        parsed.tools = cache.tools(functions, lambda: genai.tool_definitions(functions))


def _turn(fields: dict[str, Any]) -> list[Message]:
    role = as_text(fields.get("role"))
    if role == Role.TOOL or "tool_call_id" in fields:
        return parts.turn(Role.TOOL, [parts.tool_response(fields.get("tool_call_id"), fields.get("content"))])
    return parts.turn(_ROLES.get(role, role), _parts(fields, None))


def _parts(fields: dict[str, Any], parsed: ParsedSpan | None) -> list[Part]:
    """Return a message's parts. `parsed` is given for an answer, whose content is always plain text."""
    content = fields.get("content")
    blocks = objects(maybe_json(content)) if not parsed else []
    if blocks and all(block.get("type") in _BLOCK_TYPES for block in blocks):
        content_parts = [part for block in blocks for part in _block(block)]
    else:
        content_parts = (parts.reasoning if fields.get("role") == "thinking" else parts.text)(content)
    known_ids = {part.get("id") for part in content_parts} - {None}
    for call in indexed_attributes(fields, "tool_calls.").values():
        if as_text(call.get("id")) not in known_ids:
            content_parts.append(
                genai.requested_call(parsed, call.get("id"), call.get("name"), call.get("arguments"))
            )
    return content_parts


def _block(block: dict[str, Any]) -> list[Part]:
    """Convert one content block. OpenLLMetry writes content that was a list of blocks as JSON."""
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
