"""Hooks for NLTK, whose data is downloaded into a folder and later found there."""

import os
import sys
from typing import Any

from .. import downloads
from ..patches import argument, patch
from ..session import within


def _find(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name, data = argument(args, kwargs, 0, "resource_name"), sys.modules["nltk.data"]
    roots = argument(args, kwargs, 1, "paths") or data.path
    key = f"nltk:{name}"
    if (record := downloads.replayed(key)) and "root" in record:
        root = downloads.restore_files(key, record)
        if root not in data.path:  # NLTK reads only from the folders that it lists
            data.path.append(root)
        with within(None):
            return wrapped(name, [root])

    def describe(pointer: Any) -> downloads.Record:
        path = pointer.zipfile.filename if hasattr(pointer, "zipfile") else pointer.path
        for root in map(os.path.abspath, filter(None, roots)):
            if path.startswith(root + os.sep):
                return downloads.keep_files(key, root, path)
        return {}

    return downloads.fetch(key, lambda: wrapped(*args, **kwargs), describe)


def _download(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A replay downloads nothing: `find` has whatever the agent goes on to use."""
    wanted = argument(args, kwargs, 0, "info_or_id")
    key = f"nltk download {getattr(wanted, 'id', wanted)}"
    if record := downloads.replayed(key):
        return record["result"]
    return downloads.fetch(key, lambda: wrapped(*args, **kwargs), lambda result: {"result": bool(result)})


def install_data(module: Any) -> None:
    patch(module, "find", _find)


def install_downloader(module: Any) -> None:
    patch(module.Downloader, "download", _download)
    module.download = module.download.__self__.download  # it was bound before the hook
