"""Reads a spool file one shipment at a time, and keeps track of how much the collector has received.

The progress is saved in a small file beside it. So a server's spool file that grows for weeks is read only
once, and a large file can be sent over several attempts.
"""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ...config.limits import MIB
from ...model.span import Attributes, Span
from .. import attributes as names
from .. import files, store_key
from ..attributes import DataKind
from . import reader as spool_reader
from .lines import LineCodec
from .spills import Spills

VERSION = 1
SUFFIX = ".sent"

_MAX_SHIPMENT_BYTES = 4 * MIB
_MAX_SHIPMENT_SPANS = 1000


@dataclass(slots=True)
class ShipmentProgress:
    """How much of a spool file the collector has. The field names are those of the saved JSON."""

    file: str  # the file's shipping name
    offset: int = 0  # the bytes that were sent
    lines: int = 0  # the lines that were sent
    last: bool = False  # the collector has been told that the run is over
    # The offsets of the records that the next shipment must read again, by span id: those of the root and
    # of unfinished spans, and under "" those of the resource. Those of a spill are under its own id until
    # a span refers to it.
    kept: dict[str, list[int]] = field(default_factory=dict)


@dataclass(slots=True)
class Shipment:
    """The spans of one stretch of a spool file."""

    spans: list[Span]  # those that started, changed or ended
    root: Span | None  # None for a file of many traces, or one with no span yet
    progress: ShipmentProgress  # to be saved once the collector has acknowledged the spans
    at_end: bool  # nothing more can be read just now


def progress(path: str, name: str) -> ShipmentProgress:
    """Return the saved progress of the file with this shipping name, or its start if none can be read."""
    with suppress(OSError, *spool_reader.DAMAGE_ERRORS), open(path + SUFFIX, "rb") as file:
        data = json.loads(store_key.decrypt_file(*_home_and_name(path), file.read()))
        if data.pop("version") == VERSION and data["file"] == name:
            return ShipmentProgress(**data)
    return ShipmentProgress(name)


def save(path: str, reached: ShipmentProgress) -> None:
    """Save a file's progress. If that is lost or half written, the file is merely sent again."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    content = store_key.encrypt_file(
        *_home_and_name(path), json.dumps({"version": VERSION} | asdict(reached)).encode()
    )
    with suppress(OSError), open(os.open(path + SUFFIX, flags, 0o600), "wb") as file:
        file.write(content)


def _home_and_name(path: str) -> tuple[str, str]:
    """Return the store that holds a spool file, and the path of the file's progress within that store."""
    return os.path.dirname(os.path.dirname(path)), f"spool/{os.path.basename(path)}{SUFFIX}"


def forget(path: str) -> None:
    """Delete a file's saved progress."""
    files.remove(path + SUFFIX)


def next_shipment(path: str, before: ShipmentProgress, size: int, *, live: bool, one_trace: bool) -> Shipment:
    """Read from where `before` stopped up to the offset `size`, or as far as fits in one shipment.

    The half-written last line of a `live` file is left for later. `one_trace` is False for a counts file.
    """
    spans: spool_reader.SpansById = {}
    resources: dict[str, Attributes] = {}
    kept = {key: list(offsets) for key, offsets in before.kept.items()}
    changed: dict[tuple[str, str], None] = {}  # an ordered set of keys of `spans`
    damaged_lines: list[int] = []
    offset, line_number, at_end = before.offset, before.lines, True
    codec, spills, shipment_bytes = LineCodec(path), Spills(), 0
    with open(path, "rb") as file:
        # A new record may add to a span that started in an earlier shipment, so rebuild those first.
        for earlier in sorted(start for offsets in kept.values() for start in offsets):
            file.seek(earlier)
            with suppress(*spool_reader.DAMAGE_ERRORS):
                spool_reader.apply_record(codec.record(file.readline()), spans, resources, spills)
        file.seek(offset)
        spills.used, spills.used_bytes = [], 0
        while offset < size and (line := file.readline()) and (line.endswith(b"\n") or not live):
            if (
                shipment_bytes + spills.used_bytes >= _MAX_SHIPMENT_BYTES
                or len(changed) >= _MAX_SHIPMENT_SPANS
            ):
                at_end = False
                break
            line_number += 1
            try:
                if not line.isspace():
                    record = codec.record(line)
                    spool_reader.apply_record(record, spans, resources, spills)
                    if "span" in record:
                        changed[record["trace"], record["span"]] = None
                    if "spill" not in record:  # a spill counts once a span refers to it
                        shipment_bytes += len(line)
                    if "trace" in record:
                        _keep_offset(kept, record, offset, spills)
            except spool_reader.DAMAGE_ERRORS:
                damaged_lines.append(line_number)
            offset += len(line)
    to_send = [spans[key] for key in changed]
    root = next(iter(spans.values()), None) if one_trace else None
    if damaged_lines and root:
        to_send.append(spool_reader.damage_note(root, damaged_lines))
    for span in spans.values():
        span.resource = resources.get(span.trace_id, span.resource)
        if span.end_ns is not None and span is not root:
            kept.pop(span.span_id, None)
    has_ended = (
        root is not None and root.end_ns is not None and root.attributes.get(names.KIND) == DataKind.RUN
    )
    last = at_end and (has_ended or not live)
    after = replace(before, offset=offset, lines=line_number, last=last, kept=kept if one_trace else {})
    return Shipment(to_send, root, after, at_end=at_end)


def _keep_offset(kept: dict[str, list[int]], record: dict[str, Any], offset: int, spills: Spills) -> None:
    """Note where a record lies, and hand the offsets of the spills that it refers to over to its span."""
    key = record.get("span") or record.get("spill", "")
    offsets = kept.setdefault(key, [])
    offsets.append(offset)
    while spills.used:
        offsets += kept.pop(spills.used.pop(), [])
    if "spill" in record and key not in spills.contents:  # it was discarded
        del kept[key]
