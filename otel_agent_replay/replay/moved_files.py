"""Matches the files of a recording with today's, where packages are installed in other folders.

A file inside the project is known by its path from there. Any other is recorded under its absolute path,
which names the same file in another environment only from its import folder on.
"""

import os
import re
import sys
from functools import cached_property

from ..model.span import Span
from ..wire import attributes as names
from ..wire.attributes import DataKind
from ..wire.effects import json_attribute, of_kind

_PACKAGE_FOLDER = re.compile(r".*/(?:site|dist)-packages(?=/|$)")


class MovedFiles:
    """Knows the folders that the recorded process imported from, and those that this one does."""

    def __init__(self, host: list[Span], root: str) -> None:
        self._host, self._root = host, root

    def is_same(self, recorded: str, today: str) -> bool:
        """True if the two paths name one file. Each is absolute, or relative to its project's folder."""
        if recorded == today:
            return True
        if os.path.basename(recorded) != os.path.basename(today):
            return False
        path = os.path.join(self._root, today)
        if _is_in_project(recorded) and _is_in_project(today):
            return False
        return any(
            path == os.path.normpath(os.path.join(folder, name))
            for name in self._import_names(recorded)
            for folder in self._todays_folders()
        )

    def today_path(self, recorded: str) -> str:
        """Return where a recorded file is today, or else where it was."""
        path = os.path.join(self._root, recorded)
        if _is_in_project(recorded) or os.path.exists(path):
            return path
        folders = self._todays_folders()
        moved = (os.path.join(folder, name) for name in self._import_names(recorded) for folder in folders)
        return next(filter(os.path.exists, moved), path)

    def _import_names(self, recorded: str) -> list[str]:
        """Return a recorded path as seen from each import folder that holds it."""
        if installed := _PACKAGE_FOLDER.match(recorded):
            return [recorded[installed.end() + 1 :]]
        inside = [each for each in self._recorded_folders if recorded.startswith(each + os.sep)]
        from_project = [] if os.path.isabs(recorded) else [recorded.removeprefix("src/")]
        return [recorded[len(folder) + 1 :] for folder in inside] + from_project

    @cached_property
    def _recorded_folders(self) -> list[str]:
        """The folders of the recorded `PYTHONPATH` and script, named as recorded files are."""
        folders = []
        for span in of_kind(self._host, DataKind.INTERPRETER):
            context = json_attribute(span, names.CONTEXT, {})
            scripts = [os.path.dirname(str(word)) for word in context.get("argv", ())[1:2]]
            for entry in filter(None, [*(context.get("python_path") or "").split(os.pathsep), *scripts]):
                folder = os.path.normpath(os.path.join(context.get("cwd") or "", entry))
                folders.append(folder.removeprefix(f"{context.get('root')}{os.sep}"))
        return folders

    def _todays_folders(self) -> list[str]:
        entries = *sys.path, self._root, os.path.join(self._root, "src")
        return [os.path.normpath(os.path.join(self._root, entry)) for entry in entries]


def _is_in_project(path: str) -> bool:
    """True for a file of the project itself, and not of a virtual environment in its folder."""
    return not os.path.isabs(path) and not _PACKAGE_FOLDER.match(path)
