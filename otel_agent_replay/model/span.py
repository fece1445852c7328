"""An OpenTelemetry span, as every reader sees it."""

from dataclasses import dataclass, field
from typing import Any

from .terms import OpenTerm

Attributes = dict[str, Any]


class SpanKind(OpenTerm):
    """OpenTelemetry's span kinds, and one of our own for log records."""

    UNSPECIFIED = "unspecified"
    INTERNAL = "internal"
    SERVER = "server"
    CLIENT = "client"
    PRODUCER = "producer"
    CONSUMER = "consumer"
    LOG = "log"  # it stands for a log record, and its parent is the span that logged it


class SpanStatus(OpenTerm):
    """OpenTelemetry's status codes."""

    UNSET = "unset"
    OK = "ok"
    ERROR = "error"


@dataclass(slots=True)
class Event:
    """Something that happened at one moment within a span, such as an exception."""

    name: str
    time_ns: int
    attributes: Attributes = field(default_factory=dict)


@dataclass(slots=True)
class Link:
    """A reference from a span to a related span, which may be in another trace."""

    trace_id: str
    span_id: str
    attributes: Attributes = field(default_factory=dict)


@dataclass(slots=True)
class Span:
    """One timed operation in a trace.

    Ids are lower-case hex. `end_ns` is None for a span that started and was never seen to end.
    """

    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    start_ns: int
    end_ns: int | None = None
    kind: SpanKind = SpanKind.INTERNAL
    status: SpanStatus = SpanStatus.UNSET
    status_message: str = ""
    attributes: Attributes = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    resource: Attributes = field(default_factory=dict)
    scope_name: str = ""
    scope_version: str = ""
    dropped_attributes: int = 0
