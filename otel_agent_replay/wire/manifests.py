"""Manifests, which let a reader tell whether a shipped recording has arrived intact.

Each shipment ends with a `manifest` span that lists its spans, each with a digest. Collectors on the way
may rebatch, reorder, drop and truncate spans. They also add attributes, which is harmless, so a digest
covers only the attributes that were sent.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..model.span import Span
from . import attributes as names
from .attributes import DataKind
from .effects import of_kind
from .parts import digest

VERSION = 1

_MANIFEST = DataKind.MANIFEST.value
_canonical_json = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=repr).encode


class SpoolPosition(NamedTuple):
    """A byte offset in the spool file with this shipping name."""

    file: str
    offset: int


END_OF_HOST = SpoolPosition("", 0)
"""The position of a host process that had already ended, so that all of its file was sent."""


class _ListedSpan(NamedTuple):
    """A span's entry in a manifest."""

    digest: str
    keys: list[str]  # of the attributes that were sent
    ended: bool


@dataclass(slots=True)
class _Manifest:
    """The spans that one range of a spool file started, changed or ended."""

    file: str
    start: int
    stop: int
    last: bool  # the run was over, so no shipment follows
    host: SpoolPosition | None
    spans: dict[str, _ListedSpan]
    remade: bool  # it was made after secrets were removed, and so overrules a shipment that is sent again


@dataclass(slots=True)
class Arrival:
    """How much of a shipped trace has arrived. A trace that was never shipped counts as complete."""

    missing: int = 0  # the number of listed spans that are absent, or lack their end
    altered: int = 0  # the number of spans that were cut or changed
    lacks_manifest: bool = False  # a manifest is missing, so other losses cannot be counted
    finished: bool = True  # nothing more is on its way
    host: SpoolPosition | None = None  # how much of its host process had been shipped before it
    reached: dict[str, int] = field(default_factory=dict)  # how far each file's manifests go without a gap

    @property
    def is_intact(self) -> bool:
        return not (self.missing or self.altered or self.lacks_manifest)


def manifest(
    spans: list[Span],
    start: SpoolPosition,
    stop: int,
    *,
    last: bool,
    host: SpoolPosition | None,
    like: Span,
    remade: bool = False,
) -> Span:
    """Return the manifest span for the `spans` that lie between `start` and `stop` in a spool file.

    `like` is a span of the same trace, which becomes its parent and lends it a time and a resource.
    """
    # Many spans have the same attribute keys, so each list of keys is stored once and given a number.
    key_lists: dict[tuple[str, ...], int] = {}
    listed = {
        span.span_id: [
            _span_digest(span, span.attributes),
            key_lists.setdefault(tuple(sorted(span.attributes)), len(key_lists)),
            span.end_ns is not None,
        ]
        for span in spans
    }
    text = _canonical_json(
        {
            "file": start.file,
            "range": [start.offset, stop],
            "last": last,
            "host": host,
            "keys": list(key_lists),
            "spans": listed,
        }
        | ({"remade": True} if remade else {})
    )
    return Span(
        like.trace_id,
        digest(text, 8),  # so that the id proves the manifest itself unchanged
        parent_id=like.span_id,
        name="manifest",
        start_ns=like.start_ns,
        end_ns=like.start_ns,
        attributes={names.KIND: _MANIFEST, names.SHIPPED: VERSION, names.MANIFEST: text},
        resource=like.resource,
        scope_name=names.SCOPE,
    )


def was_shipped(spans: Iterable[Span]) -> bool:
    """True if any of the spans came through the shipper."""
    return any(names.SHIPPED in span.attributes or names.MANIFEST in span.attributes for span in spans)


def arrival(spans: list[Span]) -> Arrival:
    """Check one trace against its manifests. Its `part` spans must have been joined already."""
    if not was_shipped(spans):
        return Arrival(altered=sum(names.PARTS in span.attributes for span in spans))
    parsed = filter(None, map(_parse_manifest, of_kind(spans, _MANIFEST)))
    manifests = sorted(parsed, key=lambda each: (each.stop, each.remade))
    # A span can be in several shipments, and its latest entry counts.
    listed = {span_id: entry for each in manifests for span_id, entry in each.spans.items()}
    present = {span.span_id: span for span in spans if span.attributes.get(names.KIND) != _MANIFEST}
    newest_by_file = {each.file: each for each in sorted(manifests, key=lambda each: (each.stop, each.last))}
    reached = _contiguous_offsets(manifests)
    has_gap = any(each.stop != reached[file] for file, each in newest_by_file.items())
    unlisted = (span for span in spans if span.span_id not in listed and span.span_id in present)
    result = Arrival(
        lacks_manifest=has_gap or was_shipped(unlisted) or not manifests,
        finished=all(each.last for each in newest_by_file.values()),
        host=next((each.host for each in reversed(manifests) if each.host), None),
        reached=reached,
    )
    for span_id, entry in listed.items():
        span = present.get(span_id)
        if span is None or (entry.ended and span.end_ns is None):
            result.missing += 1
        elif not entry.ended and span.end_ns is not None:  # its end arrived before the manifest that lists it
            result.lacks_manifest = True
        elif _span_digest(span, entry.keys) != entry.digest:
            result.altered += 1
    return result


def _contiguous_offsets(manifests: list[_Manifest]) -> dict[str, int]:
    """Return, for each file, the offset up to which its manifests leave no gap.

    Ranges may overlap, because a shipment whose response was lost is made again from a longer file.
    """
    reached: dict[str, int] = {}
    for each in sorted(manifests, key=lambda each: each.start):
        if each.start <= reached.setdefault(each.file, 0):
            reached[each.file] = max(reached[each.file], each.stop)
    return reached


def _parse_manifest(span: Span) -> _Manifest | None:
    """Return the manifest in a span, or None if it was changed or cannot be read."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        text = span.attributes[names.MANIFEST]
        if digest(text, 8) == span.span_id:
            data = json.loads(text)
            keys = [list(map(str, each)) for each in data["keys"]]
            host = data["host"] and SpoolPosition(str(data["host"][0]), int(data["host"][1]))
            listed = {key: _ListedSpan(row[0], keys[row[1]], row[2]) for key, row in data["spans"].items()}
            start, stop = map(int, data["range"])
            last, remade = bool(data["last"]), "remade" in data
            return _Manifest(str(data["file"]), start, stop, last, host or None, listed, remade)
    return None


def _span_digest(span: Span, keys: Iterable[str]) -> str:
    """Return a digest of a span's parent, times, status, events and the attributes with these keys."""
    content: list[Any] = [span.parent_id, span.start_ns, span.end_ns, span.status, span.status_message]
    content.append({key: span.attributes.get(key) for key in keys})
    content.append([[event.name, event.time_ns, event.attributes] for event in span.events])
    return digest(_canonical_json(content), 8)
