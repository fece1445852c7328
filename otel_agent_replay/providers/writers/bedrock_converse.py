"""Amazon Bedrock's Converse and ConverseStream."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from ...model.message import Part
from ..loose_json import Object, as_text, objects
from . import edits, frames
from .answer import PLACEHOLDER_SIGNATURE, CompleteReply, arguments_object, arguments_text, is_media
from .frames import WrittenResponse
from .writer import Writer

_STOP_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_call": "tool_use",
    "content_filter": "content_filtered",
    "error": "malformed_model_output",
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


class BedrockConverseWriter(Writer):
    name = "bedrock.converse"
    places: ClassVar[Mapping[str, str | None]] = {
        "temperature": "inferenceConfig.temperature",
        "top_p": "inferenceConfig.topP",
        "top_k": "additionalModelRequestFields.top_k",
        "max_tokens": "inferenceConfig.maxTokens",
        "seed": "additionalModelRequestFields.seed",
        "stop": "inferenceConfig.stopSequences",
    }

    def whole(self, request: Object, answer: CompleteReply) -> Object:
        return {
            "output": {"message": {"role": "assistant", "content": [block for _, block in _blocks(answer)]}},
            "stopReason": _STOP_REASONS[answer.choices[0].finish_reason],
        } | _metadata(answer)

    def stream(self, url: str, request: Object, answer: CompleteReply) -> WrittenResponse:
        events: list[tuple[str, Object]] = [("messageStart", {"role": "assistant"})]
        for index, (part, block) in enumerate(_blocks(answer)):
            where = {"contentBlockIndex": index}
            start, deltas = _pieces(part, block)
            events += [("contentBlockStart", where | {"start": start})] if start else []
            events += [("contentBlockDelta", where | {"delta": delta}) for delta in deltas]
            events.append(("contentBlockStop", where))
        if not answer.error:
            events.append(("messageStop", {"stopReason": _STOP_REASONS[answer.choices[0].finish_reason]}))
            events.append(("metadata", _metadata(answer)))
        return frames.aws_events(events, answer.error)

    def error(self, status: int, message: str) -> Object:
        return {"message": message}

    def error_headers(self, status: int, body: Object) -> list[list[str]]:
        if "__type" in body or as_text(body.get("code")):  # the body names the exception itself
            return []
        usual = "InternalServerException" if status >= 500 else "ValidationException"
        return [["x-amzn-errortype", _EXCEPTIONS.get(status, usual)]]

    def with_model(self, path: str, request: Object, model: str) -> tuple[str, Object]:
        return edits.with_bedrock_model(path, model), request

    def with_system(self, request: Object, system: str) -> Object:
        cache_points = [block for block in objects(request.get("system")) if "cachePoint" in block]
        return edits.with_field(request, "system", [{"text": system}, *cache_points[-1:]] if system else None)


def _blocks(answer: CompleteReply) -> Iterator[tuple[Part, Object]]:
    for at, part in enumerate(answer.choices[0].parts):
        match part["type"]:
            case "text":
                yield part, {"text": part["content"]}
            case "reasoning":
                thought = {"text": part["content"], "signature": part["signature"] or PLACEHOLDER_SIGNATURE}
                yield part, {"reasoningContent": {"reasoningText": thought}}
            case "tool_call":
                call = {"toolUseId": answer.call_id(part, "tooluse_", at), "name": part["name"]}
                yield part, {"toolUse": call | {"input": arguments_object(part)}}
            case "blob" if is_media(part, "image"):
                yield part, _image(part, {"bytes": part["content"]})
            case "uri" if is_media(part, "image") and part["uri"].startswith("s3://"):
                yield part, _image(part, {"s3Location": {"uri": part["uri"]}})


def _image(part: Part, source: Object) -> Object:
    return {"image": {"format": as_text(part.get("mime_type")).partition("/")[2] or "png", "source": source}}


def _pieces(part: Part, block: Object) -> tuple[Object | None, list[Object]]:
    """What starts a block in a stream, if anything does, and its deltas."""
    match block:
        case {"toolUse": call}:
            start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
            return start, [{"toolUse": {"input": arguments_text(part)}}]
        case {"reasoningContent": {"reasoningText": thought}}:
            return None, [{"reasoningContent": {name: value}} for name, value in thought.items()]
        case {"image": image}:
            return {"image": {"format": image["format"]}}, [{"image": {"source": image["source"]}}]
    return None, [block]


def _metadata(answer: CompleteReply) -> Object:
    usage = {
        "inputTokens": answer.uncached_tokens,
        "outputTokens": answer.output_tokens,
        "totalTokens": answer.total_tokens,
        "cacheReadInputTokens": answer.cached_tokens,
        "cacheWriteInputTokens": answer.cache_write_tokens,
    }
    return {"usage": usage, "metrics": {"latencyMs": 0}}
