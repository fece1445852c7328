"""Lists a project's own files, without its virtual environments, caches or store."""

import os
from collections.abc import Iterator

from .. import config

_SKIPPED_NAMES = {".git", ".hg", ".svn", ".jj", "node_modules", "site-packages", "__pycache__", ".DS_Store"}
_SKIPPED_NAMES |= {".tox", ".nox", ".cache", ".hypothesis", ".coverage", ".ipynb_checkpoints", ".direnv"}
_SKIPPED_FOLDER_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


def project_files(folder: str, *, exclude: str = "") -> Iterator[os.DirEntry[str]]:
    """Yield the regular files and symbolic links, shallowest first, skipping the folder `exclude`."""
    skipped = {os.path.realpath(path) for path in (config.home(), exclude) if path}
    pending = [folder]
    for current in pending:
        try:
            with os.scandir(current) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError:
            continue
        if current != folder and any(entry.name in _SKIPPED_FOLDER_MARKERS for entry in entries):
            continue
        for entry in entries:
            if entry.name in _SKIPPED_NAMES or entry.name.endswith((".pyc", ".pyo", ".egg-info")):
                continue
            if entry.is_dir(follow_symlinks=False):
                is_cache = entry.name.startswith(".") and entry.name.endswith("_cache")
                if not is_cache and os.path.realpath(entry.path) not in skipped:
                    pending.append(entry.path)
            elif entry.is_symlink() or entry.is_file():
                yield entry
