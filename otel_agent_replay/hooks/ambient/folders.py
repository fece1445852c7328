"""Hooks for what exists on the disk: `stat` and listings, and making, moving and deleting."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator
from typing import Any, Self

from ...model.effect import ReadKind
from ...wire.own_errors import suppress_own
from ..patches import Wrapper, argument, patch
from ..session import MISSING, Scope, current, within
from . import file_writes, paths
from .files import UNKNOWN_WRITER


class DirectoryEntry:
    """A substitute for `os.DirEntry`, which Python code cannot create."""

    def __init__(self, folder: Any, name: str, is_dir: bool, is_file: bool, is_symlink: bool) -> None:
        self.name = os.fsencode(name) if isinstance(folder, bytes) else name
        self.path = os.path.join(folder, self.name)
        self._is_dir, self._is_file, self._is_symlink = is_dir, is_file, is_symlink

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is_dir and (follow_symlinks or not self._is_symlink)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is_file and (follow_symlinks or not self._is_symlink)

    def is_symlink(self) -> bool:
        return self._is_symlink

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
    """A substitute for the iterator that `os.scandir` returns. `describe` gives the form of its entries."""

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
    """Return an entry's name, and whether it is a folder, a file and a symbolic link."""
    with suppress_own(OSError):
        return [os.fsdecode(entry.name), entry.is_dir(), entry.is_file(), entry.is_symlink()]
    return [os.fsdecode(entry.name), False, False, False]


def _lookup_wrapper(
    kind: ReadKind, to_json: Callable[[Any, Any], Any], from_json: Callable[[Any, Any], Any]
) -> Wrapper:
    """Return a wrapper for a function that asks about one path.

    `to_json` and `from_json` convert its result to and from the recorded form. Both are given the path first.
    """

    def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        scope, path = current(), argument(args, kwargs, 0, "path", ".")
        absolute = scope and kwargs.get("dir_fd") is None and paths.checked_path(scope, path)
        if not (scope and absolute):
            return wrapped(*args, **kwargs)
        read_kind = ReadKind.LSTAT if kwargs.get("follow_symlinks") is False else kind
        key = paths.key(scope, absolute)
        recorded = scope.session.recorded_read(scope, read_kind, key)
        try:
            with within(None):
                if recorded is MISSING:
                    result = wrapped(*args, **kwargs)
                    recorded = {"value": to_json(path, result)}
                elif "errno" in recorded:
                    raise paths.os_error(recorded["errno"], path)
                else:
                    result = from_json(path, recorded["value"])
        except OSError as error:
            scope.session.record_read(scope, read_kind, key, {"errno": error.errno})
            raise
        if not scope.session.is_live and kind == ReadKind.STAT and stat.S_ISDIR(result.st_mode):
            _provide_folder(scope, path)
        scope.session.record_read(scope, read_kind, key, recorded)
        return result

    return wrapper


def _provide_folder(scope: Scope, path: Any) -> None:
    """Make, in the overlay, a folder that a library is told exists, since its writes go there unrecorded."""
    if paths.recorded_path(scope, path) is None:
        with within(None), suppress_own(OSError):
            if not os.path.lexists(path):
                os.makedirs(path)


def _scan_to_json(path: Any, _: Any) -> list[list[Any]]:
    """List a folder for the recording.

    It is scanned again, so that the agent's own iterator is not used up.
    """
    with suppress_own(OSError), os.scandir(path) as entries:
        return list(map(describe, entries))
    return []


def _change_wrapper(name: str, parameters: tuple[str, ...]) -> Wrapper:
    """Return a wrapper for a function that changes the paths named by `parameters`.

    It is recorded as `name`.
    """

    def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        scope = current()
        path_arguments = [argument(args, kwargs, at, parameter) for at, parameter in enumerate(parameters)]
        uses_dir_fd = any(keyword.endswith("dir_fd") and fd is not None for keyword, fd in kwargs.items())
        found = [scope and not uses_dir_fd and paths.checked_path(scope, path) for path in path_arguments]
        if scope is None or not all(found):
            result = wrapped(*args, **kwargs)
            if scope and not uses_dir_fd:
                file_writes.note_change(scope, name, path_arguments)
            return result
        targets = [str(absolute) for absolute in found]
        key = " ".join([name, *(paths.key(scope, absolute) for absolute in targets)])
        recorded = scope.session.recorded_read(scope, ReadKind.CHANGE, key)
        by_user = all(paths.recorded_path(scope, path) for path in path_arguments)
        try:
            with within(None):
                if recorded is MISSING:
                    if by_user:  # a library's unrecorded change only reaches the overlay
                        _refuse_if_destructive(scope, name, targets[0])
                    wrapped(*args, **kwargs)
                elif "errno" in recorded:
                    raise paths.os_error(recorded["errno"], *path_arguments)
                else:
                    with suppress_own(OSError):  # the recorded run has already done it for real
                        wrapped(*args, **kwargs)
        except OSError as error:
            if error.errno:
                scope.session.record_read(scope, ReadKind.CHANGE, key, {"errno": error.errno})
            raise
        scope.session.record_read(scope, ReadKind.CHANGE, key, {})
        file_writes.note_change(scope, name, path_arguments)
        if len(targets) == 2:  # a rename, which takes the file's last writer along
            file_writers = scope.session.state.file_writers
            file_writers[targets[1]] = file_writers.pop(targets[0], UNKNOWN_WRITER)
        return None

    return wrapper


def _refuse_if_destructive(scope: Scope, name: str, absolute: str) -> None:
    """Stop a replay at an unrecorded move or deletion of something that it did not make itself."""
    session = scope.session
    if (
        not (session.is_live or session.captures_changes)
        and name != "mkdir"
        and os.path.lexists(absolute)
        and not session.has_written(absolute)
    ):
        verb = "move" if name == "rename" else "delete"
        session.refuse(f"{verb} {paths.key(scope, absolute)}")


def install() -> None:
    patch(os, "stat", _lookup_wrapper(ReadKind.STAT, _stat_to_json, _stat_from_json))
    patch(os, "lstat", _lookup_wrapper(ReadKind.LSTAT, _stat_to_json, _stat_from_json))
    patch(os, "listdir", _lookup_wrapper(ReadKind.LISTDIR, _names_to_json, _names_from_json))
    patch(os, "scandir", _lookup_wrapper(ReadKind.SCANDIR, _scan_to_json, Listing))
    for name, recorded_as in (
        ("mkdir", "mkdir"),
        ("remove", "remove"),
        ("unlink", "remove"),
        ("rmdir", "rmdir"),
    ):
        patch(os, name, _change_wrapper(recorded_as, ("path",)))
    for name in "rename", "replace":
        patch(os, name, _change_wrapper("rename", ("src", "dst")))
    patch(shutil, "rmtree", _change_wrapper("rmtree", ("path",)))


def _stat_to_json(_: Any, status: os.stat_result) -> Any:
    # The arguments that pickle would rebuild it from. Unlike the tuple, they include the nanosecond times.
    return status.__reduce__()[1]


def _stat_from_json(_: Any, arguments: Any) -> os.stat_result:
    return os.stat_result(*arguments)


def _names_to_json(_: Any, names: list[Any]) -> list[str]:
    return list(map(os.fsdecode, names))


def _names_from_json(path: Any, names: list[str]) -> list[Any]:
    return list(map(os.fsencode, names)) if isinstance(os.fspath(path), bytes) else list(names)
