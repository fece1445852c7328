"""Reads what Langfuse, MLflow and LangSmith keep of a call: its arguments and its return value, as JSON.

Those may have a provider's shape, LangChain's, or a mixture of the two, so each message is read by its shape.
"""

import json
import re
from typing import Any

from ...model.message import Message, PartType, Role
from ...providers import parts
from ...providers.anthropic_messages import AnthropicMessages
from ...providers.bedrock_converse import BedrockConverse
from ...providers.gemini import Gemini
from ...providers.loose_json import JsonObject, as_list, as_object, as_text, objects, without
from ...providers.openai_chat import OpenAIChat
from ...providers.openai_responses import OpenAIResponses
from ...providers.protocol import WireProtocol
from . import gemini_payloads, genai, openinference
from .parsed_span import (
    ContentLoss,
    ParseCache,
    ParsedSpan,
    SpanCategory,
    first_count,
    first_text,
    maybe_json,
)

_CHAT, _RESPONSES, _ANTHROPIC = OpenAIChat(), OpenAIResponses(), AnthropicMessages()
_GEMINI, _CONVERSE = Gemini(), BedrockConverse()
# The content blocks that only one protocol has.
_PROTOCOL_BY_BLOCK: dict[str, WireProtocol] = {
    **dict.fromkeys(("input_text", "output_text", "input_image", "input_file"), _RESPONSES),
    **dict.fromkeys(("tool_use", "tool_result", "thinking", "image", "document"), _ANTHROPIC),
}
# By a LangChain message's `type`.
_ROLES = {
    **dict.fromkeys(("human", "HumanMessageChunk"), Role.USER),
    **dict.fromkeys(("ai", "AIMessageChunk"), Role.ASSISTANT),
    "system": Role.SYSTEM,
    "tool": Role.TOOL,
}
# LangChain repeats these blocks in a message's `tool_calls`.
_REPEATED_BLOCKS = ("tool_call", "tool_call_chunk", "function_call")
_NOT_SETTINGS = (
    "model",
    "modelId",
    "messages",
    "input",
    "instructions",
    "system",
    "tools",
    "functions",
    "toolConfig",
)
# The client's own options, which are not sent in the body and may hold credentials.
_CLIENT_OPTIONS = ("extra_headers", "extra_query", "timeout")

# What a masking function or an SDK writes in place of a whole value.
_MASK = re.compile(r"\*{3,}|REDACTED|(?i:[<\[_*]+(?:fully )?(?:redacted|masked|hidden)[\w ]*[>\]_*]+)")
_CUT_MARKS = (
    "<truncated due to size exceeding limit>",  # by Langfuse's SDKs
    "[TRUNCATED: Field exceeded size limit]",  # by its server
    "|source=field_size_limit@@@",  # ends the reference to a value that its server moved to a file
)


def content(parsed: ParsedSpan, attribute: str) -> Any:
    """Return an attribute's text or the JSON in it, or None if it was masked or cut. A cut is a loss."""
    text = parsed.span.attributes.get(attribute)
    value = maybe_json(text)
    if isinstance(value, str):
        is_broken_json = value.startswith(('{"', '[{"', '[[{"'))
        if is_broken_json and parsed.kind == SpanCategory.TOOL:
            return None  # it may be text such as JSON Lines, and the model's messages have it whole
        if is_broken_json or value.rstrip('"').endswith(_CUT_MARKS):
            parsed.losses.add(ContentLoss.TRUNCATED)
            return None
        if is_masked(value):
            return None
    return value


def is_masked(value: Any) -> bool:
    return isinstance(value, str) and len(value) < 80 and bool(_MASK.fullmatch(value.strip('"')))


def read_request(parsed: ParsedSpan, request: Any, cache: ParseCache) -> None:
    """Fill in the input from a request's body, its list of messages or its prompt."""
    body = request if isinstance(request, dict) else {"messages": request}
    if body.get("args") == [] and isinstance(body.get("kwargs"), dict):  # a decorated function's arguments
        body = body["kwargs"]
    parsed.name = first_text(body, "modelId", "model") or parsed.name
    if "contents" in body and not is_masked(body["contents"]):
        read_gemini_request(parsed, body, cache)
        return
    if "modelId" in body:  # Bedrock's InvokeModel wraps the request of the model's own API
        body = as_object(maybe_json(body.get("body"))) or body
    items = body.get("messages", body.get("input", body.get("prompt")))
    if isinstance(items, list) and len(items) == 1 and isinstance(items[0], list):
        items = items[0]  # LangChain passes a batch of one conversation
    if isinstance(items, str) and not is_masked(items):
        items = [{"role": Role.USER, "content": items}]
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        if request and not is_masked(items):
            parsed.losses.add(ContentLoss.UNREADABLE)
        return
    if system := body.get("system") or body.get("instructions"):
        items = [{"role": Role.SYSTEM, "content": system}, *items]
    parsed.input = cache.history(__name__, items, _messages)
    if items and is_masked(_fields(items[-1]).get("content")):
        parsed.losses.add(ContentLoss.NOT_CAPTURED)
    if first_text(body, "modelId", "model"):
        parsed.is_wire, parsed.settings = True, without(body, *_NOT_SETTINGS, *_CLIENT_OPTIONS)
    if "toolConfig" in body:
        parsed.tools = (
            cache.tools(body["toolConfig"], lambda: _CONVERSE.parse_request("", body).tools) or None
        )
    read_tools(parsed, body.get("tools") or body.get("functions"), cache)


