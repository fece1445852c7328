"""Presents objects as files that Arrow can read, with few requests for whole objects or large ranges."""

import io
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ...config.limits import MIB
from ..errors import Unavailable

_THREADS = 8
_END_BYTES = MIB // 4  # the first request gets the Parquet footer, and all of a small file
_AHEAD_BYTES = MIB  # Arrow reads a row group's columns one by one


class Prefetcher:
    """Fetches immutable objects in the background before they are needed, to hide each request's latency."""

    def __init__(self, fetch: Callable[[str], bytes | None]) -> None:
        self._fetch = fetch
        self._downloads: dict[str, Future[bytes | None]] = {}
        self._threads = ThreadPoolExecutor(_THREADS, "fetching")

    def expect(self, paths: list[str]) -> None:
        """Start fetching these objects."""
        for path in paths:
            if path not in self._downloads:
                self._downloads[path] = self._threads.submit(self._fetch, path)
        # The oldest were for a query that ended before it read them.
        for path in list(self._downloads)[: -2 * _THREADS]:
            self._downloads.pop(path).cancel()

    def content(self, path: str) -> bytes | None:
        download = self._downloads.pop(path, None)
        return download.result() if download else self._fetch(path)


class RecentObjects:
    """A least-recently-used cache of segment files, which a merge or query reads many times.

    They never change.
    """

    def __init__(self, fetch: Callable[[str], bytes | None], max_bytes: int = 64 * MIB) -> None:
        self._fetch, self._max_bytes = fetch, max_bytes
        self._cache: dict[str, bytes] = {}

    def __contains__(self, path: str) -> bool:
        return path in self._cache

    def file(self, path: str) -> Any:
        """Return an object as an in-memory Arrow file."""
        import pyarrow as pa

        content = self._cache.pop(path, None) or self._fetch(path)
        if content is None:
            raise FileNotFoundError(2, "The bucket has no such object", path)
        while self._cache and len(content) + sum(map(len, self._cache.values())) > self._max_bytes:
            del self._cache[next(iter(self._cache))]
        self._cache[path] = content
        return pa.BufferReader(content)

    def forget(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._cache.pop(path, None)


class RangedFile(io.RawIOBase):
    """A seekable file that fetches only the ranges that are read.

    `fetch` takes an HTTP byte range, and returns the offset at which the reply starts, and its bytes. The
    file's tail and the last range stay in memory.
    """

    def __init__(self, fetch: Callable[[str], tuple[int, bytes]]) -> None:
        self._fetch, self._position = fetch, 0
        self._tail = self._window = fetch(f"-{_END_BYTES}")
        self._size = self._tail[0] + len(self._tail[1])
        self.outage: Unavailable | None = None  # kept here, since Arrow may wrap it in its own error

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = (
            offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        )
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, end = self._position, self._size if size < 0 else min(self._position + size, self._size)
        if start >= end:
            return b""
        offset, content = self._tail if start >= self._tail[0] else self._window
        if start < offset or end > offset + len(content):
            try:
                self._window = self._fetch(f"{start}-{min(max(end, start + _AHEAD_BYTES), self._size) - 1}")
            except Unavailable as error:
                self.outage = error
                raise
            offset, content = self._window
        self._position = end
        return content[start - offset : end - offset]
