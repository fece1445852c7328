"""Explains what a third-party trace lacks, and names the setting that would have kept it."""

from .dialects import genai_logs, indexed, openinference, vercel
from .dialects.parsed_span import ContentLoss, ParsedSpan

_CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_EXPORT_LOGS = "and export logs to the collector as well as traces"
_OPENINFERENCE = (
    "Unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and the other OPENINFERENCE_HIDE_* "
    "variables, and leave them out of TraceConfig."
)
_TRACELOOP = "Set TRACELOOP_TRACE_CONTENT=true."
_VERCEL = "Leave recordInputs and recordOutputs on in the AI SDK's telemetry settings."
_BY_SCOPE = {
    "com.anthropic.sdk": "Set ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content.",
    "pydantic-ai": "Leave include_content=True in Pydantic AI's InstrumentationSettings.",
    "opentelemetry.instrumentation.openai.": _TRACELOOP,
    "opentelemetry.instrumentation.anthropic": _TRACELOOP,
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
    if loss == ContentLoss.NOT_CAPTURED:
        return f"The trace lacks the messages of {steps}. {_how_to_capture(parsed)}"
    if loss == ContentLoss.TRUNCATED:
        return (
            f"Attribute values of {steps} were cut short. Unset OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and "
            "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT, and any limit on length in a collector on the way."
        )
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
    return f"The messages of {steps} are in a form that cannot be read. They are in the `spans` view."


def _how_to_capture(parsed: ParsedSpan) -> str:
    """Return how to turn on content capture in the instrumentor that wrote this span."""
    if parsed.dialect in _BY_DIALECT:
        return _BY_DIALECT[parsed.dialect]
    scope = parsed.span.scope_name
    if scope in ("ai", "gen_ai"):
        return _VERCEL
    return next((advice for prefix, advice in _BY_SCOPE.items() if scope.startswith(prefix)), _STANDARD)
