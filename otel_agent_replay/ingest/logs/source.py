"""Reads a log file as a stream of JSON objects, whatever its layout or compression."""

import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import chain, islice
from typing import IO, Any, cast

from msgspec.json import decode

from ...config import limits
from ...config.text_files import NotText, TextLines, decode_text, encoding_of
from ...errors import AgentReplayError
from ...providers.loose_json import JsonObject

Progress = Callable[[str, int, int], None]
"""A callback that is given a file's path, the bytes read so far, and its size."""

_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_HEAD_BYTES = 4096
_BUFFER_BYTES = 256 * 1024
_PIECE_BYTES = 1024 * 1024
_LINES_PER_REPORT = 256
_MAX_LINES_NAMED = 10
_BLANK = b" \t\r\n\x00\x1a"
_BOM = b"\xef\xbb\xbf"
_SPACE = re.compile(r"\s*")
_BINARY = re.compile(rb"[\x01-\x08\x10-\x12]")
_DOCUMENT_OPENING = re.compile(rb'\{|\[|\[\s*[\[{].*,|\{\s*"\w+":\s*\[')
_INVALID = object()


class UnreadableLog(AgentReplayError):
    """The file cannot be opened or decompressed."""


class DamagedLog(AgentReplayError):
    """The file does not decode or parse. `head` is a part of it, to guess whether it is a log."""

    def __init__(self, message: str, head: str) -> None:
        super().__init__(message)
        self.head = head