def read_gemini_request(parsed: ParsedSpan, arguments: JsonObject, cache: ParseCache) -> None:
    """Fill in the input, settings and tools from the arguments of `generate_content` in Google's SDK."""
    contents = gemini_payloads.contents(arguments.get("contents"))
    parsed.input = cache.history(_GEMINI.name, contents, _GEMINI.messages)
    read_gemini_config(parsed, arguments, cache)


def read_gemini_config(parsed: ParsedSpan, arguments: JsonObject, cache: ParseCache) -> None:
    """Fill in the settings and tools, and put the system prompt before the input that was read."""
    config = as_object(arguments.get("config"))
    body = gemini_payloads.config_fields(config)
    system = [message for item in _GEMINI.history(body) for message in _GEMINI.messages(item)]
    parsed.input, parsed.settings = system + parsed.input, gemini_payloads.settings(config)
    parsed.tools = cache.tools(body["tools"], lambda: _GEMINI.parse_request("", body).tools) or None


def read_tools(parsed: ParsedSpan, tools: Any, cache: ParseCache) -> None:
    if tools:
        parsed.tools = cache.tools(tools, lambda: genai.tool_definitions(maybe_json(tools))) or None


def read_response(parsed: ParsedSpan, response: Any, text: Any, *, may_be_text: bool = False) -> None:
    """Fill in the output from a response's body, its message, its items or its text.

    `text` is the response as it was written. With `may_be_text`, JSON of no known shape is the model's own.
    """
    body = as_object(response)
    if "ResponseMetadata" in body and isinstance(body.get("body"), dict):  # Bedrock's InvokeModel
        body, text = body["body"], json.dumps(body["body"])
    if any("content" in candidate for candidate in objects(body.get("candidates"))):
        _read_reply(parsed, _GEMINI, gemini_payloads.response_body(body))
        if len(as_list(body.get("automatic_function_calling_history"))) > 1:
            parsed.losses.add(ContentLoss.FOLDED)
    elif "stopReason" in body and "message" in as_object(body.get("output")):
        _read_reply(parsed, _CONVERSE, body)
    elif _is_wire_response(body) and isinstance(text, str):
        openinference.read_response(parsed, body, text)
        if any(is_masked(part.get("content")) for answer in parsed.output or () for part in answer["parts"]):
            parsed.losses.add(ContentLoss.NOT_CAPTURED)
    elif generations := as_list(body.get("generations")):  # LangChain's, with a list for each prompt
        for generation in objects(generations[0] if isinstance(generations[0], list) else generations)[:1]:
            message = as_object(generation.get("message"))
            _read_answer(parsed, [message or {"role": Role.ASSISTANT, "content": generation.get("text")}])
    elif items := _answer_items(response):
        _read_answer(parsed, items)
    elif isinstance(response, str) or (may_be_text and response is not None):
        parsed.output = [parts.answer(parts.text(response if isinstance(response, str) else text), None)]
    elif response is not None:
        parsed.losses.add(ContentLoss.UNREADABLE)


def _read_reply(parsed: ParsedSpan, protocol: WireProtocol, body: JsonObject) -> None:
    reply = protocol.parse_reply(json.dumps(body).encode(), "application/json")
    parsed.output, parsed.response_id = reply.messages or None, reply.id
    parsed.response_model = reply.model or parsed.response_model
    parsed.input_tokens, parsed.output_tokens = reply.input_tokens, reply.output_tokens
    parsed.cached_tokens, parsed.cache_write_tokens = reply.cached_tokens, reply.cache_write_tokens


def _is_wire_response(body: JsonObject) -> bool:
    return (
        any("message" in choice for choice in objects(body.get("choices")))
        or (isinstance(body.get("output"), list) and body.get("object") == "response")
        or (isinstance(body.get("content"), list) and "stop_reason" in body and "tool_calls" not in body)
    )


def _answer_items(response: Any) -> list[JsonObject]:
    """Return the messages or Responses items of an answer, or an empty list if it is neither."""
    items = objects(response if isinstance(response, list) else [response])
    kinds = [as_text(item.get("type")) for item in items]
    if any(
        kind == "tool_use" or (kind == "text" and "text" in item)
        for kind, item in zip(kinds, items, strict=True)
    ):
        return [{"role": Role.ASSISTANT, "content": items}]  # only the content blocks of a message
    if any(kind.endswith("_call") and "id" in item for kind, item in zip(kinds, items, strict=True)):
        return items
    messages = [item for item in items if _fields(item).get("role") in (Role.ASSISTANT, "model")]
    # Several plain messages are alternative choices.
    return items if messages and "message" in kinds else messages[:1]


