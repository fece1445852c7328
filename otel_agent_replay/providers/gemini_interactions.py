"""Reads Gemini's Interactions protocol, in which a conversation is a list of typed steps."""

from itertools import groupby
from typing import Any

from ..model.message import FinishReason, Message, Part, Role
from . import parts
from .events import error_message, events
from .loose_json import (
    JsonObject,
    as_count,
    as_list,
    as_object,
    as_text,
    objects,
    parse_json,
    route,
    sum_counts,
    without,
)
from .protocol import ModelReply, ModelRequest, WireProtocol

_MEDIA = ("image", "audio", "video", "document")
_ROLES = {"user_input": Role.USER, "system_input": Role.SYSTEM, "function_result": Role.TOOL}
# By status. An interaction with any other is still running.
_FINISH_REASONS = {
    "completed": FinishReason.STOP,
    "requires_action": FinishReason.STOP,
    "incomplete": FinishReason.LENGTH,
    "budget_exceeded": FinishReason.LENGTH,
    "requires_continuation": FinishReason.LENGTH,
    "failed": FinishReason.ERROR,
    "cancelled": "cancelled",
}


class GeminiInteractions(WireProtocol):
    """The reader of the Interactions protocol, whose requests name a model or one of Google's agents."""

    name = "gemini.interactions"

    def recognises(self, path: str, body: JsonObject) -> bool:
        has_input = any(field in body for field in ("input", "previous_interaction_id", "continuation_token"))
        is_named = isinstance(body.get("model", body.get("agent")), str)
        return has_input and is_named and route(path).endswith("/interactions")

    def parse_request(self, path: str, body: JsonObject) -> ModelRequest:
        return ModelRequest(
            model=(as_text(body.get("model")) or as_text(body.get("agent"))).removeprefix("models/"),
            settings=without(body, "model", "input", "system_instruction", "tools"),
            tools=[
                parts.tool(
                    tool.get("type"), tool.get("name"), tool.get("description"), tool.get("parameters")
                )
                for tool in objects(body.get("tools"))
            ],
        )

    def history(self, body: JsonObject) -> list[Any]:
        instruction = body.get("system_instruction")
        system = [{"type": "system_input", "content": instruction}] if instruction else []
        return system + input_steps(body)

    def messages(self, item: Any) -> list[Message]:
        if not isinstance(item, dict):
            return []
        return parts.turn(_ROLES.get(as_text(item.get("type")), Role.ASSISTANT), _parts(item))

    def parse_reply(self, body: bytes, content_type: str) -> ModelReply:
        interaction = read_interaction(body)
        steps, usage = interaction["steps"], as_object(interaction.get("usage"))
        failures = [{"error": each} for each in objects(interaction.get("errors"))]
        error = next(filter(None, map(error_message, [interaction, *failures, *steps])), None)
        content_parts = [part for step in steps for part in _parts(step)]
        reason = _FINISH_REASONS.get(as_text(interaction.get("status")))
        return ModelReply(
            messages=[parts.answer(content_parts, reason, error)] if content_parts or reason else [],
            id=as_text(interaction.get("id")) or None,
            model=as_text(interaction.get("model")) or None,
            input_tokens=sum_counts(usage.get("total_input_tokens"), usage.get("total_tool_use_tokens")),
            cached_tokens=as_count(usage.get("total_cached_tokens")),
            output_tokens=sum_counts(usage.get("total_output_tokens"), usage.get("total_thought_tokens")),
            error=error,
        )


def input_steps(request: JsonObject) -> list[Any]:
    """Return a request's input as steps. It may also be given as text, or as the content of one turn."""
    given = request.get("input")
    if isinstance(given, str):
        given = {"type": "text", "text": given}
    steps: list[Any] = []
    for is_content, group in groupby([given] if isinstance(given, dict) else as_list(given), _is_content):
        items = list(group)
        steps += [{"type": "user_input", "content": items}] if is_content else items
    return steps


def read_interaction(body: bytes) -> JsonObject:
    """Return the interaction in a whole or streamed response. Its `steps` are those of the answer alone."""
    interaction: JsonObject = {}
    streamed: dict[int, JsonObject] = {}
    deltas: dict[int, list[JsonObject]] = {}
    for event in events(body):
        index = as_count(event.get("index")) or 0
        match event.get("event_type"):
            case "step.start":
                streamed[index], deltas[index] = as_object(event.get("step")), []
            case "step.delta":
                deltas.setdefault(index, []).append(as_object(event.get("delta")))
            case "interaction.status_update":
                interaction |= {name: event[name] for name in ("status", "usage") if event.get(name)}
            case None | "error":
                interaction |= event
            case _:
                interaction |= as_object(event.get("interaction"))
    steps = objects(interaction.get("steps")) or [
        _with_deltas(streamed.get(index) or {"type": "model_output"}, deltas[index])
        for index in sorted(deltas)
    ]
    # An interaction that is retrieved repeats its input.
    inputs = [position for position, step in enumerate(steps, 1) if as_text(step.get("type")) in _ROLES]
    return interaction | {"steps": steps[max(inputs, default=0) :]}


def _is_content(item: Any) -> bool:
    return as_object(item).get("type") in ("text", *_MEDIA)


def _with_deltas(start: JsonObject, deltas: list[JsonObject]) -> JsonObject:
    """Return a step completed with what was streamed for it, in the form that a request takes."""
    step = dict(start)
    for kind, group in groupby(deltas, lambda delta: delta.get("type")):
        pieces = list(group)
        if kind == "text":
            text = "".join(as_text(piece.get("text")) for piece in pieces)
            step["content"] = [*as_list(step.get("content")), {"type": "text", "text": text}]
        elif kind in _MEDIA:
            step["content"] = as_list(step.get("content")) + pieces
        elif kind == "thought_summary":
            step["summary"] = as_list(step.get("summary")) + [piece.get("content") for piece in pieces]
        elif kind == "thought_signature" or kind == step.get("type"):  # the latter for Google's own tools
            for piece in pieces:
                step |= without(piece, "type")
    arguments = "".join(
        as_text(each.get("arguments")) for each in deltas if each.get("type") == "arguments_delta"
    )
    return step | {"arguments": as_object(parse_json(arguments)) or arguments} if arguments else step


def _parts(step: JsonObject) -> list[Part]:
    match step.get("type"):
        case "user_input" | "system_input" | "model_output":
            blocks = objects(step.get("content"))
            return parts.text(step.get("content")) + [part for block in blocks for part in _content(block)]
        case "function_call":
            return [parts.tool_call(step.get("id"), step.get("name"), step.get("arguments"))]
        case "function_result":
            is_error = bool(step.get("is_error"))
            return [
                parts.tool_response(
                    step.get("call_id"), step.get("result"), step.get("name"), is_error=is_error
                )
            ]
        case "thought":
            return parts.reasoning(
                "".join(as_text(block.get("text")) for block in objects(step.get("summary")))
            )
    return [parts.generic(step)]


def _content(block: JsonObject) -> list[Part]:
    kind = as_text(block.get("type"))
    if kind not in _MEDIA:
        return parts.text(block.get("text")) if kind == "text" else [parts.generic(block)]
    if block.get("uri"):
        return [parts.uri(block["uri"], block.get("mime_type"), kind)]
    return [parts.blob(block.get("data"), block.get("mime_type"), kind)]
