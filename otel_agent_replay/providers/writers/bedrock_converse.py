"""Writes Amazon Bedrock's Converse and ConverseStream protocols."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from ...model.message import FinishReason, Part, PartType
from ..loose_json import JsonObject, as_text, objects
from . import edits, frames
from .complete_reply import PLACEHOLDER_SIGNATURE, CompleteReply, arguments_object, arguments_text, is_media
from .frames import WrittenResponse
from .writer import ProtocolWriter

_STOP_REASONS = {
    FinishReason.STOP: "end_turn",
    FinishReason.LENGTH: "max_tokens",
    FinishReason.TOOL_CALL: "tool_use",
    FinishReason.CONTENT_FILTER: "content_filtered",
    FinishReason.ERROR: "malformed_model_output",
}
_EXCEPTIONS = {
    401: "UnrecognizedClientException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}


class BedrockConverseWriter(ProtocolWriter):
    """The writer of Bedrock's Converse protocol."""

    name = "bedrock.converse"
    setting_paths: ClassVar[Mapping[str, str | None]] = {
        "temperature": "inferenceConfig.temperature",
        "top_p": "inferenceConfig.topP",
        "top_k": "additionalModelRequestFields.top_k",
        "max_tokens": "inferenceConfig.maxTokens",
        "seed": "additionalModelRequestFields.seed",
        "stop": "inferenceConfig.stopSequences",
    }

    def response_body(self, request: JsonObject, answer: CompleteReply) -> JsonObject:
        return {
            "output": {"message": {"role": "assistant", "content": [block for _, block in _blocks(answer)]}},
            "stopReason": _STOP_REASONS[answer.choices[0].finish_reason],
        } | _metadata(answer)

    def stream(self, url: str, request: JsonObject, answer: CompleteReply) -> WrittenResponse:
        events: list[tuple[str, JsonObject]] = [("messageStart", {"role": "assistant"})]
        for index, (part, block) in enumerate(_blocks(answer)):
            block_index = {"contentBlockIndex": index}
            start, deltas = _start_and_deltas(part, block)
            events += [("contentBlockStart", block_index | {"start": start})] if start else []
            events += [("contentBlockDelta", block_index | {"delta": delta}) for delta in deltas]
            events.append(("contentBlockStop", block_index))
        if not answer.error:
            events.append(("messageStop", {"stopReason": _STOP_REASONS[answer.choices[0].finish_reason]}))
            events.append(("metadata", _metadata(answer)))
        return frames.aws_events(events, answer.error)

    def error(self, status: int, message: str) -> JsonObject:
        return {"message": message}

    def error_headers(self, status: int, body: JsonObject) -> list[list[str]]:
        if "__type" in body or as_text(body.get("code")):  # the body names the exception itself
            return []
        default = "InternalServerException" if status >= 500 else "ValidationException"
        return [["x-amzn-errortype", _EXCEPTIONS.get(status, default)]]

    def with_model(self, path: str, request: JsonObject, model: str) -> tuple[str, JsonObject]:
        return edits.with_bedrock_model(path, model), request

    def with_system(self, request: JsonObject, system: str) -> JsonObject:
        cache_points = [block for block in objects(request.get("system")) if "cachePoint" in block]
        return edits.with_field(request, "system", [{"text": system}, *cache_points[-1:]] if system else None)


def _blocks(answer: CompleteReply) -> Iterator[tuple[Part, JsonObject]]:
    """Yield each part that the protocol can carry, with its content block."""
    for position, part in enumerate(answer.choices[0].parts):
        match part["type"]:
            case PartType.TEXT:
                yield part, {"text": part["content"]}
            case PartType.REASONING:
                thought = {"text": part["content"], "signature": part["signature"] or PLACEHOLDER_SIGNATURE}
                yield part, {"reasoningContent": {"reasoningText": thought}}
            case PartType.TOOL_CALL:
                call = {"toolUseId": answer.call_id(part, "tooluse_", position), "name": part["name"]}
                yield part, {"toolUse": call | {"input": arguments_object(part)}}
            case PartType.BLOB if is_media(part, "image"):
                yield part, _image(part, {"bytes": part["content"]})
            case PartType.URI if is_media(part, "image") and part["uri"].startswith("s3://"):
                yield part, _image(part, {"s3Location": {"uri": part["uri"]}})


def _image(part: Part, source: JsonObject) -> JsonObject:
    return {"image": {"format": as_text(part.get("mime_type")).partition("/")[2] or "png", "source": source}}


def _start_and_deltas(part: Part, block: JsonObject) -> tuple[JsonObject | None, list[JsonObject]]:
    """Return the payload of a block's start event, if its type has one, and the block's deltas."""
    match block:
        case {"toolUse": call}:
            start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
            return start, [{"toolUse": {"input": arguments_text(part)}}]
        case {"reasoningContent": {"reasoningText": thought}}:
            return None, [{"reasoningContent": {name: value}} for name, value in thought.items()]
        case {"image": image}:
            return {"image": {"format": image["format"]}}, [{"image": {"source": image["source"]}}]
    return None, [block]


def _metadata(answer: CompleteReply) -> JsonObject:
    usage = {
        "inputTokens": answer.uncached_tokens,
        "outputTokens": answer.output_tokens,
        "totalTokens": answer.total_tokens,
        "cacheReadInputTokens": answer.cached_tokens,
        "cacheWriteInputTokens": answer.cache_write_tokens,
    }
    return {"usage": usage, "metrics": {"latencyMs": 0}}
