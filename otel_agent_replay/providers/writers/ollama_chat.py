"""Writes Ollama's native chat protocol."""

import time
from collections.abc import Mapping
from typing import ClassVar

from ...model.message import FinishReason, PartType
from ..loose_json import JsonObject, as_list, as_text
from . import edits, frames
from .complete_reply import CREATED_AT, CompleteReply, ReplyChoice, arguments_object, is_media
from .frames import WrittenResponse
from .writer import ProtocolWriter

_CREATED_AT_TEXT = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(CREATED_AT))
# In nanoseconds, and not 0, since apps divide by them to show a speed.
_DURATIONS = {"total_duration": 3, "load_duration": 1, "prompt_eval_duration": 1, "eval_duration": 1}


class OllamaChatWriter(ProtocolWriter):
    """The writer of Ollama's `/api/chat`."""

    name = "ollama.chat"
    setting_paths: ClassVar[Mapping[str, str | None]] = {
        "temperature": "options.temperature",
        "top_p": "options.top_p",
        "top_k": "options.top_k",
        "max_tokens": "options.num_predict",
        "seed": "options.seed",
        "stop": "options.stop",
    }

    def response_body(self, request: JsonObject, answer: CompleteReply) -> JsonObject:
        choice = answer.choices[0]
        return _chunk(answer, _message(choice)) | {
            "done": True,
            "done_reason": "stop" if choice.finish_reason == FinishReason.TOOL_CALL else choice.finish_reason,
            "prompt_eval_count": answer.input_tokens,
            **({"prompt_eval_cached_count": answer.cached_tokens} if answer.cached_tokens else {}),
            "eval_count": answer.output_tokens,
            **_DURATIONS,
        }

    def stream(self, url: str, request: JsonObject, answer: CompleteReply) -> WrittenResponse:
        whole = self.response_body(request, answer)
        message, empty = whole["message"], {"role": "assistant", "content": ""}
        fields = [name for name in ("thinking", "content", "images", "tool_calls") if message.get(name)]
        chunks = [_chunk(answer, empty | {name: message[name]}) for name in fields]
        last = self.error(500, answer.error) if answer.error else whole | {"message": empty}
        return frames.json_lines([*chunks, last])

    def error(self, status: int, message: str) -> JsonObject:
        return {"error": message}

    def with_system(self, request: JsonObject, system: str) -> JsonObject:
        return request | {"messages": edits.with_system_message(as_list(request.get("messages")), system)}


def _chunk(answer: CompleteReply, message: JsonObject) -> JsonObject:
    return {"model": answer.model, "created_at": _CREATED_AT_TEXT, "message": message, "done": False}


def _message(choice: ReplyChoice) -> JsonObject:
    optional = {
        "thinking": choice.joined_content(PartType.REASONING),
        "images": [
            part["content"] for part in choice.parts_of_type(PartType.BLOB) if is_media(part, "image")
        ],
        "tool_calls": [
            ({"id": call["id"]} if as_text(call.get("id")) else {})
            | {"function": {"index": index, "name": call["name"], "arguments": arguments_object(call)}}
            for index, call in enumerate(choice.parts_of_type(PartType.TOOL_CALL))
        ],
    }
    present = {name: value for name, value in optional.items() if value}
    return {"role": "assistant", "content": choice.joined_content(PartType.TEXT)} | present
