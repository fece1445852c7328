"""Objects as files that Arrow can read, in few requests: either whole, or in large ranges."""

import io
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ...config.limits import MIB
from ..errors import Unavailable

_AT_ONCE = 8
_END_BYTES = MIB // 4  # the footer, and all of a small file
_AHEAD_BYTES = MIB  # a row group's columns are asked for one by one


class Prefetcher:
    """Fetches objects that never change before they are asked for, since each request takes a while."""

    def __init__(self, fetch: Callable[[str], bytes | None]) -> None:
        self._fetch = fetch
        self._begun: dict[str, Future[bytes | None]] = {}
        self._threads = ThreadPoolExecutor(_AT_ONCE, "fetching")

    def expect(self, paths: list[str]) -> None:
        for path in paths:
            if path not in self._begun:
                self._begun[path] = self._threads.submit(self._fetch, path)
        for path in list(self._begun)[: -2 * _AT_ONCE]:  # a query ended before it came to these
            self._begun.pop(path).cancel()

    def content(self, path: str) -> bytes | None:
        begun = self._begun.pop(path, None)
        return begun.result() if begun else self._fetch(path)


class RecentObjects:
    """A segment's files never change, and a merge or a query comes back to one many times."""

    def __init__(self, fetch: Callable[[str], bytes | None], most_bytes: int = 64 * MIB) -> None:
        self._fetch, self._most_bytes = fetch, most_bytes
        self._kept: dict[str, bytes] = {}

    def __contains__(self, path: str) -> bool:
        return path in self._kept

    def file(self, path: str) -> Any:
        import pyarrow as pa

        content = self._kept.pop(path, None) or self._fetch(path)
        if content is None:
            raise FileNotFoundError(2, "The bucket has no such object", path)
        while self._kept and len(content) + sum(map(len, self._kept.values())) > self._most_bytes:
            del self._kept[next(iter(self._kept))]
        self._kept[path] = content
        return pa.BufferReader(content)

    def forget(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._kept.pop(path, None)


class RangedFile(io.RawIOBase):
    """`fetch` takes an HTTP range, and gives where its answer starts, and the bytes."""

    def __init__(self, fetch: Callable[[str], tuple[int, bytes]]) -> None:
        self._fetch, self._at = fetch, 0
        self._end = self._window = fetch(f"-{_END_BYTES}")
        self._size = self._end[0] + len(self._end[1])
        self.outage: Unavailable | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._at, io.SEEK_END: self._size}[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        start, end = self._at, self._size if size < 0 else min(self._at + size, self._size)
        if start >= end:
            return b""
        offset, content = self._end if start >= self._end[0] else self._window
        if start < offset or end > offset + len(content):
            try:
                self._window = self._fetch(f"{start}-{min(max(end, start + _AHEAD_BYTES), self._size) - 1}")
            except Unavailable as error:
                self.outage = error
                raise
            offset, content = self._window
        self._at = end
        return content[start - offset : end - offset]
