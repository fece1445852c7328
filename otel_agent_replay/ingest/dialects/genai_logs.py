"""The earlier GenAI conventions, in which each message is a log event, or an event of the span."""

from typing import Any

from ... import providers
from ...model.span import Span
from ...providers import parts
from ...providers.loose_json import as_count, as_object, as_text, objects
from . import genai
from .parsed_span import DROPPED, OFF, ParseCache, ParsedSpan, structured

NAME = "genai-logs"
CHOICE = "gen_ai.choice"
ROLES = {f"gen_ai.{role}.message": role for role in ("system", "developer", "user", "assistant", "tool")}


def read(span: Span, events: list[tuple[str, Any]], memory: ParseCache) -> ParsedSpan:
    """`events` are names and bodies, in order."""
    seen, chat = ParsedSpan("model", span, NAME), providers.by_name("openai.chat")
    assert chat is not None
    genai.describe_call(seen, span.attributes)
    items, choices = [], []
    for name, body in events:
        body = as_object(structured(body))
        if name == CHOICE:
            choices.append(body)
        elif name in ROLES:
            items.append(
                body | {"role": as_text(body.get("role")) or ROLES[name], "tool_call_id": body.get("id")}
            )
    seen.input = memory.history(NAME, items, chat.messages) or None
    for choice in sorted(choices, key=lambda choice: as_count(choice.get("index")) or 0):
        calls = objects(as_object(choice.get("message")).get("tool_calls") or choice.get("tool_calls"))
        message = as_object(choice.get("message")) | {"role": "assistant", "tool_calls": calls}
        for call in calls:
            genai.requested_call(seen, call.get("id"), "", as_object(call.get("function")).get("arguments"))
        found = [part for each in chat.messages(message) for part in each["parts"]]
        seen.output = [*(seen.output or ()), parts.answer(found, choice.get("finish_reason"))]
    # With content off the events still come, with roles, names and ids alone.
    if items and not any("content" in item for item in items):
        seen.losses.add(OFF)
    elif not items:
        seen.losses.add(DROPPED)
    return seen
