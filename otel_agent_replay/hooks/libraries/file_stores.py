"""Records what the file stores of deepagents and Microsoft Agent Framework read.

They open files with `os.open`, so as to follow no link, and the hook on `open` would see only a descriptor.
"""

import os
from contextlib import suppress
from typing import Any

from ..session import current
from ..wrapt_copy import wrapt


class _OsModule(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Takes the place of `os` in one module."""

    def open(self, path: Any, flags: int, *args: Any, **kwargs: Any) -> int:
        if current() and not kwargs and not flags & (os.O_ACCMODE | os.O_CREAT | os.O_DIRECTORY):
            with (
                suppress(IsADirectoryError),  # which `os.open` does not raise
                open(path, "rb", buffering=0, opener=lambda name, _: os.open(name, flags)) as file,
            ):
                return os.dup(file.fileno())
        return os.open(path, flags, *args, **kwargs)


def install(module: Any) -> None:
    if vars(module).get("os") is os:
        module.os = _OsModule(os)
