"""OpenAI Responses."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from ...model.message import Part
from ..loose_json import Object, as_text, objects
from . import edits, frames
from .answer import CREATED, FAILED, CompleteReply, arguments_text, is_media
from .frames import WrittenResponse
from .openai_chat import error_body
from .writer import Writer

_Event = tuple[str, Object]

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ECHOED: Object = {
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


class OpenAIResponsesWriter(Writer):
    name = "openai.responses"
    places: ClassVar[Mapping[str, str | None]] = {
        "max_tokens": "max_output_tokens",
        "seed": None,
        "stop": None,
    }

    def whole(self, request: Object, answer: CompleteReply) -> Object:
        parts, reason = answer.choices[0]
        failed = answer.error or reason == "error"
        incomplete = None if failed else _INCOMPLETE.get(reason)
        return {
            "id": answer.id("resp_"),
            "object": "response",
            "created_at": CREATED,
            "model": answer.model,
            "status": "failed" if failed else "incomplete" if incomplete else "completed",
            "error": {"code": "server_error", "message": answer.error or FAILED} if failed else None,
            "incomplete_details": {"reason": incomplete} if incomplete else None,
            "output": [item for at, part in enumerate(parts) if (item := _item(request, answer, part, at))],
            "usage": _usage(answer),
        } | {name: usual if request.get(name) is None else request[name] for name, usual in _ECHOED.items()}

    def stream(self, url: str, request: Object, answer: CompleteReply) -> WrittenResponse:
        response = self.whole(request, answer)
        begun = response | {"status": "in_progress", "output": []}
        begun |= dict.fromkeys(("error", "incomplete_details", "usage"))
        events: list[_Event] = [
            (f"response.{step}", {"response": begun}) for step in ("created", "in_progress")
        ]
        for index, item in enumerate(response["output"]):
            events += [(f"response.{kind}", {"output_index": index} | rest) for kind, rest in _events(item)]
        if answer.error:
            # The SDK raises on the nested error; the flat fields are the documented ones.
            body = self.error(500, answer.error)
            events.append(("error", body | {"code": "server_error", "message": answer.error, "param": None}))
        events.append((f"response.{response['status']}", {"response": response}))
        return frames.named_events(
            {"type": kind, "sequence_number": number} | rest for number, (kind, rest) in enumerate(events)
        )

    def error(self, status: int, message: str) -> Object:
        return error_body(status, message)

    def with_model(self, path: str, request: Object, model: str) -> tuple[str, Object]:
        return edits.with_deployment(path, request, model)

    def with_system(self, request: Object, system: str) -> Object:
        if isinstance(given := request.get("input"), list):
            rest = edits.with_system_message(given, "")
            if len(rest) < len(given) and not request.get("instructions"):
                return request | {"input": edits.with_system_message(given, system)}
            request = request | {"input": rest}
        return edits.with_field(request, "instructions", system or None)


def _item(request: Object, answer: CompleteReply, part: Part, at: int) -> Object | None:
    match part["type"]:
        case "text":
            text = {"type": "output_text", "text": part["content"], "annotations": [], "logprobs": []}
            prefix, item = "msg_", {"type": "message", "role": "assistant", "content": [text]}
        case "reasoning":
            summary = [{"type": "summary_text", "text": part["content"]}] if part["content"] else []
            sealed = {"encrypted_content": part["signature"]} if part["signature"] else {}
            return {"id": answer.new_id("rs_", at), "type": "reasoning", "summary": summary} | sealed
        case "tool_call":
            item = _call(request, part) | {"call_id": answer.call_id(part, "call_", at)}
            prefix = "fc_" if item["type"] == "function_call" else "ctc_"
        case "blob" if is_media(part, "image"):
            image_format = as_text(part.get("mime_type")).partition("/")[2] or "png"
            prefix = "ig_"
            item = {"type": "image_generation_call", "result": part["content"], "output_format": image_format}
        case _:
            return None
    return {"id": answer.new_id(prefix, at), "status": "completed"} | item


def _call(request: Object, call: Part) -> Object:
    """A call, of the kind and in the namespace that the request declares for its tool."""
    item, is_custom = {"name": call["name"]}, False
    for outer in objects(request.get("tools")):
        nested = outer.get("type") == "namespace"
        for tool in objects(outer.get("tools")) if nested else [outer]:
            if tool.get("name") == call["name"]:
                item = {"name": call["name"]} | ({"namespace": outer.get("name")} if nested else {})
                is_custom = tool.get("type") == "custom"
    kind, field = ("custom_tool_call", "input") if is_custom else ("function_call", "arguments")
    return item | {"type": kind, field: arguments_text(call)}


def _events(item: Object) -> Iterator[_Event]:
    empty: Object = {"status": "in_progress", "content": [], "summary": [], "arguments": "", "input": ""}
    yield "output_item.added", {"item": {name: empty.get(name, value) for name, value in item.items()}}
    where = {"item_id": item["id"]}
    for part in item.get("content", []):
        yield from _text_events("content_part", "output_text", part, where | {"content_index": 0})
    for part in item.get("summary", []):
        place = where | {"summary_index": 0}
        yield from _text_events("reasoning_summary_part", "reasoning_summary_text", part, place)
    for field in ("arguments", "input"):
        if field in item:
            yield f"{item['type']}_{field}.delta", where | {"delta": item[field]}
            yield f"{item['type']}_{field}.done", where | {"name": item["name"], field: item[field]}
    yield "output_item.done", {"item": item}


def _text_events(part_kind: str, text_kind: str, part: Object, where: Object) -> Iterator[_Event]:
    logprobs: Object = {"logprobs": []} if "logprobs" in part else {}
    yield f"{part_kind}.added", where | {"part": part | {"text": ""}}
    yield f"{text_kind}.delta", where | logprobs | {"delta": part["text"]}
    yield f"{text_kind}.done", where | logprobs | {"text": part["text"]}
    yield f"{part_kind}.done", where | {"part": part}


def _usage(answer: CompleteReply) -> Object:
    cache = {"cached_tokens": answer.cached_tokens, "cache_write_tokens": answer.cache_write_tokens}
    return {
        "input_tokens": answer.input_tokens,
        "input_tokens_details": cache,
        "output_tokens": answer.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": answer.total_tokens,
    }
