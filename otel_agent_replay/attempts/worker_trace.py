"""Cuts the trace of a server with several workers down to what one worker saw.

A replay starts the server as one process, which does the work of the parent and of the worker that took the
request.
"""

from dataclasses import replace

from ..model.kinds import Kind
from ..model.span import Span
from ..wire import attributes as names
from ..wire.attributes import DataKind
from ..wire.effects import json_attribute, of_kind, read_rows
from ..wire.lossless_json import dumps

_PID = "process.pid"  # on the spans that a worker wrote, and on every interpreter's


def trace_of_worker(host: list[Span], pid: int | None) -> list[Span]:
    """Return the spans of the worker with this pid and of its parent. None stands for the parent alone.

    A worker that is spawned, and not forked, imports the program again. What it read and did then takes the
    place of the parent's, since the request saw the worker's values.
    """
    interpreters = {span.span_id for span in of_kind(host, DataKind.INTERPRETER)}
    own = [span for span in host if span.span_id not in interpreters and span.attributes.get(_PID, 0) == pid]
    # A forked worker repeats nothing of its parent's, and only its lane tells their reads apart.
    by_lane = pid is None or not any(span.attributes.get(names.SPAWNED) == pid for span in host)
    width = 4 if by_lane else 3  # a row of reads starts with its scope, kind, key and lane
    reads = {tuple(row[:width]) for row in read_rows(own)}
    effects = {_identity(span, by_lane=by_lane) for span in own if names.REQUEST in span.attributes}
    own_ids, kept = interpreters | {span.span_id for span in own}, []
    for span in host:
        if span.span_id in own_ids:
            kept.append(span)
        elif _PID in span.attributes or _identity(span, by_lane=by_lane) in effects:
            continue
        elif reads and names.READS in span.attributes:
            rows = [row for row in json_attribute(span, names.READS, []) if tuple(row[:width]) not in reads]
            kept.append(replace(span, attributes=span.attributes | {names.READS: dumps(rows)}))
        else:
            kept.append(span)
    return kept


def _identity(span: Span, *, by_lane: bool) -> tuple[object, ...]:
    """Return what an effect has in common with a repeat of it."""
    # A later model call may refer to the messages of an earlier one, so none of those is left out.
    unique = span.span_id if span.attributes.get(names.KIND) == Kind.MODEL else None
    compared = names.NAME, names.REQUEST, *([names.LANE] if by_lane else [])
    return unique, span.parent_id, *(str(span.attributes.get(name)) for name in compared)
