"""Finds where each JSON document or protobuf message in a file ends, holding one at a time."""

import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

from ...config import limits
from .parts import PART_BYTES, varint

_RESOURCE = b"\x0a"  # the tag of the one field that every OTLP message has
_SPACE = re.compile("[\\s\ufeff]*")  # files that were joined have a byte order mark in the middle
_PART_OF_A_TOKEN = re.compile(r"[\w.+\\-]{0,12}\s*")

_SizeReader = Callable[[IO[bytes]], int]


class CutShort(Exception):
    """The message names what is incomplete."""


class TooLarge(Exception):
    pass


def documents(text: IO[str], decoder: json.JSONDecoder) -> Iterator[tuple[int, Any]]:
    """Each JSON value, with its first line's number. A value may have one line or many."""
    held, at, line, ended = "", 0, 1, False
    while True:
        start = _SPACE.match(held, at).end()  # type: ignore[union-attr]
        line, at = line + held.count("\n", at, start), start
        if ended and at == len(held):
            return
        try:
            value, end = decoder.raw_decode(held, at)
        except RecursionError:
            raise ValueError(f"line {line:,} is nested too deeply") from None
        except json.JSONDecodeError as error:
            if not (error.msg.startswith("Unterminated") or _PART_OF_A_TOKEN.fullmatch(held, error.pos)):
                place = line + held.count("\n", at, error.pos)
                raise ValueError(f"line {place:,} is not JSON: {error.msg.removesuffix(' at')}") from None
            if ended:
                raise CutShort(f"its last document, at line {line:,},") from None
        else:
            if end - at > limits.DOCUMENT_BYTES:
                raise TooLarge
            yield line, value
            line, at = line + held.count("\n", at, end), end
            continue
        if (size := len(held) - at) > limits.DOCUMENT_BYTES:
            raise TooLarge
        # Reading as much again as is held keeps the cost of the failed attempts linear.
        held, at = held[at:], 0
        for piece in _pieces(text, min(max(PART_BYTES, size), limits.DOCUMENT_BYTES + 1 - size)):
            held += piece  # in place, so that it is never held twice
        ended = len(held) == size


def _pieces(text: IO[str], size: int) -> Iterator[str]:
    """A cut in the file is raised only if nothing comes before it."""
    piece = _more_text(text, min(size, PART_BYTES))
    with suppress(EOFError, CutShort):
        while piece:
            yield piece
            size -= len(piece)
            piece = _more_text(text, min(size, PART_BYTES))


def _more_text(text: IO[str], size: int) -> str:
    """Line by line, so that what comes before a cut in a gzip stream or a character is not lost."""
    lines = []
    try:
        while size > 0 and (line := text.readline(size)):
            lines.append(line)
            size -= len(line)
    except EOFError:
        if not lines:
            raise
    except UnicodeDecodeError as error:
        if error.reason not in ("unexpected end of data", "truncated data"):
            raise
        if not lines:
            raise CutShort("its last line") from None
    return "".join(lines)


def read_up_to(file: IO[bytes], size: int) -> bytes:
    """Fewer bytes at the end of a file, even of a gzip stream that is cut."""
    parts = []
    with suppress(EOFError):
        while size and (part := file.read1(min(size, PART_BYTES))):  # type: ignore[attr-defined]
            parts.append(part)
            size -= len(part)
    return b"".join(parts)


def is_protobuf(head: bytes) -> bool:
    return head.startswith(_RESOURCE) or _prefix_of(head) is not None


def messages(file: IO[bytes], head: bytes) -> Iterator[bytes]:
    """One message, or several with a length before each."""
    if size_of := _prefix_of(head):
        while file.peek(1):  # type: ignore[attr-defined]
            yield _exactly(file, size_of(file))
        return
    # A message's resources can be read apart, and messages that were joined are one message.
    held = bytearray()
    while tag := file.read(1):
        if tag != _RESOURCE:
            raise ValueError("it holds something other than OTLP")
        try:
            length = _varint_bytes(file)
            held += tag + length + _exactly(file, varint(length, 0)[0])
        except CutShort:
            raise ValueError("it is cut short") from None
        if len(held) >= PART_BYTES:
            yield bytes(held)
            held.clear()
    if held:
        yield bytes(held)


def _prefix_of(head: bytes) -> _SizeReader | None:
    """The Collector writes four bytes, high one first. The specification has a varint."""
    readers: list[_SizeReader] = [
        lambda file: int.from_bytes(_exactly(file, 4), "big"),
        lambda file: int.from_bytes(_exactly(file, 4), "little"),
        lambda file: varint(_varint_bytes(file), 0)[0],
    ]
    fits = []
    for rank, size_of in enumerate(readers):
        with suppress(CutShort, ValueError):
            size = size_of(file := io.BytesIO(head))
            start = file.tell()
            first, content = varint(head, start + 1)
            spare = size - (content - start + first)
            plausible = spare == 0 or (spare > 0 and not head.startswith(_RESOURCE))
            if head[start : start + 1] == _RESOURCE and plausible and size <= limits.DOCUMENT_BYTES:
                fits.append((spare, rank))
    return readers[min(fits)[1]] if fits else None


def _varint_bytes(file: IO[bytes]) -> bytes:
    found = _exactly(file, 1)
    while found[-1] >= 0x80 and len(found) < 10:
        found += _exactly(file, 1)
    return found


def _exactly(file: IO[bytes], size: int) -> bytes:
    if size > limits.DOCUMENT_BYTES:
        raise TooLarge
    if len(content := read_up_to(file, size)) < size:
        raise CutShort("its last message")
    return content
