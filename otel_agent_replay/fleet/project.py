"""Checks that a worker has the same code as the command, because a verdict holds only for that code."""

import hashlib
import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from .. import config
from ..config import limits
from ..edits.git import Git
from ..edits.sources import SOURCE_SUFFIXES
from ..errors import AgentReplayError
from ..installation import installed
from .jobs import digest

Listing = dict[str, str]
"""A hash for each file, by its path from the project's folder, and the commits that matter."""

_GENERATED_FOLDERS = ("__pycache__", "node_modules", ".egg-info")
_GENERATED_FILES = (".log", ".pyc", "nohup.out")
_INSTALLERS = {"pip", "setuptools", "uv", "wheel"}
_MAX_NAMES_SHOWN = 5


@dataclass(slots=True)
class ProjectFingerprint:
    """Describes the command's project to a worker. Paths are relative to `folder`."""

    folder: str
    runs_in_folder: bool  # if False, each run is verified in the folder where it was recorded
    base: str | None  # the revision given with --base
    extra_paths: list[str]  # files and folders that are always compared, wherever they are
    outputs: list[str]  # files that the command writes, which are not compared
    packages: dict[str, str]
    digest: str = ""

    def listing(self, local_folder: str) -> Listing:
        """Return the hashes of the project's files, reading them from `local_folder` in place of `folder`."""
        hashes = self.tree(local_folder, local_folder) if self.runs_in_folder else {}
        for name in self.extra_paths:
            path = os.path.join(local_folder, name)
            files = _walk(path, everything=True) if os.path.isdir(path) else [path]
            hashes |= {os.path.relpath(file, local_folder): hash_of(file) for file in files}
        return hashes

    def tree(self, root: str, local_folder: str) -> Listing:
        """Return the hashes of the files under `root`, and the commits of HEAD and --base."""
        git = Git(root)
        tracked, untracked = git.files("--cached"), git.files("--others", "--exclude-standard")
        head = git.commit("HEAD")
        # Source counts even if git ignores it, since it can be imported all the same.
        paths = tracked | {
            path for path in _walk(root) if not head or path in untracked or path.endswith(SOURCE_SUFFIXES)
        }
        paths -= {os.path.normpath(os.path.join(local_folder, name)) for name in self.outputs}
        hashes = {os.path.relpath(path, root): hashed for path in paths if (hashed := hash_of(path))}
        base = self.base and git.commit(self.base)
        return hashes | {"git's HEAD": head or "", "the commit of --base": base or ""}


def describe_project(
    folder: str,
    outputs: list[str],
    *,
    runs_in_folder: bool = True,
    base: str | None = None,
    extra_paths: Sequence[str] = (),
) -> ProjectFingerprint:
    """Describe this command's project, less its `outputs` and any file that stdout or stderr goes to."""
    paths = [*outputs, "/dev/fd/1", "/dev/fd/2"]
    written = [os.path.relpath(os.path.realpath(path), folder) for path in paths]
    return ProjectFingerprint(folder, runs_in_folder, base, list(extra_paths), written, packages())


def packages() -> dict[str, str]:
    """Return the version of Python and of each installed package, except installers."""
    versions = {name: release for name, release in installed(sys.path).items() if name not in _INSTALLERS}
    return versions | {"Python": f"{sys.version_info.major}.{sys.version_info.minor}"}


def locate_project(project: ProjectFingerprint, expected: Listing | None = None) -> str:
    """Return the worker's copy of the project: at the command's path, or else in its working folder.

    Raises if the packages or the code differ. With `expected`, the error names the files that differ.
    """
    for name, release in packages().items():
        if project.packages.get(name, release) != release:
            raise AgentReplayError(
                f"It has {name} {release}, and this command has {project.packages[name]}. "
                "Install the same packages on both."
            )
    listings = {}
    for folder in dict.fromkeys(filter(os.path.isdir, [project.folder, os.getcwd()])):
        listings[folder] = project.listing(folder)
        if digest_of(listings[folder]) == project.digest:
            return folder
    folder, hashes = next(iter(listings.items()))
    differing = sorted({name for name, _ in hashes.items() ^ expected.items()}) if expected else []
    more = f" and {len(differing) - _MAX_NAMES_SHOWN:,} more" if differing[_MAX_NAMES_SHOWN:] else ""
    where = f", in {', '.join(differing[:_MAX_NAMES_SHOWN])}{more}" if differing else ""
    raise AgentReplayError(
        f"Its code in {folder} differs from this command's{where}. Give it the same checkout, at the same "
        "path or as the folder that it starts in. To try a change that only you have, give it as --patch."
    )


def digest_of(listing: Listing) -> str:
    return digest(sorted(listing.items()))


def hash_of(path: str) -> str:
    """Return a file's hash, or an empty string if it is not a readable regular file."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):
            return _cached_hash(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return ""


@lru_cache(maxsize=limits.FLEET_FILES)
def _cached_hash(path: str, _version: tuple[int, ...]) -> str:
    """Hash a file. `_version` is only part of the cache key, so that a changed file is read again."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _walk(root: str, *, everything: bool = False) -> Iterator[str]:
    """Yield the files under `root`, skipping the store and virtual environments.

    Hidden files, such as `.env`, and generated ones are skipped too, unless `everything` is set.
    """
    visited, total = {os.path.realpath(config.home())}, 0
    for folder, folders, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in visited or ("pyvenv.cfg" in names and folder != root):
            folders.clear()
            continue
        visited.add(real)
        folders.sort()
        if not everything:
            folders[:] = [
                name for name in folders if name[0] != "." and not name.endswith(_GENERATED_FOLDERS)
            ]
            names = [name for name in names if name[0] != "." and not name.endswith(_GENERATED_FILES)]
        if (total := total + len(names)) > limits.FLEET_FILES:
            raise AgentReplayError(
                f"{root} has more than {limits.FLEET_FILES:,} files, too many to compare between machines. "
                "Start both the command and the workers in the project's own folder."
            )
        yield from (os.path.normpath(os.path.join(folder, name)) for name in names)
