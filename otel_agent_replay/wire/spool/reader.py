"""Turns a spool file's records back into spans."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...errors import AgentReplayError
from ...model.span import Event, Span
from .. import attributes as names
from . import holds_counts
from .lines import LineCodec

DAMAGE = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)


def read(path: str, *, live: bool = False, on_damage: Callable[[str], None] | None = None) -> list[Span]:
    """The spans in a spool file. A damaged record becomes a gap in its run.

    The last line of a live file may be in the middle of being written, and is no damage.
    """
    spans: dict[tuple[str, str], Span] = {}
    resources: dict[str, dict[str, Any]] = {}
    damaged, codec = [], LineCodec(path)
    with open(path, "rb") as lines:
        for number, line in enumerate(lines, 1):
            if line.isspace() or (live and not line.endswith(b"\n")):
                continue
            try:
                apply(codec.record(line), spans, resources)
            except DAMAGE:
                damaged.append(number)
    found = list(spans.values())
    if codec.are_sealed and len(damaged) > 2 and not found:  # more than a kill leaves, so it must stay
        raise AgentReplayError(f"{path} is damaged throughout, or was renamed. Give it its name back.")
    if damaged and on_damage:
        on_damage(f"{path} is damaged at line {damaged[0]}. What that record held is lost.")
    if damaged and found and not holds_counts(path):
        found.append(damage_note(found[0], damaged))
    for span in found:
        span.resource = resources.get(span.trace_id, span.resource)
    return found


def first_span(path: str) -> Span | None:
    """The first span of a file as it started, which is the root of its run. None if that is damaged."""
    spans: dict[tuple[str, str], Span] = {}
    with (
        open(path, "rb") as lines,
        suppress(*DAMAGE, AgentReplayError),
    ):
        codec = LineCodec(path)
        for line in lines:
            if not line.isspace():
                apply(codec.record(line), spans, {})
            if spans:
                break
    return next((span for span in spans.values() if span.attributes.get(names.KIND) == "run"), None)


def apply(
    record: dict[str, Any],
    spans: dict[tuple[str, str], Span],
    resources: dict[str, dict[str, Any]],
) -> None:
    """Add one record to the spans and resources so far. A damaged one raises one of `DAMAGE`."""
    if "spool" in record:
        return
    if "resource" in record:
        resources.setdefault(record["trace"], dict(record["resource"]))
        return
    key = (record["trace"], record["span"])
    for each in *key, record.get("parent") or "":
        bytes.fromhex(each)
    if not all(isinstance(record.get(name, ""), str) for name in ("name", "kind", "error")):
        raise TypeError("not text")
    if "start" in record:
        kind = record.get("kind", "internal")
        started = Span(*key, record.get("parent"), record["name"], _time(record["start"]), kind=kind)
        started.scope_name = names.SCOPE
        spans[key] = started
    span = spans[key]
    span.attributes.update(record.get("attributes", ()))
    span.events += [Event(str(name), _time(at), dict(more)) for name, at, more in record.get("events", ())]
    if "end" in record:
        span.end_ns = _time(record["end"])
    if "error" in record:
        span.status, span.status_message = "error", record["error"]


def _time(given: Any) -> int:
    if not 0 <= (time_ns := int(given)) < 2**63:
        raise ValueError("an impossible time")
    return time_ns


def damage_note(first: Span, lines: list[int]) -> Span:
    gap = (
        f"{len(lines)} record(s) of this run were damaged on disk, from line {lines[0]} of its spool file. "
        "Check the free space of the store's disk, and record again."
    )
    span_id = f"{zlib.crc32(first.span_id.encode()):08x}{lines[0] & 0xFFFFFFFF:08x}"
    note = Span(first.trace_id, span_id, first.span_id, "note", first.start_ns, first.start_ns)
    note.attributes = {names.KIND: "note", names.GAP: gap, names.BLOCKS_REPLAY: True}
    note.scope_name = names.SCOPE
    return note
