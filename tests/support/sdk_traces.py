"""The support agent under Langfuse, MLflow and LangSmith: the cases, their model, and each SDK's set-up."""

from pathlib import Path

from otel_agent_replay import providers
from otel_agent_replay.providers import parts, writers

AGENTS = Path(__file__).parents[1] / "otlp" / "agents"
CAPTURES = AGENTS.with_name("sdks")
SDKS = "langfuse", "mlflow", "langsmith"
CASES = {
    "chat": ["openai_chat", "--fail-shipping"],
    "chat-stream": ["openai_chat", "--stream"],
    "responses": ["openai_responses"],
    "responses-stream": ["openai_responses", "--stream"],
    "anthropic": ["anthropic_messages", "--fail-shipping"],
    "anthropic-stream": ["anthropic_messages", "--stream"],
    "gemini": ["gemini_content"],
    "bedrock": ["bedrock_converse"],
    "langchain": ["langgraph_agent", "--fail-shipping"],
    "model-error": ["openai_chat", "--model", "retired"],
    "hidden": ["openai_chat", "--hide"],
}
ANSWER = "It left Zürich.\nRefunds: 30 days 📦"
TURNS = [
    [parts.tool_call("call_1", "lookup_order", {"order_id": "A-1042"})],
    [
        *parts.text("Checking shipping and refunds."),
        parts.tool_call("call_2", "get_shipping", {"order_id": "A-1042"}),
        parts.tool_call("call_3", "get_refund_policy", {"region": "EU"}),
    ],
    parts.text(ANSWER),
]
INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS = 1200, 1024, 30  # of each call. The input includes the cache.


def serve_model(world):
    """Have the world's model play `TURNS`, and refuse the model `retired`."""

    def answer(handler):
        path, body = handler.received.path, handler.received.body
        protocol = providers.detect(path, body)
        model = protocol.parse_request(path, body).model
        turn = sum(call_id in handler.received.raw for call_id in (b"call_1", b"call_2"))
        reply = providers.ModelReply(
            [parts.answer(TURNS[turn], "stop")],
            id=f"reply_{turn}",
            model=f"{model}-2026-01-01",
            input_tokens=INPUT_TOKENS,
            cached_tokens=CACHED_TOKENS,
            output_tokens=OUTPUT_TOKENS,
        )
        if model == "retired":
            response = writers.fail(protocol.name, 404, "No such model")
        else:
            response = writers.respond(protocol.name, path, body, reply)
        handler.send(response.status, b"".join(response.chunks), dict(response.headers)["content-type"])

    for path in "chat/completions", "responses", "messages":
        world.routes[f"/v1/{path}"] = answer
    for path in "/v1/models/mock-model:generateContent", "/model/mock-model/converse":
        world.routes[path] = answer


def tracing_variables(sdk, url, token):
    """Return the variables that docs/guides/tracing.md gives for sending an SDK's traces to a collector."""
    return {
        "langfuse": {"LANGFUSE_BASE_URL": url, "LANGFUSE_PUBLIC_KEY": "any", "LANGFUSE_SECRET_KEY": token},
        "mlflow": {
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{url}/v1/traces",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{token}",
            "MLFLOW_DISABLE_TELEMETRY": "true",
        },
        "langsmith": {
            "LANGSMITH_TRACING": "true",
            "LANGSMITH_TRACING_MODE": "otel",
            "LANGSMITH_ENDPOINT": url,
            "LANGSMITH_API_KEY": token,
        },
    }[sdk]
