"""Validates an OTLP export request, redacts it and writes it to the inbox. HTTP and gRPC both use this."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_agent_replay.backend.redaction import scrub_request, scrubber_for
from otel_agent_replay.store.errors import Unavailable
from otel_agent_replay.store.layout import Layout
from otel_agent_replay.store.writes import inbox
from otel_agent_replay.wire import annotations
from otel_agent_replay.wire.otlp import json_codec as otlp_json
from otel_agent_replay.wire.otlp import logs as otlp_logs
from otel_agent_replay.wire.otlp import parts as otlp_parts
from otel_agent_replay.wire.otlp import protobuf as otlp_protobuf
from otel_agent_replay.wire.otlp.signals import OtlpSignal

from . import compression
from .compression import Compression
from .load import Backlog, InFlight
from .metrics import Metrics
from .refusals import MALFORMED, NOT_STORED, Refusal, too_many_values

_log = logging.getLogger(__package__)

# These threads mostly wait for the disk, or far longer for the bucket.
_WRITERS, _BUCKET_WRITERS = 4, 32
_WARNING_INTERVAL_SECONDS = 10

# The spans that only an admin may send, since they decide what passes, and how a refusal names them.
_NEEDS_ADMIN = {
    f"agent_replay.{kind}": f"an annotation ({kind}), which needs an admin token"
    for kind in annotations.KINDS
}

AdminCheck = Callable[[], bool]
"""Tells whether a request's sender has an admin's rights. It may be slow, so it is called only if needed."""

_Problems = Counter[str | None]
"""How many items have each problem. None counts the valid ones."""


class _CheckedPart(NamedTuple):
    """One part of a request, ready for the inbox."""

    problems: _Problems
    content: bytes  # protobuf, with secrets redacted
    sender: bytes  # its first resource, which chooses the inbox's lane


class Receiver:
    """Makes requests durable. It calls `delivered` with the size of each file that it adds to the inbox."""

    def __init__(self, layout: Layout, metrics: Metrics, delivered: Callable[[int], None]) -> None:
        self.in_flight, self.backlog = InFlight(), Backlog(layout)
        self._layout, self._metrics, self._delivered = layout, metrics, delivered
        self._scrubber = scrubber_for(layout)
        self._small_pool = ThreadPoolExecutor(
            _BUCKET_WRITERS if layout.cluster else _WRITERS, "small-requests"
        )
        self._large_pool = ThreadPoolExecutor(1, "large-requests")  # one at a time, which bounds memory
        self._quiet_until: dict[str, float] = {}
        for signal in OtlpSignal:
            for name in ("accepted_total", "rejected_total", "accepted_bytes_total"):
                metrics.add(name, 0, signal=signal)

    async def export(
        self,
        signal: OtlpSignal,
        body: bytes,
        coding: Compression | None,
        is_admin: AdminCheck = lambda: False,
        *,
        is_json: bool = False,
    ) -> Any:
        """Store a request, and return the response message once it is durable. Raise `Refusal` otherwise."""

        def store_if_small() -> Any:
            request = compression.inflate_small(body, coding, otlp_parts.PART_BYTES)
            return None if request is None else self._store(signal, request, is_admin, is_json=is_json)

        def store_any_size() -> Any:
            return self._store(signal, compression.inflate(body, coding), is_admin, is_json=is_json)

        run = asyncio.get_running_loop().run_in_executor
        try:
            response = await run(self._small_pool, store_if_small)
            return await run(self._large_pool, store_any_size) if response is None else response
        except Refusal as refusal:
            reason, message = refusal.reason, str(refusal)
        except OSError as error:
            reason = NOT_STORED
            message = f"The collector cannot write to its store ({error.strerror}). Send this again later."
        except Unavailable as error:
            self._warn("store", str(error))  # it names the bucket, so clients do not get it
            reason, message = NOT_STORED, "The collector cannot reach its store. Send this again later."
        except Exception as error:
            _log.exception("agent-replay: A request could not be stored.")
            reason, message = NOT_STORED, f"The collector failed ({type(error).__name__}). See its log."
        # Raise a new error, because the old one's traceback forms a reference cycle that would keep the
        # body in memory.
        body = b""
        raise Refusal(reason, message)

    def count_request(self, transport: str, signal: OtlpSignal, refusal: Refusal | None) -> None:
        """Count a finished request. A refusal is also logged, since exporters say little about one."""
        outcome = refusal.reason.name if refusal else "ok"
        self._metrics.add("requests_total", transport=transport, signal=signal, outcome=outcome)
        if refusal:
            self._warn(outcome, f"Refused {signal} over {transport}. {refusal}")

    def _warn(self, topic: str, message: str) -> None:
        """Log a warning, at most once in a while for each topic."""
        if time.monotonic() >= self._quiet_until.get(topic, 0):
            self._quiet_until[topic] = time.monotonic() + _WARNING_INTERVAL_SECONDS
            _log.warning("agent-replay: %s", message)

    def _store(self, signal: OtlpSignal, request: bytes, is_admin: AdminCheck, *, is_json: bool) -> Any:
        try:
            if is_json:
                request = otlp_json.to_protobuf(request or b"{}", signal)
            parts = [self._check_part(signal, part, is_admin) for part in otlp_parts.split(request)]
        except (ValueError, DecodeError) as error:
            encoding = "JSON" if is_json else "protobuf"
            raise Refusal(MALFORMED, f"The body is not OTLP {signal} in {encoding}: {error}.") from None
        problems: _Problems = sum((part.problems for part in parts), Counter())
        if accepted := problems.pop(None, 0):
            self.backlog.admit(len(request))
            # Traces are stored in parts, so that the assembler needs little memory. Logs are stored
            # whole, because a log record's id depends on its whole request.
            contents = [part.content for part in parts]
            for content in [b"".join(contents)] if signal == OtlpSignal.LOGS else contents:
                inbox.put(self._layout, signal, content, sender=parts[0].sender)
                self._delivered(len(content))
            self._metrics.add("accepted_total", accepted, signal=signal)
            self._metrics.add("accepted_bytes_total", len(request), signal=signal)
        self._metrics.add("rejected_total", problems.total(), signal=signal)
        return _response(signal, problems)

    def _check_part(self, signal: OtlpSignal, part: bytes, is_admin: AdminCheck) -> _CheckedPart:
        """Parse, validate and redact one part of a request."""
        message_class = otlp_json.MESSAGES[signal]
        if otlp_parts.holds_too_much(part, message_class.DESCRIPTOR):
            raise too_many_values()
        message = message_class.FromString(part)
        needs_admin = signal == OtlpSignal.TRACES and _has_admin_spans(message)
        refused: _Problems = _remove_admin_spans(message) if needs_admin and not is_admin() else Counter()
        problems = Counter(_problems(signal, message)) + refused
        clean = message.SerializeToString() if scrub_request(self._scrubber, message) or refused else part
        sources = message.resource_spans if signal == OtlpSignal.TRACES else message.resource_logs
        sender = sources[0].resource.SerializeToString() if sources else b""
        return _CheckedPart(problems, clean, sender)


def _has_admin_spans(message: Any) -> bool:
    scopes = (scoped for spans in message.resource_spans for scoped in spans.scope_spans)
    return any(span.name in _NEEDS_ADMIN for scoped in scopes for span in scoped.spans)


def _remove_admin_spans(message: Any) -> _Problems:
    """Remove the spans that only an admin may send from a request, and count them."""
    removed: _Problems = Counter()
    for spans in message.resource_spans:
        for scoped in spans.scope_spans:
            for index in reversed(range(len(scoped.spans))):
                if problem := _NEEDS_ADMIN.get(scoped.spans[index].name):
                    del scoped.spans[index]
                    removed[problem] += 1
    return removed


def _problems(signal: OtlpSignal, message: Any) -> Iterator[str | None]:
    """Yield what is wrong with each span or log record, or None for a valid one."""
    if signal == OtlpSignal.TRACES:
        for spans in message.resource_spans:
            for scoped_spans in spans.scope_spans:
                yield from map(otlp_protobuf.problem_of, scoped_spans.spans)
    else:
        for logs in message.resource_logs:
            for scoped_logs in logs.scope_logs:
                yield from map(otlp_logs.problem_of, scoped_logs.log_records)


def _response(signal: OtlpSignal, problems: _Problems) -> Any:
    """Return the export response, which reports a partial success if any item was left out."""
    response: Any = (
        ExportTraceServiceResponse() if signal == OtlpSignal.TRACES else ExportLogsServiceResponse()
    )
    if problems:
        partial = response.partial_success
        setattr(
            partial,
            "rejected_spans" if signal == OtlpSignal.TRACES else "rejected_log_records",
            problems.total(),
        )
        counts = "; ".join(f"{count:,} with {problem}" for problem, count in problems.most_common())
        partial.error_message = f"Left out: {counts}."
    return response
