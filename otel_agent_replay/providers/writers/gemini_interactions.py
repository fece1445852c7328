"""Writes Gemini's Interactions protocol."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from ...model.message import FinishReason, Part, PartType
from ..loose_json import JsonObject, without
from . import edits, frames
from .complete_reply import CompleteReply, arguments_object, arguments_text
from .frames import WrittenResponse
from .writer import ProtocolWriter

_STATUSES = {
    FinishReason.STOP: "completed",
    FinishReason.TOOL_CALL: "requires_action",
    FinishReason.ERROR: "failed",
}


class GeminiInteractionsWriter(ProtocolWriter):
    """The writer of the Interactions protocol."""

    name = "gemini.interactions"
    setting_paths: ClassVar[Mapping[str, str | None]] = {
        "max_tokens": "generation_config.max_output_tokens",
        "stop": "generation_config.stop_sequences",
    } | {name: f"generation_config.{name}" for name in ("temperature", "top_p", "seed", "tool_choice")}

    def response_body(self, request: JsonObject, answer: CompleteReply) -> JsonObject:
        parts, reason = answer.choices[0]
        return {
            "id": answer.id("v1_"),
            "model": answer.model,
            "status": _STATUSES.get(reason, "incomplete"),
            "steps": [_step(answer, part, position) for position, part in enumerate(parts)],
            "usage": {
                "total_input_tokens": answer.input_tokens,
                "total_cached_tokens": answer.cached_tokens,
                "total_output_tokens": answer.output_tokens,
                "total_tokens": answer.total_tokens,
            },
        }

    def stream(self, url: str, request: JsonObject, answer: CompleteReply) -> WrittenResponse:
        whole = self.response_body(request, answer)
        initial = without(whole, "steps", "usage") | {"status": "in_progress"}
        events: list[JsonObject] = [{"event_type": "interaction.created", "interaction": initial}]
        for index, step in enumerate(whole["steps"]):
            events += [event | {"index": index} for event in _events(step)]
        if answer.error:
            events.append({"event_type": "error"} | self.error(500, answer.error))
        else:
            events.append({"event_type": "interaction.completed", "interaction": without(whole, "steps")})
        return frames.named_events(events, name_field="event_type")

    def error(self, status: int, message: str) -> JsonObject:
        return {"error": {"code": str(status), "message": message}}

    def with_system(self, request: JsonObject, system: str) -> JsonObject:
        return edits.with_field(request, "system_instruction", system or None)


def _step(answer: CompleteReply, part: Part, position: int) -> JsonObject:
    match part["type"]:
        case PartType.TOOL_CALL:
            call = {"id": answer.call_id(part, "call_", position), "name": part["name"]}
            return {"type": "function_call", **call, "arguments": arguments_object(part)}
        case PartType.REASONING:
            return {"type": "thought", "summary": [{"type": "text", "text": part["content"]}]}
        case PartType.TEXT:
            content: JsonObject = {"type": "text", "text": part["content"]}
        case _:
            content = {"uri": part["uri"]} if "uri" in part else {"data": part["content"]}
            content |= {"type": part.get("modality", "document"), "mime_type": part.get("mime_type")}
    return {"type": "model_output", "content": [content]}


def _events(step: JsonObject) -> Iterator[JsonObject]:
    """Yield the stream events of one step, without their index."""
    start, deltas = without(step, "content", "summary"), list(step.get("content", []))
    deltas += [{"type": "thought_summary", "content": block} for block in step.get("summary", [])]
    if "arguments" in step:
        start["arguments"] = {}
        text = arguments_text({"type": PartType.TOOL_CALL, "arguments": step["arguments"]})
        deltas.append({"type": "arguments_delta", "arguments": text})
    yield {"event_type": "step.start", "step": start}
    yield from ({"event_type": "step.delta", "delta": delta} for delta in deltas)
    yield {"event_type": "step.stop"}
