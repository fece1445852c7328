"""Gives Node's file system functions access to the overlay."""

import errno
import os
from typing import Any

from ..overlay import Overlay


class NodeFiles:
    """The actions that js/src/core/replay/overlay.js asks for. Each is a private method of that name."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay

    def perform(
        self, action: str, paths: list[str], *, follow: bool = True, **options: Any
    ) -> dict[str, Any]:
        """Perform an action on absolute paths. Return its `result`, or the fields of a Node system error."""
        try:
            resolved = [self._overlay.resolve(path, follow=follow) for path in paths]
            return {"result": getattr(self, f"_{action}")(*resolved, **options)}
        except OSError as error:
            return {
                "code": errno.errorcode[error.errno or errno.EIO],
                "errno": error.errno,
                "text": error.strerror,
            }

    def _read(self, path: str) -> str | None:
        """Return the path to read from, or None if it is the real one."""
        return None if (place := self._overlay.locate(path)) == path else place

    def _write(self, path: str, *, appending: bool = False) -> str:
        """Return the path to write to."""
        self._overlay.adopt(path)
        return self._overlay.writable(path, appending=appending)

    def _list(self, path: str) -> list[list[str]]:
        """Return each name in a folder, with the real or overlay folder that holds it."""
        overlay = self._overlay
        return [
            [name, os.path.dirname(overlay.locate(os.path.join(path, name)))] for name in overlay.names(path)
        ]

    def _mkdir(self, path: str, *, recursive: bool) -> str | None:
        if recursive:
            return self._overlay.make_folders(path)
        self._overlay.make_folder(path, 0o777)
        return None

    def _remove(self, path: str, *, folder: bool = False, recursive: bool = False) -> None:
        place = self._overlay.locate(path)
        is_folder = os.path.isdir(place) and not os.path.islink(place)
        self._overlay.remove(path, folder=is_folder if recursive else folder, whole=recursive)

    def _move(self, source: str, target: str) -> None:
        self._overlay.adopt(target)
        self._overlay.move(source, target)
