"""Holds long texts that repeat each other, such as the history in each model call, as shared pieces.

Memory then follows a trace's distinct content, although its spans grow with the square of its turns.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...model.span import Attributes, Span
from ...wire.attributes import SCOPE

MIN_PIECED_LENGTH = 64 * 1024
"""A shorter text is left whole. In a file, ZSTD finds its repeats."""

# The start of a long JSON string, up to its next quote. Leaving out that quote's backslashes makes an image
# the same piece however deeply its JSON is nested in other strings.
_LONG_STRING = re.compile(rb'"[^"]{255,}[^"\\]')
# Short messages have no long string, so a long stretch of them is cut at a word that each one has.
_MESSAGE_WORD = b"role"
_MAX_UNCUT_LENGTH = 1024
_MIN_AVERAGE_LENGTH = 24  # shorter pieces would take more room to list than to repeat


class Cutter:
    """Cuts UTF-8 into pieces, between characters, and keeps one copy of each piece.

    Any text joins again exactly, whether or not it is JSON. A history repeats its pieces in the same order,
    so the piece that followed last time is tried first, which spares searching and hashing it again.
    """

    def __init__(self) -> None:
        self._pieces: dict[bytes, bytes] = {}
        self._following: dict[bytes, list[bytes]] = {}  # by a long string, the pieces up to the next one

    def cut(self, text: bytes) -> list[bytes]:
        pieces: list[bytes] = []
        at, last = 0, b""
        while at < len(text):
            expected, end = self._following.get(last, []), at
            for piece in expected:
                if not text.startswith(piece, end):
                    end = at
                    break
                end += len(piece)
            if end == at:
                found = _LONG_STRING.search(text, at)
                start, end = found.span() if found else (len(text), len(text))
                new = _cut_at_messages(text[at:start]) + ([found[0]] if found else [])
                expected = list(map(self._pieces.setdefault, new, new))
                if found:
                    self._following[last] = expected
            pieces += expected
            at, last = end, expected[-1]
        return pieces


def _cut_at_messages(stretch: bytes) -> list[bytes]:
    """Cut a stretch of text that has no long string."""
    if len(stretch) <= _MAX_UNCUT_LENGTH or len(stretch) < stretch.count(_MESSAGE_WORD) * _MIN_AVERAGE_LENGTH:
        return [stretch]
    first, *others = stretch.split(_MESSAGE_WORD)
    return [first, *(_MESSAGE_WORD + other for other in others)]


@dataclass(slots=True, frozen=True)
class PiecedText:
    """A text in UTF-8, whose pieces may also belong to other texts."""

    pieces: tuple[bytes, ...]

    def __bytes__(self) -> bytes:
        return b"".join(self.pieces)

    def __len__(self) -> int:
        return sum(map(len, self.pieces))


class PiecePool:
    """Keeps one copy of each piece and string that it is given."""

    def __init__(self) -> None:
        self._cutter = Cutter()
        self._strings: dict[str, str] = {}

    def text(self, text: bytes) -> PiecedText:
        return PiecedText(tuple(self._cutter.cut(text)))

    def share(self, span: Span) -> Span:
        """Make a span share its content with the earlier ones, in place, and return it."""
        if span.scope_name != SCOPE:  # the recorder's own spans repeat nothing
            span.attributes = self.attributes(span.attributes)
            for event in span.events:
                event.attributes = self._shared(event.attributes)
        return span

    def attributes(self, attributes: Attributes) -> Attributes:
        """Return equal attributes that share their content with the earlier ones."""
        pieced, has_pieces = {}, False
        for name, value in attributes.items():
            is_long = type(value) is str and len(value) >= MIN_PIECED_LENGTH
            held = self.text(value.encode(errors="surrogatepass")) if is_long else self._shared(value)
            pieced[self._shared(name)] = held
            has_pieces |= is_long
        return PiecedAttributes(pieced) if has_pieces else pieced

    def _shared(self, value: Any) -> Any:
        """Return an equal JSON value, made of the strings that the pool already has where it can be."""
        if type(value) is str:
            return self._strings.setdefault(value, value)
        if type(value) is list:
            return list(map(self._shared, value))
        if type(value) is dict:
            return dict(zip(map(self._shared, value), map(self._shared, value.values()), strict=True))
        return value


def _whole(value: Any) -> Any:
    return bytes(value).decode(errors="surrogatepass") if type(value) is PiecedText else value


class PiecedAttributes(dict[str, Any]):
    """A span's attributes, whose long strings are held in pieces and joined each time that they are read."""

    def __getitem__(self, name: str) -> Any:
        return _whole(super().__getitem__(name))

    def __iter__(self) -> Iterator[str]:
        # With its own `__iter__`, a dictionary is copied and merged (`|`, `**`) through `__getitem__`.
        return super().__iter__()

    def __eq__(self, other: object) -> bool:
        return self.copy() == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return repr(self.copy())

    def copy(self) -> Attributes:
        return dict(zip(self, map(_whole, super().values()), strict=True))

    def get(self, name: str, default: Any = None) -> Any:
        return _whole(super().get(name, default))

    def items(self) -> Any:
        return self.copy().items()

    def values(self) -> Any:
        return self.copy().values()

    def pop(self, name: str, *default: Any) -> Any:
        return _whole(super().pop(name, *default))

    def popitem(self) -> tuple[str, Any]:
        name, value = super().popitem()
        return name, _whole(value)

    def setdefault(self, name: str, default: Any = None) -> Any:
        return _whole(super().setdefault(name, default))
