"""Where a hook gathers bytes that are not yet complete."""

import zlib
from collections.abc import Iterator

_BLOCK_BYTES = 64 * 1024


class ByteBuffer:
    """Gathers bytes for the session. This one keeps them in memory, and a recorder's may write them out."""

    def __init__(self) -> None:
        self.size = 0
        self._data = bytearray()

    def add(self, data: bytes | memoryview) -> None:
        self.size += len(data)
        self._data += data

    def skip(self, data: bytes) -> None:
        """Pass over bytes that come before the first that is added. Redaction needs them as context."""

    def value(self) -> "bytes | ByteBuffer":
        """End the content, and return what stands for it in a request, an outcome or a read."""
        return bytes(self._data)

    def growing(self) -> "bytearray | ByteBuffer":
        """Return what stands for the content in a run's entry, and goes on growing with it."""
        return self._data

    def fingerprint(self) -> tuple[int, int]:
        """Return what tells this content from another."""
        return self.size, zlib.crc32(self._data)

    def discard(self) -> None:
        """Give up the content."""
        self._data = bytearray()


class CompressedBytes:
    """Holds bytes that are needed whole later, such as a model's events, in a fraction of their size."""

    def __init__(self) -> None:
        self.size = 0
        self._blocks: list[bytes] = []
        self._latest: list[bytes] = []
        self._latest_size = 0

    def add(self, data: bytes) -> None:
        if self._latest_size > _BLOCK_BYTES:
            self._blocks.append(zlib.compress(b"".join(self._latest), 1))
            self._latest, self._latest_size = [], 0
        self._latest.append(data)
        self._latest_size += len(data)
        self.size += len(data)

    def __iter__(self) -> Iterator[bytes]:
        yield from map(zlib.decompress, self._blocks)
        yield from self._latest
