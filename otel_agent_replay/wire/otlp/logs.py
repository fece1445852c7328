"""Reads OTLP log records as spans, so that the store, bundles and merging need no second record type.

Logs matter because two modes of the official instrumentors put all their content in log records.
"""

from collections import Counter
from hashlib import blake2b

from opentelemetry.proto.logs.v1 import logs_pb2

from ...model.span import Span, SpanKind
from .. import attributes as names
from .protobuf import attributes_of, is_id, value_of

_LOG = SpanKind.LOG.value


def decode_leniently(message: bytes) -> tuple[list[Span], list[str]]:
    """Return the valid records of a `LogsData` or an export request, and why each other one is invalid."""
    spans: list[Span] = []
    problems = []
    occurrences: Counter[bytes] = Counter()
    for group in logs_pb2.LogsData.FromString(message).resource_logs:
        resource = attributes_of(group.resource.attributes)
        for scoped in group.scope_logs:
            for record in scoped.log_records:
                if problem := problem_of(record):
                    problems.append(problem)
                    continue
                # A record has no id. Deriving one from its content makes a resent record count once,
                # and adding the occurrence keeps identical records in one message apart.
                digest = blake2b(record.SerializeToString(deterministic=True), digest_size=8).digest()
                occurrences[digest] += 1
                span_id = (int.from_bytes(digest) + occurrences[digest]) % 2**64
                span = _as_span(record, span_id, position=len(spans))
                span.resource = resource
                span.scope_name, span.scope_version = scoped.scope.name, scoped.scope.version
                spans.append(span)
    return spans, problems


def problem_of(record: logs_pb2.LogRecord) -> str | None:
    """Return a phrase for why a record cannot be stored, or None if it can."""
    if not is_id(record.trace_id, 16):
        return "no trace id, and only the logs of a trace are kept"
    if max(record.time_unix_nano, record.observed_time_unix_nano) >= 2**63:
        return "an impossible time"
    return None


def _as_span(record: logs_pb2.LogRecord, span_id: int, position: int) -> Span:
    attributes = attributes_of(record.attributes)
    name = record.event_name or attributes.get("event.name") or _LOG
    attributes |= {names.KIND: _LOG, names.LOG_BODY: value_of(record.body), names.LOG_POSITION: position}
    if record.severity_text or record.severity_number:
        attributes[names.LOG_SEVERITY] = record.severity_text or str(record.severity_number)
    time_ns = record.time_unix_nano or record.observed_time_unix_nano
    parent = record.span_id.hex() if is_id(record.span_id, 8) else None
    span = Span(
        record.trace_id.hex(), f"{span_id:016x}", parent, str(name), time_ns, time_ns, kind=SpanKind.LOG
    )
    span.attributes, span.dropped_attributes = attributes, record.dropped_attributes_count
    return span
