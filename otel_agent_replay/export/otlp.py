"""Exports a run as OTLP traces, with the GenAI attributes that other backends display."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from ..model.kinds import Kind
from ..model.run import Run, Step
from ..model.span import Attributes, Span, SpanKind
from ..wire.lossless_json import dumps
from ..wire.otlp import json_codec as otlp_json
from ..wire.otlp import protobuf as otlp_protobuf
from ..wire.otlp.backend_attributes import for_export
from ..wire.otlp.parts import PART_BYTES


def messages(spans: list[Span], run: Run | None) -> Iterator[bytes]:
    """Yield encoded `TracesData` messages of a few megabytes each.

    One message could be huge, since a long conversation is repeated in every model call.
    """
    steps: dict[str, Step] = {}
    for step in run.steps if run else ():
        # An inferred tool call shares the span of the model call that asked for it.
        steps.setdefault(step.span_id, step)
    logs: dict[tuple[str, str | None], list[Span]] = {
        (span.trace_id, span.span_id): [] for span in spans if span.kind != SpanKind.LOG
    }
    exported: list[Span] = []
    for span in spans:
        # A log record goes with the span that logged it. If that span is missing, it is exported by itself.
        if span.kind == SpanKind.LOG and (span.trace_id, span.parent_id) in logs:
            logs[span.trace_id, span.parent_id].append(span)
        else:
            exported.append(span)
    last_ns = max(span.end_ns or span.start_ns for span in spans)
    batch, size = [], 0
    for span in exported:
        standard = _genai_attributes(steps[span.span_id]) if span.span_id in steps else {}
        batch.append(for_export(span, standard, logs.get((span.trace_id, span.span_id), []), last_ns))
        size += sum(len(value) for value in batch[-1].attributes.values() if isinstance(value, str))
        if size >= PART_BYTES:
            yield otlp_protobuf.encode(batch)
            batch, size = [], 0
    if batch:
        yield otlp_protobuf.encode(batch)


def as_json_lines(encoded: Iterable[bytes]) -> Iterator[bytes]:
    """Yield each encoded message as a line of OTLP JSON."""
    for message in encoded:
        yield dumps(otlp_json.from_protobuf(message, "traces")).encode() + b"\n"


def as_json(encoded: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the pieces of one OTLP JSON document, which can be the body of a request."""
    yield b'{"resourceSpans":['
    groups = (group for each in encoded for group in otlp_json.from_protobuf(each, "traces")["resourceSpans"])
    for number, group in enumerate(groups):
        yield (b"," if number else b"") + dumps(group).encode()
    yield b"]}\n"


def _genai_attributes(step: Step) -> Attributes:
    if step.kind == Kind.MODEL:
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": step.provider,
            "gen_ai.request.model": step.name,
            "gen_ai.response.model": step.response_model,
            "gen_ai.response.finish_reasons": [step.finish_reason] if step.finish_reason else None,
            "gen_ai.input.messages": _json(step.input or None),
            "gen_ai.output.messages": _json(step.output or None),
            "gen_ai.tool.definitions": _json(step.tools or None),
            "gen_ai.usage.input_tokens": step.input_tokens,
            "gen_ai.usage.cache_read.input_tokens": step.cached_tokens,
            "gen_ai.usage.cache_creation.input_tokens": step.cache_write_tokens,
            "gen_ai.usage.output_tokens": step.output_tokens,
        }
    if step.kind in (Kind.TOOL, Kind.VERIFICATION):
        return {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": step.name,
            "gen_ai.tool.call.id": step.call_id,
            "gen_ai.tool.call.arguments": _json(step.input),
            "gen_ai.tool.call.result": _json(step.output),
        }
    return {"gen_ai.operation.name": "retrieval"} if step.kind == Kind.RETRIEVAL else {}


def _json(value: Any) -> str | None:
    return (
        None if value is None else json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
    )
