"""Reads the OpenAI Responses protocol."""

from collections import defaultdict
from typing import Any

from ..model.message import FinishReason, Message, Part, Role
from . import parts
from .events import error_message, events
from .loose_json import JsonObject, as_count, as_list, as_object, as_text, objects, route, without
from .protocol import ModelReply, ModelRequest, WireProtocol

_TEXT_DELTAS = ("output_text", "refusal", "reasoning_text", "reasoning_summary_text")
_ARGUMENT_DELTAS = ("function_call_arguments", "custom_tool_call_input")
_DELTAS = frozenset(f"response.{name}.delta" for name in _TEXT_DELTAS + _ARGUMENT_DELTAS)

AGENT_TOOLS = {
    "shell": "action",
    "local_shell": "action",
    "apply_patch": "operation",
    "computer": "actions",
    "tool_search": "arguments",
    "video_read": "",
    "video_metadata": "",
}
"""The built-in tools that an agent may have to run, each with the field of its `NAME_call` item that holds
the arguments. With an empty one, they are fields of the item itself."""

_CALLS = {f"{name}_call": name for name in AGENT_TOOLS}
_RESULTS = {f"{name}_call_output": name for name in AGENT_TOOLS} | {"tool_search_output": "tool_search"}
_ON_SERVER_BY_DEFAULT = ("tool_search", "video_read", "video_metadata")
_ITEM_FIELDS = ("type", "id", "call_id", "status", "execution", "caller", "created_by")


class OpenAIResponses(WireProtocol):
    """The reader of the Responses protocol, in which one answer is a list of output items."""

    name = "openai.responses"

    def recognises(self, path: str, body: JsonObject) -> bool:
        if not route(path).endswith("/responses"):
            return False
        if "id" in as_object(body.get("prompt")):
            return True
        has_input = any(field in body for field in ("input", "previous_response_id", "conversation"))
        return has_input and (isinstance(body.get("model"), str) or "/openai/" in path)

    def parse_request(self, path: str, body: JsonObject) -> ModelRequest:
        tools = []
        for tool in objects(body.get("tools")):
            tools += objects(tool.get("tools")) if tool.get("type") == "namespace" else [tool]
        return ModelRequest(
            model=as_text(body.get("model")) or route(path).partition("/deployments/")[2].partition("/")[0],
            settings=without(body, "model", "input", "instructions", "tools"),
            tools=[
                parts.tool(
                    tool.get("type"), _tool_name(tool), tool.get("description"), tool.get("parameters")
                )
                for tool in tools
            ],
            user=as_text(body.get("user")) or as_text(body.get("safety_identifier")) or None,
        )

    def history(self, body: JsonObject) -> list[Any]:
        instructions, input_items = body.get("instructions"), body.get("input")
        system = [{"role": Role.SYSTEM, "content": instructions}] if instructions else []
        return system + (
            [{"role": Role.USER, "content": input_items}]
            if isinstance(input_items, str)
            else as_list(input_items)
        )

    def messages(self, item: Any) -> list[Message]:
        if not isinstance(item, dict):
            return []
        is_tool_output = as_text(item.get("type")).endswith(("_output", "_response"))
        return parts.turn(item.get("role") or (Role.TOOL if is_tool_output else Role.ASSISTANT), _parts(item))

    def parse_reply(self, body: bytes, content_type: str) -> ModelReply:
        response: JsonObject = {}
        error = None
        items: dict[int, JsonObject] = {}
        pieces: defaultdict[int, list[str]] = defaultdict(list)
        for event in events(body):
            kind, index = as_text(event.get("type")), as_count(event.get("output_index")) or 0
            if kind in _DELTAS:
                pieces[index].append(as_text(event.get("delta")))
            elif kind in ("response.output_item.added", "response.output_item.done"):
                items[index] = as_object(event.get("item"))
                pieces.pop(index, None)
            elif kind.startswith("response."):
                response = as_object(event.get("response")) or response
            else:
                error = error_message(event) or error
                response = event if "output" in event else response
        output = objects(response.get("output")) or [
            _with_deltas(items.get(index, {}), "".join(pieces[index])) for index in sorted({*items, *pieces})
        ]
        return _reply(response, output, error_message(response) or error)


