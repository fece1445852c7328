"""Decides which uses of the file system are recorded, and under what name."""

import os
from typing import Any

from .. import callers
from ..session import Scope

_SYSTEM_FOLDERS = ("/dev/", "/proc/", "/sys/")
_CODE_SUFFIXES = (".py", ".pyc", ".pyi", ".pth", ".so")
_EXCLUDED_PATH_PARTS = ("/site-packages/", "/dist-packages/", "/__pycache__/", "/.")


def recorded_path(scope: Scope, path: Any, *, libraries_too: bool = False) -> str | None:
    """Return the absolute path if this use of it is recorded, and otherwise None.

    A use by the user's code is recorded. A library's use is recorded only for a `.env` file or, with
    `libraries_too`, for a data file inside the project.
    """
    by_user = callers.user_caller() is not None
    if not isinstance(path, str | bytes | os.PathLike):
        return None
    try:
        name = os.fsdecode(path)
        is_env_file = os.path.basename(name).startswith(".env")
        absolute = os.path.abspath(name) if by_user or is_env_file or libraries_too else ""
    except (TypeError, OSError):
        return None
    if by_user or is_env_file:
        return None if absolute.startswith(_SYSTEM_FOLDERS) or "\0" in absolute else absolute
    path_in_project = absolute.removeprefix(scope.session.root)
    if (
        path_in_project == absolute
        or not path_in_project.startswith(os.sep)
        or absolute.endswith(_CODE_SUFFIXES)
        or "\0" in absolute
    ):
        return None
    return None if any(part in path_in_project for part in _EXCLUDED_PATH_PARTS) else absolute


def key(scope: Scope, absolute: str) -> str:
    """Return the name that a path is recorded under, which is relative if it lies inside the project."""
    return callers.relative(absolute, scope.session.root)


def os_error(errno: int, *paths: Any) -> OSError:
    """Return the error that the operating system would raise with this `errno` for these paths."""
    names = [os.fspath(path) for path in paths]
    return OSError(errno, os.strerror(errno), names[0], None, *names[1:])
