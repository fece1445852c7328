"""Tells whether a worker has the same code as the command, since a verdict is about that code alone."""

import hashlib
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from .. import config
from ..config import limits
from ..edits import javascript
from ..edits.git import Git
from ..errors import AgentReplayError
from ..record.packages import installed
from .jobs import digest

Listing = dict[str, str]
"""A hash for each file, by its path from the project's folder, and the commits that matter."""

_SOURCE = (".py", *javascript.SUFFIXES)
_MADE_FOLDERS = ("__pycache__", "node_modules", ".egg-info")
_MADE_FILES = (".log", ".pyc", "nohup.out")
_INSTALLERS = {"pip", "setuptools", "uv", "wheel"}
_SHOWN = 5


@dataclass(slots=True)
class ProjectFingerprint:
    """The command's folder, as a worker is told of it. Paths are relative to `folder`."""

    folder: str
    is_run_in: bool  # or each run goes to the folder that it was recorded in
    base: str | None
    named: list[str]  # files and folders that count, wherever they are
    outputs: list[str]  # files that the command writes, which do not
    packages: dict[str, str]
    digest: str = ""

    def listing(self, here: str) -> Listing:
        """With `here` in the place of `folder`."""
        found = self.tree(here, here) if self.is_run_in else {}
        for name in self.named:
            path = os.path.join(here, name)
            inside = _walk(path, everything=True) if os.path.isdir(path) else [path]
            found |= {os.path.relpath(each, here): hash_of(each) for each in inside}
        return found

    def tree(self, root: str, here: str) -> Listing:
        git = Git(root)
        tracked, new = git.files("--cached"), git.files("--others", "--exclude-standard")
        head = git.commit("HEAD")
        # Source counts even if git ignores it, since it can be imported all the same.
        paths = tracked | {path for path in _walk(root) if not head or path in new or path.endswith(_SOURCE)}
        paths -= {os.path.normpath(os.path.join(here, name)) for name in self.outputs}
        found = {os.path.relpath(path, root): hashed for path in paths if (hashed := hash_of(path))}
        base = self.base and git.commit(self.base)
        return found | {"git's HEAD": head or "", "the commit of --base": base or ""}


def packages() -> dict[str, str]:
    found = {name: release for name, release in installed(sys.path).items() if name not in _INSTALLERS}
    return found | {"Python": f"{sys.version_info.major}.{sys.version_info.minor}"}


def locate(project: ProjectFingerprint, expected: Listing | None = None) -> str:
    """A worker's copy of the project: at the same path, or where that worker was started."""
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
    folder, found = next(iter(listings.items()))
    other = sorted({name for name, _ in found.items() ^ expected.items()}) if expected else []
    more = f" and {len(other) - _SHOWN:,} more" if other[_SHOWN:] else ""
    where = f", in {', '.join(other[:_SHOWN])}{more}" if other else ""
    raise AgentReplayError(
        f"Its code in {folder} differs from this command's{where}. Give it the same checkout, at the same "
        "path or as the folder that it starts in. To try a change that only you have, give it as --patch."
    )


def digest_of(listing: Listing) -> str:
    return digest(sorted(listing.items()))


def hash_of(path: str) -> str:
    """Empty for what is not a file that can be read."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG((found := os.stat(path)).st_mode):
            return _hashed(path, (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))
    return ""


@lru_cache(maxsize=limits.FLEET_FILES)
def _hashed(path: str, _version: tuple[int, ...]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _walk(root: str, *, everything: bool = False) -> Iterator[str]:
    """Unless `everything` is set, without hidden files, such as `.env`, and what programs leave behind."""
    seen, total = {os.path.realpath(config.home())}, 0
    for folder, folders, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen or ("pyvenv.cfg" in names and folder != root):
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        if not everything:
            folders[:] = [name for name in folders if name[0] != "." and not name.endswith(_MADE_FOLDERS)]
            names = [name for name in names if name[0] != "." and not name.endswith(_MADE_FILES)]
        if (total := total + len(names)) > limits.FLEET_FILES:
            raise AgentReplayError(
                f"{root} has more than {limits.FLEET_FILES:,} files, too many to compare between machines. "
                "Start both the command and the workers in the project's own folder."
            )
        yield from (os.path.normpath(os.path.join(folder, name)) for name in names)
