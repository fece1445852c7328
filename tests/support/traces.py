"""Other people's tracing: the captured exports, and conversations written as GenAI spans."""

import itertools
import json
from pathlib import Path

from otel_agent_replay.model.span import Event, Span
from otel_agent_replay.wire.otlp import json_codec as otlp_json
from otel_agent_replay.wire.otlp import logs as otlp_logs
from otel_agent_replay.wire.otlp import protobuf as otlp_protobuf

CAPTURES = Path(__file__).parents[1] / "otlp"
CASES = sorted(path.parent.name for path in CAPTURES.glob("*/expected.json"))
SECOND = 10**9
START = 1_750_000_000 * SECOND
_ids = itertools.count(1)


def expected(case):
    return json.loads((CAPTURES / case / "expected.json").read_text())


def exports(case):
    files = [*(CAPTURES / case).glob("traces-*"), *(CAPTURES / case).glob("logs-*")]
    return sorted(files, key=lambda path: int(path.stem.split("-")[1]))


def captured(case):
    spans = []
    for path in exports(case):
        body = (
            otlp_json.to_protobuf(path.read_bytes(), "traces")
            if path.suffix == ".json"
            else path.read_bytes()
        )
        spans += (otlp_logs if path.name.startswith("logs") else otlp_protobuf).decode_leniently(body)[0]
    return spans


def span(name, start, end, attributes=None, parent=None, scope="tracer", error=None, **more):
    """Times are seconds from START. With no parent it starts a trace. `error` is (type, message[, stack])."""
    trace_id = parent.trace_id if parent else f"{next(_ids) * 0x9E3779B97F4A7C15 % 2**64:032x}"
    made = Span(
        trace_id,
        f"{next(_ids):016x}",
        parent and parent.span_id,
        name,
        START + int(start * SECOND),
        START + int(end * SECOND),
        **more,
    )
    made.attributes, made.scope_name, made.resource = attributes or {}, scope, {"service.name": "shop"}
    if error:
        keys = "exception.type", "exception.message", "exception.stacktrace"
        made.status, made.events = (
            "error",
            [Event("exception", made.end_ns, dict(zip(keys, error, strict=False)))],
        )
    return made


def said(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def asks(call_id, name, **arguments):
    return {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}],
    }


def result(call_id, response):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": call_id, "response": response}]}


def chat(start, end, messages, answer=None, response_id=None, **options):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.input.messages": json.dumps(messages),
    }
    if answer:
        attributes |= {
            "gen_ai.output.messages": json.dumps([answer]),
            "gen_ai.usage.input_tokens": 10,
            "gen_ai.usage.output_tokens": 2,
        }
    if response_id:
        attributes["gen_ai.response.id"] = response_id
    return span("chat", start, end, attributes, **options)


def conversation(messages, start=0, **options):
    """A model call for each of the assistant's messages, a second long and a second apart."""
    turns = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    return [
        chat(start + 2 * n, start + 2 * n + 1, messages[:at], messages[at], f"chatcmpl-{n}", **options)
        for n, at in enumerate(turns)
    ]
