"""A proposed fix, how it becomes a patch, and the files that it may not change."""

import os
from dataclasses import dataclass, field

from .. import config
from ..edits.patches import format_diff, git_prefix
from ..export.regression import is_exported_test
from ..model.verdict import Verdict, VerdictKind
from ..redact.placeholders import PLACEHOLDER
from ..wire import bundle

Changes = dict[str, bytes | None]
"""The new content of files, by absolute path. None deletes one."""


class UnusableCandidate(Exception):
    """A proposal that cannot be verified. The message is sent back to the model or coding agent."""


@dataclass(slots=True)
class Candidate:
    """The file changes that a fixer proposes, with notes on any that were left out."""

    changes: Changes
    notes: list[str] = field(default_factory=list)


def objection(verdict: Verdict) -> str | None:
    """Return why a candidate with this verdict is no fix, as a clause, or None if it is one."""
    if verdict.verdict == VerdictKind.PASSED:
        return None
    if verdict.verdict != VerdictKind.CLEARED:
        return f"it {verdict.verdict}"
    if verdict.only_catches:
        return "it only catches the error"
    if verdict.drops_work:
        return "it leaves out work that the recorded run did"
    if verdict.red is None and not verdict.may_accept:
        return "it stops short of the end of a run that went well"
    return None


def read_file(path: str) -> bytes | None:
    """Return a file's bytes, or None if there is no such file."""
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return file.read()


def as_text(data: bytes) -> str:
    """Decode a file so that `as_bytes` gives the same bytes back, even if they are not UTF-8."""
    return data.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def patch_of(candidate: Candidate, folder: str, run_name: str) -> str:
    """Return a candidate as a patch. Raises `UnusableCandidate` if it is empty or not allowed.

    Paths start at the top of the repository, because `git apply` in a subfolder skips any others.
    """
    prefix, parts = git_prefix(folder), []
    for path, new in sorted(candidate.changes.items()):
        name, old = os.path.relpath(path, folder), read_file(path)
        if old == new:
            continue
        if _is_part_of_test(path, old, run_name):
            raise UnusableCandidate(
                f"It changes {name}, which is part of the test. Change the agent's code only."
            )
        if b"\0" in (old or b"") or b"\0" in (new or b""):
            candidate.notes.append(f"Its change to {name} was left out, since that is not a text file.")
            continue
        before, after = (None if data is None else as_text(data) for data in (old, new))
        if new_placeholders := {
            match[0] for match in PLACEHOLDER.finditer(after or "") if match[0] not in (before or "")
        }:
            raise UnusableCandidate(
                f"It writes {min(new_placeholders)} into {name}. That stands for a secret, "
                "and is not a real value. Leave lines that contain one as they are."
            )
        parts.append(format_diff(prefix + name, before, after))
    if not parts:
        raise UnusableCandidate(" ".join(["It changes no file.", *candidate.notes]))
    return "".join(parts)


def _is_part_of_test(path: str, old: bytes | None, run_name: str) -> bool:
    """True if the fix is checked against this file: a bundle, the store or an exported test."""
    real = os.path.realpath(path)
    return (
        path.lower().endswith(bundle.SUFFIX)
        or real == os.path.realpath(run_name)
        or real.startswith(os.path.realpath(config.home()) + os.sep)
        or (old or b"").startswith(bundle.MAGIC)
        or (path.endswith(".py") and is_exported_test(old or b""))
    )
