"""Finds the edit in a model's reply, in whichever of the usual forms it is written."""

import json
import os
import re
import textwrap
from contextlib import suppress
from difflib import SequenceMatcher

from ..edits.diffs import lines_of, parse
from ..edits.patches import applied, inside
from ..edits.sources import CODE
from ..errors import AgentReplayError
from .candidate import Changes, UnusableCandidate, as_bytes, as_text, content

FORM = """\
Answer with a short explanation and one unified diff against today's source, in a ```diff block, with
`--- a/PATH` and `+++ b/PATH` lines and a few unchanged lines around each change."""

_BLOCK = re.compile(r"(?ms)^<{5,9} ?SEARCH *\n(.*?)^={5,9} *\n(.*?)^>{5,9} ?REPLACE")
_FENCE = re.compile(r"(?ms)^( *)(`{3,}+|~{3,}+)([^\n]*)\n(.*?)^\1\2 *$")
_FILE = re.compile(r"(?m)^\*\*\* (Update|Add|Delete) File: (.+)$")
_NAME = re.compile(r"[\w./-]{1,200}\.[A-Za-z]\w{0,7}")


def edits(reply: str, folder: str, files: dict[str, str]) -> Changes:
    """`files` are those that the model saw, as it saw them."""
    reply = _unwrapped(reply.replace("\r\n", "\n").rpartition("</think>")[2])
    try:
        if _BLOCK.search(reply):
            return _replacements(reply, folder, files)
        if diff := _diff(reply, folder, files):
            return applied(diff, folder, {path: as_bytes(text) for path, text in files.items()})
        if whole := _whole_files(reply, folder, files):
            return whole
    except (AgentReplayError, UnicodeError) as error:
        raise UnusableCandidate(str(error)) from None
    raise UnusableCandidate("The reply holds no edit that can be read.")


def _unwrapped(reply: str) -> str:
    """A diff may come as a member of a JSON object."""
    with suppress(ValueError, RecursionError):
        value = json.loads(reply.strip().removeprefix("```json").removesuffix("```"))
        if isinstance(value, dict) and isinstance(diff := value.get("patch") or value.get("diff"), str):
            return diff
    return reply


def _diff(reply: str, folder: str, files: dict[str, str]) -> str | None:
    def header(found: re.Match[str]) -> str:
        old = "/dev/null" if found[1] == "Add" else f"a/{found[2]}"
        new = "/dev/null" if found[1] == "Delete" else f"b/{found[2]}"
        return f"```\n--- {old}\n+++ {new}\n@@"

    fences = [textwrap.dedent(found[4]) if found[1] else found[4] for found in _FENCE.finditer(reply)]
    for text in ("```\n".join(fences), reply):
        text = _FILE.sub(header, text).replace("\n@@\n@@", "\n@@")
        if parse(text):
            return text
    for found in _FENCE.finditer(reply):  # hunks with no file header
        if found[3].strip() in ("diff", "patch") or found[4].startswith("@@"):
            old = [line[1:] for line in found[4].splitlines() if line.startswith("-")]
            path = _named(reply[: found.start()], folder, files) or _holding(old, files)
            name = os.path.relpath(path, folder)
            opening = "" if found[4].startswith("@@") else "@@\n"
            return f"--- a/{name}\n+++ b/{name}\n{opening}{found[4]}"
    return None


def _replacements(reply: str, folder: str, files: dict[str, str]) -> Changes:
    changes: Changes = {}
    start = 0
    for found in _BLOCK.finditer(reply):
        old, new = found[1], found[2]
        path = _named(reply[start : found.start()], folder, files, may_be_new=not old)
        path, start = path or _holding(old.splitlines(), files), found.end()
        seen = changes.get(path) or (as_bytes(files[path]) if path in files else content(path))
        if not old and not seen:
            changes[path] = as_bytes(new)
            continue
        name = os.path.relpath(path, folder)
        lines = [f"-{line}" for line in lines_of(old)] + [f"+{line}" for line in lines_of(new)]
        if len(lines_of(old)) == 1 and (text := as_text(seen or b"")).count(part := old[:-1]) == 1:
            changes[path] = as_bytes(text.replace(part, new.removesuffix("\n")))  # perhaps part of a line
        else:
            diff = f"--- a/{name}\n+++ b/{name}\n@@\n{''.join(lines)}"
            changes |= applied(diff, folder, {path: seen or b""})
    return changes


def _whole_files(reply: str, folder: str, files: dict[str, str]) -> Changes:
    """A block counts as a file only if it is much like it, or an excerpt would wipe out the rest."""
    changes: Changes = {}
    start = 0
    for found in _FENCE.finditer(reply):
        text, lead, start = found[4], f"{reply[start : found.start()]} {found[3]}", found.end()
        named = _named(lead, folder, files, may_be_new=True)
        if named and named not in files:
            changes[named] = as_bytes(text)
            continue
        likeness = {path: _likeness(files[path], text) for path in ([named] if named in files else files)}
        best = max(likeness, key=likeness.__getitem__, default="")
        if best and (likeness[best] > 0.7 or (best == named and not best.endswith(CODE))):
            changes[best] = as_bytes(text.replace("\n", "\r\n") if "\r\n" in files[best] else text)
    return changes if changes.keys() & files.keys() else {}


def _likeness(old: str, new: str) -> float:
    """The share of the old lines that are kept."""
    lines = old.splitlines()
    kept = SequenceMatcher(None, lines, new.splitlines()).get_matching_blocks()
    return sum(block.size for block in kept) / max(len(lines), 1)


def _named(lead: str, folder: str, files: dict[str, str], *, may_be_new: bool = False) -> str | None:
    """The file that the last lines before an edit name."""
    for name in reversed(_NAME.findall("\n".join(lead[-600:].strip().splitlines()[-3:]))):
        with suppress(AgentReplayError):
            path = inside(folder, name)
            if path in files or (may_be_new and name.endswith(CODE) and not os.path.lexists(path)):
                return path
    return None


def _holding(lines: list[str], files: dict[str, str]) -> str:
    paths = [path for path, text in files.items() if all(line.strip() in text for line in lines)]
    if len(paths) != 1:
        raise UnusableCandidate(
            "The edit names no file that was shown, and its old lines do not single one out."
        )
    return paths[0]
