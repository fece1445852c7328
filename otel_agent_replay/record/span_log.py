"""Writes a run's OpenTelemetry spans to its spool file.

The OpenTelemetry SDK is not used here. So the app's sampler, limits and exporters have no part in a
recording, and the agent's environment needs no OpenTelemetry package. The shipper turns these into OTLP.
"""

import os
import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..config.limits import WHOLE_BYTES
from ..hooks import real_clock
from ..hooks.interruptions import is_interruption
from ..wire import attributes as names
from ..wire.lossless_json import dumps, escape_surrogates
from ..wire.spool import SpoolWriter
from ..wire.spool.lines import SpanRecord, SpoolRecord
from ..wire.spool.spills import SpillForm, reference
from .ids import new_span_id

now = real_clock.time_ns

lock = threading.RLock()
"""Held for all that a process writes. It is re-entrant, since a finalizer may end a span at any time."""

# Holding the lock across a fork keeps the child from inheriting a half-written record. The child then resets
# it with CPython's private `_at_fork_reinit`, as the `logging` module does for its own locks.
os.register_at_fork(
    before=lock.acquire,
    after_in_parent=lock.release,
    after_in_child=vars(type(lock))["_at_fork_reinit"].__get__(lock),
)


class OpenSpan(NamedTuple):
    """A span whose start has been written."""

    span_id: str
    start_ns: int


class SpanLog:
    """Writes the spans of one trace to its spool file.

    A span's start is written at once, so that a step in progress still shows after a crash.
    """

    def __init__(self, trace_id: str, writer: SpoolWriter, *, held: bool = False) -> None:
        """Open the log. If it is `held`, it keeps its records in memory until `release` is called."""
        self.trace_id = trace_id
        self.writer = writer
        self.write_error: OSError | None = None  # the last failure to write, until the recorder reports it
        self._held: list[SpoolRecord] | None = [] if held else None
        self._released: list[SpoolRecord] = []
        self._last_start = 0

    @property
    def is_held(self) -> bool:
        return self._held is not None

    def release(self) -> None:
        """Stop holding records. Those that were held go to the disk with the next, in one write."""
        if self._held is not None:
            self._released, self._held = self._held, None

    def start(
        self,
        name: str,
        parent: str | None,
        attributes: dict[str, Any],
        *,
        client: bool = False,
        time_ns: int = 0,
    ) -> OpenSpan:
        """Start a span under the span id `parent`, and write its start. A `time_ns` of 0 means now."""
        span, record = self._start(name, parent, attributes, client=client, time_ns=time_ns)
        self.write(record)
        return span

    def instant(self, kind: names.DataKind, parent: str, attributes: dict[str, Any]) -> None:
        """Write a span that carries data and has no duration."""
        span, record = self._start(kind.value, parent, {names.KIND: kind} | attributes)
        self.write(record | {"end": span.start_ns})

    def update(self, span: OpenSpan, attributes: dict[str, Any]) -> None:
        """Add attributes to a span that has started."""
        self.write({"trace": self.trace_id, "span": span.span_id, "attributes": self._stored(attributes)})

    def end(
        self,
        span: OpenSpan,
        attributes: dict[str, Any],
        *,
        error: str | None = None,
        events: Iterable[tuple[str, dict[str, Any]]] = (),
        time_ns: int = 0,
    ) -> None:
        """Write the end of a span. An `error` message marks the span as failed."""
        end_ns = max(time_ns or now(), span.start_ns)
        record: SpanRecord = {
            "trace": self.trace_id,
            "span": span.span_id,
            "end": end_ns,
            "attributes": self._stored(attributes),
        }
        if rows := [
            (name, end_ns, {key: _valid_value(value) for key, value in details.items()})
            for name, details in events
        ]:
            record["events"] = rows
        if error is not None:
            record["error"] = escape_surrogates(error)
        self.write(record)

    def write(self, *records: SpoolRecord) -> None:
        """Write records. A failure is kept in `write_error`, and is not raised."""
        if self._held is not None:
            self._held += records
            return
        if self._released:
            records, self._released = (*self._released, *records), []
        try:
            self.writer.write(*records)
        except OSError as error:  # a full disk or a read-only store is no fault of ours, or the agent's
            if is_interruption(error):  # such as an alarm's `TimeoutError`
                raise
            self.write_error = error

    def _start(
        self,
        name: str,
        parent: str | None,
        attributes: dict[str, Any],
        *,
        client: bool = False,
        time_ns: int = 0,
    ) -> tuple[OpenSpan, SpanRecord]:
        """Start a span, and return it with the record of its start, which is not yet written."""
        # Start times rise strictly, because a request may refer to any span that started before it.
        self._last_start = max(time_ns or now(), self._last_start + 1)
        span = OpenSpan(new_span_id(), self._last_start)
        return span, {
            "trace": self.trace_id,
            "span": span.span_id,
            "parent": parent,
            "name": escape_surrogates(name),
            "kind": "client" if client else "internal",
            "start": span.start_ns,
            "attributes": self._stored(attributes),
        }

    def _stored(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """Return the attributes in a form that OTLP can carry, without those that are None."""
        stored = {}
        for name, value in attributes.items():
            if isinstance(value, str):
                text = value if value.isascii() else escape_surrogates(value)
                stored[name] = text if len(text) <= WHOLE_BYTES else self._spill(text)
            elif value is not None:
                stored[name] = _valid_value(value)
        return stored

    def _spill(self, text: str) -> str:
        """Write a long attribute ahead in pieces, since a record is copied several times on its way."""
        spill_id, size = new_span_id(), 0
        for at in range(0, len(text), WHOLE_BYTES // 2):
            piece = text[at : at + WHOLE_BYTES // 2].encode()
            self.write({"trace": self.trace_id, "spill": spill_id, "at": size, "bytes": piece})
            size += len(piece)
        return dumps(reference(spill_id, size, SpillForm.TEXT))


def _valid_value(value: Any) -> Any:
    if isinstance(value, str):
        return escape_surrogates(str.__str__(value))  # an enum member becomes its plain string
    if isinstance(value, tuple):
        return tuple(map(_valid_value, value))
    # OTLP integers have 64 bits.
    return hex(value) if isinstance(value, int) and value.bit_length() > 63 else value
