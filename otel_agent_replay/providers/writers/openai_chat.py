"""Writes OpenAI Chat Completions, which many other servers also implement."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from ...model.message import FinishReason, Part, PartType
from ..loose_json import JsonObject, as_list, as_object, objects, without
from . import edits, frames
from .complete_reply import CREATED_AT, CompleteReply, arguments_text, is_media
from .frames import WrittenResponse
from .writer import ProtocolWriter

_ERROR_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}


class OpenAIChatWriter(ProtocolWriter):
    """The writer of the Chat Completions protocol."""

    name = "openai.chat"

    def response_body(self, request: JsonObject, answer: CompleteReply) -> JsonObject:
        choices = []
        for index in range(len(answer.choices)):
            message = _message(request, answer, index)
            choices.append(_choice(index, _finish_reason(request, answer, index), message=message))
        return _envelope(answer, "chat.completion") | {"choices": choices, "usage": _usage(answer)}

    def stream(self, url: str, request: JsonObject, answer: CompleteReply) -> WrittenResponse:
        envelope, events = _envelope(answer, "chat.completion.chunk"), []
        for index in range(len(answer.choices)):
            choices = [
                _choice(index, None, delta=delta) for delta in _deltas(_message(request, answer, index))
            ]
            if not answer.error:
                choices.append(_choice(index, _finish_reason(request, answer, index), delta={}))
            events += [envelope | {"choices": [choice]} for choice in choices]
        if answer.error:
            return frames.data_events([*events, self.error(500, answer.error)])
        if as_object(request.get("stream_options")).get("include_usage"):
            events.append(envelope | {"choices": [], "usage": _usage(answer)})
        response = frames.data_events(events)
        response.chunks.append(b"data: [DONE]\n\n")
        return response

    def error(self, status: int, message: str) -> JsonObject:
        return error_body(status, message)

    def with_model(self, path: str, request: JsonObject, model: str) -> tuple[str, JsonObject]:
        return edits.with_deployment(path, request, model)

    def with_system(self, request: JsonObject, system: str) -> JsonObject:
        return request | {"messages": edits.with_system_message(as_list(request.get("messages")), system)}

    def setting_path(self, url: str, request: JsonObject, setting: str) -> str | None:
        if setting != "max_tokens" or request.get(setting) is not None:
            return setting
        # OpenAI's reasoning models refuse the old name, and many compatible servers ignore the new one.
        host = urlsplit(url).hostname or ""
        takes_new_name = "max_completion_tokens" in request or host.endswith(
            (".openai.com", ".openai.azure.com")
        )
        return "max_completion_tokens" if takes_new_name else setting


def error_body(status: int, message: str) -> JsonObject:
    """Return an error in OpenAI's shape, which the Responses protocol shares."""
    kind = "server_error" if status >= 500 else "requests" if status == 429 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": _ERROR_CODES.get(status)}}


def _envelope(answer: CompleteReply, kind: str) -> JsonObject:
    return {"id": answer.id("chatcmpl-"), "object": kind, "created": CREATED_AT, "model": answer.model}


def _choice(index: int, finish_reason: str | None, **content: JsonObject) -> JsonObject:
    return {"index": index, **content, "logprobs": None, "finish_reason": finish_reason}


def _is_legacy(request: JsonObject) -> bool:
    """True if the request uses the deprecated `functions`, and so expects a `function_call`."""
    return bool(request.get("functions")) and not request.get("tools")


def _finish_reason(request: JsonObject, answer: CompleteReply, index: int) -> str:
    reason = answer.choices[index].finish_reason
    if reason == FinishReason.TOOL_CALL:
        return "function_call" if _is_legacy(request) else "tool_calls"
    return reason


def _message(request: JsonObject, answer: CompleteReply, index: int) -> JsonObject:
    choice = answer.choices[index]
    text, calls = choice.joined_content(PartType.TEXT), choice.parts_of_type(PartType.TOOL_CALL)
    message: JsonObject = {"role": "assistant", "content": text or (None if calls else ""), "refusal": None}
    if reasoning := choice.joined_content(PartType.REASONING):
        message["reasoning_content"] = reasoning
    if audio_data := [
        part["content"] for part in choice.parts_of_type(PartType.BLOB) if is_media(part, "audio")
    ]:
        audio = {"id": answer.new_id("audio_", index), "data": audio_data[0], "expires_at": CREATED_AT}
        message |= {"content": None, "audio": audio | {"transcript": text}}
    if calls and _is_legacy(request):
        message["function_call"] = _call(calls[0], [])["function"]
    elif calls:
        custom_names = [as_object(tool.get("custom")).get("name") for tool in objects(request.get("tools"))]
        message["tool_calls"] = [
            {"id": answer.call_id(call, "call_", index, position)} | _call(call, custom_names)
            for position, call in enumerate(calls)
        ]
    return message


def _call(call: Part, custom_names: list[str | None]) -> JsonObject:
    kind, field = ("custom", "input") if call["name"] in custom_names else ("function", "arguments")
    return {"type": kind, kind: {"name": call["name"], field: arguments_text(call)}}


def _deltas(message: JsonObject) -> Iterator[JsonObject]:
    """Yield the stream deltas that add up to `message`."""
    yield {"role": "assistant", "content": None if message["content"] is None else "", "refusal": None}
    for field in ("reasoning_content", "content", "audio", "function_call"):
        if message.get(field):
            yield {field: message[field]}
    for index, call in enumerate(message.get("tool_calls", [])):
        kind = call["type"]
        arguments = without(call[kind], "name")
        yield {"tool_calls": [{"index": index} | call | {kind: call[kind] | dict.fromkeys(arguments, "")}]}
        yield {"tool_calls": [{"index": index, kind: arguments}]}


def _usage(answer: CompleteReply) -> JsonObject:
    written = {"cache_write_tokens": answer.cache_write_tokens} if answer.cache_write_tokens else {}
    return {
        "prompt_tokens": answer.input_tokens,
        "completion_tokens": answer.output_tokens,
        "total_tokens": answer.total_tokens,
        "prompt_tokens_details": {"cached_tokens": answer.cached_tokens} | written,
        "completion_tokens_details": {"reasoning_tokens": 0},
    }
