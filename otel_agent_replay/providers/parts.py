"""Builds messages, their parts and tool definitions in the OpenTelemetry GenAI shape.

The builders take values straight from foreign JSON, and treat one of the wrong type as absent.
"""

from collections.abc import Iterable
from itertools import groupby
from typing import Any, cast

from ..model.message import FinishReason, Message, Part, PartType, Role, ToolDefinition
from .loose_json import JsonObject, as_text, objects, parse_json, without

# Looking up an enum member is slow on Python 3.11, so those used in hot loops are bound once.
_TEXT = PartType.TEXT
_TOOL_CALL = PartType.TOOL_CALL
_TOOL_RESPONSE = PartType.TOOL_RESPONSE


# The names that providers give each finish reason, in lower case.
_WIRE_REASONS = {
    FinishReason.STOP: "end_turn stop_sequence pause_turn compaction eos completed",
    FinishReason.LENGTH: (
        "max_tokens max_output_tokens max_messages reasoning_deadline_exceeded model_length "
        "model_context_window_exceeded continuation"
    ),
    FinishReason.TOOL_CALL: "tool_calls tool_use function_call",
    FinishReason.CONTENT_FILTER: (
        "refusal safety recitation language blocklist prohibited_content spii image_safety image_recitation "
        "image_prohibited_content guardrail_intervened content_filtered model_armor escalation "
        "pup_limited_disabled"
    ),
    FinishReason.ERROR: (
        "failed malformed_function_call malformed_response malformed_model_output malformed_tool_use "
        "unexpected_tool_call too_many_tool_calls missing_thought_signature schema_enforcement_failed "
        "server_timeout"
    ),
}
_STANDARD_REASONS = {wire: normal for normal, names in _WIRE_REASONS.items() for wire in names.split()}
_STANDARD_PART_TYPES = frozenset(PartType)


def text(content: Any) -> list[Part]:
    """Return a list of one text part, or an empty list if there is no text."""
    return [{"type": _TEXT, "content": content}] if as_text(content) else []


def reasoning(content: Any) -> list[Part]:
    """Return a list of one reasoning part, or an empty list if there is no text."""
    return [{"type": PartType.REASONING, "content": content}] if as_text(content) else []


def tool_call(call_id: Any, name: Any, arguments: Any) -> Part:
    """Return a tool call part. Arguments that are the JSON text of an object are parsed."""
    if arguments is None or arguments == "":
        arguments = {}
    elif isinstance(arguments, str) and isinstance(value := parse_json(arguments), dict):
        arguments = value
    return {
        "type": _TOOL_CALL,
        "id": as_text(call_id) or None,
        "name": as_text(name),
        "arguments": arguments,
    }


def tool_response(call_id: Any, response: Any, name: Any = None, *, is_error: bool = False) -> Part:
    part: Part = {"type": _TOOL_RESPONSE, "id": as_text(call_id) or None, "response": response}
    if as_text(name):
        part["name"] = name
    if is_error:
        part["is_error"] = True
    return part


def blob(content: Any, mime_type: Any, modality: str = "") -> Part:
    """Return a part for media that is given inline, as base64."""
    return _media(PartType.BLOB, mime_type, modality) | {"content": as_text(content)}


def uri(address: Any, mime_type: Any = None, modality: str = "") -> Part:
    """Return a part for media at a URL, or a blob if it is a base64 `data:` URL."""
    url = as_text(address)
    if url.startswith("data:"):
        header, _, content = url.partition(",")
        if header.endswith(";base64"):
            return blob(content, header.removeprefix("data:").partition(";")[0], modality)
    return _media(PartType.URI, mime_type, modality) | {"uri": url}


def file(file_id: Any, modality: str) -> Part:
    """Return a part for a file that was uploaded to the provider."""
    return _media(PartType.FILE, None, modality) | {"file_id": as_text(file_id)}


def _media(part_type: PartType, mime_type: Any, modality: str) -> Part:
    """Start a media part. Without a `modality`, it is inferred from the MIME type."""
    family = as_text(mime_type).partition("/")[0]
    modality = modality or (family if family in ("image", "audio", "video") else "document")
    part: Part = {"type": part_type, "modality": modality}
    if family:
        part["mime_type"] = mime_type
    return part


def generic(fields: JsonObject, kind: str = "") -> Part:
    """Return a part that the conventions do not define, under the provider's own name for its type.

    A name that the conventions use becomes `unknown`, since readers would expect the standard members.
    """
    kind = kind or as_text(fields.get("type"))
    if not kind or kind in _STANDARD_PART_TYPES:
        kind = "unknown"
    return cast(Part, {"type": kind} | without(fields, "type"))


def parts_of(message: Message) -> list[Part]:
    """Return the parts of a message that may be malformed, leaving out any that is not an object."""
    return cast(list[Part], objects(message.get("parts")))


def turn(role: Any, parts: list[Part]) -> list[Message]:
    """Return one turn as messages. Tool results get the role `tool`, whichever role carried them."""
    role = as_text(role) or Role.USER
    groups = groupby(parts, lambda part: Role.TOOL if part["type"] == _TOOL_RESPONSE else role)
    return [{"role": name, "parts": list(group)} for name, group in groups] or [{"role": role, "parts": []}]


def finish_reason(wire_reason: Any) -> str | None:
    """Return the standard name of a provider's finish reason. An unknown one is only put in lower case."""
    reason = as_text(wire_reason).lower()
    return _STANDARD_REASONS.get(reason, reason) or None


def answer(parts: Iterable[Part], wire_reason: Any, error: str | None = None) -> Message:
    """Return a model's message. Its `finish_reason` is None if the stream ended before giving one."""
    parts = list(parts)
    reason = finish_reason(wire_reason) or (FinishReason.ERROR if error else "")
    if reason == FinishReason.STOP and any(part["type"] == _TOOL_CALL for part in parts):
        reason = FinishReason.TOOL_CALL
    # A plain string, because it also goes into a list-valued span attribute, where some releases of
    # the OpenTelemetry SDK refuse a subclass of `str`.
    return {"role": Role.ASSISTANT, "parts": parts, "finish_reason": str(reason) or None}


def tool(kind: Any, name: Any, description: Any = None, parameters: Any = None) -> ToolDefinition:
    """Return a tool's definition. A provider's built-in tool with no name is named after its type."""
    kind = as_text(kind) or "function"
    definition: ToolDefinition = {"type": kind, "name": as_text(name) or kind}
    if as_text(description):
        definition["description"] = description
    if parameters is not None:
        definition["parameters"] = parameters
    return definition
