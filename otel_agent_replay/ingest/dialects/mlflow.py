"""Reads the `mlflow.*` attributes of MLflow Tracing, which writes every value as JSON."""

from typing import Any

from ...model.span import Span
from ...providers.loose_json import as_object, as_text, without
from . import genai, payloads
from .parsed_span import ContentLoss, Dialect, ParseCache, ParsedSpan, SpanCategory, maybe_json

NAME = "mlflow"
_TYPE, _INPUTS, _OUTPUTS = "mlflow.spanType", "mlflow.spanInputs", "mlflow.spanOutputs"
_KINDS = {
    "CHAT_MODEL": SpanCategory.MODEL,
    "LLM": SpanCategory.MODEL,
    "TOOL": SpanCategory.TOOL,
    "RETRIEVER": SpanCategory.RETRIEVAL,
    "EMBEDDING": SpanCategory.EMBEDDING,
    "AGENT": SpanCategory.AGENT,
}


def _text(span: Span, attribute: str) -> str:
    return as_text(genai.tool_result(span.attributes.get(attribute)))


def _value(parsed: ParsedSpan, attribute: str) -> Any:
    """Return the inputs or the outputs, or None if they were masked or cut."""
    value = payloads.content(parsed, attribute)
    if isinstance(value, str) and (decoded := parsed.parse(value)) is None and value.startswith('"'):
        parsed.losses = {ContentLoss.TRUNCATED}  # a string without its closing quote
    return decoded if isinstance(value, str) else value


def _read(span: Span, logs: list[Span], cache: ParseCache) -> ParsedSpan | None:
    kind = _KINDS.get(_text(span, _TYPE))
    if kind is None or span.name.endswith(".count_tokens"):  # which it takes for a call of Gemini
        return None
    parsed = ParsedSpan(kind, span, NAME, span.name)
    if kind == SpanCategory.MODEL:
        _read_call(parsed, cache)
    elif kind in (SpanCategory.TOOL, SpanCategory.RETRIEVAL):
        parsed.input, parsed.output = _value(parsed, _INPUTS), _value(parsed, _OUTPUTS)
        parsed.has_output = parsed.output is not None or span.attributes.get(_OUTPUTS) == "null"
        parsed.call_id = _text(span, "tool_call_id") or None  # LangChain's
    return parsed


def _read_call(parsed: ParsedSpan, cache: ParseCache) -> None:
    span = parsed.span
    parameters = as_object(maybe_json(span.attributes.get("invocation_params")))  # LangChain's
    parsed.response_model = _text(span, "mlflow.llm.model") or None
    parsed.name = as_text(parameters.get("model")) or _text(span, "model")
    parsed.provider = _text(span, "mlflow.llm.provider") or None
    parsed.settings = {
        name: value
        for name, value in without(parameters, "model", "model_name", "tools", "_type").items()
        if value is not None
    }
    payloads.read_request(parsed, _value(parsed, _INPUTS), cache)
    if parsed.tools is None:
        payloads.read_tools(parsed, span.attributes.get("mlflow.chat.tools"), cache)
    payloads.read_response(parsed, _value(parsed, _OUTPUTS), span.attributes.get(_OUTPUTS))
    payloads.read_usage(parsed, span.attributes.get("mlflow.chat.tokenUsage"))


DIALECT = Dialect(
    NAME,
    (_TYPE,),
    _read,
    recognises=lambda span: _INPUTS in span.attributes or "gen_ai.operation.name" not in span.attributes,
    advice={
        ContentLoss.NOT_CAPTURED: (
            "Use MLflow's autolog() or call set_inputs and set_outputs on the span, and let the "
            "span_processors of mlflow.tracing.configure pass them."
        ),
    },
)
