"""Stores each message of a growing conversation only once.

Each model request repeats most of an earlier one. A piece is one object in an array of the request, such as
a message. `PieceParser` returns the same Python object for a repeated piece, without parsing it again.
`PieceWriter` replaces such pieces with references to earlier spans of the run, and `PieceReader` puts them
back.
"""

import json
import re
from collections import deque
from dataclasses import dataclass
from itertools import repeat
from operator import is_
from typing import Any

from ..config.limits import MIB, WHOLE_BYTES

Document = dict[str, Any]

_decode_at = json.JSONDecoder().raw_decode
_OBJECT_START = re.compile(r"[ \t\r\n]*\{[ \t\r\n]*")
_COLON = re.compile(r"[ \t\r\n]*:[ \t\r\n]*")
_ARRAY_OF_OBJECTS = re.compile(r"\[[ \t\r\n]*(?=\{)")
_COMMA = re.compile(r"[ \t\r\n]*,[ \t\r\n]*")
_DELIMITER = re.compile(r"[ \t\r\n]*([,\]}])[ \t\r\n]*")
_REMEMBERED_CHARACTERS = 64 * MIB
_REMEMBERED_REQUESTS = 128
_MIN_SHARED_CHARACTERS = 200
_REMEMBERED_ARRAYS = 8
_REMEMBERED_FIELDS = 256
_PIECE_OVERHEAD = 200  # an estimate of the memory that a piece takes beyond its text
_MAX_JOINED_ELEMENTS = 1_000_000
_SCANS_BEFORE_INDEX = 6  # for the few messages that a turn adds, scanning is cheaper than an index


class MissingPieceError(Exception):
    """A request refers to a span that is not there."""


class _Piece:
    """An object in an array: its JSON text, its parsed value, and the piece that last came after it."""

    __slots__ = ("successor", "text", "value")

    def __init__(self, text: str, value: Any) -> None:
        self.text, self.value = text, value
        self.successor: _Piece | None = None


class PieceParser:
    """Parses JSON objects. Its results share their parts, so callers must not change them."""

    def __init__(self) -> None:
        self._pieces: dict[str, _Piece] = {}  # by their text
        # By the name of an array: an empty piece, whose successor is the array's first.
        self._heads: dict[str, _Piece] = {}
        # By the name of an array: its text, its values and its last piece, when it was last parsed.
        self._latest_arrays: dict[str, tuple[str, list[Any], _Piece]] = {}
        self._remembered_size = 0

    def parse(self, text: str) -> Document | None:
        """Return the JSON object that `text` holds, or None if it holds anything else."""
        if self._remembered_size > _REMEMBERED_CHARACTERS:
            self._pieces, self._heads, self._latest_arrays, self._remembered_size = {}, {}, {}, 0
        try:
            return self._parse_object(text)
        except (ValueError, RecursionError):
            return None

    def _parse_object(self, text: str) -> Document:
        at = _expect(_OBJECT_START, text, 0).end()
        document: Document = {}
        delimiter = ","
        if text.startswith("}", at):
            delimiter, at = "}", at + 1
        while delimiter == ",":
            name, at = _decode_at(text, at)
            if not isinstance(name, str):
                raise ValueError("a key must be a string")
            at = _expect(_COLON, text, at).end()
            if array := _ARRAY_OF_OBJECTS.match(text, at):
                document[name], at = self._parse_array(name, text, array.end())
            else:
                document[name], at = _decode_at(text, at)
            after = _expect(_DELIMITER, text, at)
            delimiter, at = after[1], after.end()
        if delimiter != "}" or text[at:].strip(" \t\r\n"):
            raise ValueError("not one object")
        return document

    def _parse_array(self, name: str, text: str, at: int) -> tuple[list[Any], int]:
        """Parse the array whose first element starts at `at`. Return its values, and where it ends.

        It first guesses that each piece is followed by the same one as last time, because comparing text is
        much faster than parsing it.
        """
        values: list[Any] = []
        previous = self._heads.setdefault(name, _Piece("", None))
        starts_with, array_start = text.startswith, at
        last_text, last_values, last_piece = self._latest_arrays.get(name, ("", [], previous))
        if last_text and starts_with(last_text, at) and (comma := _COMMA.match(text, at + len(last_text))):
            # The conversation has only grown, so skip all that it held last time.
            values, previous, at = last_values.copy(), last_piece, comma.end()
        while True:
            piece = previous.successor
            if piece is not None and starts_with(piece.text, at):
                at += len(piece.text)
                values.append(piece.value)
                previous = piece
            else:
                value, end = _decode_at(text, at)
                # Only objects are remembered, because their text is never the start of a longer value.
                if isinstance(value, dict):
                    piece = self._remember(text[at:end], value)
                    previous.successor = piece
                    previous, value = piece, piece.value
                values.append(value)
                at = end
            if starts_with(",{", at):  # the usual case, which needs no regular expression
                at += 1
                continue
            after = _expect(_DELIMITER, text, at)
            if after[1] == "]":
                has_room = len(self._latest_arrays) < _REMEMBERED_ARRAYS or name in self._latest_arrays
                if has_room and at - array_start <= WHOLE_BYTES:  # this is a second copy of its text
                    self._latest_arrays[name] = text[array_start:at], values, previous
                return values, after.end()
            if after[1] != ",":
                raise ValueError("an array is not closed")
            at = after.end()

    def _remember(self, text: str, value: Any) -> _Piece:
        """Return the one piece with this text, creating it if it is new."""
        if text not in self._pieces:
            self._remembered_size += len(text) + _PIECE_OVERHEAD
        return self._pieces.setdefault(text, _Piece(text, value))


