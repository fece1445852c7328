"""Reads Gemini's generateContent protocol, on the Developer API and on Vertex AI."""

import re
from collections import defaultdict
from itertools import groupby
from typing import Any

from ..model.message import FinishReason, Message, Part, PartType, Role, ToolDefinition
from . import parts
from .events import error_message, events
from .loose_json import JsonObject, as_count, as_list, as_object, as_text, objects, route, sum_counts, without
from .protocol import ModelReply, ModelRequest, WireProtocol

_METHODS = (":generateContent", ":streamGenerateContent")
_CAPITAL = re.compile("[A-Z]")
_ANNOTATIONS = ("thought", "thoughtSignature", "thought_signature")
_PATH_SEGMENT = re.compile(r"""\.([^.\[]+)|\['([^']*)'\]|\["([^"]*)"\]|\[(\d{1,9})\]""")
_VALUE_FIELDS = ("stringValue", "numberValue", "boolValue")


class Gemini(WireProtocol):
    """The reader of Gemini's protocol, which names the model in the URL path."""

    name = "gemini"

    def recognises(self, path: str, body: JsonObject) -> bool:
        return isinstance(body.get("contents"), list | dict) and route(path).endswith(_METHODS)

    def parse_request(self, path: str, body: JsonObject) -> ModelRequest:
        return ModelRequest(
            model=route(path).rpartition("/")[2].rpartition(":")[0],
            settings=without(body, "model", "contents", "systemInstruction", "system_instruction", "tools"),
            tools=[definition for tool in _repeated(body.get("tools")) for definition in _tools(tool)],
        )

    def streams(self, path: str, body: JsonObject) -> bool:
        return route(path).endswith(":streamGenerateContent")

    def history(self, body: JsonObject) -> list[Any]:
        instruction = _field(body, "systemInstruction")
        system_parts = (
            [{"text": instruction}] if isinstance(instruction, str) else as_object(instruction).get("parts")
        )
        contents = body.get("contents")
        system = [{"role": Role.SYSTEM, "parts": system_parts}] if system_parts else []
        return system + ([contents] if isinstance(contents, dict) else as_list(contents))

    def messages(self, item: Any) -> list[Message]:
        if not isinstance(item, dict):
            return []
        role = Role.ASSISTANT if item.get("role") == "model" else item.get("role")
        return parts.turn(
            role, [part for wire_part in _repeated(item.get("parts")) for part in _parts(wire_part)]
        )

    def parse_reply(self, body: bytes, content_type: str) -> ModelReply:
        reply = ModelReply()
        candidates: defaultdict[int, list[JsonObject]] = defaultdict(list)
        reasons: dict[int, Any] = {}
        for event in events(body):
            reply.id = as_text(event.get("responseId")) or reply.id
            reply.model = as_text(event.get("modelVersion")) or reply.model
            reply.error = error_message(event) or reply.error
            _read_usage(as_object(event.get("usageMetadata")), reply)
            if as_object(event.get("promptFeedback")).get("blockReason"):
                candidates[0], reasons[0] = [], FinishReason.CONTENT_FILTER
            for position, candidate in enumerate(objects(event.get("candidates"))):
                index = as_count(candidate.get("index")) or position
                candidates[index] += objects(as_object(candidate.get("content")).get("parts"))
                reasons[index] = candidate.get("finishReason") or reasons.get(index)
        reply.messages = [
            parts.answer(_candidate_parts(candidates[index]), reasons[index], reply.error)
            for index in sorted(candidates)
        ]
        return reply


def _field(fields: JsonObject, name: str) -> Any:
    """Return a field of a request, which the API accepts in camel case or in snake case."""
    if name in fields:
        return fields[name]
    return fields.get(_CAPITAL.sub(lambda capital: "_" + capital[0].lower(), name))


def _repeated(value: Any) -> list[JsonObject]:
    """Return the objects of a repeated field, which the API also accepts as a single object."""
    return [value] if isinstance(value, dict) else objects(value)


