"""A model's reply with a default for everything that is missing, so that no writer has to check."""

import hashlib
import json
from functools import cached_property
from typing import NamedTuple

from ...model.message import FinishReason, Message, Part, PartType
from .. import parts
from ..loose_json import JsonObject, as_object, as_text, parse_json
from ..parts import parts_of
from ..protocol import ModelReply

CREATED_AT = 1_700_000_000  # fixed, so that output is repeatable; clients would replace 0 with the time
PLACEHOLDER_SIGNATURE = "cmVwbGF5"  # base64, as real ones are
FAILURE_MESSAGE = "The model failed to answer."

_FINISH_REASONS = frozenset(FinishReason)


class ReplyChoice(NamedTuple):
    """One of a reply's alternative answers, with only the parts that a writer can use."""

    parts: list[Part]
    finish_reason: FinishReason

    def parts_of_type(self, part_type: PartType) -> list[Part]:
        return [part for part in self.parts if part["type"] == part_type]

    def joined_content(self, part_type: PartType) -> str:
        return "".join(part["content"] for part in self.parts_of_type(part_type))


class CompleteReply:
    """A reply that has a model, at least one choice, ids and every token count.

    An unknown count is 0, since applications read usage without checking that it is there.
    """

    def __init__(self, reply: ModelReply, request: JsonObject, requested_model: str) -> None:
        self._reply, self._request = reply, request
        self.model = reply.model or requested_model
        self.error = reply.error
        self.choices = [_choice(message) for message in reply.messages or [parts.answer([], None)]]
        self.cached_tokens = reply.cached_tokens or 0
        self.cache_write_tokens = reply.cache_write_tokens or 0
        cache = self.cached_tokens + self.cache_write_tokens
        self.input_tokens = cache if reply.input_tokens is None else reply.input_tokens
        self.uncached_tokens = max(0, self.input_tokens - cache)
        self.output_tokens = reply.output_tokens or 0
        self.total_tokens = self.input_tokens + self.output_tokens

    def id(self, prefix: str) -> str:
        return self._reply.id or self.new_id(prefix)

    def call_id(self, call: Part, prefix: str, *position: int) -> str:
        return as_text(call.get("id")) or self.new_id(prefix, *position)

    def new_id(self, prefix: str, *position: int) -> str:
        """Return an id that is the same each time for this request, reply and position in the reply."""
        return prefix + hashlib.sha256(f"{self._seed}{prefix}{position}".encode()).hexdigest()[:24]

    @cached_property
    def _seed(self) -> str:
        # The request is included because a model can give the same reply twice, and frameworks merge
        # messages that share an id.
        source = json.dumps([self._request, self._reply.id, self._reply.messages], default=str)
        return hashlib.sha256(source.encode()).hexdigest()


def arguments_text(call: Part) -> str:
    """Return a tool call's arguments as JSON text, exactly as the model wrote them if that is known."""
    for given in (call.get("arguments_text"), call.get("arguments")):
        if isinstance(given, str):
            return given
    arguments = call.get("arguments")
    return json.dumps({} if arguments is None else arguments, ensure_ascii=False, separators=(",", ":"))


def arguments_object(call: Part) -> JsonObject:
    """Return a tool call's arguments as an object, which is all that some protocols can carry.

    Arguments of any other type give an empty object.
    """
    return as_object(parse_json(arguments_text(call))) or as_object(call.get("arguments"))


def is_media(part: Part, modality: str) -> bool:
    family = as_text(part.get("mime_type")).partition("/")[0]
    return part["type"] in (PartType.BLOB, PartType.URI) and (part.get("modality") or family) == modality


def _choice(message: Message) -> ReplyChoice:
    writable = [kept for part in parts_of(message) if (kept := _writable_part(part))]
    reason = parts.finish_reason(message.get("finish_reason"))
    if reason not in _FINISH_REASONS or reason == FinishReason.STOP:
        has_calls = any(part["type"] == PartType.TOOL_CALL for part in writable)
        reason = FinishReason.TOOL_CALL if has_calls else FinishReason.STOP
    return ReplyChoice(writable, FinishReason(reason))


def _writable_part(part: Part) -> Part | None:
    """Return the part with the members that writers rely on, or None if it is empty or of an unknown type."""
    content, signature = as_text(part.get("content")), as_text(part.get("signature"))
    match part.get("type"):
        case PartType.TEXT | PartType.BLOB if content:
            return part
        case PartType.REASONING if content or signature:
            return part | {"content": content, "signature": signature}
        case PartType.TOOL_CALL:
            return part | {"name": as_text(part.get("name"))}
        case PartType.URI if as_text(part.get("uri")):
            return parts.uri(part["uri"], part.get("mime_type"), as_text(part.get("modality")))
    return None
