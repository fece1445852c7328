"""What exists on the disk, and changes to that: `stat`, listings, and making, moving and deleting."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Self

from ..patches import Wrapper, argument, patch
from ..session import MISSING, Scope, current, within
from . import paths
from .files import MIXED


class DirectoryEntry:
    """Stands in for `os.DirEntry`, which Python code cannot make."""

    def __init__(self, folder: Any, name: str, is_dir: bool, is_file: bool, is_symlink: bool) -> None:
        self.name = os.fsencode(name) if isinstance(folder, bytes) else name
        self.path = os.path.join(folder, self.name)
        self._kinds = is_dir, is_file, is_symlink

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._kinds[0] and (follow_symlinks or not self._kinds[2])

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._kinds[1] and (follow_symlinks or not self._kinds[2])

    def is_symlink(self) -> bool:
        return self._kinds[2]

    def is_junction(self) -> bool:
        return False

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"


class Listing:
    """Stands in for what `os.scandir` gives."""

    def __init__(self, folder: Any, entries: list[list[Any]]) -> None:
        self._entries: Iterator[DirectoryEntry] = (
            DirectoryEntry(os.fspath(folder), *entry) for entry in entries
        )

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DirectoryEntry:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None: ...

    def close(self) -> None: ...


def describe(entry: Any) -> list[Any]:
    with suppress(OSError):
        return [os.fsdecode(entry.name), entry.is_dir(), entry.is_file(), entry.is_symlink()]
    return [os.fsdecode(entry.name), False, False, False]


def _lookup(kind: str, to_json: Callable[[Any, Any], Any], from_json: Callable[[Any, Any], Any]) -> Wrapper:
    def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        scope, path = current(), argument(args, kwargs, 0, "path", ".")
        full = scope and kwargs.get("dir_fd") is None and paths.watched(scope, path)
        if not (scope and full):
            return wrapped(*args, **kwargs)
        name = "lstat" if kwargs.get("follow_symlinks") is False else kind
        recorded = scope.session.recall(scope, name, paths.key(scope, full))
        try:
            with within(None):
                if recorded is MISSING:
                    result = wrapped(*args, **kwargs)
                    recorded = {"value": to_json(path, result)}
                elif "errno" in recorded:
                    raise paths.failure(recorded["errno"], path)
                else:
                    result = from_json(path, recorded["value"])
        except OSError as error:
            scope.session.remember(scope, name, paths.key(scope, full), {"errno": error.errno})
            raise
        scope.session.remember(scope, name, paths.key(scope, full), recorded)
        return result

    return wrapper


def _scan_again(path: Any, _: Any) -> list[list[Any]]:
    with suppress(OSError), os.scandir(path) as entries:
        return list(map(describe, entries))
    return []


def _change(name: str, parameters: tuple[str, ...]) -> Wrapper:
    def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        scope = current()
        given = [argument(args, kwargs, at, parameter) for at, parameter in enumerate(parameters)]
        relative = any(keyword.endswith("dir_fd") and fd is not None for keyword, fd in kwargs.items())
        found = [scope and not relative and paths.watched(scope, path) for path in given]
        if scope is None or not all(found):
            return wrapped(*args, **kwargs)
        targets = [str(full) for full in found]
        key = " ".join([name, *(paths.key(scope, full) for full in targets)])
        recorded = scope.session.recall(scope, "change", key)
        try:
            with within(None):
                if recorded is MISSING:
                    _refuse_if_destructive(scope, name, targets[0])
                    wrapped(*args, **kwargs)
                elif "errno" in recorded:
                    raise paths.failure(recorded["errno"], *given)
                else:
                    with suppress(OSError):  # the recorded run has already done it for real
                        wrapped(*args, **kwargs)
        except OSError as error:
            if error.errno:
                scope.session.remember(scope, "change", key, {"errno": error.errno})
            raise
        scope.session.remember(scope, "change", key, {})
        if len(targets) == 2:
            writers = scope.session.state.writers
            writers[targets[1]] = writers.pop(targets[0], MIXED)
        return None

    return wrapper


def _refuse_if_destructive(scope: Scope, name: str, full: str) -> None:
    session = scope.session
    if not session.live and name != "mkdir" and os.path.lexists(full) and not session.has_written(full):
        session.refuse(f"{'move' if name == 'rename' else 'delete'} {paths.key(scope, full)}")


def install() -> None:
    for name in "stat", "lstat":
        patch(os, name, _lookup(name, lambda _, s: s.__reduce__()[1], lambda _, data: os.stat_result(*data)))
    patch(os, "listdir", _lookup("listdir", lambda _, names: list(map(os.fsdecode, names)), _listed))
    patch(os, "scandir", _lookup("scandir", _scan_again, Listing))
    for name, recorded_as in (
        ("mkdir", "mkdir"),
        ("remove", "remove"),
        ("unlink", "remove"),
        ("rmdir", "rmdir"),
    ):
        patch(os, name, _change(recorded_as, ("path",)))
    for name in "rename", "replace":
        patch(os, name, _change("rename", ("src", "dst")))
    patch(shutil, "rmtree", _change("rmtree", ("path",)))


def _listed(path: Any, names: list[str]) -> list[Any]:
    return list(map(os.fsencode, names)) if isinstance(os.fspath(path), bytes) else list(names)
