"""Tells a run's `WrittenFiles` of each change that the user's code, or a library on its behalf, makes."""

import os
from itertools import islice
from typing import Any, NamedTuple

from ...installation import MODULE_NAME
from .. import callers
from ..containment import contained
from ..patches import argument, patch
from ..session import Scope, current, within
from . import paths

_LOGGERS = ("logging", "loguru", "structlog", "concurrent_log_handler", MODULE_NAME)
_WRITING = os.O_WRONLY | os.O_RDWR
_FRAMES_TO_TEMPFILE = 8  # from a hook, through any others


class Target(NamedTuple):
    path: str
    by_library: bool


def target_of(scope: Scope, path: Any) -> Target | None:
    """Return what a change applies to, if it counts. A library's does for a data file in the project."""
    if (absolute := paths.recorded_path(scope, path, libraries_too=True)) is None:
        return None
    frame = callers.caller()
    if frame and callers.is_user(frame):
        return Target(absolute, by_library=False)
    return None if callers.module_of(frame).partition(".")[0] in _LOGGERS else Target(absolute, True)


def _tool_of(scope: Scope) -> str | None:
    return scope.tool.name if scope.tool else None


def note_opened(scope: Scope, path: Any, fd: int, *, appends: bool, handle: Any = None) -> None:
    with contained(scope.session, "recording a file"):
        if target := target_of(scope, path):
            with within(None):
                scope.session.state.written_files.opened(
                    target.path,
                    offset=os.fstat(fd).st_size if appends else None,
                    handle=handle,
                    tool=_tool_of(scope),
                )


def note_change(scope: Scope, name: str, given: list[Any]) -> None:
    """Note a `mkdir`, `rename`, `remove` or `rmtree` that has worked."""
    with contained(scope.session, "recording a file"):
        files, root = scope.session.state.written_files, scope.session.root
        if name == "rmdir" or (target := target_of(scope, given[-1])) is None:
            return
        if name == "mkdir":
            _note_if_temporary(scope, target.path)
            return
        with within(None):
            tool, by_library = _tool_of(scope), target.by_library
            if name == "rename":
                source = os.path.abspath(os.fsdecode(given[0]))
                files.moved(source, target.path, root=root, tool=tool, by_library=by_library)
            else:
                files.deleted(target.path, root=root, tool=tool, by_library=by_library)


def _note_if_temporary(scope: Scope, path: str) -> None:
    if "tempfile" in map(callers.module_of, islice(callers.stack(), _FRAMES_TO_TEMPFILE)):
        scope.session.state.written_files.made_temporary(path)


def _open_descriptor(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    fd = wrapped(*args, **kwargs)
    path, flags = argument(args, kwargs, 0, "path"), argument(args, kwargs, 1, "flags")
    scope = current() if flags & _WRITING and kwargs.get("dir_fd") is None else None
    if scope and callers.user_caller():
        # Without these flags, as from `Path.touch`, the file may keep content that the run never wrote.
        if flags & (os.O_TRUNC | os.O_EXCL | os.O_APPEND):
            note_opened(scope, path, fd, appends=bool(flags & os.O_APPEND))
        if flags & os.O_EXCL:
            with contained(scope.session, "recording a file"):
                _note_if_temporary(scope, os.path.abspath(os.fsdecode(path)))
    return fd


def _truncate(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    wrapped(*args, **kwargs)
    if scope := current():
        note_opened(scope, argument(args, kwargs, 0, "path"), -1, appends=False, handle=False)


def install() -> None:
    patch(os, "open", _open_descriptor)
    patch(os, "truncate", _truncate)
