"""Reads and writes the messages of Postgres's wire protocol, version 3."""

import math
import struct

from ....config import limits
from .results import encoded, text

COLUMN_TYPE = struct.Struct("!IhIhih")
OVERSIZED = b"!"
"""Takes the place of a row that is too large to keep. Its body is the row's size."""
_LENGTH = struct.Struct("!i").unpack_from


def message(kind: bytes, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return kind + (len(body) + 4).to_bytes(4) + body


def string(value: str) -> bytes:
    return encoded(value) + b"\0"


class MessageStream:
    """Cuts the bytes that go one way into messages."""

    def __init__(self, *, from_client: bool) -> None:
        self._pieces: list[bytes] = []
        self._limit = math.inf if from_client else limits.QUERY_ANSWER_BYTES
        self._unwanted = 0  # bytes that are still to come of a message past that limit
        self._missing = 0  # bytes, before the next message can be whole
        self._kind_size = 0 if from_client else 1  # a client's first message has no letter

    def feed(self, data: bytes | memoryview) -> list[tuple[bytes, bytes]]:
        """Return the letter and body of each message that is now whole."""
        skipped = min(self._unwanted, len(data))
        self._unwanted -= skipped
        self._pieces.append(bytes(data)[skipped:])
        self._missing -= len(self._pieces[-1])
        if self._missing > 0 or self._unwanted:
            return []
        buffer, position, kind_size = b"".join(self._pieces), 0, self._kind_size
        messages = []
        while (end := (start := position + kind_size + 4)) <= len(buffer):
            end += max(_LENGTH(buffer, start - 4)[0] - 4, 0)
            if end > len(buffer):
                if end - start > self._limit and buffer[position] in b"Dd":
                    messages.append((OVERSIZED, (end - start).to_bytes(4)))
                    self._unwanted = end - len(buffer)
                    position = end = len(buffer)
                break
            messages.append((buffer[position : start - 4], buffer[start:end]))
            position, kind_size = end, 1
        self._pieces, self._missing, self._kind_size = [buffer[position:]], end - len(buffer), kind_size
        return messages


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
        count, start = self.integer(2), self._position
        self._position += count * size
        return list(struct.unpack_from(f"!{count}{'H' if size == 2 else 'I'}", self._data, start))

    def cells(self) -> list[bytes | None]:
        count, data, position = self.integer(2), self._data, self._position
        found: list[bytes | None] = []
        for _ in range(count):
            [size] = _LENGTH(data, position)
            position += 4
            if size < 0:
                found.append(None)
            else:
                found.append(data[position : position + size])
                position += size
        self._position = position
        return found

    def columns(self) -> tuple[tuple[bytes, ...], tuple[tuple[int, ...], ...]]:
        """Read the arguments for `results.described`."""
        names, types = [], []
        for _ in range(self.integer(2)):
            names.append(encoded(self.string()))
            types.append(COLUMN_TYPE.unpack_from(self._data, self._position))
            self._position += COLUMN_TYPE.size
        return tuple(names), tuple(types)

    def fields(self) -> dict[str, str]:
        """Read an error or a notice."""
        return {field[0]: field[1:] for field in text(self._data).split("\0") if field}
