"""Sends spans through OpenTelemetry's OTLP exporter, and checks that the collector took every one."""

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

from ..model.span import Span, SpanKind, SpanStatus
from ..wire.otlp.batches import batches
from .address import CollectorAddress
from .errors import NotSent, SpansRefused, describe_denial, describe_refusal, describe_unreachable

_TIMEOUT_SECONDS = 10
_STATUSES = {SpanStatus.OK: trace.StatusCode.OK, SpanStatus.ERROR: trace.StatusCode.ERROR}


class _ObservedSession(requests.Session):
    """Keeps the result of each request, so that we can check it ourselves.

    OpenTelemetry's exporter counts a login page or a partial success as sent, and sleeps before each retry.
    So a failure raises `NotSent`, which the exporter does not retry.
    """

    result: requests.Response | Exception | None = None
    authority = ""

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        if self.authority:
            options["verify"] = self.authority
        try:
            self.result = super().send(request, **options | {"allow_redirects": False})
        except requests.RequestException as error:
            self.result = error
        if isinstance(self.result, Exception) or self.result.status_code != 200:
            raise NotSent
        return self.result


class Exporter:
    """Sends spans to one collector.

    Use it only in a process without `OTEL_` variables, because OpenTelemetry's exporter would obey them.
    """

    def __init__(self, server: CollectorAddress) -> None:
        self._url, self._session = server.url, _ObservedSession()
        self._has_token = bool(server.token)
        self._session.authority = server.authority
        # Without an `auth` of its own, requests would replace the token with a password from .netrc.
        self._session.auth = lambda request: request
        self._exporter = OTLPSpanExporter(
            endpoint=f"{server.url}/v1/traces",
            headers=server.headers(),
            timeout=_TIMEOUT_SECONDS,
            compression=Compression.Gzip,
            session=self._session,
        )

    def send(self, spans: Iterable[Span]) -> None:
        """Send the spans. Raises `NotSent`, or its subclass `SpansRefused` if these spans are the cause."""
        for batch in batches(spans):
            self._session.result = None
            with suppress(NotSent):  # newer exporters catch it, and older ones do not
                self._exporter.export(list(map(_as_sdk_span, batch)))
            self._check_result(self._session.result)

    def _check_result(self, result: requests.Response | Exception | None) -> None:
        if result is None:
            raise SpansRefused("the exporter could not encode it")
        if isinstance(result, Exception):
            raise NotSent(describe_unreachable(self._url, result))
        if result.status_code in (401, 403):
            raise NotSent(describe_denial(self._url, result.status_code, self._has_token, "ingest"))
        if result.status_code != 200:
            blames_spans = result.status_code in (400, 413)
            raise (SpansRefused if blames_spans else NotSent)(describe_refusal(self._url, result.status_code))
        try:
            if "protobuf" not in result.headers.get("content-type", ""):
                raise DecodeError
            partial = ExportTraceServiceResponse.FromString(result.content).partial_success
        except DecodeError:
            raise NotSent(describe_refusal(self._url, 200)) from None
        if partial.rejected_spans:
            raise SpansRefused(
                f"{self._url} rejected {partial.rejected_spans} span(s) ({partial.error_message})"
            )


def _as_sdk_span(span: Span) -> ReadableSpan:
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
        kind=trace.SpanKind.CLIENT if span.kind == SpanKind.CLIENT else trace.SpanKind.INTERNAL,
        status=trace.Status(status, span.status_message if span.status == SpanStatus.ERROR else None),
        start_time=span.start_ns,
        end_time=span.end_ns,
        instrumentation_scope=InstrumentationScope(span.scope_name, span.scope_version),
    )
