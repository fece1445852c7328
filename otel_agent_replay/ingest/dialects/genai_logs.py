"""Reads the earlier GenAI conventions, in which each message is a log record or a span event."""

from typing import Any

from ...model.message import Role
from ...model.span import Span
from ...providers import parts
from ...providers.loose_json import as_count, as_object, as_text, objects
from ...providers.openai_chat import OpenAIChat
from . import genai
from .parsed_span import ContentLoss, ParseCache, ParsedSpan, SpanCategory, maybe_json

NAME = "genai-logs"
CHOICE = "gen_ai.choice"
ROLES = {f"gen_ai.{role}.message": role for role in (*Role, "developer")}


def read(span: Span, events: list[tuple[str, Any]], cache: ParseCache) -> ParsedSpan:
    """Parse a model call. `events` holds the name and body of each of its events, in order."""
    parsed, chat = ParsedSpan(SpanCategory.MODEL, span, NAME), OpenAIChat()
    genai.describe_call(parsed, span.attributes)
    items, choices = [], []
    for name, body in events:
        body = as_object(maybe_json(body))
        if name == CHOICE:
            choices.append(body)
        elif name in ROLES:
            items.append(
                body | {"role": as_text(body.get("role")) or ROLES[name], "tool_call_id": body.get("id")}
            )
    parsed.input = cache.history(NAME, items, chat.messages) or None
    for choice in sorted(choices, key=lambda choice: as_count(choice.get("index")) or 0):
        calls = objects(as_object(choice.get("message")).get("tool_calls") or choice.get("tool_calls"))
        message = as_object(choice.get("message")) | {"role": Role.ASSISTANT, "tool_calls": calls}
        for call in calls:
            genai.requested_call(parsed, call.get("id"), "", as_object(call.get("function")).get("arguments"))
        answer_parts = [part for converted in chat.messages(message) for part in converted["parts"]]
        parsed.output = [*(parsed.output or ()), parts.answer(answer_parts, choice.get("finish_reason"))]
    # With content capture off, the events are still emitted, but hold only roles, names and ids.
    if items and not any("content" in item for item in items):
        parsed.losses.add(ContentLoss.NOT_CAPTURED)
    elif not items:
        parsed.losses.add(ContentLoss.DROPPED)
    return parsed
