"""Asks a model to continue a conversation that is in the OpenTelemetry GenAI shape."""

import re
from typing import Any, cast

from .. import providers
from ..model.message import Message, Part, PartType, Role, ToolDefinition
from ..providers.loose_json import JsonObject, as_text, objects, without
from ..providers.parts import parts_of, tool_response
from ..providers.parts import text as text_parts
from ..providers.writers import changed
from ..providers.writers.complete_reply import arguments_text
from ..wire.http import JsonReply
from ..wire.lossless_json import dumps
from .client import MAX_OUTPUT_TOKENS, ChatApi, ChatModel

_API_PATHS = {ChatApi.OPENAI: "/chat/completions", ChatApi.ANTHROPIC: "/v1/messages"}
_VALID_CALL_ID = re.compile(r"[a-zA-Z0-9_-]{1,40}")
_MISSING_RESULT = "The log holds no result for this call."
_MAX_UNANSWERED_CALLS = 100
_INVALID_IN_NAME = re.compile(r"[^a-zA-Z0-9_-]")
_ANY_ARGUMENTS = {"type": "object", "properties": {}}


def wire_name(name: Any) -> str:
    """Return a tool's name reduced to the characters and length that both APIs allow."""
    return _INVALID_IN_NAME.sub("_", as_text(name))[:64] or "tool"


def request(
    model: ChatModel, messages: list[Message], tools: list[ToolDefinition], settings: JsonObject
) -> JsonObject:
    """Return the body of a request that continues the conversation, without streaming."""
    messages = _pair_tool_calls(messages)
    build_body = _anthropic_body if model.protocol == ChatApi.ANTHROPIC else _openai_body
    body = {"model": model.name} | build_body(messages, tools)
    body = changed(protocol_of(model, body).name, model.url, body, settings=settings)[1]
    return without(body, "stream")


def send(model: ChatModel, body: JsonObject) -> providers.ModelReply:
    """Send a body that `request` built, and return the parsed reply."""
    http_reply = model.post(body)
    reply = parse_reply(model, body, http_reply)
    if reply.error or not reply.messages:
        raise model.invalid_reply_error(http_reply)
    return reply


def parse_reply(model: ChatModel, body: JsonObject, http_reply: JsonReply) -> providers.ModelReply:
    return protocol_of(model, body).parse_reply(dumps(http_reply.body).encode(), "application/json")


def protocol_of(model: ChatModel, body: JsonObject) -> providers.WireProtocol:
    protocol = providers.detect(_API_PATHS[model.protocol], body)
    assert protocol
    return protocol


def _pair_tool_calls(messages: list[Message]) -> list[Message]:
    """Give each tool call a valid, unique id and put its result right after it, as providers require.

    A log may lack either half. A call without a result gets a placeholder, and a result without a call
    becomes text. The conversation that is returned never ends with the assistant.
    """
    paired: list[Message] = []
    used_ids: set[str] = set()
    unanswered: list[tuple[object, Part]] = []  # a call's id in the log, and its placeholder result
    for message in messages:
        kept: list[Part] = []
        placeholders: list[tuple[object, Part]] = []
        for part in parts_of(message):
            log_id = part.get("id")
            if part.get("type") == PartType.TOOL_CALL:
                call_id = as_text(log_id)
                if not _VALID_CALL_ID.fullmatch(call_id) or call_id in used_ids:
                    call_id = f"forked_{len(used_ids)}_{len(paired)}"
                used_ids.add(call_id)
                kept.append(part | {"id": call_id})
                placeholders.append((log_id, tool_response(call_id, _MISSING_RESULT)))
            elif part.get("type") != PartType.TOOL_RESPONSE:
                kept.append(part)
            elif matches := [index for index, (key, _) in enumerate(unanswered) if log_id in (key, None)]:
                _, placeholder = unanswered.pop(matches[0])
                placeholder.update(part | {"id": placeholder["id"]})
            else:
                kept += text_parts(f"A tool's result: {_result(part)}")
        if kept:
            paired.append(message | {"parts": kept})
        if placeholders:
            paired.append({"role": Role.TOOL, "parts": [result for _, result in placeholders]})
            unanswered = placeholders + unanswered[:_MAX_UNANSWERED_CALLS]
    if not paired or paired[-1].get("role") == Role.ASSISTANT:
        paired.append({"role": Role.USER, "parts": text_parts("Go on.")})
    return paired