def _tools(tool: JsonObject) -> list[ToolDefinition]:
    functions = [
        parts.tool(
            "function",
            function.get("name"),
            function.get("description"),
            function.get("parameters") or _field(function, "parametersJsonSchema"),
        )
        for function in _repeated(_field(tool, "functionDeclarations"))
    ]
    built_in = without(tool, "functionDeclarations", "function_declarations")
    return functions + [parts.tool(name, name) for name in built_in]


def _read_usage(usage: JsonObject, reply: ModelReply) -> None:
    prompt = sum_counts(usage.get("promptTokenCount"), usage.get("toolUsePromptTokenCount"))
    output = sum_counts(usage.get("candidatesTokenCount"), usage.get("thoughtsTokenCount"))
    if prompt is not None or output is not None:
        reply.input_tokens, reply.output_tokens = prompt, output
        reply.cached_tokens = as_count(usage.get("cachedContentTokenCount"))


def _candidate_parts(wire_parts: list[JsonObject]) -> list[Part]:
    """Return the parts of a candidate, with consecutive pieces of streamed text joined."""
    joined: list[Part] = []
    content_parts = (part for wire_part in _with_whole_calls(wire_parts) for part in _parts(wire_part))
    for kind, group in groupby(content_parts, lambda part: part["type"]):
        if kind in (PartType.TEXT, PartType.REASONING):
            joined.append({"type": kind, "content": "".join(part["content"] for part in group)})
        else:
            joined += group
    return joined


def _parts(wire_part: JsonObject) -> list[Part]:
    if "text" in wire_part:
        return (
            parts.reasoning(wire_part["text"]) if wire_part.get("thought") else parts.text(wire_part["text"])
        )
    if call := as_object(_field(wire_part, "functionCall")):
        return [parts.tool_call(call.get("id"), call.get("name"), call.get("args"))]
    if result := as_object(_field(wire_part, "functionResponse")):
        return [parts.tool_response(result.get("id"), result.get("response"), result.get("name"))]
    if data := as_object(_field(wire_part, "inlineData")):
        return [parts.blob(data.get("data"), _field(data, "mimeType"))]
    if data := as_object(_field(wire_part, "fileData")):
        return [parts.uri(_field(data, "fileUri"), _field(data, "mimeType"))]
    content = without(wire_part, *_ANNOTATIONS)
    return [parts.generic(content, next(iter(content)))] if content else []


def _with_whole_calls(wire_parts: list[JsonObject]) -> list[JsonObject]:
    """Return a candidate's parts, with each streamed call joined at the position of its first piece.

    Vertex AI streams a function call in pieces, each a value with its JSON path in the arguments.
    """
    joined: list[JsonObject] = []
    arguments: JsonObject | None = None  # those of the call that has more pieces to come
    for wire_part in wire_parts:
        call = as_object(wire_part.get("functionCall"))
        if "functionCall" not in wire_part:
            joined.append(wire_part)
            continue
        if arguments is None or call.get("name"):
            arguments = dict(as_object(call.get("args")))
            joined += [{"functionCall": call | {"args": arguments}}] if call.get("name") else []
        for piece in objects(call.get("partialArgs")):
            _apply_piece(arguments, piece)
        arguments = arguments if call.get("willContinue") else None
    return joined


def _apply_piece(arguments: JsonObject, piece: JsonObject) -> None:
    """Store a piece's value at its JSON path. A string is appended to any string that is already there."""
    segments = _PATH_SEGMENT.findall(as_text(piece.get("jsonPath")))
    path = [int(index) if index else "".join(names) for *names, index in segments]
    values = [piece[name] for name in _VALUE_FIELDS if name in piece]
    if "nullValue" in piece:
        values.append(None)
    if not (path and values) or isinstance(path[0], int):
        return
    container: Any = arguments
    for key, next_key in zip(path, [*path[1:], None], strict=True):
        if isinstance(key, int) and key >= len(container):
            key = len(container)  # elements come in order
            container.append(None)
        current = container[key] if isinstance(key, int) else container.get(key)
        if next_key is None:
            container[key] = (
                current + values[0] if as_text(current) and isinstance(values[0], str) else values[0]
            )
        else:
            container_type = list if isinstance(next_key, int) else dict
            container[key] = current if isinstance(current, container_type) else container_type()
            container = container[key]
