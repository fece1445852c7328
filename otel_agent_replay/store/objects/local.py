"""What a store asks of the place where its segments and inbox lie, and how a folder does that."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, BinaryIO, NamedTuple

from ...wire import files


class ListedObject(NamedTuple):
    path: str
    size: int
    changed_ns: int


class Objects:
    """These are a folder's files, and `cluster.bucket.Bucket` has the same methods.

    Only what is known not to exist gives None, False or `FileNotFoundError`. `urgent` says that an
    OTLP client is waiting.
    """

    def content(self, path: str) -> bytes | None:
        return files.content(path)

    def expect(self, paths: Iterable[str]) -> None:
        """These are about to be read, which a bucket can begin on."""

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def listing(self, folder: str, *, urgent: bool = False) -> list[ListedObject]:
        found = []
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if entry.is_file():
                        found.append(ListedObject(entry.path, entry.stat().st_size, entry.stat().st_mtime_ns))
        return found

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(folder)
        except (FileNotFoundError, NotADirectoryError):
            return []

    @contextmanager
    def reading(self, path: str, *, little: bool = False) -> Iterator[Any]:
        """A Parquet file, as Arrow takes one. `little` says that most of it will not be read."""
        with open(path, "rb") as file:
            yield file

    def replacing(self, path: str, *, urgent: bool = False) -> AbstractContextManager[BinaryIO]:
        """It appears whole and durable, or not at all."""
        return files.replacing(path)

    def move(self, path: str, target: str) -> None:
        os.replace(path, target)

    def remove(self, paths: Iterable[str]) -> None:
        for path in paths:
            files.remove(path)

    def keeps_versions(self, path: str) -> bool:
        """Whether what is removed stays behind."""
        return False
