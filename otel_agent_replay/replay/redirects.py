"""Sends Python's file functions through the overlay, whoever calls them."""

import builtins
import io
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any
from urllib.parse import quote, urlsplit

from ..hooks import patches
from ..hooks.ambient.folders import Listing
from ..hooks.databases import sqlite
from ..hooks.patches import Wrapper, argument, on_import, outermost_hook, replaced
from ..hooks.session import is_unguarded, within
from .overlay import Overlay

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_O_TMPFILE = getattr(os, "O_TMPFILE", -1)  # opens a file with no name, so any folder will do
_readlink = os.readlink

Redirect = Callable[[Any, list[str], tuple[Any, ...], dict[str, Any]], Any]
"""Stands in for a file function. It takes the original, the resolved paths and other arguments."""


def _patch_unless_unguarded(owner: Any, name: str, wrapper: Wrapper) -> None:
    """Patch a function, except for calls from a tool that is allowed to run for real."""

    def guarded(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return wrapped(*args, **kwargs) if is_unguarded() else wrapper(wrapped, instance, args, kwargs)

    patches.patch(owner, name, guarded)


class FileRedirects:
    """Patches `open`, `os`, `shutil` and `sqlite3` to swap each path for its place in the overlay."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay

    def install(self) -> None:
        overlay = self._overlay
        for name in filter(vars(os).get, ("stat", "access", "chdir", "statvfs", "listxattr", "getxattr")):
            self._redirect(
                os,
                name,
                lambda original, paths, args, kwargs: original(overlay.locate(paths[0]), *args, **kwargs),
                only_reads=True,
            )
        for name in "lstat", "readlink":
            self._redirect(
                os,
                name,
                lambda original, paths, *_: original(overlay.locate(paths[0])),
                only_reads=True,
                follow=False,
            )
        for name in "chmod", "chown", "chflags", "utime", "truncate", "mkfifo", "setxattr", "removexattr":
            if hasattr(os, name):
                self._redirect(
                    os,
                    name,
                    lambda original, paths, args, kwargs: original(
                        overlay.writable(paths[0]), *args, **kwargs
                    ),
                )
        for name in "remove", "unlink", "rmdir":
            self._redirect(os, name, self._remover(folder=name == "rmdir"), follow=False)
        for name in "rename", "replace":
            self._redirect(os, name, lambda _, paths, *__: overlay.move(*paths), ("src", "dst"), follow=False)
        self._redirect(
            os, "link", lambda original, paths, *_: original(*map(overlay.writable, paths)), ("src", "dst")
        )
        self._redirect(
            os,
            "mkdir",
            lambda _, paths, args, kwargs: overlay.make_folder(
                paths[0], argument(args, kwargs, 0, "mode", 0o777)
            ),
            follow=False,
        )
        self._redirect(shutil, "rmtree", self._remove_tree, follow=False)
        self._redirect(os, "open", self._open_descriptor)
        _patch_unless_unguarded(os, "getcwd", lambda original, *_: overlay.unshadowed(original()))
        _patch_unless_unguarded(os, "symlink", self._symlink)
        _patch_unless_unguarded(os, "listdir", self._listdir)
        _patch_unless_unguarded(os, "scandir", self._scandir)
        _patch_unless_unguarded(builtins, "open", self._open)
        replaced[id(io.open)] = vars(io)["open"] = builtins.open  # the same function, which pathlib uses
        for module in "sqlite3.dbapi2", "sqlite3":
            on_import(
                module, lambda imported: _patch_unless_unguarded(imported, "connect", self._connect_sqlite)
            )
        # These methods took the original `os.unlink` as a default argument when `tempfile` was imported.
        for function in vars(vars(tempfile)["_TemporaryFileCloser"]).values():
            if isinstance(function, FunctionType) and function.__defaults__:
                function.__defaults__ = tuple(map(outermost_hook, function.__defaults__))

    def _redirect(
        self,
        owner: Any,
        name: str,
        redirect: Redirect,
        parameters: tuple[str, ...] = ("path",),
        *,
        only_reads: bool = False,
        follow: bool = True,
    ) -> None:
        """Patch a function whose first `parameters` are paths. With `follow`, it follows a final link.

        An error names the path that the caller gave, and not the one in the overlay.
        """

        def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            given_paths = [
                argument(args, kwargs, index, parameter) for index, parameter in enumerate(parameters)
            ]
            if (only_reads and not self._overlay.is_in_use()) or not all(map(_is_path, given_paths)):
                return wrapped(*args, **kwargs)
            other_kwargs = {key: item for key, item in kwargs.items() if key not in parameters}
            dir_fds = [
                other_kwargs.pop("dir_fd" if len(given_paths) == 1 else f"{parameter}_dir_fd", None)
                for parameter in parameters
            ]
            follow_links = follow and other_kwargs.get("follow_symlinks", True)
            try:
                paths = [
                    self._resolve(path, dir_fd=fd, follow=follow_links)
                    for path, fd in zip(given_paths, dir_fds, strict=True)
                ]
                return redirect(wrapped, paths, args[len(parameters) :], other_kwargs)
            except OSError as error:
                error.filename = os.fspath(given_paths[0])
                raise

        _patch_unless_unguarded(owner, name, wrapper)

    def _resolve(self, path: Any, *, dir_fd: int | None = None, follow: bool = True) -> str:
        name = os.fsdecode(path)
        if dir_fd is not None:
            name = os.path.join(_path_of(dir_fd), name)
        return self._overlay.resolve(name, follow=follow)

    def _remover(self, *, folder: bool) -> Redirect:
        return lambda _, paths, *__: self._overlay.remove(paths[0], folder=folder)

    def _remove_tree(self, _: Any, paths: list[str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        ignores_errors = any(args) or any(kwargs.values())  # `ignore_errors`, or a handler of errors
        with suppress(*((OSError,) if ignores_errors else ())):
            self._overlay.remove(paths[0], folder=True, whole=True)

    def _open_descriptor(
        self, original: Any, paths: list[str], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        overlay, full = self._overlay, paths[0]
        flags = argument(args, kwargs, 0, "flags")
        if flags & _O_TMPFILE == _O_TMPFILE and os.path.isdir(full):
            return original(overlay.scratch, *args, **kwargs)
        if not flags & WRITE_FLAGS:
            return original(overlay.locate(full), *args, **kwargs)
        if flags & os.O_EXCL and overlay.adopt(full):
            return original(full, *args, **kwargs)
        appending = bool(flags & os.O_APPEND and not flags & os.O_RDWR)
        return original(
            overlay.writable(full, keep=not flags & (os.O_TRUNC | os.O_EXCL), appending=appending),
            *args,
            **kwargs,
        )

    def _open(self, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Make the built-in `open`, which is written in C, go through the redirected `os.open`."""
        only_reads = set(str(argument(args, kwargs, 1, "mode", "r"))).isdisjoint("wax+")
        has_opener = len(args) > 7 or kwargs.get("opener")  # an opener calls `os.open`, which is redirected
        if has_opener or (only_reads and not self._overlay.is_in_use()):
            return wrapped(*args, **kwargs)
        return wrapped(*args, **kwargs | {"opener": lambda path, flags: os.open(path, flags, 0o666)})

    def _symlink(self, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        link = self._resolve(argument(args, kwargs, 1, "dst"), dir_fd=kwargs.get("dir_fd"), follow=False)
        return wrapped(argument(args, kwargs, 0, "src"), self._overlay.writable(link))

    def _listdir(self, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        path = argument(args, kwargs, 0, "path") or "."
        if not (self._overlay.is_in_use() and _is_path(path)):
            return wrapped(*args, **kwargs)
        try:
            names = self._overlay.names(self._resolve(path))
        except OSError as error:
            error.filename = os.fspath(path)
            raise
        return list(map(os.fsencode, names)) if isinstance(os.fspath(path), bytes) else names

    def _scandir(self, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        path = argument(args, kwargs, 0, "path") or "."
        if not (self._overlay.is_in_use() and _is_path(path)):
            return wrapped(*args, **kwargs)
        with within(None):
            paths = [os.path.join(os.fsdecode(path), os.fsdecode(name)) for name in os.listdir(path)]
            entries = [
                [os.path.basename(each), os.path.isdir(each), os.path.isfile(each), os.path.islink(each)]
                for each in paths
            ]
        return Listing(path, entries)

    def _connect_sqlite(self, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Give SQLite a copy of the database, since it opens its files in C."""
        file = sqlite.database_path(args, kwargs)
        if file is None or self._overlay.is_real(full := self._resolve(file)):
            return wrapped(*args, **kwargs)
        if not self._overlay.has(full):
            with suppress(OSError):
                self._overlay.writable(f"{full}-wal")  # it may hold committed changes
        try:
            copy = self._overlay.writable(full)
        except OSError:  # its folder is missing, which SQLite reports in its own way
            copy = os.path.join(os.devnull, "missing")
        name = os.fsdecode(argument(args, kwargs, 0, "database"))
        if name.startswith("file:") and argument(args, kwargs, 7, "uri"):
            copy = f"file:{quote(copy)}?{urlsplit(name).query}"
        return wrapped(copy, *args[1:], **{key: item for key, item in kwargs.items() if key != "database"})


def _is_path(value: Any) -> bool:
    return isinstance(value, str | bytes | os.PathLike) and bool(os.fspath(value))


def _path_of(fd: int) -> str:
    """Return the path of an open file descriptor."""
    with suppress(OSError):
        return _readlink(f"/proc/self/fd/{fd}")
    import fcntl  # macOS has no /proc

    return os.fsdecode(fcntl.fcntl(fd, vars(fcntl)["F_GETPATH"], bytes(1024)).rstrip(b"\0"))
