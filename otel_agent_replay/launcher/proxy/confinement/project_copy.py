"""A copy of the project for the agent to work in, where no overlay can be mounted."""

import os
import shutil
from collections import deque
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ....config.limits import MIB

_MAX_FILES, _MAX_BYTES = 5000, 256 * MIB
_MAX_NEIGHBOURS = 200  # of each folder above the project
_SELDOM_WRITTEN = ("node_modules", "vendor", "venv", ".venv")


def copy_project(project: str, into: str) -> str:
    """Copy the project to the same path under `into`, nearest files first, and return the copy's folder.

    What is too much to copy becomes a link to the original, which can be read but not changed. So do the
    project's neighbours, for paths such as `../shared`.
    """
    os.makedirs(into + project, exist_ok=True)
    for parent in Path(project).parents:
        with suppress(OSError), os.scandir(parent) as entries:
            for entry in islice(entries, _MAX_NEIGHBOURS):
                with suppress(FileExistsError):
                    os.symlink(entry.path, into + entry.path)
    files_left, bytes_left = _MAX_FILES, _MAX_BYTES
    folders, history = deque([project]), deque[str]()  # git's files come last, since they can be many
    while folders or history:
        folder = (folders or history).popleft()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                copy, files_left = into + entry.path, files_left - 1
                is_wanted = files_left > 0 and entry.name not in _SELDOM_WRITTEN
                with suppress(OSError):
                    if entry.is_symlink():
                        os.symlink(os.readlink(entry.path), copy)
                    elif is_wanted and entry.is_dir() and not Path(into).is_relative_to(entry.path):
                        os.mkdir(copy)
                        (history if "/.git/" in f"{entry.path}/" else folders).append(entry.path)
                    elif is_wanted and entry.is_file() and entry.stat().st_size <= bytes_left:
                        bytes_left -= entry.stat().st_size
                        shutil.copy2(entry.path, copy)
                    else:
                        os.symlink(entry.path, copy)
    return os.path.normpath(into + project)