@dataclass(slots=True)
class LogSource:
    """One log file, with options for reading it and a record of what could not be read."""

    path: str
    lean: bool = False  # model steps build their messages on demand (see `lazy_steps.py`)
    progress: Progress | None = None
    packed: bool = False  # tool steps are compressed too, which saves more memory but takes time
    line: int = 0  # the number of the line being read
    count: int = 0  # the number of records read
    skipped: list[int] = field(default_factory=list)  # the numbers of corrupt lines
    problems: list[str] = field(default_factory=list)
    others: list["LogSource"] = field(default_factory=list)  # the files that were read as part of this one

    def modified(self) -> datetime:
        return datetime.fromtimestamp(int(os.path.getmtime(self.path)), UTC)

    def open_related(self, name: str, within: "LogSource | None" = None) -> "LogSource | None":
        """Return a source for a file that the log names, relative to `within` or else to the log itself.

        Return None if the file is missing, was already read, or lies outside the log's folder, even through
        a symlink.
        """
        folder = os.path.dirname(os.path.realpath(self.path))
        try:
            path = os.path.realpath(
                os.path.join(os.path.dirname(os.path.realpath((within or self).path)), name)
            )
        except ValueError:
            return None
        if os.path.commonpath([folder, path]) != folder or not os.path.isfile(path):
            return None
        if path == os.path.realpath(self.path) or any(other.path == path for other in self.others):
            return None
        self.others.append(other := LogSource(path, progress=self.progress))
        return other

    def read_each(self, records: Iterable[JsonObject], handle_record: Callable[[JsonObject], None]) -> None:
        """Pass each record to the handler.

        A record whose fields have the wrong shape makes the handler raise, and counts as a corrupt line.
        """
        for record in records:
            try:
                handle_record(record)
            except (TypeError, AttributeError, LookupError, ValueError, ArithmeticError):
                self.skipped.append(self.line)

    def notes(self, name: str) -> list[str]:
        """Return sentences about what was left out of this file, called `name`, and its related files."""
        notes = [f"{name} {problem}" for problem in self.problems]
        if lines := list(dict.fromkeys(self.skipped)):
            more = f" and {len(lines) - _MAX_LINES_NAMED:,} more" if len(lines) > _MAX_LINES_NAMED else ""
            numbers = ", ".join(map(str, lines[:_MAX_LINES_NAMED])) + more
            what = f"a corrupt line, which was skipped: line {numbers}"
            if len(lines) > 1:
                what = f"corrupt lines, which were skipped: lines {numbers}"
            notes.append(f"{name} has {what}.")
        return notes + [note for other in self.others for note in other.notes(os.path.basename(other.path))]

    def records(self) -> Iterator[JsonObject]:
        """Yield the objects in JSON lines or JSON documents.

        A list of messages becomes `{"messages": [...]}`.
        """
        with self._lines() as lines:
            start = [*_lines_up_to_content(lines), *_lines_up_to_content(lines)]
            first = [line for line in start if line.strip(_BLANK)]
            if any(map(_BINARY.search, first)) and all(_parse_leniently(line) is _INVALID for line in first):
                return  # a binary file, such as OTLP in protobuf
            values = self._document_values if _is_document(first) else self._line_values
            for value in values(chain(start, lines)):
                if type(value) is dict:
                    self.count += 1
                    yield value
                elif type(value) is list:
                    for record in _flattened(value):
                        self.count += 1
                        yield record
                else:
                    self.skipped.append(self.line)

    def _line_values(self, lines: Iterator[bytes]) -> Iterator[Any]:
        for self.line, line in enumerate(lines, 1):
            try:
                value = decode(line)
            except (ValueError, RecursionError):
                if not line.strip(_BLANK):
                    continue
                if (value := _parse_leniently(line)) is _INVALID:
                    if line.endswith(b"\n"):  # a last line that is cut is still being written
                        self.skipped.append(self.line)
                    if not self.count and len(self.skipped) > limits.CORRUPT_LINES:
                        return
                    continue
                self._decode(line, self.line)  # it is whole, so a byte that is not UTF-8 is no mere damage
            yield value

    def _decode(self, data: bytes | bytearray, first_line: int) -> str:
        try:
            return decode_text(data, self.path, first_line=first_line, may_be_cut=True)
        except NotText as error:
            raise DamagedLog(str(error), data[:_BUFFER_BYTES].decode("ascii", "ignore")) from None

    def _document_values(self, lines: Iterator[bytes]) -> Iterator[Any]:
        data = bytearray()
        for line in lines:
            data += line
            if len(data) > limits.DOCUMENT_BYTES:
                raise self._too_large("document")
        data = data.rstrip(_BLANK)  # the original is freed before decoding makes two more copies
        text = self._decode(data, 1)
        del data
        index, counted, self.line = 0, 0, 1
        while (index := cast(re.Match[str], _SPACE.match(text, index)).end()) < len(text):
            self.line, counted = self.line + text.count("\n", counted, index), index
            try:
                value, index = json.JSONDecoder(strict=False).raw_decode(text, index)
            except (ValueError, RecursionError) as error:
                if self.count:
                    self.problems.append(
                        f"is damaged or cut short from line {self.line}, and the rest is left out."
                    )
                    return
                raise DamagedLog(
                    f"{self.path} is damaged or cut short ({error}). Copy it again, or wait until it has "
                    "been written.",
                    text[:_BUFFER_BYTES],
                ) from None
            yield value

    @contextmanager
    def _lines(self) -> Iterator[Iterator[bytes]]:
        try:
            with open(self.path, "rb", buffering=_BUFFER_BYTES) as raw:
                file = _decompressed(cast(io.BufferedReader, raw))
                yield self._with_progress(_as_utf8_lines(file, self.path), raw)
        except (OSError, EOFError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or error
            raise UnreadableLog(
                f"{self.path} cannot be read ({cause}). Check it, or copy it again."
            ) from None

    def _with_progress(self, lines: Iterator[bytes], raw: IO[bytes]) -> Iterator[bytes]:
        """Yield whole lines, and report progress.

        A read error after the first record ends the file early, and is noted in `problems`.
        """
        size = os.fstat(raw.fileno()).st_size
        try:
            for number, line in enumerate(lines):
                if len(line) >= _PIECE_BYTES:
                    line = self._join_long_line(line, lines)
                if self.progress and not number % _LINES_PER_REPORT:
                    self.progress(self.path, raw.tell(), size)
                yield line
        except (OSError, EOFError, zlib.error) as error:
            if not self.count:
                raise
            self.problems.append(f"cannot be read past line {self.line} ({error}).")

    def _join_long_line(self, start: bytes, rest: Iterator[bytes]) -> bytes:
        """Join the pieces of a long line.

        A line is read in pieces so that one over the limit is never held in memory twice.
        """
        pieces, size = [start], len(start)
        while not pieces[-1].endswith(b"\n") and (piece := next(rest, b"")):
            if (size := size + len(piece)) > limits.DOCUMENT_BYTES:
                raise self._too_large("line")
            pieces.append(piece)
        return b"".join(pieces)

    def _too_large(self, what: str) -> AgentReplayError:
        return AgentReplayError(
            f"{self.path} holds a single JSON {what} of more than {limits.DOCUMENT_BYTES // limits.MIB} MiB, "
            "the limit. Split it."
        )


class _DecompressingReader(io.RawIOBase):
    """Yields all the data that can be decompressed from a truncated file before raising an error."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _decompressed(raw: io.BufferedReader) -> io.BufferedReader:
    magic = raw.peek(4)[:4]
    if magic.startswith(_GZIP):
        return io.BufferedReader(_DecompressingReader(gzip.GzipFile(fileobj=raw).read1))
    if magic == _ZSTD:
        from pyarrow import CompressedInputStream

        return io.BufferedReader(_DecompressingReader(CompressedInputStream(raw, "zstd").read))
    return raw


def _as_utf8_lines(file: io.BufferedReader, path: str) -> Iterator[bytes]:
    """Return the lines of a file as UTF-8, with a long line in several pieces."""
    head = file.peek(_HEAD_BYTES)
    has_bare_returns = b"\r" in head and b"\n" not in head
    if encoding_of(head) == "utf-16" or has_bare_returns:
        return _recoded_lines(TextLines(file, head, path), head)
    # Other lines are decoded as they are parsed, which is much faster.
    if head.startswith(_BOM):
        file.read(len(_BOM))
    return iter(partial(file.readline, _PIECE_BYTES), b"")


def _recoded_lines(text: TextLines, head: bytes) -> Iterator[bytes]:
    try:
        yield from map(str.encode, iter(partial(text.readline, _PIECE_BYTES), ""))
    except NotText as error:
        if not error.is_cut:
            raise DamagedLog(str(error), head.decode(encoding_of(head), "ignore")) from None


def _lines_up_to_content(lines: Iterator[bytes]) -> Iterator[bytes]:
    """Yield lines up to and including the first that is not blank."""
    for line in islice(lines, limits.CORRUPT_LINES):
        yield line
        if line.strip(_BLANK):
            return


def _is_document(lines: list[bytes]) -> bool:
    """True if the first two lines start a multi-line JSON document.

    The alternative is JSON lines of which the first is corrupt.
    """
    if not lines or not lines[0].lstrip().startswith((b"{", b"[")):
        return False
    if _DOCUMENT_OPENING.fullmatch(lines[0].strip()):
        return True
    return _parse_leniently(lines[0]) is _INVALID and not (
        lines[1:] and isinstance(_parse_leniently(lines[1]), dict)
    )


def _parse_leniently(line: bytes) -> Any:
    """Parse a line that msgspec may refuse, such as one with a lone surrogate or NaN.

    This judges only the line's syntax, so a caller that keeps the value must check that the line decodes.
    """
    try:
        return json.loads(line.strip(_BLANK).decode("utf-8-sig", "surrogateescape"), strict=False)
    except (ValueError, RecursionError):
        return _INVALID


def _flattened(items: list[Any], nested: bool = False) -> Iterator[JsonObject]:
    """Yield the records of a JSON array. An array of messages is one record."""
    if any(isinstance(item, dict) and "role" in item for item in items):
        yield {"messages": items}
        return
    for item in items:
        if isinstance(item, dict):
            yield item
        elif isinstance(item, list) and not nested:
            yield from _flattened(item, nested=True)
