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

now = time.time_ns  # bound before the hooks replace it, so that spans carry the real time
_DISABLE_SDK = "OTEL_SDK_DISABLED"


class _SystemIdGenerator(IdGenerator):
    """Gives the SDK the trace id that we chose, and span ids that do not depend on `random`."""

    trace_id = 0  # of the root span that is about to start

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return int(new_span_id(), 16)


_ids = _SystemIdGenerator()
lock = threading.RLock()
"""Held for all that a process writes. It is re-entrant, since a finalizer may end a span at any time."""

# Holding the lock across a fork keeps the child from inheriting a half-written record. The child then resets
# it with CPython's private `_at_fork_reinit`, as the `logging` module does for its own locks.
os.register_at_fork(
    before=lock.acquire,
    after_in_parent=lock.release,
    after_in_child=vars(type(lock))["_at_fork_reinit"].__get__(lock),
)


@cache
def _tracer() -> trace.Tracer:
    """Return a tracer that ignores the app's sampler, limits and off switch, which could drop our spans."""
    # A limit that is not passed is read from the environment, and releases differ in which limits they have.
    limits = dict.fromkeys(inspect.signature(SpanLimits).parameters, SpanLimits.UNSET)
    with within(None):
        # `TracerProvider` reads this variable once, when it is made, and has no argument to override it.
        disabled_value = os.environ.pop(_DISABLE_SDK, None)
        try:
            provider = TracerProvider(
                ALWAYS_ON,
                Resource({}),
                shutdown_on_exit=False,
                id_generator=_ids,
                span_limits=SpanLimits(**limits),
            )
        finally:
            if disabled_value is not None:
                os.environ[_DISABLE_SDK] = disabled_value
        return provider.get_tracer(names.SCOPE, __version__)


def span_id(span: Span) -> str:
    return f"{span.get_span_context().span_id:016x}"


class SpanLog:
    """Writes the spans of one trace to its spool file.

    A span's start is written at once, so that a step in progress still shows after a crash.
    """

    def __init__(self, trace_id: str, path: str, *, held: bool = False) -> None:
        """Open the log. If it is `held`, it keeps its records in memory until `release` is called."""
        self.trace_id = trace_id
        self.writer = SpoolWriter(path)
        self.write_error: OSError | None = None  # the last failure to write, until the recorder reports it
        self._held: list[dict[str, Any]] | None = [] if held else None
        self._last_start = 0
        self._tracer = _tracer()

    @property
    def is_held(self) -> bool:
        return self._held is not None

    def release(self) -> None:
        """Write the records that were held in memory, and write later ones at once."""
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
        """Start a span under the span id `parent`, and write its start. A `time_ns` of 0 means now."""
        span, record = self._start(name, parent, attributes, client=client, time_ns=time_ns)
        self.write(record)
        return span

    def instant(self, kind: names.DataKind, parent: str, attributes: dict[str, Any]) -> None:
        """Write a span that carries data and has no duration."""
        span, record = self._start(kind.value, parent, {names.KIND: kind} | attributes)
        span.end(span.start_time)
        self.write(record | {"end": span.end_time})

    def update(self, span: Span, attributes: dict[str, Any]) -> None:
        """Add attributes to a span that has started."""
        span.set_attributes(attributes := _valid_attributes(attributes))
        self.write({"trace": self.trace_id, "span": span_id(span), "attributes": attributes})

    def end(
        self,
        span: Span,
        attributes: dict[str, Any],
        *,
        error: str | None = None,
        events: Iterable[tuple[str, dict[str, Any]]] = (),
        time_ns: int = 0,
    ) -> None:
        """End a span and write its end. An `error` message marks it as failed."""
        span.set_attributes(attributes := _valid_attributes(attributes))
        for name, details in events:
            span.add_event(name, _valid_attributes(details))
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
        """Write one record. A failure is kept in `write_error`, and is not raised."""
        if self._held is not None:
            self._held.append(record)
            return
        try:
            self.writer.write(record)
        except OSError as error:  # a full disk or a read-only store is no fault of ours, or the agent's
            self.write_error = error

    def _start(
        self,
        name: str,
        parent: str | None,
        attributes: dict[str, Any],
        *,
        client: bool = False,
        time_ns: int = 0,
    ) -> tuple[Span, dict[str, Any]]:
        """Start a span, and return it with the record of its start, which is not yet written."""
        context = Context()
        _ids.trace_id = int(self.trace_id, 16)
        if parent:
            parent_context = trace.SpanContext(
                _ids.trace_id,
                int(parent, 16),
                is_remote=False,
                trace_flags=trace.TraceFlags(trace.TraceFlags.SAMPLED),
            )
            context = trace.set_span_in_context(trace.NonRecordingSpan(parent_context), context)
        # Start times rise strictly, because a request may refer to any span that started before it.
        self._last_start = max(time_ns or now(), self._last_start + 1)
        kind = trace.SpanKind.CLIENT if client else trace.SpanKind.INTERNAL
        attributes = _valid_attributes(attributes)
        span = self._tracer.start_span(
            printable(name), context, kind, attributes, start_time=self._last_start
        )
        assert isinstance(span, Span)
        record = {"trace": self.trace_id, "span": span_id(span), "parent": parent, "name": span.name}
        return span, record | {"kind": kind.name.lower(), "start": span.start_time, "attributes": attributes}


def _valid_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes in a form that OTLP can carry, without those that are None."""
    return {name: _valid_value(value) for name, value in attributes.items() if value is not None}


def _valid_value(value: Any) -> Any:
    if isinstance(value, str):
        return printable(str.__str__(value))  # an enum member becomes its plain string
    if isinstance(value, tuple):
        return tuple(map(_valid_value, value))
    # OTLP integers have 64 bits.
    return hex(value) if isinstance(value, int) and value.bit_length() > 63 else value
