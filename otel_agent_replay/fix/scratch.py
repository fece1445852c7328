"""A copy of the project for a coding agent to change, and what it changed."""

import hashlib
import os
import shutil

from ..config.limits import MIB, PATCH_BYTES, SCRATCH_BYTES, SCRATCH_FILES
from ..edits.git import Git
from ..errors import AgentReplayError
from .candidate import Candidate, content
from .tree import own_files

_LITTER = (".bak", ".orig", ".rej", ".swp", ".log", ".tmp", "~")
_TOOLS_OWN = (".aider", ".claude", ".codex", ".cursor", ".gemini", ".opencode")


class ScratchCopy:
    def __init__(self, folder: str, place: str) -> None:
        self._folder, self._place = folder, place
        self._digests: dict[str, bytes] = {}
        for entry in self._listed():
            name = os.path.relpath(entry.path, folder)
            target = os.path.join(place, name)
            os.makedirs(os.path.dirname(target), exist_ok=True)
            if entry.is_symlink():
                self._link(entry.path, target)
            elif os.access(entry.path, os.R_OK):
                shutil.copy2(entry.path, target)
                self._digests[name] = _digest(target)
        os.makedirs(place, exist_ok=True)

    def changes(self) -> Candidate:
        entries = [entry for entry in own_files(self._place) if not entry.is_symlink()]
        now = {os.path.relpath(entry.path, self._place): entry.path for entry in entries}
        new = [name for name in now if name not in self._digests]
        new = [name for name in new if not (name.endswith(_LITTER) or name.startswith(_TOOLS_OWN))]
        unwanted = Git(self._folder).ignored(new)
        edited = [name for name, was in self._digests.items() if name not in now or _digest(now[name]) != was]
        candidate = Candidate({})
        for name in [*edited, *(name for name in new if name not in unwanted)]:
            path = os.path.join(self._folder, name)
            if (_digest(path) if os.path.isfile(path) else None) != self._digests.get(name):
                raise AgentReplayError(
                    f"{path} changed while the coding agent was changing its copy. Run `fix` again."
                )
            if name in now and os.path.getsize(now[name]) > PATCH_BYTES:
                candidate.notes.append(f"{name} was left out, since it is over {PATCH_BYTES // MIB} MiB.")
            else:
                candidate.changes[path] = content(now[name]) if name in now else None
        return candidate

    def _listed(self) -> list[os.DirEntry[str]]:
        entries, size = [], 0
        for entry in own_files(self._folder, but=os.path.dirname(self._place)):
            entries.append(entry)
            size += entry.stat(follow_symlinks=False).st_size
            if len(entries) > SCRATCH_FILES or size > SCRATCH_BYTES:
                raise AgentReplayError(
                    f"{self._folder} is too large to copy: it has over {SCRATCH_FILES:,} files or "
                    f"{SCRATCH_BYTES // MIB:,} MiB. Put a file named CACHEDIR.TAG in each folder to leave "
                    "out, or use --model."
                )
        return entries

    def _link(self, path: str, target: str) -> None:
        """No link may lead out of the copy, since a write would follow it."""
        name = os.path.relpath(os.path.realpath(path), os.path.realpath(self._folder))
        if name.split(os.sep)[0] != "..":
            os.symlink(os.path.relpath(os.path.join(self._place, name), os.path.dirname(target)), target)


def _digest(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
