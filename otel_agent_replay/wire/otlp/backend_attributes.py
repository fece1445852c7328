"""Adds what other tracing backends need to exported spans, and removes exactly that on import.

So a round trip through an export never changes a run: what was added is neither counted a second time, nor
trusted as if it had been recorded.
"""

import re
from dataclasses import replace

from ...model.span import Attributes, Event, Span, SpanKind
from .. import attributes as names

_SPAN_ID = re.compile("[0-9a-f]{16}")


def for_export(span: Span, standard: Attributes, logs: list[Span], last_ns: int) -> Span:
    """Return a copy of the span for export.

    It gains those `standard` attributes that it lacks, and its log records as events. If it never ended, it
    ends at `last_ns`.
    """
    added = {
        key: value for key, value in standard.items() if value is not None and key not in span.attributes
    }
    markers: Attributes = {names.EXPORT_ADDED: list(added)} if added else {}
    if span.end_ns is None:
        markers[names.EXPORT_UNENDED] = True
    events = span.events + [_as_event(log, span) for log in logs]
    end_ns = span.end_ns or max(last_ns, span.start_ns)
    return replace(span, attributes=span.attributes | added | markers, events=events, end_ns=end_ns)


def from_exported(span: Span) -> list[Span]:
    """Undo the additions of an export, in place. Return the span, and then its log records."""
    added = span.attributes.pop(names.EXPORT_ADDED, None)
    for key in added if isinstance(added, list) else ():
        span.attributes.pop(str(key), None)
    if span.attributes.pop(names.EXPORT_UNENDED, None):
        span.end_ns = None
    if not span.events:
        return [span]
    pairs = [(event, _as_log(event, span)) for event in span.events]
    span.events = [event for event, log in pairs if log is None]
    return [span, *(log for _, log in pairs if log)]


def _as_event(log: Span, parent: Span) -> Event:
    """Return a log record as an event of its parent, with what is needed to restore it in one attribute."""
    origin: Attributes = {"id": log.span_id, "scope": log.scope_name, "version": log.scope_version}
    if log.resource != parent.resource:
        origin["resource"] = log.resource
    if log.dropped_attributes:
        origin["dropped"] = log.dropped_attributes
    return Event(log.name, log.start_ns, log.attributes | {names.EXPORT_LOG: origin})


def _as_log(event: Event, parent: Span) -> Span | None:
    """Return the log record that an event was made from, or None for an ordinary event."""
    origin = event.attributes.get(names.EXPORT_LOG)
    if not (isinstance(origin, dict) and _SPAN_ID.fullmatch(str(origin.get("id"))) and event.time_ns < 2**63):
        return None
    log = Span(
        parent.trace_id,
        str(origin["id"]),
        parent_id=parent.span_id,
        name=event.name,
        start_ns=event.time_ns,
        end_ns=event.time_ns,
        kind=SpanKind.LOG,
    )
    log.attributes = {key: value for key, value in event.attributes.items() if key != names.EXPORT_LOG}
    log.attributes[names.KIND] = SpanKind.LOG.value
    log.scope_name, log.scope_version = str(origin.get("scope", "")), str(origin.get("version", ""))
    log.resource = origin["resource"] if isinstance(origin.get("resource"), dict) else parent.resource
    if isinstance(dropped := origin.get("dropped"), int) and 0 < dropped < 2**32:
        log.dropped_attributes = dropped
    return log
