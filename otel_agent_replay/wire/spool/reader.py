"""Turns a spool file's records back into spans."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from ...errors import AgentReplayError
from ...model.span import Attributes, Event, Span, SpanKind, SpanStatus
from .. import attributes as names
from ..attributes import DataKind
from . import holds_counts
from .lines import LineCodec, ResourceRecord, SpanRecord, SpillRecord, SpoolRecord
from .spills import Spills

DAMAGE_ERRORS = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)
"""The errors that reading a damaged record can raise."""

SpansById = dict[tuple[str, str], Span]
"""Spans by their trace id and span id."""

_SPAN_KINDS = {kind.value: kind for kind in SpanKind}  # faster than calling the enum for every span


def read(path: str, *, live: bool = False, on_damage: Callable[[str], None] | None = None) -> list[Span]:
    """Return the spans in a spool file. A damaged record becomes a gap in its run.

    The last line of a live file may be half written, and does not count as damage. `on_damage` is called
    with a warning for the user.
    """
    spans: SpansById = {}
    resources: dict[str, Attributes] = {}
    damaged_lines, codec, spills = [], LineCodec(path), Spills()
    with open(path, "rb") as lines:
        for number, line in enumerate(lines, 1):
            if line.isspace() or (live and not line.endswith(b"\n")):
                continue
            try:
                apply_record(codec.record(line), spans, resources, spills)
            except DAMAGE_ERRORS:
                damaged_lines.append(number)
    result = list(spans.values())
    # A killed writer damages fewer lines than this. The file's key depends on its name, so it may only
    # have been renamed, and the error keeps the caller from deleting it.
    if codec.is_encrypted and len(damaged_lines) > 2 and not result:
        raise AgentReplayError(f"{path} is damaged throughout, or was renamed. Give it its name back.")
    if damaged_lines and on_damage:
        on_damage(f"{path} is damaged at line {damaged_lines[0]}. What that record held is lost.")
    if damaged_lines and result and not holds_counts(path):
        result.append(damage_note(result[0], damaged_lines))
    for span in result:
        span.resource = resources.get(span.trace_id, span.resource)
    return result


def first_span(path: str) -> Span | None:
    """Return the root span of a file's run as it was when it started, or None if that record is damaged."""
    spans: SpansById = {}
    with open(path, "rb") as lines, suppress(*DAMAGE_ERRORS, AgentReplayError):
        codec = LineCodec(path)
        for line in lines:
            if not line.isspace():
                apply_record(codec.record(line), spans, {}, Spills())
            if spans:
                break
    return next((span for span in spans.values() if span.attributes.get(names.KIND) == DataKind.RUN), None)


def apply_record(
    record: SpoolRecord, spans: SpansById, resources: dict[str, Attributes], spills: Spills
) -> None:
    """Add one record to the spans and resources read so far. A damaged one raises one of `DAMAGE_ERRORS`."""
    if "spool" in record:
        return
    if "resource" in record:
        described = cast(ResourceRecord, record)
        resources.setdefault(described["trace"], dict(described["resource"]))
    elif "spill" in record:
        spills.add(cast(SpillRecord, record))
    else:
        spills.expand(record.get("attributes", {}))
        _apply_span_record(record, spans)


def _apply_span_record(record: SpanRecord, spans: SpansById) -> None:
    key = (record["trace"], record["span"])
    for hex_id in *key, record.get("parent") or "":
        bytes.fromhex(hex_id)  # raises if the id is damaged
    if not all(isinstance(record.get(name, ""), str) for name in ("name", "kind", "error")):
        raise TypeError("not text")
    if "start" in record:
        kind = record.get("kind", "internal")
        spans[key] = Span(
            *key,
            parent_id=record.get("parent"),
            name=record["name"],
            start_ns=_checked_time(record["start"]),
            kind=_SPAN_KINDS.get(kind) or SpanKind(kind),
            scope_name=names.SCOPE,
        )
    span = spans[key]
    span.attributes.update(record.get("attributes", ()))
    span.events += [
        Event(str(name), _checked_time(time_ns), dict(attributes))
        for name, time_ns, attributes in record.get("events", ())
    ]
    if "end" in record:
        span.end_ns = _checked_time(record["end"])
    if "error" in record:
        span.status, span.status_message = SpanStatus.ERROR, record["error"]


def _checked_time(value: int | None) -> int:
    if value is None or not 0 <= (time_ns := int(value)) < 2**63:
        raise ValueError("an impossible time")
    return time_ns


def damage_note(root: Span, lines: list[int]) -> Span:
    """Return a note span which tells of these damaged lines, and blocks a replay of the run."""
    gap = (
        f"{len(lines)} record(s) of this run were damaged on disk, from line {lines[0]} of its spool file. "
        "Check the free space of the store's disk, and record again."
    )
    # The id is derived, so that reading the file again gives the same span.
    span_id = f"{zlib.crc32(root.span_id.encode()):08x}{lines[0] & 0xFFFFFFFF:08x}"
    note = Span(root.trace_id, span_id, root.span_id, "note", root.start_ns, root.start_ns)
    note.attributes = {names.KIND: DataKind.NOTE.value, names.GAP: gap, names.BLOCKS_REPLAY: True}
    note.scope_name = names.SCOPE
    return note
