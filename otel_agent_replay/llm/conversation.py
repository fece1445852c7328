"""Has a model go on with a conversation that is in the OpenTelemetry GenAI shape."""

import re
from typing import Any

from .. import providers
from ..model.message import Message, Part
from ..providers.loose_json import Object, as_text, objects, without
from ..providers.writers import changed
from ..providers.writers.answer import arguments_text
from ..wire.jsontext import dumps
from .client import MOST_TOKENS, ChatModel
from .tool_pairs import paired

_PROTOCOLS = {"openai": "/chat/completions", "anthropic": "/v1/messages"}
_UNSAFE = re.compile(r"[^a-zA-Z0-9_-]")
_ANY_ARGUMENTS = {"type": "object", "properties": {}}


def wire_name(name: Any) -> str:
    """Both protocols allow few characters in the name of a tool."""
    return _UNSAFE.sub("_", as_text(name))[:64] or "tool"


def request(model: ChatModel, messages: list[Message], tools: list[Object], settings: Object) -> Object:
    messages = paired(messages)
    body = {"model": model.name} | (_anthropic if model.protocol == "anthropic" else _openai)(messages, tools)
    body = changed(_protocol(model, body).name, model.url, body, settings=settings)[1]
    return without(body, "stream")


def send(model: ChatModel, body: Object) -> providers.ModelReply:
    answered = model.post(body)
    reply = _protocol(model, body).reply(dumps(answered.body).encode(), "application/json")
    if reply.error or not reply.messages:
        raise model.no_answer(answered)
    return reply


def _protocol(model: ChatModel, body: Object) -> providers.WireProtocol:
    protocol = providers.detect(_PROTOCOLS[model.protocol], body)
    assert protocol
    return protocol


def _openai(messages: list[Message], tools: list[Object]) -> Object:
    written: list[Object] = []
    for message in messages:
        parts = objects(message.get("parts"))
        written += [
            {"role": "tool", "tool_call_id": part["id"], "content": _result(part)}
            for part in _of(parts, "tool_call_response")
        ]
        calls = [
            {
                "id": part["id"],
                "type": "function",
                "function": {"name": wire_name(part.get("name")), "arguments": dumps(_arguments(part))},
            }
            for part in _of(parts, "tool_call")
        ]
        if calls:
            written.append({"role": "assistant", "content": _text(parts) or None, "tool_calls": calls})
        elif text := _text(parts):
            written.append({"role": _role(message), "content": text})
    functions = [{"type": "function", "function": _tool(tool, "parameters")} for tool in tools]
    return {"messages": written} | ({"tools": functions} if tools else {})


def _anthropic(messages: list[Message], tools: list[Object]) -> Object:
    system: list[str] = []
    written: list[Object] = []
    for message in messages:
        parts, role = objects(message.get("parts")), _role(message)
        text = _text(parts)
        if role == "system" and not written:
            system.append(text)
            continue
        blocks: list[Object] = [
            {"type": "tool_result", "tool_use_id": part["id"], "content": _result(part)}
            | ({"is_error": True} if part.get("is_error") else {})
            for part in _of(parts, "tool_call_response")
        ]
        blocks += [{"type": "text", "text": text}] if text.strip() else []
        blocks += [
            {"type": "tool_use", "id": part["id"], "name": wire_name(part.get("name"))}
            | {"input": _arguments(part)}
            for part in _of(parts, "tool_call")
        ]
        role = "assistant" if role == "assistant" else "user"
        if written and written[-1]["role"] == role:
            written[-1]["content"] += blocks
        elif blocks:
            written.append({"role": role, "content": blocks})
    optional = {
        "system": "\n\n".join(filter(None, system)),
        "tools": [_tool(tool, "input_schema") for tool in tools],
    }
    body: Object = {"messages": written, "max_tokens": MOST_TOKENS}
    return body | {name: value for name, value in optional.items() if value}


def _role(message: Message) -> str:
    role = as_text(message.get("role"))
    return {"developer": "system", "system": "system", "assistant": "assistant"}.get(role, "user")


def _of(parts: list[Part], kind: str) -> list[Part]:
    return [part for part in parts if part.get("type") == kind]


def _text(parts: list[Part]) -> str:
    """Reasoning is left out, since a provider takes back only what it has signed."""
    return "\n\n".join(
        as_text(part.get("content")) if part.get("type") == "text" else "[An attachment is left out.]"
        for part in parts
        if part.get("type") in ("text", "blob", "uri", "file")
    )


def _arguments(call: Part) -> Object:
    given = call.get("arguments")
    return given if isinstance(given, dict) else {} if given is None else {"input": arguments_text(call)}


def _result(part: Part) -> str:
    response = part.get("response")
    return response if isinstance(response, str) else "" if response is None else dumps(response)


def _tool(tool: Object, schema: str) -> Object:
    described = {"description": tool["description"]} if tool.get("description") else {}
    return {
        "name": wire_name(tool.get("name")),
        **described,
        schema: tool.get("parameters") or _ANY_ARGUMENTS,
    }
