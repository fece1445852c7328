"""Names the setting that would have kept what a trace lacks."""

from .dialects import genai_logs, indexed, openinference, vercel
from .dialects.parsed_span import CUT, DROPPED, FOLDED, OFF, ParsedSpan

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_LOGS = "and export logs to the collector as well as traces"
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
    genai_logs.NAME: f"Set {_CAPTURE}=true, {_LOGS}.",
}
_STANDARD = (
    f"Set {_CAPTURE}=span_only and OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental. "
    "If the instrumentor writes content to log events, export logs to the collector as well as traces."
)


def gap(loss: str, seen: ParsedSpan, steps: str) -> str:
    """`steps` says which are affected, as in "step 3"."""
    if loss == OFF:
        return f"The trace lacks the messages of {steps}. {_switch(seen)}"
    if loss == CUT:
        return (
            f"Attribute values of {steps} were cut short. Unset OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and "
            "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT, and any limit on length in a collector on the way."
        )
    if loss == DROPPED and seen.dialect == genai_logs.NAME:
        return f"Log events of {steps} have not arrived. Raise OTEL_BLRP_MAX_QUEUE_SIZE if they never do."
    if loss == DROPPED:
        return (
            f"Attributes of {steps} were dropped at the SDK's limit for a span, 128 by default. "
            "Set OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=4096, or more for longer conversations."
        )
    if loss == FOLDED:
        return (
            f"The instrumentor shows a whole loop of model and tool calls as {steps}. Turn off the SDK's "
            "automatic function calling, or record the agent with `agent-replay run`."
        )
    return f"The messages of {steps} are in a form that cannot be read. They are in the `spans` view."


def _switch(seen: ParsedSpan) -> str:
    if seen.dialect in _BY_DIALECT:
        return _BY_DIALECT[seen.dialect]
    scope = seen.span.scope_name
    if scope in ("ai", "gen_ai"):
        return _VERCEL
    return next((advice for start, advice in _BY_SCOPE.items() if scope.startswith(start)), _STANDARD)
