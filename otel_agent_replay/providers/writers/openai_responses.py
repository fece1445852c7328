"""Writes the OpenAI Responses protocol."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from ...model.message import FinishReason, Part, PartType
from ..loose_json import JsonObject, as_text, objects
from ..openai_responses import AGENT_TOOLS
from . import edits, frames
from .complete_reply import (
    CREATED_AT,
    FAILURE_MESSAGE,
    CompleteReply,
    arguments_object,
    arguments_text,
    is_media,
)
from .frames import WrittenResponse
from .openai_chat import error_body
from .writer import ProtocolWriter

_Event = tuple[str, JsonObject]  # an event's type and its other members

_INCOMPLETE_REASONS = {
    FinishReason.LENGTH: "max_output_tokens",
    FinishReason.CONTENT_FILTER: "content_filter",
}
# The fields that a response repeats from its request, with their defaults.
_ECHOED_FIELDS: JsonObject = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "previous_response_id": None,
    "reasoning": None,
    "temperature": 1.0,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_p": 1.0,
}


class OpenAIResponsesWriter(ProtocolWriter):
    """The writer of the Responses protocol."""

    name = "openai.responses"
    setting_paths: ClassVar[Mapping[str, str | None]] = {
        "max_tokens": "max_output_tokens",
        "seed": None,
        "stop": None,
    }

    def response_body(self, request: JsonObject, answer: CompleteReply) -> JsonObject:
        parts, reason = answer.choices[0]
        failed = answer.error or reason == FinishReason.ERROR
        incomplete = None if failed else _INCOMPLETE_REASONS.get(reason)
        return {
            "id": answer.id("resp_"),
            "object": "response",
            "created_at": CREATED_AT,
            "model": answer.model,
            "status": "failed" if failed else "incomplete" if incomplete else "completed",
            "error": {"code": "server_error", "message": answer.error or FAILURE_MESSAGE} if failed else None,
            "incomplete_details": {"reason": incomplete} if incomplete else None,
            "output": [
                item
                for position, part in enumerate(parts)
                if (item := _item(request, answer, part, position))
            ],
            "usage": _usage(answer),
        } | {
            name: default if request.get(name) is None else request[name]
            for name, default in _ECHOED_FIELDS.items()
        }

    def stream(self, url: str, request: JsonObject, answer: CompleteReply) -> WrittenResponse:
        response = self.response_body(request, answer)
        initial = response | {"status": "in_progress", "output": []}
        initial |= dict.fromkeys(("error", "incomplete_details", "usage"))
        events: list[_Event] = [
            (f"response.{step}", {"response": initial}) for step in ("created", "in_progress")
        ]
        for index, item in enumerate(response["output"]):
            events += [
                (f"response.{kind}", {"output_index": index} | members) for kind, members in _events(item)
            ]
        if answer.error:
            # The SDK raises on the nested error; the flat fields are the documented ones.
            body = self.error(500, answer.error)
            events.append(("error", body | {"code": "server_error", "message": answer.error, "param": None}))
        events.append((f"response.{response['status']}", {"response": response}))
        return frames.named_events(
            {"type": kind, "sequence_number": number} | members
            for number, (kind, members) in enumerate(events)
        )

    def error(self, status: int, message: str) -> JsonObject:
        return error_body(status, message)

    def with_model(self, path: str, request: JsonObject, model: str) -> tuple[str, JsonObject]:
        return edits.with_deployment(path, request, model)

    def with_system(self, request: JsonObject, system: str) -> JsonObject:
        if isinstance(items := request.get("input"), list):
            without_system = edits.with_system_message(items, "")
            if len(without_system) < len(items) and not request.get("instructions"):
                return request | {"input": edits.with_system_message(items, system)}
            request = request | {"input": without_system}
        return edits.with_field(request, "instructions", system or None)


def _item(request: JsonObject, answer: CompleteReply, part: Part, position: int) -> JsonObject | None:
    """Return the output item for a part, or None if the protocol cannot carry it."""
    match part["type"]:
        case PartType.TEXT:
            text = {"type": "output_text", "text": part["content"], "annotations": [], "logprobs": []}
            prefix, item = "msg_", {"type": "message", "role": "assistant", "content": [text]}
        case PartType.REASONING:
            summary = [{"type": "summary_text", "text": part["content"]}] if part["content"] else []
            encrypted = {"encrypted_content": part["signature"]} if part["signature"] else {}
            return {"id": answer.new_id("rs_", position), "type": "reasoning", "summary": summary} | encrypted
        case PartType.TOOL_CALL:
            item = _call(request, part) | {"call_id": answer.call_id(part, "call_", position)}
            prefix = "fc_" if item["type"] == "function_call" else "ctc_"
        case PartType.BLOB if is_media(part, "image"):
            image_format = as_text(part.get("mime_type")).partition("/")[2] or "png"
            prefix = "ig_"
            item = {"type": "image_generation_call", "result": part["content"], "output_format": image_format}
        case _:
            return None
    return {"id": answer.new_id(prefix, position), "status": "completed"} | item


def _call(request: JsonObject, call: Part) -> JsonObject:
    """Return a tool call item, of the type and in the namespace that the request declares for its tool."""
    if built_in := _built_in_call(request, call):
        return built_in
    item: JsonObject = {"name": call["name"]}
    is_custom = False
    for outer in objects(request.get("tools")):
        nested = outer.get("type") == "namespace"
        for tool in objects(outer.get("tools")) if nested else [outer]:
            if tool.get("name") == call["name"]:
                item = {"name": call["name"]} | ({"namespace": outer.get("name")} if nested else {})
                is_custom = tool.get("type") == "custom"
    kind, field = ("custom_tool_call", "input") if is_custom else ("function_call", "arguments")
    return item | {"type": kind, field: arguments_text(call)}


def _built_in_call(request: JsonObject, call: Part) -> JsonObject | None:
    """Return the item that calls a built-in tool, or None if the request offers none of this name."""
    name, arguments = call["name"], arguments_object(call)
    offered = {as_text(tool.get("type")) for tool in objects(request.get("tools"))}
    if name == "computer" and "computer_use_preview" in offered:
        arguments = {"action": next(iter(objects(arguments.get("actions"))), arguments)}
    elif name not in AGENT_TOOLS or name not in offered:
        return None
    if name == "computer":
        return {"type": "computer_call", "pending_safety_checks": []} | arguments
    field = AGENT_TOOLS[name]
    execution = {} if field in ("action", "operation") else {"execution": "client"}
    return {"type": f"{name}_call"} | execution | ({field: arguments} if field else arguments)


def _events(item: JsonObject) -> Iterator[_Event]:
    """Yield the stream events of one output item, without the `response.` prefix of their types."""
    empty: JsonObject = {"status": "in_progress", "content": [], "summary": [], "arguments": "", "input": ""}
    yield "output_item.added", {"item": {name: empty.get(name, value) for name, value in item.items()}}
    location = {"item_id": item["id"]}
    for part in item.get("content", []):
        yield from _text_events("content_part", "output_text", part, location | {"content_index": 0})
    for part in item.get("summary", []):
        summary_location = location | {"summary_index": 0}
        yield from _text_events("reasoning_summary_part", "reasoning_summary_text", part, summary_location)
    for field in ("arguments", "input"):
        if field in item and "name" in item:
            yield f"{item['type']}_{field}.delta", location | {"delta": item[field]}
            yield f"{item['type']}_{field}.done", location | {"name": item["name"], field: item[field]}
    yield "output_item.done", {"item": item}


def _text_events(part_kind: str, text_kind: str, part: JsonObject, location: JsonObject) -> Iterator[_Event]:
    logprobs: JsonObject = {"logprobs": []} if "logprobs" in part else {}
    yield f"{part_kind}.added", location | {"part": part | {"text": ""}}
    yield f"{text_kind}.delta", location | logprobs | {"delta": part["text"]}
    yield f"{text_kind}.done", location | logprobs | {"text": part["text"]}
    yield f"{part_kind}.done", location | {"part": part}


def _usage(answer: CompleteReply) -> JsonObject:
    cache = {"cached_tokens": answer.cached_tokens, "cache_write_tokens": answer.cache_write_tokens}
    return {
        "input_tokens": answer.input_tokens,
        "input_tokens_details": cache,
        "output_tokens": answer.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": answer.total_tokens,
    }
