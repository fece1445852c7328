"""Reads and writes the messages of Postgres's wire protocol, version 3."""

import struct
from collections.abc import Iterator

from .results import ColumnType, encoded, text

COLUMN_TYPE = struct.Struct("!IhIhih")


def message(kind: bytes, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return kind + (len(body) + 4).to_bytes(4) + body


def string(value: str) -> bytes:
    return encoded(value) + b"\0"


class MessageStream:
    """Cuts the bytes that go one way into messages."""

    def __init__(self, *, from_client: bool) -> None:
        self._buffer = bytearray()
        self._kind_size = 0 if from_client else 1  # a client's first message has no letter

    def feed(self, data: bytes | memoryview) -> Iterator[tuple[bytes, bytes]]:
        """Yield the letter and body of each message that is now whole."""
        buffer = self._buffer
        buffer += data
        while len(buffer) >= (start := self._kind_size + 4):
            end = self._kind_size + int.from_bytes(buffer[self._kind_size : start])
            if len(buffer) < end:
                return
            kind, body = bytes(buffer[: self._kind_size]), bytes(buffer[start:end])
            del buffer[: max(start, end)]
            self._kind_size = 1
            yield kind, body


class Body:
    """Reads the members of one message in turn."""

    __slots__ = ("_data", "_position")

    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0

    def string(self) -> str:
        start, end = self._position, self._data.index(0, self._position)
        self._position = end + 1
        return text(self._data[start:end])

    def integer(self, size: int) -> int:
        self._position += size
        return int.from_bytes(self._data[self._position - size : self._position])

    def integers(self, size: int) -> list[int]:
        return [self.integer(size) for _ in range(self.integer(2))]

    def cells(self) -> list[bytes | None]:
        count, data, position = self.integer(2), self._data, self._position
        found: list[bytes | None] = []
        for _ in range(count):
            size = int.from_bytes(data[position : position + 4], signed=True)
            position += 4
            if size < 0:
                found.append(None)
            else:
                found.append(data[position : position + size])
                position += size
        self._position = position
        return found

    def columns(self) -> tuple[list[str], list[ColumnType]]:
        names, types = [], []
        for _ in range(self.integer(2)):
            names.append(self.string())
            types.append(ColumnType(*COLUMN_TYPE.unpack_from(self._data, self._position)))
            self._position += COLUMN_TYPE.size
        return names, types

    def fields(self) -> dict[str, str]:
        """Read an error or a notice."""
        return {field[0]: field[1:] for field in text(self._data).split("\0") if field}
