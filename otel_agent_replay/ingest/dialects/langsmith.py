"""Reads the spans of LangSmith's SDK, which has a run's inputs and outputs in two `gen_ai.*` attributes."""

import json
from typing import Any

from ...model.message import Role
from ...model.span import Span
from ...providers.loose_json import JsonObject, as_object, as_text
from . import genai, payloads
from .parsed_span import (
    LANGSMITH_SCOPE,
    ContentLoss,
    Dialect,
    ParseCache,
    ParsedSpan,
    SpanCategory,
    first_count,
    first_text,
)

NAME = "langsmith"
_INPUTS, _OUTPUTS = "gen_ai.prompt", "gen_ai.completion"
_KIND = "langsmith.span.kind"
_METADATA = "langsmith.metadata."
# A prompt template or a parser is no step, although the SDK gives a template the operation name `chat`.
_KINDS = {
    "llm": SpanCategory.MODEL,
    "tool": SpanCategory.TOOL,
    "retriever": SpanCategory.RETRIEVAL,
    "embedding": SpanCategory.EMBEDDING,
}


def _recognises(span: Span) -> bool:
    """False for another instrumentor's span, to which the app has only added LangSmith's kind."""
    return span.scope_name == LANGSMITH_SCOPE or _INPUTS in span.attributes or _OUTPUTS in span.attributes


def _read(span: Span, logs: list[Span], cache: ParseCache) -> ParsedSpan | None:
    run_type = as_text(span.attributes[_KIND]).lower()
    if run_type == "chain" and span.parent_id is None:
        has_own_service = span.resource.get("service.name") != NAME  # which is the SDK's default
        return ParsedSpan(SpanCategory.AGENT, span, NAME, "" if has_own_service else span.name)
    kind = _KINDS.get(run_type)
    if kind is None:
        return None
    parsed = ParsedSpan(kind, span, NAME, span.name)
    if kind == SpanCategory.MODEL:
        _read_call(parsed, cache)
    elif kind != SpanCategory.EMBEDDING:
        outputs = payloads.content(parsed, _OUTPUTS)
        # Hidden inputs and outputs are written as an empty object.
        parsed.input, parsed.has_output = payloads.content(parsed, _INPUTS) or None, bool(outputs)
        parsed.output = _returned(outputs) if outputs else None
        parsed.call_id = first_text(span.attributes, "gen_ai.tool.call.id")
        if list(as_object(parsed.input)) == ["input"]:  # LangChain's wrapper, so use the model's arguments
            parsed.input = parsed.input["input"]
    return parsed


def _returned(outputs: Any) -> Any:
    """Return a function's result. The SDK wraps any that is not a dictionary."""
    return outputs["output"] if list(as_object(outputs)) == ["output"] else outputs


def _read_call(parsed: ParsedSpan, cache: ParseCache) -> None:
    attributes = parsed.span.attributes
    genai.describe_call(parsed, attributes)
    # `gen_ai.system` is only the SDK's guess from the model's name.
    parsed.provider = first_text(attributes, f"{_METADATA}ls_provider")
    parsed.settings = {
        name: attributes[attribute]
        for name in ("temperature", "max_tokens")
        if (attribute := f"{_METADATA}ls_{name}") in attributes
    }
    inputs = payloads.content(parsed, _INPUTS)
    payloads.read_request(parsed, inputs, cache)
    if parsed.provider == "google" and parsed.input and "messages" in as_object(inputs):
        _read_wrapped_gemini(parsed, inputs, cache)
    payloads.read_tools(parsed, attributes.get("gen_ai.tool.definitions"), cache)
    # The `gen_ai.usage.*` attributes lack the cache, so they come last.
    parsed.input_tokens = None
    outputs = payloads.content(parsed, _OUTPUTS)
    response = _returned(outputs or None)
    if as_object(response).keys() == {"content", "usage_metadata"} and response["content"]:
        response = response | {"role": Role.ASSISTANT}  # the text of a stream from Gemini
    payloads.read_response(
        parsed, response, attributes[_OUTPUTS] if response and response is outputs else json.dumps(response)
    )
    payloads.read_usage(parsed, as_object(outputs).get("usage_metadata"))
    payloads.read_usage(parsed, attributes.get(f"{_METADATA}usage_metadata"))
    if parsed.input_tokens is None:
        parsed.input_tokens = first_count(attributes, "gen_ai.usage.input_tokens")


def _read_wrapped_gemini(parsed: ParsedSpan, inputs: JsonObject, cache: ParseCache) -> None:
    """Complete a request of `wrap_gemini`, which rewrites the messages and loses their calls and results."""
    part_types = [{part["type"] for part in message["parts"]} for message in parsed.input]
    if any(not types or "function_response" in types for types in part_types):
        parsed.losses.add(ContentLoss.OMITTED)
    payloads.read_gemini_config(parsed, inputs, cache)
    parsed.is_wire = False


DIALECT = Dialect(
    NAME,
    (_KIND,),
    _read,
    recognises=_recognises,
    advice={
        ContentLoss.NOT_CAPTURED: (
            "Unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS, and leave hide_inputs and hide_outputs "
            "out of the LangSmith client."
        ),
        ContentLoss.OMITTED: "LangSmith's wrap_gemini does that with tool calls and their results.",
    },
)
