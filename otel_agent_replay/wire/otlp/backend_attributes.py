"""Dresses spans for other backends, and takes off exactly that when they come back.

So an export never changes a run: what it adds is not counted again, nor trusted as a recording.
"""

import re
from dataclasses import replace

from ...model.span import LOG, Attributes, Event, Span
from .. import attributes as names

_SPAN_ID = re.compile("[0-9a-f]{16}")


def dressed(span: Span, standard: Attributes, logs: list[Span], last_ns: int) -> Span:
    """With the standard attributes that it lacks, its log records as events, and an end."""
    added = {
        key: value for key, value in standard.items() if value is not None and key not in span.attributes
    }
    marks: Attributes = {names.EXPORT_ADDED: list(added)} if added else {}
    if span.end_ns is None:
        marks[names.EXPORT_UNENDED] = True
    events = span.events + [_as_event(log, span) for log in logs]
    end_ns = span.end_ns or max(last_ns, span.start_ns)
    return replace(span, attributes=span.attributes | added | marks, events=events, end_ns=end_ns)


def undressed(span: Span) -> list[Span]:
    """The span as it was before `dressed`, then its log records. Changes `span`."""
    added = span.attributes.pop(names.EXPORT_ADDED, None)
    for key in added if isinstance(added, list) else ():
        span.attributes.pop(str(key), None)
    if span.attributes.pop(names.EXPORT_UNENDED, None):
        span.end_ns = None
    if not span.events:
        return [span]
    read = [(event, _as_log(event, span)) for event in span.events]
    span.events = [event for event, log in read if log is None]
    return [span, *(log for _, log in read if log)]


def _as_event(log: Span, parent: Span) -> Event:
    origin: Attributes = {"id": log.span_id, "scope": log.scope_name, "version": log.scope_version}
    if log.resource != parent.resource:
        origin["resource"] = log.resource
    if log.dropped_attributes:
        origin["dropped"] = log.dropped_attributes
    return Event(log.name, log.start_ns, log.attributes | {names.EXPORT_LOG: origin})


def _as_log(event: Event, parent: Span) -> Span | None:
    origin = event.attributes.get(names.EXPORT_LOG)
    if not (isinstance(origin, dict) and _SPAN_ID.fullmatch(str(origin.get("id"))) and event.time_ns < 2**63):
        return None
    log = Span(
        parent.trace_id, str(origin["id"]), parent.span_id, event.name, event.time_ns, event.time_ns, LOG
    )
    log.attributes = {key: value for key, value in event.attributes.items() if key != names.EXPORT_LOG}
    log.attributes[names.KIND] = LOG
    log.scope_name, log.scope_version = str(origin.get("scope", "")), str(origin.get("version", ""))
    log.resource = origin["resource"] if isinstance(origin.get("resource"), dict) else parent.resource
    if isinstance(dropped := origin.get("dropped"), int) and 0 < dropped < 2**32:
        log.dropped_attributes = dropped
    return log
