"""Each shipment of a recording lists its spans in a `manifest` span, so that a reader sees what is lost.

Collectors on the way rebatch, reorder, drop and truncate. They also add attributes, which is harmless,
so a digest covers only those that were sent.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..model.span import Span
from . import attributes as names
from .effects import of_kind
from .parts import digest

VERSION = 1

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=repr).encode


class SpoolPosition(NamedTuple):
    """A place in a spool file."""

    file: str
    offset: int


WHOLE = SpoolPosition("", 0)
"""In place of a host's mark: all of it, for it had ended."""


class _Listed(NamedTuple):
    digest: str
    keys: list[str]
    ended: bool


@dataclass(slots=True)
class _Manifest:
    file: str
    start: int
    stop: int
    last: bool
    host: SpoolPosition | None
    spans: dict[str, _Listed]


@dataclass(slots=True)
class Arrival:
    """How much of a trace is here. All of one that was never shipped is."""

    missing: int = 0  # spans
    altered: int = 0  # spans
    unaccounted: bool = False  # a manifest is missing, so nobody knows what else is
    finished: bool = True  # nothing more is on its way
    host: SpoolPosition | None = None  # how much of its host had been shipped before it
    reached: dict[str, int] = field(default_factory=dict)  # how far each file's manifests go with no hole

    @property
    def is_intact(self) -> bool:
        return not (self.missing or self.altered or self.unaccounted)


def manifest(
    spans: list[Span], start: SpoolPosition, stop: int, *, last: bool, host: SpoolPosition | None, like: Span
) -> Span:
    """For the spans that lie between two places in a spool file. `like` is any span of their trace."""
    key_lists: dict[tuple[str, ...], int] = {}
    listed = {
        span.span_id: [
            _digest(span, span.attributes),
            key_lists.setdefault(tuple(sorted(span.attributes)), len(key_lists)),
            span.end_ns is not None,
        ]
        for span in spans
    }
    text = _canonical(
        {
            "file": start.file,
            "range": [start.offset, stop],
            "last": last,
            "host": host,
            "keys": list(key_lists),
            "spans": listed,
        }
    )
    return Span(
        like.trace_id,
        digest(text, 8),
        like.span_id,
        "manifest",
        like.start_ns,
        like.start_ns,
        attributes={names.KIND: "manifest", names.SHIPPED: VERSION, names.MANIFEST: text},
        resource=like.resource,
        scope_name=names.SCOPE,
    )


def was_shipped(spans: Iterable[Span]) -> bool:
    return any(names.SHIPPED in span.attributes or names.MANIFEST in span.attributes for span in spans)


def arrival(spans: list[Span]) -> Arrival:
    """`spans` is one trace, with its parts joined."""
    if not was_shipped(spans):
        return Arrival(altered=sum(names.PARTS in span.attributes for span in spans))
    manifests = sorted(filter(None, map(_read, of_kind(spans, "manifest"))), key=lambda each: each.stop)
    listed = {key: entry for each in manifests for key, entry in each.spans.items()}
    here = {span.span_id: span for span in spans if span.attributes.get(names.KIND) != "manifest"}
    found = Arrival(reached=(reached := _reached(manifests)))
    newest = {each.file: each for each in sorted(manifests, key=lambda each: (each.stop, each.last))}
    found.finished = all(each.last for each in newest.values())
    found.host = next((each.host for each in reversed(manifests) if each.host), None)
    found.unaccounted = any(each.stop != reached[file] for file, each in newest.items()) or (
        was_shipped(span for span in spans if span.span_id not in listed and span.span_id in here)
        or not manifests
    )
    for key, entry in listed.items():
        span = here.get(key)
        if span is None or (entry.ended and span.end_ns is None):
            found.missing += 1
        elif not entry.ended and span.end_ns is not None:  # its end came ahead of the manifest for that
            found.unaccounted = True
        elif _digest(span, entry.keys) != entry.digest:
            found.altered += 1
    return found


def _reached(manifests: list[_Manifest]) -> dict[str, int]:
    """Ranges may overlap, since a shipment whose answer was lost is made again from a longer file."""
    reached: dict[str, int] = {}
    for each in sorted(manifests, key=lambda each: each.start):
        if each.start <= reached.setdefault(each.file, 0):
            reached[each.file] = max(reached[each.file], each.stop)
    return reached


def _read(span: Span) -> _Manifest | None:
    with suppress(ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        text = span.attributes[names.MANIFEST]
        if digest(text, 8) == span.span_id:
            data = json.loads(text)
            keys = [list(map(str, each)) for each in data["keys"]]
            host = data["host"] and SpoolPosition(str(data["host"][0]), int(data["host"][1]))
            listed = {key: _Listed(row[0], keys[row[1]], row[2]) for key, row in data["spans"].items()}
            start, stop = map(int, data["range"])
            return _Manifest(str(data["file"]), start, stop, bool(data["last"]), host or None, listed)
    return None


def _digest(span: Span, keys: Iterable[str]) -> str:
    content: list[Any] = [span.parent_id, span.start_ns, span.end_ns, span.status, span.status_message]
    content.append({key: span.attributes.get(key) for key in keys})
    content.append([[event.name, event.time_ns, event.attributes] for event in span.events])
    return digest(_canonical(content), 8)
