"""The interface to the storage of a store's segments and inbox, and its implementation for a local folder."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, BinaryIO, NamedTuple

from ...wire import files


class ListedObject(NamedTuple):
    """A file in a listing."""

    path: str
    size: int
    changed_ns: int


class Objects:
    """A store's files in a local folder. `bucket.Bucket` overrides every method for S3.

    None, False and `FileNotFoundError` always mean that a file is known not to exist, never that the
    storage could not be reached. `urgent` means that an OTLP client is waiting, so timeouts are shorter.
    """

    def content(self, path: str) -> bytes | None:
        return files.read_if_exists(path)

    def expect(self, paths: Iterable[str]) -> None:
        """Hint that these files are about to be read, so that a bucket can start fetching them."""

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def listing(self, folder: str, *, urgent: bool = False) -> list[ListedObject]:
        listed = []
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if entry.is_file():
                        listed.append(
                            ListedObject(entry.path, entry.stat().st_size, entry.stat().st_mtime_ns)
                        )
        return listed

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(folder)
        except (FileNotFoundError, NotADirectoryError):
            return []

    @contextmanager
    def reading(self, path: str, *, sparse: bool = False) -> Iterator[Any]:
        """Open a Parquet file for Arrow. `sparse` means that most of it will not be read."""
        with open(path, "rb") as file:
            yield file

    def replacing(self, path: str, *, urgent: bool = False) -> AbstractContextManager[BinaryIO]:
        """Open a file for writing. It appears complete and durable when the block ends, or not at all."""
        return files.replacing(path)

    def move(self, path: str, target: str) -> None:
        os.replace(path, target)

    def remove(self, paths: Iterable[str]) -> None:
        for path in paths:
            files.remove(path)

    def keeps_versions(self, path: str) -> bool:
        """True if the storage keeps old versions of deleted files."""
        return False
