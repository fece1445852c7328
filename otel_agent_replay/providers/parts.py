"""Messages, their parts and tool definitions in the OpenTelemetry GenAI shape."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from ..model.message import Message, Part
from .loose_json import Object, as_text, parsed, without

_FINISH_REASONS = {
    "stop": "end_turn stop_sequence pause_turn compaction eos completed",
    "length": (
        "max_tokens max_output_tokens max_messages reasoning_deadline_exceeded model_length "
        "model_context_window_exceeded continuation"
    ),
    "tool_call": "tool_calls tool_use function_call",
    "content_filter": (
        "refusal safety recitation language blocklist prohibited_content spii image_safety image_recitation "
        "image_prohibited_content guardrail_intervened content_filtered model_armor escalation "
        "pup_limited_disabled"
    ),
    "error": (
        "failed malformed_function_call malformed_response malformed_model_output malformed_tool_use "
        "unexpected_tool_call too_many_tool_calls missing_thought_signature schema_enforcement_failed "
        "server_timeout"
    ),
}
_NORMAL_REASON = {wire: normal for normal, names in _FINISH_REASONS.items() for wire in names.split()}


def text(content: Any) -> list[Part]:
    return [{"type": "text", "content": content}] if as_text(content) else []


def reasoning(content: Any) -> list[Part]:
    return [{"type": "reasoning", "content": content}] if as_text(content) else []


def tool_call(call_id: Any, name: Any, arguments: Any) -> Part:
    if arguments is None or arguments == "":
        arguments = {}
    elif isinstance(arguments, str) and isinstance(value := parsed(arguments), dict):
        arguments = value
    return {
        "type": "tool_call",
        "id": as_text(call_id) or None,
        "name": as_text(name),
        "arguments": arguments,
    }


def tool_response(call_id: Any, response: Any, name: Any = None) -> Part:
    part = {"type": "tool_call_response", "id": as_text(call_id) or None, "response": response}
    return part | {"name": name} if as_text(name) else part


def blob(content: Any, mime_type: Any, modality: str = "") -> Part:
    return _media("blob", mime_type, modality) | {"content": as_text(content)}


def uri(address: Any, mime_type: Any = None, modality: str = "") -> Part:
    """A part for a URL, which is a blob if the URL holds the data itself."""
    address = as_text(address)
    if address.startswith("data:"):
        header, _, content = address.partition(",")
        if header.endswith(";base64"):
            return blob(content, header[5:].partition(";")[0], modality)
    return _media("uri", mime_type, modality) | {"uri": address}


def file(file_id: Any, modality: str) -> Part:
    return _media("file", None, modality) | {"file_id": as_text(file_id)}


def _media(kind: str, mime_type: Any, modality: str) -> Part:
    family = as_text(mime_type).partition("/")[0]
    modality = modality or (family if family in ("image", "audio", "video") else "document")
    return {"type": kind, "modality": modality} | ({"mime_type": mime_type} if family else {})


def generic(fields: Object, kind: str = "") -> Part:
    """A part that has no shape in the conventions, under the provider's own name for it."""
    kind = kind or as_text(fields.get("type"))
    reserved = kind in ("", "text", "reasoning", "tool_call", "tool_call_response", "blob", "uri", "file")
    return {"type": "unknown" if reserved else kind} | without(fields, "type")


def turn(role: Any, parts: list[Part]) -> list[Message]:
    """One turn as messages. Tool results get the role `tool`, whichever role carried them."""
    role = as_text(role) or "user"
    groups = groupby(parts, lambda part: "tool" if part["type"] == "tool_call_response" else role)
    return [{"role": name, "parts": list(group)} for name, group in groups] or [{"role": role, "parts": []}]


def finish_reason(wire_reason: Any) -> str | None:
    reason = as_text(wire_reason).lower()
    return _NORMAL_REASON.get(reason, reason) or None


def answer(parts: Iterable[Part], wire_reason: Any, error: str | None = None) -> Message:
    """A model's message. Its `finish_reason` is None if the stream ended before giving one."""
    parts = list(parts)
    reason = finish_reason(wire_reason) or ("error" if error else "")
    if reason == "stop" and any(part["type"] == "tool_call" for part in parts):
        reason = "tool_call"
    return {"role": "assistant", "parts": parts, "finish_reason": reason or None}


def tool(kind: Any, name: Any, description: Any = None, parameters: Any = None) -> Object:
    """A tool's definition. A provider's built-in tool with no name is named after its type."""
    kind = as_text(kind) or "function"
    definition: Object = {"type": kind, "name": as_text(name) or kind}
    if as_text(description):
        definition["description"] = description
    if parameters is not None:
        definition["parameters"] = parameters
    return definition
