"""A proposed change, and what it may not touch."""

import os
from dataclasses import dataclass, field

from .. import config
from ..edits.patches import git_prefix, unified
from ..export.regression import is_exported_test
from ..redact.placeholders import PLACEHOLDER
from ..wire import bundle

Changes = dict[str, bytes | None]
"""The new content of files, by absolute path. None deletes one."""


class UnusableCandidate(Exception):
    """A proposal that cannot be verified. The message is fed back to whoever made it."""


@dataclass(slots=True)
class Candidate:
    changes: Changes
    notes: list[str] = field(default_factory=list)


def content(path: str) -> bytes | None:
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return file.read()


def as_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def patch_of(candidate: Candidate, folder: str, run_name: str) -> str:
    """Its paths start at the repository's top, since `git apply` skips any other in a subfolder."""
    prefix, parts = git_prefix(folder), []
    for path, new in sorted(candidate.changes.items()):
        name, old = os.path.relpath(path, folder), content(path)
        if old == new:
            continue
        if _is_evidence(path, old, run_name):
            raise UnusableCandidate(
                f"It changes {name}, which is part of the test. Change the agent's code only."
            )
        if b"\0" in (old or b"") or b"\0" in (new or b""):
            candidate.notes.append(f"Its change to {name} was left out, since that is not a text file.")
            continue
        before, after = (None if data is None else as_text(data) for data in (old, new))
        if added := {
            found[0] for found in PLACEHOLDER.finditer(after or "") if found[0] not in (before or "")
        }:
            raise UnusableCandidate(
                f"It writes {min(added)} into {name}. That stands for a secret, and is no real value. "
                "Leave lines that hold one as they are."
            )
        parts.append(unified(prefix + name, before, after))
    if not parts:
        raise UnusableCandidate(" ".join(["It changes no file.", *candidate.notes]))
    return "".join(parts)


def _is_evidence(path: str, old: bytes | None, run_name: str) -> bool:
    real = os.path.realpath(path)
    return (
        path.lower().endswith(bundle.SUFFIX)
        or real == os.path.realpath(run_name)
        or real.startswith(os.path.realpath(config.home()) + os.sep)
        or (old or b"").startswith(bundle.MAGIC)
        or (path.endswith(".py") and is_exported_test(old or b""))
    )
