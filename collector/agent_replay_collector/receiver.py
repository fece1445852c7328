"""Checks an export request and makes it durable, whichever transport brought it."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_agent_replay.backend.redaction import scrub_request, scrubber_for
from otel_agent_replay.store.errors import Unavailable
from otel_agent_replay.store.layout import Layout
from otel_agent_replay.store.writes import inbox
from otel_agent_replay.wire.otlp import json_codec as otlp_json
from otel_agent_replay.wire.otlp import logs as otlp_logs
from otel_agent_replay.wire.otlp import parts as otlp_parts
from otel_agent_replay.wire.otlp import protobuf as otlp_protobuf

from . import compression
from .load import Backlog, InFlight
from .metrics import Metrics
from .refusals import MALFORMED, NOT_STORED, Refusal, too_many_values

_log = logging.getLogger(__package__)

_WRITERS, _BUCKET_WRITERS = 4, 32  # they mostly wait, for the disk or far longer for the bucket
_COMPLAINT_SECONDS = 10

_Problems = Counter[str | None]
"""How many items have each problem. None counts the good ones."""


class Receiver:
    def __init__(self, layout: Layout, metrics: Metrics, delivered: Callable[[int], None]) -> None:
        self.in_flight, self.backlog = InFlight(), Backlog(layout)
        self._layout, self._metrics, self._delivered = layout, metrics, delivered
        self._scrubber = scrubber_for(layout)
        self._small = ThreadPoolExecutor(_BUCKET_WRITERS if layout.cluster else _WRITERS, "small-requests")
        self._large = ThreadPoolExecutor(1, "large-requests")  # one at a time, which bounds memory
        self._quiet_until: dict[str, float] = {}
        for signal in inbox.SIGNALS:
            for name in ("accepted_total", "rejected_total", "accepted_bytes_total"):
                metrics.add(name, 0, signal=signal)

    async def export(self, signal: str, body: bytes, coding: str | None, *, is_json: bool = False) -> Any:
        """The response message, once the request is durable. Raises `Refusal`."""

        def if_small() -> Any:
            request = compression.inflate_small(body, coding, otlp_parts.PART_BYTES)
            return None if request is None else self._take(signal, request, is_json)

        def at_any_size() -> Any:
            return self._take(signal, compression.inflate(body, coding), is_json)

        run = asyncio.get_running_loop().run_in_executor
        try:
            response = await run(self._small, if_small)
            return await run(self._large, at_any_size) if response is None else response
        except Refusal as refusal:
            reason, message = refusal.reason, str(refusal)
        except OSError as error:
            reason = NOT_STORED
            message = f"The collector cannot write to its store ({error.strerror}). Send this again later."
        except Unavailable as error:
            self._complain("store", str(error))  # which names the bucket, and is not for clients
            reason, message = NOT_STORED, "The collector cannot reach its store. Send this again later."
        except Exception as error:
            _log.exception("agent-replay: A request could not be stored.")
            reason, message = NOT_STORED, f"The collector failed ({type(error).__name__}). See its log."
        # A new error, as the old one's traceback is a cycle that would keep the body in memory.
        body = b""
        raise Refusal(reason, message)

    def answered(self, transport: str, signal: str, refusal: Refusal | None) -> None:
        """Count a request. Exporters say little of a refusal, so it is logged here too."""
        outcome = refusal.reason.name if refusal else "ok"
        self._metrics.add("requests_total", transport=transport, signal=signal, outcome=outcome)
        if refusal:
            self._complain(outcome, f"Refused {signal} over {transport}. {refusal}")

    def _complain(self, topic: str, message: str) -> None:
        if time.monotonic() >= self._quiet_until.get(topic, 0):
            self._quiet_until[topic] = time.monotonic() + _COMPLAINT_SECONDS
            _log.warning("agent-replay: %s", message)

    def _take(self, signal: str, request: bytes, is_json: bool) -> Any:
        try:
            if is_json:
                request = otlp_json.to_protobuf(request or b"{}", signal)
            found, parts, senders = zip(
                *(self._checked(signal, part) for part in otlp_parts.split(request)), strict=True
            )
        except (ValueError, DecodeError) as error:
            form = "JSON" if is_json else "protobuf"
            raise Refusal(MALFORMED, f"The body is not OTLP {signal} in {form}: {error}.") from None
        problems: _Problems = sum(found, Counter())
        if accepted := problems.pop(None, 0):
            self.backlog.admit(len(request))
            # In parts, the assembler needs little memory. A log record's id depends on its whole request.
            for part in [b"".join(parts)] if signal == "logs" else parts:
                inbox.drop(self._layout, signal, part, senders[0])
                self._delivered(len(part))
            self._metrics.add("accepted_total", accepted, signal=signal)
            self._metrics.add("accepted_bytes_total", len(request), signal=signal)
        self._metrics.add("rejected_total", problems.total(), signal=signal)
        return _response(signal, problems)

    def _checked(self, signal: str, part: bytes) -> tuple[_Problems, bytes, bytes]:
        """The problems of its items, the part without its secrets, and the first resource in it."""
        kind = otlp_json.MESSAGES[signal]
        if otlp_parts.holds_too_much(part, kind.DESCRIPTOR):
            raise too_many_values()
        message = kind.FromString(part)
        problems = Counter(_problems(signal, message))
        clean = message.SerializeToString() if scrub_request(self._scrubber, message) else part
        sources = message.resource_spans if signal == "traces" else message.resource_logs
        return problems, clean, sources[0].resource.SerializeToString() if sources else b""


def _problems(signal: str, message: Any) -> Iterator[str | None]:
    if signal == "traces":
        for spans in message.resource_spans:
            for scoped_spans in spans.scope_spans:
                yield from map(otlp_protobuf.problem_of, scoped_spans.spans)
    else:
        for logs in message.resource_logs:
            for scoped_logs in logs.scope_logs:
                yield from map(otlp_logs.problem_of, scoped_logs.log_records)


def _response(signal: str, problems: _Problems) -> Any:
    response: Any = ExportTraceServiceResponse() if signal == "traces" else ExportLogsServiceResponse()
    if problems:
        partial = response.partial_success
        setattr(partial, "rejected_spans" if signal == "traces" else "rejected_log_records", problems.total())
        counts = "; ".join(f"{count:,} with {problem}" for problem, count in problems.most_common())
        partial.error_message = f"Left out: {counts}."
    return response
