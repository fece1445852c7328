"""Decides which uses of the file system are recorded, and under what name."""

import os
from typing import Any

from ...wire.own_errors import raise_if_thrown_in
from .. import callers, installed_agent
from ..session import Scope
from .library_reads import library_key

# Modules that keep an agent's conversations in files, by default outside the project. They count as the user.
_SESSION_STORES = ("strands.session.", "strands.storage.")
_SYSTEM_FOLDERS = ("/dev/", "/proc/", "/sys/")
_CODE_SUFFIXES = (".py", ".pyc", ".pyi", ".pth", ".so")
_EXCLUDED_PATH_PARTS = ("/site-packages/", "/dist-packages/", "/__pycache__/", "/.")


def recorded_path(scope: Scope, path: Any, *, libraries_too: bool = False) -> str | None:
    """Return the absolute path if this use of it is recorded, and otherwise None.

    A use by the user's code is recorded. A library's use is recorded only for a `.env` file or, with
    `libraries_too`, for a data file inside the project.
    """
    frame = callers.caller()
    by_user = frame is not None and (
        callers.is_user(frame) or callers.module_of(frame).startswith(_SESSION_STORES)
    )
    if not isinstance(path, str | bytes | os.PathLike):
        return None
    try:
        name = os.fsdecode(path)
        is_env_file = os.path.basename(name).startswith(".env")
        if not by_user and installed_agent.is_running():
            by_user = installed_agent.uses(scope, os.path.abspath(name))
        absolute = os.path.abspath(name) if by_user or is_env_file or libraries_too else ""
    except (TypeError, OSError) as error:
        raise_if_thrown_in(error)
        return None
    if by_user or is_env_file:
        return None if absolute.startswith(_SYSTEM_FOLDERS) or "\0" in absolute else absolute
    path_in_project = absolute.removeprefix(scope.session.root)
    if (
        path_in_project == absolute
        or not path_in_project.startswith(os.sep)
        or (absolute.endswith(_CODE_SUFFIXES) and not installed_agent.is_data(absolute))
        or "\0" in absolute
    ):
        return None
    return None if any(part in path_in_project for part in _EXCLUDED_PATH_PARTS) else absolute


def checked_path(scope: Scope, path: Any) -> str | None:
    """Return the absolute path if a look at it, or a change to it, is recorded.

    A framework looks before it reads or writes, and must not find in a replay what the recorded run has left.
    """
    if absolute := recorded_path(scope, path):
        return absolute
    absolute, frame = recorded_path(scope, path, libraries_too=True), callers.caller()
    return absolute if absolute and frame and library_key(scope.session, frame) else None


def key(scope: Scope, absolute: str) -> str:
    """Return the name that a path is recorded under, which is relative if it lies inside the project."""
    return callers.relative(absolute, scope.session.root)


def os_error(errno: int, *paths: Any) -> OSError:
    """Return the error that the operating system would raise with this `errno` for these paths."""
    names = [os.fspath(path) for path in paths]
    return OSError(errno, os.strerror(errno), names[0], None, *names[1:])
