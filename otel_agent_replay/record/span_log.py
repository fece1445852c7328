"""A private OpenTelemetry tracer whose spans go to a run's spool file, and never to the app's exporters."""

import inspect
import os
import threading
import time
from collections.abc import Iterable
from functools import cache
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Span, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from ..hooks.session import within
from ..version import __version__
from ..wire import attributes as names
from ..wire.jsontext import printable
from ..wire.spool import SpoolWriter
from .ids import new_span_id

now = time.time_ns
_MASKED = "OTEL_SDK_DISABLED"


class _Ids(IdGenerator):
    trace_id = 0  # of the root span that is about to start

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return int(new_span_id(), 16)


_ids = _Ids()
lock = threading.RLock()
"""Orders everything that a process writes. Re-entrant, since a finalizer may end a span at any time."""

os.register_at_fork(
    before=lock.acquire,
    after_in_parent=lock.release,
    after_in_child=vars(type(lock))["_at_fork_reinit"].__get__(lock),
)


@cache
def _tracer() -> trace.Tracer:
    """The app's own sampler, limits and off switch must not drop our spans."""
    limits = dict.fromkeys(inspect.signature(SpanLimits).parameters, SpanLimits.UNSET)
    with within(None):
        hidden = os.environ.pop(_MASKED, None)
        try:
            provider = TracerProvider(
                ALWAYS_ON,
                Resource({}),
                shutdown_on_exit=False,
                id_generator=_ids,
                span_limits=SpanLimits(**limits),
            )
        finally:
            os.environ.update({} if hidden is None else {_MASKED: hidden})
        return provider.get_tracer(names.SCOPE, __version__)


def span_id(span: Span) -> str:
    return f"{span.get_span_context().span_id:016x}"


class SpanLog:
    """The spans of one trace. A start is written at once, so that a step in flight shows after a crash."""

    def __init__(self, trace_id: str, path: str, *, held: bool = False) -> None:
        """A `held` log keeps its records in memory until `release`."""
        self.trace_id = trace_id
        self.writer = SpoolWriter(path)
        self.lost: OSError | None = None
        self._held: list[dict[str, Any]] | None = [] if held else None
        self._last_start = 0
        self._tracer = _tracer()

    @property
    def is_held(self) -> bool:
        return self._held is not None

    def release(self) -> None:
        held, self._held = self._held or [], None
        for record in held:
            self.write(record)

    def start(
        self,
        name: str,
        parent: str | None,
        attributes: dict[str, Any],
        *,
        client: bool = False,
        time_ns: int = 0,
    ) -> Span:
        span, record = self._start(name, parent, attributes, client, time_ns)
        self.write(record)
        return span

    def instant(self, kind: str, parent: str, attributes: dict[str, Any]) -> None:
        span, record = self._start(kind, parent, {names.KIND: kind} | attributes, False, 0)
        span.end(span.start_time)
        self.write(record | {"end": span.end_time})

    def update(self, span: Span, attributes: dict[str, Any]) -> None:
        span.set_attributes(attributes := _valid(attributes))
        self.write({"trace": self.trace_id, "span": span_id(span), "attributes": attributes})

    def end(
        self,
        span: Span,
        attributes: dict[str, Any],
        error: str | None = None,
        events: Iterable[tuple[str, dict[str, Any]]] = (),
        time_ns: int = 0,
    ) -> None:
        span.set_attributes(attributes := _valid(attributes))
        for name, details in events:
            span.add_event(name, _valid(details))
        if error is not None:
            span.set_status(trace.StatusCode.ERROR, printable(error))
        span.end(max(time_ns or now(), span.start_time or 0))
        record: dict[str, Any] = {
            "trace": self.trace_id,
            "span": span_id(span),
            "end": span.end_time,
            "attributes": attributes,
        }
        if span.events:
            record["events"] = [
                [event.name, event.timestamp, dict(event.attributes or {})] for event in span.events
            ]
        self.write(record | ({} if error is None else {"error": span.status.description or ""}))

    def write(self, record: dict[str, Any]) -> None:
        if self._held is not None:
            self._held.append(record)
            return
        try:
            self.writer.write(record)
        except OSError as error:  # a full disk or a read-only store is no fault of ours, or the agent's
            self.lost = error

    def _start(
        self, name: str, parent: str | None, attributes: dict[str, Any], client: bool, time_ns: int
    ) -> tuple[Span, dict[str, Any]]:
        context = Context()
        _ids.trace_id = int(self.trace_id, 16)
        if parent:
            above = trace.SpanContext(_ids.trace_id, int(parent, 16), False, trace.TraceFlags(1))
            context = trace.set_span_in_context(trace.NonRecordingSpan(above), context)
        # Strictly rising, since a request may refer to any span that started before it.
        self._last_start = max(time_ns or now(), self._last_start + 1)
        kind = trace.SpanKind.CLIENT if client else trace.SpanKind.INTERNAL
        attributes = _valid(attributes)
        span = self._tracer.start_span(
            printable(name), context, kind, attributes, start_time=self._last_start
        )
        assert isinstance(span, Span)
        record = {"trace": self.trace_id, "span": span_id(span), "parent": parent, "name": span.name}
        return span, record | {"kind": kind.name.lower(), "start": span.start_time, "attributes": attributes}


def _valid(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: _valid_value(value) for name, value in attributes.items() if value is not None}


def _valid_value(value: Any) -> Any:
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, tuple):
        return tuple(map(_valid_value, value))
    return hex(value) if isinstance(value, int) and value.bit_length() > 63 else value
