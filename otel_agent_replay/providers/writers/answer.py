"""A reply with its gaps filled, so that no writer has to ask what is missing."""

import hashlib
import json
from functools import cached_property
from typing import NamedTuple

from ...model.message import Message, Part
from .. import parts
from ..loose_json import Object, as_object, as_text, objects, parsed
from ..protocol import ModelReply

CREATED = 1_700_000_000  # fixed, and not 0, for which clients put in the time of day
PLACEHOLDER_SIGNATURE = "cmVwbGF5"  # base64, as real ones are
FAILED = "The model failed to answer."

_FINISH_REASONS = ("stop", "length", "tool_call", "content_filter", "error")


class Choice(NamedTuple):
    parts: list[Part]
    finish_reason: str

    def of(self, kind: str) -> list[Part]:
        return [part for part in self.parts if part["type"] == kind]

    def joined(self, kind: str) -> str:
        return "".join(part["content"] for part in self.of(kind))


class CompleteReply:
    """Counts that are not known are 0, since apps read usage without checking that it is there."""

    def __init__(self, reply: ModelReply, request: Object, asked_model: str) -> None:
        self._reply, self._request = reply, request
        self.model = reply.model or asked_model
        self.error = reply.error
        self.choices = [_choice(message) for message in reply.messages or [{}]]
        self.cached_tokens = reply.cached_tokens or 0
        self.cache_write_tokens = reply.cache_write_tokens or 0
        cache = self.cached_tokens + self.cache_write_tokens
        self.input_tokens = cache if reply.input_tokens is None else reply.input_tokens
        self.uncached_tokens = max(0, self.input_tokens - cache)
        self.output_tokens = reply.output_tokens or 0
        self.total_tokens = self.input_tokens + self.output_tokens

    def id(self, prefix: str) -> str:
        return self._reply.id or self.new_id(prefix)

    def call_id(self, call: Part, prefix: str, *place: int) -> str:
        return as_text(call.get("id")) or self.new_id(prefix, *place)

    def new_id(self, prefix: str, *place: int) -> str:
        return prefix + hashlib.sha256(f"{self._seed}{prefix}{place}".encode()).hexdigest()[:24]

    @cached_property
    def _seed(self) -> str:
        # The request counts: frameworks merge messages that share an id, and a model can repeat itself.
        source = json.dumps([self._request, self._reply.id, self._reply.messages], default=str)
        return hashlib.sha256(source.encode()).hexdigest()


def arguments_text(call: Part) -> str:
    for spelling in (call.get("arguments_text"), call.get("arguments")):
        if isinstance(spelling, str):
            return spelling
    arguments = call.get("arguments")
    return json.dumps({} if arguments is None else arguments, ensure_ascii=False, separators=(",", ":"))


def arguments_object(call: Part) -> Object:
    """Empty if the arguments are no JSON object, which is all that some protocols can carry."""
    return as_object(parsed(arguments_text(call))) or as_object(call.get("arguments"))


def is_media(part: Part, modality: str) -> bool:
    family = as_text(part.get("mime_type")).partition("/")[0]
    return part["type"] in ("blob", "uri") and (part.get("modality") or family) == modality


def _choice(message: Message) -> Choice:
    found = [usable for part in objects(message.get("parts")) if (usable := _usable(part))]
    reason = parts.answer(found, message.get("finish_reason"))["finish_reason"]
    if reason not in _FINISH_REASONS:
        reason = parts.answer(found, "stop")["finish_reason"]
    return Choice(found, reason)


def _usable(part: Part) -> Part | None:
    content, signature = as_text(part.get("content")), as_text(part.get("signature"))
    match part.get("type"):
        case "text" | "blob" if content:
            return part
        case "reasoning" if content or signature:
            return part | {"content": content, "signature": signature}
        case "tool_call":
            return part | {"name": as_text(part.get("name"))}
        case "uri" if as_text(part.get("uri")):
            return parts.uri(part["uri"], part.get("mime_type"), as_text(part.get("modality")))
    return None
