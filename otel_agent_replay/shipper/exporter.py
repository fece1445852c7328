"""Sends spans through the OpenTelemetry OTLP exporter, and knows whether every one was taken."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import requests
from google.protobuf.message import DecodeError
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from ..model.span import Span
from ..wire.otlp.batches import batches
from .address import CollectorAddress
from .errors import NotSent, SpansRefused, denial, refusal, unreachable

_TIMEOUT_SECONDS = 10
_STATUSES = {"ok": trace.StatusCode.OK, "error": trace.StatusCode.ERROR}


class _Session(requests.Session):
    """The exporter counts a login page or a partial success as sent, and sleeps before each retry.

    So this keeps the answer for us to judge, and fails in a way that is not tried again.
    """

    answer: requests.Response | Exception | None = None
    authority = ""

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        if self.authority:
            options["verify"] = self.authority
        try:
            self.answer = super().send(request, **options | {"allow_redirects": False})
        except requests.RequestException as error:
            self.answer = error
        if isinstance(self.answer, Exception) or self.answer.status_code != 200:
            raise NotSent
        return self.answer


class Exporter:
    """For a process whose environment has no `OTEL_` variable, since the exporter would obey those."""

    def __init__(self, server: CollectorAddress) -> None:
        self._url, self._session = server.url, _Session()
        self._has_token = bool(server.token)
        self._session.authority = server.authority
        self._session.auth = lambda request: request  # or a password in .netrc replaces the token
        self._exporter = OTLPSpanExporter(
            endpoint=f"{server.url}/v1/traces",
            headers=server.headers(),
            timeout=_TIMEOUT_SECONDS,
            compression=Compression.Gzip,
            session=self._session,
        )

    def send(self, spans: Iterable[Span]) -> None:
        """Raises `NotSent`, or `Refused` if these spans are to blame and others may do better."""
        for batch in batches(spans):
            self._session.answer = None
            with suppress(NotSent):  # older exporters let it through
                self._exporter.export(list(map(_readable, batch)))
            self._judge(self._session.answer)

    def _judge(self, answer: requests.Response | Exception | None) -> None:
        if answer is None:
            raise SpansRefused("the exporter could not encode it")
        if isinstance(answer, Exception):
            raise NotSent(unreachable(self._url, answer))
        if answer.status_code in (401, 403):
            raise NotSent(denial(self._url, answer.status_code, self._has_token, "ingest"))
        if answer.status_code != 200:
            blames_spans = answer.status_code in (400, 413)
            raise (SpansRefused if blames_spans else NotSent)(refusal(self._url, answer.status_code))
        try:
            if "protobuf" not in answer.headers.get("content-type", ""):
                raise DecodeError
            partial = ExportTraceServiceResponse.FromString(answer.content).partial_success
        except DecodeError:
            raise NotSent(refusal(self._url, 200)) from None
        if partial.rejected_spans:
            raise SpansRefused(
                f"{self._url} rejected {partial.rejected_spans} span(s) ({partial.error_message})"
            )


def _readable(span: Span) -> ReadableSpan:
    def context(span_id: str) -> trace.SpanContext:
        return trace.SpanContext(int(span.trace_id, 16), int(span_id, 16), False, trace.TraceFlags(1))

    status = _STATUSES.get(span.status, trace.StatusCode.UNSET)
    return ReadableSpan(
        span.name,
        context(span.span_id),
        context(span.parent_id) if span.parent_id else None,
        Resource(span.resource),
        span.attributes,
        [Event(event.name, event.attributes, event.time_ns) for event in span.events],
        kind=trace.SpanKind.CLIENT if span.kind == "client" else trace.SpanKind.INTERNAL,
        status=trace.Status(status, span.status_message if span.status == "error" else None),
        start_time=span.start_ns,
        end_time=span.end_ns,
        instrumentation_scope=InstrumentationScope(span.scope_name, span.scope_version),
    )
