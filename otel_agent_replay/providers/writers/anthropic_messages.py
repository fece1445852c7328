"""Writes the Anthropic Messages protocol, also as Vertex AI and Bedrock's InvokeModel carry it."""

from base64 import b64encode
from collections.abc import Iterator, Mapping
from typing import ClassVar
from urllib.parse import urlsplit

from ...model.message import FinishReason, Part, PartType
from ..anthropic_messages import BEDROCK_STREAM
from ..loose_json import JsonObject, objects, route
from . import edits, frames
from .complete_reply import PLACEHOLDER_SIGNATURE, CompleteReply, arguments_object, arguments_text
from .frames import WrittenResponse
from .writer import ProtocolWriter

_STOP_REASONS = {
    FinishReason.STOP: "end_turn",
    FinishReason.LENGTH: "max_tokens",
    FinishReason.TOOL_CALL: "tool_use",
    FinishReason.CONTENT_FILTER: "refusal",
    FinishReason.ERROR: "error",
}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class AnthropicMessagesWriter(ProtocolWriter):
    """The writer of the Anthropic Messages protocol."""

    name = "anthropic.messages"
    setting_paths: ClassVar[Mapping[str, str | None]] = {"stop": "stop_sequences", "seed": None}

    def response_body(self, request: JsonObject, answer: CompleteReply) -> JsonObject:
        return {
            "id": answer.id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": answer.model,
            "content": [block for _, block in _blocks(answer)],
            "stop_reason": _STOP_REASONS[answer.choices[0].finish_reason],
            "stop_sequence": None,
            "usage": {
                "input_tokens": answer.uncached_tokens,
                "cache_creation_input_tokens": answer.cache_write_tokens,
                "cache_read_input_tokens": answer.cached_tokens,
                "output_tokens": answer.output_tokens,
            },
        }

    def stream(self, url: str, request: JsonObject, answer: CompleteReply) -> WrittenResponse:
        events = list(_events(self.response_body(request, answer), answer))
        if route(urlsplit(url).path).endswith(BEDROCK_STREAM):
            chunks = [("chunk", {"bytes": b64encode(frames.encoded(event)).decode()}) for event in events]
            return frames.aws_events(chunks, answer.error)
        return frames.named_events([*events, self.error(500, answer.error)] if answer.error else events)

    def error(self, status: int, message: str) -> JsonObject:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def with_model(self, path: str, request: JsonObject, model: str) -> tuple[str, JsonObject]:
        if route(path).endswith((":rawPredict", ":streamRawPredict")):
            return edits.with_google_model(path, model), request
        if route(path).endswith(("/invoke", BEDROCK_STREAM)):
            return edits.with_bedrock_model(path, model), request
        return super().with_model(path, request, model)

    def with_system(self, request: JsonObject, system: str) -> JsonObject:
        # Keep any `cache_control`, or the new prompt would seem to cost more than it does.
        for block in objects(request.get("system")):
            if system and (control := block.get("cache_control")):
                return request | {"system": [{"type": "text", "text": system, "cache_control": control}]}
        return edits.with_field(request, "system", system or None)


def _blocks(answer: CompleteReply) -> Iterator[tuple[Part, JsonObject]]:
    """Yield each part that the protocol can carry, with its content block."""
    for position, part in enumerate(answer.choices[0].parts):
        match part["type"]:
            case PartType.TEXT:
                yield part, {"type": "text", "text": part["content"]}
            case PartType.REASONING:
                signature = part["signature"] or PLACEHOLDER_SIGNATURE
                yield part, {"type": "thinking", "thinking": part["content"], "signature": signature}
            case PartType.TOOL_CALL:
                call = {
                    "type": "tool_use",
                    "id": answer.call_id(part, "toolu_", position),
                    "name": part["name"],
                }
                yield part, call | {"input": arguments_object(part)}


def _events(message: JsonObject, answer: CompleteReply) -> Iterator[JsonObject]:
    """Yield the stream events that add up to `message`, without the closing ones if the answer failed."""
    initial = {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 0}}
    yield {"type": "message_start", "message": message | initial}
    for index, (part, block) in enumerate(_blocks(answer)):
        if block["type"] == "tool_use":
            start: JsonObject = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": arguments_text(part)}]
        else:
            fields = [name for name in block if name != "type"]
            start = block | dict.fromkeys(fields, "")
            deltas = [{"type": f"{name}_delta", name: block[name]} for name in fields]
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    if not answer.error:
        ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": ending, "usage": message["usage"]}
        yield {"type": "message_stop"}