def _openai_body(messages: list[Message], tools: list[ToolDefinition]) -> JsonObject:
    wire_messages: list[JsonObject] = []
    for message in messages:
        parts = parts_of(message)
        wire_messages += [
            {"role": Role.TOOL, "tool_call_id": part["id"], "content": _result(part)}
            for part in _of_type(parts, PartType.TOOL_RESPONSE)
        ]
        calls = [
            {
                "id": part["id"],
                "type": "function",
                "function": {"name": wire_name(part.get("name")), "arguments": dumps(_arguments(part))},
            }
            for part in _of_type(parts, PartType.TOOL_CALL)
        ]
        if calls:
            wire_messages.append(
                {"role": Role.ASSISTANT, "content": _text(parts) or None, "tool_calls": calls}
            )
        elif text := _text(parts):
            wire_messages.append({"role": _role(message), "content": text})
    functions = [{"type": "function", "function": _tool(tool, "parameters")} for tool in tools]
    return {"messages": wire_messages} | ({"tools": functions} if tools else {})


def _anthropic_body(messages: list[Message], tools: list[ToolDefinition]) -> JsonObject:
    system: list[str] = []
    wire_messages: list[JsonObject] = []
    for message in messages:
        parts, role = parts_of(message), _role(message)
        text = _text(parts)
        if role == Role.SYSTEM and not wire_messages:
            system.append(text)
            continue
        blocks: list[JsonObject] = [
            {"type": "tool_result", "tool_use_id": part["id"], "content": _result(part)}
            | ({"is_error": True} if part.get("is_error") else {})
            for part in _of_type(parts, PartType.TOOL_RESPONSE)
        ]
        blocks += [{"type": "text", "text": text}] if text.strip() else []
        blocks += [
            {"type": "tool_use", "id": part["id"], "name": wire_name(part.get("name"))}
            | {"input": _arguments(part)}
            for part in _of_type(parts, PartType.TOOL_CALL)
        ]
        role = Role.ASSISTANT if role == Role.ASSISTANT else Role.USER
        if wire_messages and wire_messages[-1]["role"] == role:
            wire_messages[-1]["content"] += blocks
        elif blocks:
            wire_messages.append({"role": role, "content": blocks})
    optional = {
        "system": "\n\n".join(filter(None, system)),
        "tools": [_tool(tool, "input_schema") for tool in tools],
    }
    body: JsonObject = {"messages": wire_messages, "max_tokens": MAX_OUTPUT_TOKENS}
    return body | {name: value for name, value in optional.items() if value}


def _role(message: Message) -> Role:
    role = message.get("role")
    if role in (Role.SYSTEM, "developer"):
        return Role.SYSTEM
    return Role.ASSISTANT if role == Role.ASSISTANT else Role.USER


def _of_type(parts: list[Part], kind: PartType) -> list[Part]:
    return [part for part in parts if part.get("type") == kind]


def _text(parts: list[Part]) -> str:
    """Return the text of a message. Reasoning is left out, since a provider accepts only what it signed."""
    return "\n\n".join(
        as_text(part.get("content")) if part.get("type") == PartType.TEXT else "[An attachment is left out.]"
        for part in parts
        if part.get("type") in (PartType.TEXT, PartType.BLOB, PartType.URI, PartType.FILE)
    )


def _arguments(call: Part) -> JsonObject:
    arguments = call.get("arguments")
    if isinstance(arguments, dict):
        return arguments
    return {} if arguments is None else {"input": arguments_text(call)}


def _result(part: Part) -> str:
    response = part.get("response")
    # A log's result with an image is a list of parts.
    if any("modality" in each for each in objects(response)):
        return _text(cast(list[Part], objects(response)))
    return response if isinstance(response, str) else "" if response is None else dumps(response)


def _tool(tool: ToolDefinition, schema_key: str) -> JsonObject:
    described = {"description": tool["description"]} if tool.get("description") else {}
    return {
        "name": wire_name(tool.get("name")),
        **described,
        schema_key: tool.get("parameters") or _ANY_ARGUMENTS,
    }