def _expect(pattern: re.Pattern[str], text: str, at: int) -> re.Match[str]:
    if found := pattern.match(text, at):
        return found
    raise ValueError(f"unexpected text at {at}")


@dataclass(slots=True, eq=False)
class _WrittenField:
    """The value of one top-level field in a request that is already on disk."""

    span_id: str
    value: Any
    positions: dict[int, int] | None = None  # of the elements, by their `id()`
    lookups: int = 0

    def position(self, element: Any) -> int | None:
        """Return the first index of this very object in the array, or None."""
        if self.positions is None:
            self.lookups += 1
            if self.lookups < _SCANS_BEFORE_INDEX and not any(map(is_, self.value, repeat(element))):
                return None
            backwards = range(len(self.value) - 1, -1, -1)  # so that the first of repeated elements wins
            self.positions = dict(zip(map(id, reversed(self.value)), backwards, strict=True))
        return self.positions.get(id(element))


class PieceWriter:
    """Splits a parsed body into what is new and references to what recent spans hold."""

    def __init__(self) -> None:
        # By the name and type of a field: its recent values, newest first.
        self._recent: dict[tuple[str, type], deque[_WrittenField]] = {}

    def split(self, document: Document) -> tuple[Document, dict[str, Any]]:
        """Return the document without its repeated parts, and the references to those by field name.

        A reference is a span id for a repeated string, and a list of slices for an array.
        """
        new: Document = {}
        shared: dict[str, Any] = {}
        for name, value in document.items():
            new[name] = value
            recent = self._recent.get((name, type(value)), ())
            if isinstance(value, str):
                if earlier := next((item for item in recent if item.value == value), None):
                    new[name], shared[name] = "", earlier.span_id
            elif recent:
                new[name], slices = _split_array(value, list(recent))
                if slices:
                    shared[name] = slices
        return new, shared

    def written(self, span_id: str, document: Document) -> None:
        """Let later requests refer to this one, now that it is safely on disk."""
        if len(self._recent) > _REMEMBERED_FIELDS:
            self._recent.clear()
        for name, value in document.items():
            long_text = isinstance(value, str) and len(value) > _MIN_SHARED_CHARACTERS
            if long_text or (isinstance(value, list) and value and isinstance(value[0], dict)):
                recent = self._recent.setdefault((name, type(value)), deque(maxlen=_REMEMBERED_REQUESTS))
                # The new value replaces one that it extends, so that each conversation is remembered once.
                superseded = next((item for item in recent if _extends(item.value, value)), None)
                if superseded is not None:
                    recent.remove(superseded)
                recent.appendleft(_WrittenField(span_id, value))


def _extends(earlier: Any, later: Any) -> bool:
    """True if `later` is the same string, or an array that starts with the very objects of `earlier`."""
    if isinstance(later, str):
        return bool(earlier == later)
    size = len(earlier)
    return size <= len(later) and earlier[-1] is later[size - 1] and all(map(is_, earlier, later))


def _split_array(elements: list[Any], recent: list[_WrittenField]) -> tuple[list[Any], list[list[Any]]]:
    """Return the elements that no recent request holds, and slices that refer to the others.

    A slice is `[before, span_id, start, stop]`: the elements from `start` to `stop` of that span's array go
    in front of the new element with the index `before`.
    """
    new: list[Any] = []
    slices: list[list[Any]] = []
    at = 0
    if (latest := recent[0]).value and _extends(latest.value, elements):
        at = len(latest.value)
        slices.append([0, latest.span_id, 0, at])
    while at < len(elements):
        element = elements[at]
        for earlier in recent if isinstance(element, dict) else ():
            if (start := earlier.position(element)) is not None:
                old, length = earlier.value, 1
                max_length = min(len(elements) - at, len(old) - start)
                while length < max_length and elements[at + length] is old[start + length]:
                    length += 1
                slices.append([len(new), earlier.span_id, start, start + length])
                at += length
                break
        else:
            new.append(element)
            at += 1
    return new, slices


class PieceReader:
    """Rebuilds request bodies, which must be given in the order in which they were written."""

    def __init__(self) -> None:
        self._documents: dict[str, Document] = {}

    def join(self, span_id: str, new: Document, shared: dict[str, Any]) -> Document:
        """Return the whole body from the two results of `PieceWriter.split`. Raises `MissingPieceError`."""
        document = dict(new)
        for name, reference in shared.items():
            if isinstance(reference, str):
                document[name] = self._field(reference, name)
                continue
            elements: list[Any] = []
            taken = 0
            for before, earlier, start, stop in reference:
                part = self._field(earlier, name)[start:stop]
                if len(part) != stop - start or len(elements) > _MAX_JOINED_ELEMENTS:
                    raise MissingPieceError(earlier)
                elements += new[name][taken:before]
                elements += part
                taken = before
            document[name] = elements + new[name][taken:]
        self._documents[span_id] = document
        return document

    def _field(self, span_id: str, name: str) -> Any:
        try:
            return self._documents[span_id][name]
        except KeyError:
            raise MissingPieceError(span_id) from None
