"""Splits a span that is too large for one request, and joins it again.

It is sent as a small version of itself, and `part` spans that hold the rest as slices of one JSON text.
"""

import json
from contextlib import suppress
from dataclasses import replace

from ..model.span import Event, Span, SpanKind, SpanStatus
from . import attributes as names
from .attributes import DataKind
from .lossless_json import dumps

PART_CHARACTERS = 128 * 1024  # at most 512 KiB as UTF-8

_PART = DataKind.PART.value
# Limits on the attributes that stay on the span itself.
_MAX_KEPT_CHARACTERS = 2048
_MAX_KEPT_ATTRIBUTES = 128


def digest(text: str, size: int = 16) -> str:
    """Return a BLAKE2b hash of `size` bytes, in hex."""
    from hashlib import blake2b  # a replay that was never shipped should not load OpenSSL

    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=size).hexdigest()


def split(span: Span) -> list[Span]:
    """Return the span alone if it is small. Otherwise return its parts, and then its small version."""
    events = [[event.name, event.time_ns, event.attributes] for event in span.events]
    if len(dumps([span.attributes, events, span.status_message])) <= PART_CHARACTERS:
        return [span]
    small = [
        (key, value) for key, value in span.attributes.items() if len(dumps(value)) <= _MAX_KEPT_CHARACTERS
    ]
    kept = dict(small[:_MAX_KEPT_ATTRIBUTES])
    moved = {key: value for key, value in span.attributes.items() if key not in kept}
    text = dumps({"attributes": moved, "events": events, "status_message": span.status_message})
    checksum = digest(span.span_id + text)
    starts = range(0, len(text), PART_CHARACTERS)
    parts = [
        replace(
            span,
            span_id=_part_id(checksum, number),
            parent_id=span.span_id,
            name="part",
            end_ns=span.start_ns,
            kind=SpanKind.INTERNAL,
            status=SpanStatus.UNSET,
            status_message="",
            attributes={names.KIND: _PART, names.PART: text[start : start + PART_CHARACTERS]},
            events=[],
            links=[],
        )
        for number, start in enumerate(starts)
    ]
    kept[names.PARTS] = f"{checksum}/{len(parts)}"
    return [*parts, replace(span, attributes=kept, events=[], status_message="")]


def joined(spans: list[Span]) -> list[Span]:
    """Return the spans with their parts put back in, and without the `part` spans.

    A span keeps its `agent_replay.parts` attribute if any of its parts is missing or changed.
    """
    texts = {
        span.span_id: span.attributes.get(names.PART)
        for span in spans
        if span.attributes.get(names.KIND) == _PART
    }
    if not texts:
        return spans
    return [_reassemble(span, texts) for span in spans if span.span_id not in texts]


def _reassemble(span: Span, texts: dict[str, str | None]) -> Span:
    """Return the span with its parts put back in, or unchanged if it has none or they do not check out."""
    if names.PARTS in span.attributes:
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            checksum, count = span.attributes[names.PARTS].split("/")
            text = "".join(texts[_part_id(checksum, number)] or "" for number in range(int(count)))
            if digest(span.span_id + text) == checksum:
                moved = json.loads(text)
                attributes = {key: value for key, value in span.attributes.items() if key != names.PARTS}
                return replace(
                    span,
                    attributes=attributes | moved["attributes"],
                    events=[Event(str(row[0]), int(row[1]), dict(row[2])) for row in moved["events"]],
                    status_message=str(moved["status_message"]),
                )
    return span


def _part_id(checksum: str, number: int) -> str:
    return digest(f"{checksum}/{number}", 8)
