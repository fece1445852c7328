"""Explains what a third-party trace lacks, and names the setting that would have kept it."""

from ..model.span import Span
from .dialects import BY_NAME, corrections, genai_logs, indexed, openinference, vercel
from .dialects.parsed_span import ContentLoss, ParsedSpan

_CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_EXPORT_LOGS = "and export logs to the collector as well as traces"
_OPENINFERENCE = (
    "Unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and the other OPENINFERENCE_HIDE_* "
    "variables, and leave them out of TraceConfig."
)
_RECORD = "To replay it, record the agent with `agent-replay run`."
_TRACELOOP = "Set TRACELOOP_TRACE_CONTENT=true."
_VERCEL = "Leave recordInputs and recordOutputs on in the AI SDK's telemetry settings."
_BY_SCOPE = {
    "com.anthropic.sdk": "Set ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content.",
    "pydantic-ai": "Leave include_content=True in Pydantic AI's InstrumentationSettings.",
    "openinference.": _OPENINFERENCE,
    "@arizeai/": _OPENINFERENCE,
    "@traceloop/": _TRACELOOP,
    **{
        f"opentelemetry.instrumentation.{library}": _TRACELOOP
        for library in ("openai.", "anthropic", "bedrock", "groq", "langchain", "ollama")
    },
}
_BY_DIALECT = {
    openinference.NAME: _OPENINFERENCE,
    indexed.NAME: _TRACELOOP,
    vercel.NAME: _VERCEL,
    genai_logs.NAME: f"Set {_CAPTURE_VARIABLE}=true, {_EXPORT_LOGS}.",
}
_STANDARD = (
    f"Set {_CAPTURE_VARIABLE}=span_only and OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental. "
    "If the instrumentor writes content to log events, export logs to the collector as well as traces."
)


def describe_loss(loss: ContentLoss, parsed: ParsedSpan, steps: str) -> str:
    """Return the sentences for `Run.gaps` about one loss. `steps` names those affected, as in "step 3"."""
    span = parsed.inner_span or parsed.span
    own = BY_NAME[parsed.dialect].advice.get(loss) if parsed.dialect in BY_NAME else None
    if loss == ContentLoss.NOT_CAPTURED:
        return f"The trace lacks the messages of {steps}. {own or _how_to_capture(parsed.dialect, span)}"
    if loss == ContentLoss.TRUNCATED:
        return f"Attribute values of {steps} were cut short. {own or _how_to_keep_whole(span)}"
    if loss == ContentLoss.OMITTED:
        if own:
            return f"The SDK left a part of the messages out of {steps}. {own} {_RECORD}"
        return f"The SDK left a value that is not JSON, such as an image, out of {steps}. {_RECORD}"
    if loss == ContentLoss.OTHER_PROCESS:
        return f"The agent ran in a program of its own, which a trace cannot replay. {_RECORD}"
    if loss == ContentLoss.DROPPED and own:
        return f"Messages of {steps} were dropped at the SDK's limit for a span. {own}"
    if loss == ContentLoss.DROPPED and parsed.dialect == genai_logs.NAME:
        return f"Log events of {steps} have not arrived. Raise OTEL_BLRP_MAX_QUEUE_SIZE if they never do."
    if loss == ContentLoss.DROPPED:
        return (
            f"Attributes of {steps} were dropped at the SDK's limit for a span, 128 by default. "
            "Set OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=4096, or more for longer conversations."
        )
    if loss == ContentLoss.FOLDED:
        return (
            f"The instrumentor shows a whole loop of model and tool calls as {steps}. Turn off the SDK's "
            "automatic function calling, or record the agent with `agent-replay run`."
        )
    where = own or "They are in the `spans` view."
    return f"The messages of {steps} are in a form that cannot be read. {where}"


def _how_to_keep_whole(span: Span) -> str:
    """Return how to raise the limit that cut this span's content."""
    if span.attributes.get(corrections.ANTHROPIC_CUT):
        return "Raise ANTHROPIC_OPEN_TELEMETRY_TRACES_MAX_CONTENT_BYTES."
    if corrections.has_hidden_image(span):
        return "Raise OPENINFERENCE_BASE64_IMAGE_MAX_LENGTH."
    return (
        "Unset OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT, and any limit "
        "on length in a collector on the way."
    )


def _how_to_capture(dialect: str, span: Span) -> str:
    """Return how to turn on content capture in the instrumentor that wrote this span."""
    if dialect in _BY_DIALECT:
        return _BY_DIALECT[dialect]
    scope = span.scope_name
    if any(name.startswith("traceloop.") for name in span.attributes):
        return _TRACELOOP
    if scope in ("ai", "gen_ai"):
        return _VERCEL
    return next((advice for prefix, advice in _BY_SCOPE.items() if scope.startswith(prefix)), _STANDARD)
