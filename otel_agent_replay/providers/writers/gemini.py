"""Writes Gemini's generateContent protocol, on the Developer API and on Vertex AI."""

import re
from base64 import b64encode
from collections.abc import Mapping
from typing import ClassVar
from urllib.parse import parse_qs, urlsplit

from ...model.message import FinishReason, Part, PartType
from ..loose_json import JsonObject, as_object, as_text, without
from . import edits, frames
from .complete_reply import CompleteReply, arguments_object
from .frames import WrittenResponse
from .writer import ProtocolWriter

_BASE64 = re.compile(r"(?:[\w+/-]{4})*(?:[\w+/-]{2}==|[\w+/-]{3}=)?", re.ASCII)
_FINISH_REASONS = {
    FinishReason.STOP: "STOP",
    FinishReason.LENGTH: "MAX_TOKENS",
    FinishReason.TOOL_CALL: "STOP",
    FinishReason.CONTENT_FILTER: "SAFETY",
    FinishReason.ERROR: "MALFORMED_FUNCTION_CALL",
}
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ABORTED",
    429: "RESOURCE_EXHAUSTED",
    499: "CANCELLED",
    500: "INTERNAL",
    501: "UNIMPLEMENTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class GeminiWriter(ProtocolWriter):
    """The writer of Gemini's protocol. A stream holds the whole answer in one event."""

    name = "gemini"
    setting_paths: ClassVar[Mapping[str, str | None]] = {
        "temperature": "generationConfig.temperature",
        "top_p": "generationConfig.topP",
        "top_k": "generationConfig.topK",
        "max_tokens": "generationConfig.maxOutputTokens",
        "seed": "generationConfig.seed",
        "stop": "generationConfig.stopSequences",
    }

    def response_body(self, request: JsonObject, answer: CompleteReply) -> JsonObject:
        candidates = [
            {"content": {"role": "model", "parts": [_part(part) for part in parts] or [{"text": ""}]}}
            | ({} if answer.error else {"finishReason": _FINISH_REASONS[reason]})
            | {"index": index}
            for index, (parts, reason) in enumerate(answer.choices)
        ]
        usage = {
            "promptTokenCount": answer.input_tokens,
            "candidatesTokenCount": answer.output_tokens,
            "totalTokenCount": answer.total_tokens,
        } | ({"cachedContentTokenCount": answer.cached_tokens} if answer.cached_tokens else {})
        return {
            "candidates": candidates,
            "usageMetadata": usage,
            "modelVersion": answer.model,
            "responseId": answer.id(""),
        }

    def stream(self, url: str, request: JsonObject, answer: CompleteReply) -> WrittenResponse:
        events = [self.response_body(request, answer)] + (
            [self.error(500, answer.error)] if answer.error else []
        )
        query = parse_qs(urlsplit(url).query)
        is_sse = "sse" in query.get("alt", []) + query.get("$alt", [])
        return frames.data_events(events) if is_sse else frames.json_response(events)

    def error(self, status: int, message: str) -> JsonObject:
        return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "UNKNOWN")}}

    def with_model(self, path: str, request: JsonObject, model: str) -> tuple[str, JsonObject]:
        return edits.with_google_model(path, model), without(request, "model")

    def with_system(self, request: JsonObject, system: str) -> JsonObject:
        instruction = {"parts": [{"text": system}]} if system else None
        return edits.with_field(request, _existing_key(request, "systemInstruction"), instruction)

    def setting_path(self, url: str, request: JsonObject, setting: str) -> str | None:
        names, fields = [], request
        for name in (self.setting_paths.get(setting) or setting).split("."):
            names.append(_existing_key(fields, name))
            fields = as_object(fields.get(names[-1]))
        return ".".join(names)


def _existing_key(fields: JsonObject, name: str) -> str:
    """Return the key under which `fields` already has this field, or else `name`.

    The API accepts a field in camel case or in snake case, but not in both at once.
    """
    if name in fields:
        return name
    normalised = name.replace("_", "").lower()
    return next((key for key in fields if key.replace("_", "").lower() == normalised), name)


def _part(part: Part) -> JsonObject:
    mime_type = {"mimeType": part["mime_type"]} if part.get("mime_type") else {}
    wire: JsonObject
    match part["type"]:
        case PartType.TEXT:
            wire = {"text": part["content"]}
        case PartType.REASONING:
            wire = {"text": part["content"], "thought": True}
        case PartType.TOOL_CALL:
            call_id = {"id": part["id"]} if as_text(part.get("id")) else {}
            wire = {"functionCall": call_id | {"name": part["name"], "args": arguments_object(part)}}
        case PartType.BLOB:
            wire = {"inlineData": mime_type | {"data": part["content"]}}
        case _:
            wire = {"fileData": mime_type | {"fileUri": part["uri"]}}
    if signature := as_text(part.get("signature")):
        # The SDK decodes this field as base64, and rejects the whole answer if it cannot.
        recoded = b64encode(signature.encode(errors="replace")).decode()
        wire["thoughtSignature"] = signature if _BASE64.fullmatch(signature) else recoded
    return wire
