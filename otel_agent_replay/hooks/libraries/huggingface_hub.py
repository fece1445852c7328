"""Hooks for huggingface_hub, which downloads a repository's files into a cache and returns their path."""

import os
from typing import Any

from .. import downloads
from ..patches import argument, patch

_NAMING_OPTIONS = ("repo_type", "revision", "subfolder", "allow_patterns", "ignore_patterns")


def _download(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if kwargs.get("dry_run"):
        return wrapped(*args, **kwargs)
    words = [argument(args, kwargs, 0, "repo_id"), argument(args, kwargs, 1, "filename")]
    words += [*map(kwargs.get, _NAMING_OPTIONS), kwargs.get("local_dir")]
    key = "hf://" + " ".join(str(word) for word in words if word)
    if record := downloads.replayed(key):
        root = downloads.restore_files(key, record, in_place=bool(kwargs.get("local_dir")))
        return root if record["path"] == os.curdir else os.path.join(root, record["path"])

    def describe(path: str) -> downloads.Record:
        return downloads.keep_files(key, path if os.path.isdir(path) else os.path.dirname(path), path)

    return downloads.fetch(key, lambda: wrapped(*args, **kwargs), describe)


def install_file(module: Any) -> None:
    patch(module, "hf_hub_download", _download)


def install_snapshot(module: Any) -> None:
    patch(module, "snapshot_download", _download)