def _read_answer(parsed: ParsedSpan, items: list[JsonObject]) -> None:
    last = _fields(items[-1])
    metadata = last | as_object(last.get("response_metadata"))
    answer_parts = [part for item in items for message in _messages(item) for part in message["parts"]]
    parsed.output = [parts.answer(answer_parts, first_text(metadata, "finish_reason", "stop_reason"))]
    parsed.response_model = first_text(metadata, "model_name", "model") or parsed.response_model
    parsed.response_id = parsed.response_id or first_text(as_object(last.get("response_metadata")), "id")
    if is_masked(last.get("content")):
        parsed.losses.add(ContentLoss.NOT_CAPTURED)
    read_usage(parsed, last.get("usage_metadata"))
    for item in items:
        genai.requested_call(parsed, item.get("call_id"), "", item.get("arguments"))
    for call in objects(last.get("tool_calls")):
        genai.requested_call(parsed, call.get("id"), "", as_object(call.get("function")).get("arguments"))


def _fields(item: JsonObject) -> JsonObject:
    """Return a message's fields, with a `role` in place of any of LangChain's wrappers and types."""
    fields = as_object(item.get("kwargs") if "lc" in item else item.get("data")) or item
    if "role" not in fields and (role := _ROLES.get(as_text(fields.get("type", item.get("type"))))):
        return fields | {"role": role}
    return fields


def _messages(item: JsonObject) -> list[Message]:
    fields = _fields(item)
    if "parts" in fields and "content" not in fields:
        is_genai = any("type" in part for part in objects(fields["parts"]))  # as in a Langfuse download
        return genai.turn(fields) if is_genai else _GEMINI.messages(gemini_payloads.content(fields))
    if "role" not in fields:
        return _RESPONSES.messages(fields)
    if fields["role"] == Role.TOOL:
        return _CHAT.messages(fields)
    if isinstance(blocks := fields.get("content"), list):
        if blocks and all(isinstance(block, dict) and "type" not in block for block in blocks):
            return _CONVERSE.messages(fields)
        blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
        blocks = [block for block in objects(blocks) if block.get("type") not in _REPEATED_BLOCKS]
    protocols = (_PROTOCOL_BY_BLOCK.get(as_text(block.get("type"))) for block in objects(blocks))
    protocol = next(filter(None, protocols), _CHAT)
    messages = protocol.messages(without(fields, "tool_calls") | {"content": blocks})
    if calls := objects(fields.get("tool_calls")) + objects(fields.get("invalid_tool_calls")):
        own = [
            part for message in messages for part in message["parts"] if part["type"] != PartType.TOOL_CALL
        ]
        for call in calls:
            inner = as_object(call.get("function") or call.get("custom")) or call
            arguments = inner.get("arguments", inner.get("args", inner.get("input")))
            own.append(parts.tool_call(call.get("id"), inner.get("name"), arguments))
        return parts.turn(fields["role"], own)
    return messages


def read_usage(parsed: ParsedSpan, usage: Any) -> None:
    """Fill in the token counts, unless the response has given them.

    Langfuse keeps parts such as `input_cache_read` beside a count and not within it, as Anthropic does. The
    total, where there is one, shows whether they are still to be added.
    """
    usage = as_object(maybe_json(usage))
    given_input = first_count(usage, "input", "input_tokens", "prompt_tokens", "promptTokens")
    given_output = first_count(usage, "output", "output_tokens", "completion_tokens", "completionTokens")
    if parsed.input_tokens is not None or (given_input is None and given_output is None):
        return
    counts = {name: count for name in usage if (count := first_count(usage, name)) is not None}
    beside = without(counts, "input_tokens", "output_tokens")
    more_input = sum(count for name, count in beside.items() if name.startswith(("input_", "cache_")))
    more_output = sum(count for name, count in beside.items() if name.startswith("output_"))
    if (total := first_count(usage, "total", "total_tokens")) is not None:
        unexplained = max(total - (given_input or 0) - (given_output or 0), 0)
        reasoning = first_count(as_object(usage.get("output_token_details")), "reasoning")  # Gemini's
        more_output = min(more_output or reasoning or 0, unexplained)
        more_input = min(more_input, unexplained - more_output)
    parsed.input_tokens = None if given_input is None else given_input + more_input
    parsed.output_tokens = None if given_output is None else given_output + more_output
    for name in "prompt_tokens_details", "input_tokens_details", "input_token_details":
        counts |= as_object(usage.get(name))
    parsed.cached_tokens = _largest(counts, "cache_read", "cached")
    parsed.cache_write_tokens = _largest(counts, "cache_creation", "cache_write")


def _largest(counts: JsonObject, *words: str) -> int | None:
    """Return the largest count with one of these words in its name, since one may be given twice."""
    named = (first_count(counts, name) for name in counts if any(word in name for word in words))
    return max((count for count in named if count is not None), default=None)
