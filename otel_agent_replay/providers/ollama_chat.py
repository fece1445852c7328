"""Reads Ollama's native chat protocol."""

from typing import Any

from ..model.message import FinishReason, Message, Part, Role
from . import parts
from .events import error_message, events
from .loose_json import JsonObject, as_count, as_list, as_object, as_text, objects, route, without
from .openai_chat import tool_definition
from .protocol import ModelReply, ModelRequest, WireProtocol


class OllamaChat(WireProtocol):
    """The reader of Ollama's `/api/chat`, which streams unless the request turns that off."""

    name = "ollama.chat"

    def recognises(self, path: str, body: JsonObject) -> bool:
        messages = body.get("messages")
        if not (isinstance(messages, list) and isinstance(body.get("model"), str)):
            return False
        # Web chat apps use this path too, with messages made of `parts`.
        return route(path).endswith("/api/chat") and not any(
            "parts" in first for first in objects(messages[:1])
        )

    def parse_request(self, path: str, body: JsonObject) -> ModelRequest:
        return ModelRequest(
            model=as_text(body.get("model")),
            settings=without(body, "model", "messages", "tools"),
            tools=[tool_definition(tool) for tool in objects(body.get("tools"))],
        )

    def streams(self, path: str, body: JsonObject) -> bool:
        return body.get("stream") is not False

    def history(self, body: JsonObject) -> list[Any]:
        return as_list(body.get("messages"))

    def messages(self, item: Any) -> list[Message]:
        if not isinstance(item, dict):
            return []
        if item.get("role") == Role.TOOL:
            name = item.get("tool_name") or item.get("name")
            return parts.turn(
                Role.TOOL, [parts.tool_response(item.get("tool_call_id"), item.get("content"), name)]
            )
        return parts.turn(item.get("role"), _parts([item]))

    def parse_reply(self, body: bytes, content_type: str) -> ModelReply:
        reply = ModelReply()
        pieces, reason = [], None
        for event in events(body):
            reply.model = as_text(event.get("model")) or reply.model
            reply.error = error_message(event) or reply.error
            if piece := as_object(event.get("message")):
                pieces.append(piece)
            if event.get("done"):
                reason = event.get("done_reason") or FinishReason.STOP
                reply.input_tokens = as_count(event.get("prompt_eval_count"))
                reply.cached_tokens = as_count(event.get("prompt_eval_cached_count"))
                reply.output_tokens = as_count(event.get("eval_count"))
        if pieces or reason:
            reply.messages = [parts.answer(_parts(pieces), reason, reply.error)]
        return reply


def _parts(pieces: list[JsonObject]) -> list[Part]:
    """Return the parts of a message, which arrived whole or as streamed pieces."""
    content_parts = parts.reasoning("".join(as_text(piece.get("thinking")) for piece in pieces))
    content_parts += parts.text("".join(as_text(piece.get("content")) for piece in pieces))
    for piece in pieces:
        content_parts += [parts.blob(image, None, "image") for image in as_list(piece.get("images"))]
        for call in objects(piece.get("tool_calls")):
            function = as_object(call.get("function"))
            content_parts.append(
                parts.tool_call(call.get("id"), function.get("name"), function.get("arguments"))
            )
    return content_parts