def _reply(response: JsonObject, output: list[JsonObject], error: str | None) -> ModelReply:
    status = response.get("status")
    reason = status if status in ("completed", "failed", "cancelled") else None
    if status == "incomplete":
        reason = as_object(response.get("incomplete_details")).get("reason") or FinishReason.LENGTH
    # A call whose result is in the same response was run by the provider.
    hosted = {as_text(item.get("call_id")) for item in output if as_text(item.get("type")) in _RESULTS} - {""}
    content_parts = [
        part
        for item in output
        for part in ([parts.generic(item)] if as_text(item.get("call_id")) in hosted else _parts(item))
    ]
    usage = as_object(response.get("usage"))
    details = as_object(usage.get("input_tokens_details"))
    return ModelReply(
        messages=[parts.answer(content_parts, reason, error)] if content_parts or reason else [],
        id=as_text(response.get("id")) or None,
        model=as_text(response.get("model")) or None,
        input_tokens=as_count(usage.get("input_tokens")),
        cached_tokens=as_count(details.get("cached_tokens")),
        cache_write_tokens=as_count(details.get("cache_write_tokens")),
        output_tokens=as_count(usage.get("output_tokens")),
        error=error,
    )


def _with_deltas(item: JsonObject, streamed: str) -> JsonObject:
    """Return an unfinished output item completed with the text that was streamed for it."""
    if not streamed:
        return item
    match item.get("type"):
        case "function_call" | "custom_tool_call":
            return item | {"arguments": streamed}
        case "reasoning":
            return item | {"summary": [{"text": streamed}]}
    return {"type": "message", "content": streamed}


def _parts(item: JsonObject) -> list[Part]:
    match as_text(item.get("type")) or "message":
        case "message":
            blocks = objects(item.get("content"))
            return parts.text(item.get("content")) + [part for block in blocks for part in _content(block)]
        case "function_call" | "custom_tool_call":
            arguments = item.get("arguments", item.get("input"))
            return [parts.tool_call(item.get("call_id"), item.get("name"), arguments)]
        case "function_call_output" | "custom_tool_call_output":
            return [parts.tool_response(item.get("call_id"), item.get("output"), item.get("name"))]
        case kind if kind in _CALLS and _is_for_agent(_CALLS[kind], item):
            return [parts.tool_call(item.get("call_id"), _CALLS[kind], _arguments(_CALLS[kind], item))]
        case kind if kind in _RESULTS and item.get("execution") != "server":
            # The result of a local shell may have the call's id as its own.
            call_id, result = item.get("call_id") or item.get("id"), item.get("output", item.get("tools"))
            return [parts.tool_response(call_id, result, is_error=item.get("status") == "failed")]
        case "reasoning":
            blocks = objects(item.get("summary")) + objects(item.get("content"))
            return [part for block in blocks for part in parts.reasoning(block.get("text"))]
    return [parts.generic(item)]


def _tool_name(tool: JsonObject) -> Any:
    return "computer" if tool.get("type") == "computer_use_preview" else tool.get("name")


def _is_for_agent(name: str, call: JsonObject) -> bool:
    """True if the agent is to run a built-in tool's call, and False if the provider does."""
    if name in _ON_SERVER_BY_DEFAULT:
        return call.get("execution") == "client"
    return as_object(call.get("environment")).get("type") in (None, "local")


def _arguments(name: str, call: JsonObject) -> Any:
    if name == "computer":  # its preview sends one action at a time
        return {"actions": as_list(call.get("actions")) or objects([call.get("action")])}
    return call.get(AGENT_TOOLS[name]) if AGENT_TOOLS[name] else without(call, *_ITEM_FIELDS)


def _content(block: JsonObject) -> list[Part]:
    match block.get("type"):
        case "input_text" | "output_text" | "text":
            return parts.text(block.get("text"))
        case "refusal":
            return parts.text(block.get("refusal"))
        case "input_image" | "input_file" as kind:
            modality = "image" if kind == "input_image" else "document"
            if block.get("file_id"):
                return [parts.file(block["file_id"], modality)]
            data = as_text(block.get("file_data"))
            if data and not data.startswith("data:"):
                return [parts.blob(data, None, modality)]
            return [parts.uri(block.get("image_url") or block.get("file_url") or data, modality=modality)]
    return [parts.generic(block)]
