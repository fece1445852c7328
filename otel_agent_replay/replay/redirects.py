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
from ..hooks.patches import Wrapper, argument, latest, on_import, replaced
from ..hooks.session import is_unguarded, within
from .overlay import Overlay

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_UNNAMED = getattr(os, "O_TMPFILE", -1)
_readlink = os.readlink

Redirect = Callable[[Any, list[str], tuple[Any, ...], dict[str, Any]], Any]
"""Takes the original function, the resolved paths, and the other arguments."""


def patch(owner: Any, name: str, wrapper: Wrapper) -> None:
    def unless_lifted(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return wrapped(*args, **kwargs) if is_unguarded() else wrapper(wrapped, instance, args, kwargs)

    patches.patch(owner, name, unless_lifted)


class Redirects:
    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay

    def install(self) -> None:
        overlay = self._overlay
        for name in filter(vars(os).get, ("stat", "access", "chdir", "statvfs", "listxattr", "getxattr")):
            self._patch(
                os,
                name,
                lambda real, paths, args, kwargs: real(overlay.locate(paths[0]), *args, **kwargs),
                reads=True,
            )
        for name in "lstat", "readlink":
            self._patch(
                os, name, lambda real, paths, *_: real(overlay.locate(paths[0])), reads=True, follow=False
            )
        for name in "chmod", "chown", "chflags", "utime", "truncate", "mkfifo", "setxattr", "removexattr":
            if hasattr(os, name):
                self._patch(
                    os,
                    name,
                    lambda real, paths, args, kwargs: real(overlay.writable(paths[0]), *args, **kwargs),
                )
        for name in "remove", "unlink", "rmdir":
            self._patch(os, name, self._remover(folder=name == "rmdir"), follow=False)
        for name in "rename", "replace":
            self._patch(os, name, lambda _, paths, *__: overlay.move(*paths), ("src", "dst"), follow=False)
        self._patch(os, "link", lambda real, paths, *_: real(*map(overlay.writable, paths)), ("src", "dst"))
        self._patch(
            os,
            "mkdir",
            lambda _, paths, args, kwargs: overlay.make_folder(
                paths[0], argument(args, kwargs, 0, "mode", 0o777)
            ),
            follow=False,
        )
        self._patch(shutil, "rmtree", self._remove_tree, follow=False)
        self._patch(os, "open", self._open_descriptor)
        patch(os, "symlink", self._symlink)
        patch(os, "listdir", self._list)
        patch(os, "scandir", self._scan)
        patch(builtins, "open", self._open)
        replaced[id(io.open)] = vars(io)["open"] = builtins.open
        for module in "sqlite3.dbapi2", "sqlite3":
            on_import(module, lambda imported: patch(imported, "connect", self._connect))
        for function in vars(vars(tempfile)["_TemporaryFileCloser"]).values():  # they keep the first `unlink`
            if isinstance(function, FunctionType) and function.__defaults__:
                function.__defaults__ = tuple(map(latest, function.__defaults__))

    def _patch(
        self,
        owner: Any,
        name: str,
        redirect: Redirect,
        parameters: tuple[str, ...] = ("path",),
        *,
        reads: bool = False,
        follow: bool = True,
    ) -> None:
        def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            given = [argument(args, kwargs, at, parameter) for at, parameter in enumerate(parameters)]
            if (reads and not self._overlay.is_in_use()) or not all(map(_is_path, given)):
                return wrapped(*args, **kwargs)
            rest = {key: item for key, item in kwargs.items() if key not in parameters}
            folders = [
                rest.pop("dir_fd" if len(given) == 1 else f"{parameter}_dir_fd", None)
                for parameter in parameters
            ]
            links = follow and rest.get("follow_symlinks", True)
            try:
                paths = [self._resolve(path, fd, links) for path, fd in zip(given, folders, strict=True)]
                return redirect(wrapped, paths, args[len(parameters) :], rest)
            except OSError as error:
                error.filename = os.fspath(given[0])
                raise

        patch(owner, name, wrapper)

    def _resolve(self, path: Any, folder: int | None = None, follow: bool = True) -> str:
        name = os.fsdecode(path)
        if folder is not None:
            name = os.path.join(_path_of(folder), name)
        return self._overlay.resolve(name, follow=follow)

    def _remover(self, *, folder: bool) -> Redirect:
        return lambda _, paths, *__: self._overlay.remove(paths[0], folder=folder)

    def _remove_tree(self, _: Any, paths: list[str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        handled = any(args) or any(kwargs.values())  # `ignore_errors`, or a handler of errors
        with suppress(*((OSError,) if handled else ())):
            self._overlay.remove(paths[0], folder=True, whole=True)

    def _open_descriptor(
        self, real: Any, paths: list[str], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        overlay, flags, [full] = self._overlay, argument(args, kwargs, 0, "flags"), paths
        if not flags & WRITING or flags & _UNNAMED == _UNNAMED:
            return real(overlay.locate(full), *args, **kwargs)
        if flags & os.O_EXCL and overlay.adopt(full):
            return real(full, *args, **kwargs)
        appending = bool(flags & os.O_APPEND and not flags & os.O_RDWR)
        return real(
            overlay.writable(full, keep=not flags & (os.O_TRUNC | os.O_EXCL), appending=appending),
            *args,
            **kwargs,
        )

    def _open(self, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        reads = set(str(argument(args, kwargs, 1, "mode", "r"))).isdisjoint("wax+")
        if len(args) > 7 or kwargs.get("opener") or (reads and not self._overlay.is_in_use()):
            return wrapped(*args, **kwargs)
        return wrapped(*args, **kwargs | {"opener": lambda path, flags: os.open(path, flags, 0o666)})

    def _symlink(self, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        link = self._resolve(argument(args, kwargs, 1, "dst"), kwargs.get("dir_fd"), follow=False)
        return wrapped(argument(args, kwargs, 0, "src"), self._overlay.writable(link))

    def _list(self, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        path = argument(args, kwargs, 0, "path") or "."
        if not (self._overlay.is_in_use() and _is_path(path)):
            return wrapped(*args, **kwargs)
        try:
            names = self._overlay.names(self._resolve(path))
        except OSError as error:
            error.filename = os.fspath(path)
            raise
        return list(map(os.fsencode, names)) if isinstance(os.fspath(path), bytes) else names

    def _scan(self, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        path = argument(args, kwargs, 0, "path") or "."
        if not (self._overlay.is_in_use() and _is_path(path)):
            return wrapped(*args, **kwargs)
        with within(None):
            paths = [os.path.join(os.fsdecode(path), os.fsdecode(name)) for name in os.listdir(path)]
            entries = [
                [os.path.basename(p), os.path.isdir(p), os.path.isfile(p), os.path.islink(p)] for p in paths
            ]
        return Listing(path, entries)

    def _connect(self, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """SQLite opens its files in C, so it is given a copy."""
        file = sqlite.file_of(args, kwargs)
        if file is None or self._overlay.is_real(full := self._resolve(file)):
            return wrapped(*args, **kwargs)
        if not self._overlay.has(full):
            with suppress(OSError):
                self._overlay.writable(f"{full}-wal")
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
    with suppress(OSError):
        return _readlink(f"/proc/self/fd/{fd}")
    import fcntl

    return os.fsdecode(fcntl.fcntl(fd, vars(fcntl)["F_GETPATH"], bytes(1024)).rstrip(b"\0"))
