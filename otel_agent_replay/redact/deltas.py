"""Finds secrets that a model streams a few characters at a time."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate

from ..config.redaction import PATTERNS
from .findings import SecretMatch
from .literals import StringLiteral, decode, in_document
from .shapes import compiled

_EVENTS = re.compile(PATTERNS["events"])
_ARRAY = re.compile(PATTERNS["array_of_events"])
_FIELD = PATTERNS["delta"]
_read_value = json.JSONDecoder(strict=False, parse_int=str).raw_decode


def is_stream(text: str) -> bool:
    """True for server-sent events, JSON lines, or an array of events."""
    if "{" not in text and ":" not in text:
        return False
    if text.startswith("{"):
        return "\n" in text and ("}\n{" in text or "}\r\n{" in text)
    return bool(_EVENTS.match(text) or _ARRAY.match(text))


def find_in_deltas(stream: str, find: Callable[[str], list[SecretMatch]]) -> Iterator[SecretMatch]:
    """Join the fragments of each streamed field, and search the joined text.

    A secret's first fragment gets the placeholder, and its other fragments are emptied.
    """
    for fragments in _channels(stream):
        if len(fragments) < 2:
            continue
        texts = [decode(raw) for _, raw in fragments]
        starts = [0, *accumulate(map(len, texts))]
        shares: dict[int, list[SecretMatch]] = {}
        for found in find("".join(texts)):
            first, last = bisect_right(starts, found.start) - 1, bisect_right(starts, found.end - 1) - 1
            for index in range(first, last + 1):
                start, end = max(found.start, starts[index]), min(found.end, starts[index + 1])
                share = found.at(start, end) if index == first else SecretMatch(start, end, "", found.rule)
                if start < end:
                    shares.setdefault(index, []).append(share.shifted(-starts[index]))
        for index, findings in shares.items():
            yield from in_document(StringLiteral(*fragments[index]), findings)


def fragment_starts(stream: str) -> set[int]:
    """Return the offsets of the strings that `find_in_deltas` joins."""
    return {start for fragments in _channels(stream) if len(fragments) > 1 for start, _ in fragments}


def _channels(stream: str) -> list[list[tuple[int, str]]]:
    """Group the fragments, with their offsets, by field and by the choice, block or call they extend."""
    channels: dict[tuple[str, ...], list[tuple[int, str]]] = {}
    fields = compiled(_FIELD).finditer
    start = 0
    for end in _event_ends(stream):
        found = list(fields(stream, start, end))
        indexes = [field[3] for field in found if field[3]]
        while indexes and indexes[-1] == "0":  # protobuf's JSON leaves out a zero
            indexes.pop()
        position = ",".join(indexes)
        for field in found:
            if field[2]:
                channels.setdefault((field[1], position), []).append((field.start(2), field[2]))
        start = end
    return list(channels.values())


def _event_ends(stream: str) -> Iterator[int]:
    if _ARRAY.match(stream):
        at = 0
        try:
            while (at := stream.find("{", at)) >= 0:
                at = _read_value(stream, at)[1]
                yield at
        except (ValueError, RecursionError):
            pass  # what is left is one event, cut short
    else:
        separator = r"\n\r?\n" if _EVENTS.match(stream) else r"\n"
        yield from (found.end() for found in compiled(separator).finditer(stream))
    yield len(stream)
