"""The project's own files: not its environments, caches or store."""

import os
from collections.abc import Iterator

from .. import config

_NOT_OWN = {".git", ".hg", ".svn", ".jj", "node_modules", "site-packages", "__pycache__", ".DS_Store"}
_NOT_OWN |= {".tox", ".nox", ".cache", ".hypothesis", ".coverage", ".ipynb_checkpoints", ".direnv"}
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


def own_files(folder: str, *, but: str = "") -> Iterator[os.DirEntry[str]]:
    """Regular files and symbolic links, the shallowest first."""
    skipped = {os.path.realpath(path) for path in (config.home(), but) if path}
    pending = [folder]
    for current in pending:
        try:
            with os.scandir(current) as found:
                entries = sorted(found, key=lambda entry: entry.name)
        except OSError:
            continue
        if current != folder and any(entry.name in _ENVIRONMENT_MARKS for entry in entries):
            continue
        for entry in entries:
            if entry.name in _NOT_OWN or entry.name.endswith((".pyc", ".pyo", ".egg-info")):
                continue
            if entry.is_dir(follow_symlinks=False):
                is_cache = entry.name.startswith(".") and entry.name.endswith("_cache")
                if not is_cache and os.path.realpath(entry.path) not in skipped:
                    pending.append(entry.path)
            elif entry.is_symlink() or entry.is_file():
                yield entry
