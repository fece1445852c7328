"""Reads a spool file a shipment at a time, and remembers beside it how far the collector has it.

So a server's file that grows for weeks is read once, and a large one is sent over several attempts.
"""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ...config.limits import MIB
from ...model.span import Span
from .. import attributes as names
from .. import store_key
from . import reader as spool_reader
from .lines import LineCodec

VERSION = 1
SUFFIX = ".sent"

_SHIPMENT_BYTES = 4 * MIB
_SHIPMENT_SPANS = 1000


@dataclass(slots=True)
class ShipmentProgress:
    file: str  # its shipping name
    offset: int = 0
    lines: int = 0
    last: bool = False  # the collector has been told that the run is over
    kept: dict[str, list[int]] = field(
        default_factory=dict
    )  # where the records of the root, resource and unfinished spans lie


@dataclass(slots=True)
class Shipment:
    spans: list[Span]  # those that started, changed or ended
    root: Span | None
    progress: ShipmentProgress  # once it is acknowledged
    at_end: bool


def progress(path: str, name: str) -> ShipmentProgress:
    with suppress(OSError, *spool_reader.DAMAGE), open(path + SUFFIX, "rb") as file:
        data = json.loads(store_key.opened(*_place(path), file.read()))
        if data.pop("version") == VERSION and data["file"] == name:
            return ShipmentProgress(**data)
    return ShipmentProgress(name)


def save(path: str, reached: ShipmentProgress) -> None:
    """If this is lost or torn, the file is only sent again."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    content = store_key.sealed(*_place(path), json.dumps({"version": VERSION} | asdict(reached)).encode())
    with suppress(OSError), open(os.open(path + SUFFIX, flags, 0o600), "wb") as file:
        file.write(content)


def _place(path: str) -> tuple[str, str]:
    """The store of a spool file, and the name of its progress there."""
    return os.path.dirname(os.path.dirname(path)), f"spool/{os.path.basename(path)}{SUFFIX}"


def forget(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path + SUFFIX)


def next_shipment(path: str, before: ShipmentProgress, size: int, *, live: bool, one_trace: bool) -> Shipment:
    """What lies between `before` and `size`, or the first stretch of it."""
    spans: dict[tuple[str, str], Span] = {}
    resources: dict[str, dict[str, Any]] = {}
    kept = {key: list(offsets) for key, offsets in before.kept.items()}
    changed: dict[tuple[str, str], None] = {}
    damaged, offset, number, at_end = [], before.offset, before.lines, True
    codec = LineCodec(path)
    with open(path, "rb") as file:
        for earlier in sorted(at for offsets in kept.values() for at in offsets):
            file.seek(earlier)
            with suppress(*spool_reader.DAMAGE):
                spool_reader.apply(codec.record(file.readline()), spans, resources)
        file.seek(offset)
        while offset < size and (line := file.readline()) and (line.endswith(b"\n") or not live):
            if offset - before.offset >= _SHIPMENT_BYTES or len(changed) >= _SHIPMENT_SPANS:
                at_end = False
                break
            number += 1
            try:
                if not line.isspace():
                    spool_reader.apply(record := codec.record(line), spans, resources)
                    if "span" in record:
                        changed[record["trace"], record["span"]] = None
                    if "trace" in record:
                        kept.setdefault(record.get("span", ""), []).append(offset)
            except spool_reader.DAMAGE:
                damaged.append(number)
            offset += len(line)
    found = [spans[key] for key in changed]
    root = next(iter(spans.values()), None) if one_trace else None
    if damaged and root:
        found.append(spool_reader.damage_note(root, damaged))
    for span in spans.values():
        span.resource = resources.get(span.trace_id, span.resource)
        if span.end_ns is not None and span is not root:
            kept.pop(span.span_id, None)
    has_ended = root is not None and root.end_ns is not None and root.attributes.get(names.KIND) == "run"
    last = at_end and (has_ended or not live)
    after = replace(before, offset=offset, lines=number, last=last, kept=kept if one_trace else {})
    return Shipment(found, root, after, at_end)
