"""Keeps a command from testing the recorded folder's code while the user is in another checkout of it."""

import os
import re
import shlex

from ..edits.git import Git
from ..edits.sources import RecordedSource, read_source, sources
from ..errors import AgentReplayError
from .target import ReplayTarget

_TELLING_LINE = re.compile(r"^\s*+(?!import |from )(.*\w.*)", re.MULTILINE)  # any two agents share the others
_MIN_TELLING_LINES = 5
_MIN_SHARED_PART = 0.25  # low, since to miss a copy would pass an edit that was never run


def refuse_other_checkout(target: ReplayTarget, here: str, recorded: str) -> None:
    """Raise if the user is in another clone, worktree or copy, whose code they would believe to be tested."""
    if _is_other_clone(target, here, recorded) or _is_copy(target, here, recorded):
        command = shlex.join(target.runtime.portable_command(target.context))
        raise AgentReplayError(
            f"{target.run.id} was recorded in {recorded}, and this is another checkout of that project. "
            f"To run the code that is here, end the command with: -- {command}\n"
            "To run the code that is there, go to that folder."
        )


def _is_other_clone(target: ReplayTarget, here: str, recorded: str) -> bool:
    if not (target.run.git_commit and Git(here).commit(target.run.git_commit)):
        return False
    return len({Git(folder).maybe("rev-parse", "--show-toplevel") for folder in (here, recorded)}) > 1


def _is_copy(target: ReplayTarget, here: str, recorded: str) -> bool:
    """True if `here` has a version of its own of most of the project's recorded source files."""
    files = sources(target.host, recorded)
    originals = {os.path.realpath(each.today_path) for each in files}
    found = [
        _is_version_of(each, read_source(path))
        for each in files
        if (path := os.path.realpath(os.path.join(here, each.path))) not in originals
        and not os.path.isabs(each.path)
    ]
    return sum(found) > len(found) / 2


def _is_version_of(source: RecordedSource, text: str | None) -> bool:
    """True if a text shares lines with the file, then or now, or if that file is too short to tell."""
    if text is None:
        return False
    lines = _telling_lines(text)
    originals = [_telling_lines(each) for each in (source.recorded, source.today) if each is not None]
    return any(
        len(original) < _MIN_TELLING_LINES or len(original & lines) >= len(original) * _MIN_SHARED_PART
        for original in originals
    )


def _telling_lines(text: str) -> set[str]:
    return set(_TELLING_LINE.findall(text))
