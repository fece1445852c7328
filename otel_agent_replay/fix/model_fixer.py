"""Gets candidate fixes from a model, and reads the edit in its reply, whichever common format that uses."""

import json
import os
import re
import textwrap
from contextlib import suppress
from difflib import SequenceMatcher

from ..edits.diffs import parse, split_lines
from ..edits.patches import apply_patch, project_path
from ..edits.sources import SOURCE_SUFFIXES
from ..errors import AgentReplayError
from ..llm.client import ChatModel
from ..model.verdict import Verdict
from . import prompt
from .candidate import Candidate, Changes, UnusableCandidate, as_bytes, as_text, read_file
from .shown_files import ShownFiles

_REPLY_FORMAT = """\
Answer with a short explanation and one unified diff against today's source, in a ```diff block, with
`--- a/PATH` and `+++ b/PATH` lines and a few unchanged lines around each change."""

_SEARCH_REPLACE = re.compile(r"(?ms)^<{5,9} ?SEARCH *\n(.*?)^={5,9} *\n(.*?)^>{5,9} ?REPLACE")
_CODE_FENCE = re.compile(r"(?ms)^( *)(`{3,}+|~{3,}+)([^\n]*)\n(.*?)^\1\2 *$")
_MIN_KEPT_FRACTION = 0.7
_FILE_SECTION = re.compile(r"(?m)^\*\*\* (Update|Add|Delete) File: (.+)$")
_FILE_NAME = re.compile(r"[\w./-]{1,200}\.[A-Za-z]\w{0,7}")


class ModelFixer:
    """Holds one conversation with a model, in which each reply is a candidate."""

    def __init__(self, model: ChatModel, failure: str, shown: ShownFiles) -> None:
        self._model, self._shown = model, shown
        self._turns = [failure]

    def propose(self) -> Candidate:
        # Source that is not UTF-8 holds lone surrogates, which cannot be sent.
        turns = [turn.encode(errors="replace").decode() for turn in self._turns]
        answer = self._model.ask(f"{prompt.TASK}\n\n{_REPLY_FORMAT}", turns)
        self._turns.append(answer.text.strip() or "(nothing)")
        if answer.is_cut:
            raise UnusableCandidate("The reply was cut off at the limit on tokens. Give a short diff.")
        changes = parse_reply(answer.text, self._shown.folder, self._shown.files)
        return Candidate(
            {
                path: data and as_bytes(self._shown.restore_secrets(path, as_text(data)))
                for path, data in changes.items()
            }
        )

    def add_feedback(self, verdict: Verdict, patch: str) -> None:
        self._turns.append(
            f"That is not a fix yet:\n\n{prompt.describe_verdict(verdict, self._shown)}\n\n"
            f"It was not kept, so today's source is as first shown. {_REPLY_FORMAT}"
        )


def parse_reply(reply: str, folder: str, files: dict[str, str]) -> Changes:
    """Return the changes in a model's reply. `files` has the text that the model was shown, by path."""
    reply = _unwrap_json(reply.replace("\r\n", "\n").rpartition("</think>")[2])
    try:
        if _SEARCH_REPLACE.search(reply):
            return _replacements(reply, folder, files)
        if diff := _find_diff(reply, folder, files):
            return apply_patch(diff, folder, {path: as_bytes(text) for path, text in files.items()})
        if whole := _whole_files(reply, folder, files):
            return whole
    except (AgentReplayError, UnicodeError) as error:
        raise UnusableCandidate(str(error)) from None
    raise UnusableCandidate("The reply contains no edit that can be read. Give a unified diff.")


def _unwrap_json(reply: str) -> str:
    """Return the diff from a reply that is a JSON object, or else the reply itself."""
    with suppress(ValueError, RecursionError):
        value = json.loads(reply.strip().removeprefix("```json").removesuffix("```"))
        if isinstance(value, dict) and isinstance(diff := value.get("patch") or value.get("diff"), str):
            return diff
    return reply


def _find_diff(reply: str, folder: str, files: dict[str, str]) -> str | None:
    """Return the reply's edit as a unified diff, or None if it has none.

    `*** Update File:` sections are converted, and hunks with no file header are given one.
    """

    def header(match: re.Match[str]) -> str:
        old = "/dev/null" if match[1] == "Add" else f"a/{match[2]}"
        new = "/dev/null" if match[1] == "Delete" else f"b/{match[2]}"
        return f"```\n--- {old}\n+++ {new}\n@@"

    fences = [textwrap.dedent(match[4]) if match[1] else match[4] for match in _CODE_FENCE.finditer(reply)]
    for text in ("```\n".join(fences), reply):
        text = _FILE_SECTION.sub(header, text).replace("\n@@\n@@", "\n@@")
        if parse(text):
            return text
    for match in _CODE_FENCE.finditer(reply):  # hunks with no file header
        if match[3].strip() in ("diff", "patch") or match[4].startswith("@@"):
            old = [line[1:] for line in match[4].splitlines() if line.startswith("-")]
            path = _file_named_in(reply[: match.start()], folder, files) or _file_containing(old, files)
            name = os.path.relpath(path, folder)
            opening = "" if match[4].startswith("@@") else "@@\n"
            return f"--- a/{name}\n+++ b/{name}\n{opening}{match[4]}"
    return None


def _replacements(reply: str, folder: str, files: dict[str, str]) -> Changes:
    """Return the changes that the reply's SEARCH/REPLACE blocks make."""
    changes: Changes = {}
    start = 0
    for match in _SEARCH_REPLACE.finditer(reply):
        old, new = match[1], match[2]
        path = _file_named_in(reply[start : match.start()], folder, files, may_be_new=not old)
        path, start = path or _file_containing(old.splitlines(), files), match.end()
        current = changes.get(path) or (as_bytes(files[path]) if path in files else read_file(path))
        if not old and not current:
            changes[path] = as_bytes(new)
            continue
        name = os.path.relpath(path, folder)
        lines = [f"-{line}" for line in split_lines(old)] + [f"+{line}" for line in split_lines(new)]
        if len(split_lines(old)) == 1 and (text := as_text(current or b"")).count(part := old[:-1]) == 1:
            changes[path] = as_bytes(text.replace(part, new.removesuffix("\n")))  # may be part of a line
        else:
            diff = f"--- a/{name}\n+++ b/{name}\n@@\n{''.join(lines)}"
            changes |= apply_patch(diff, folder, {path: current or b""})
    return changes


def _whole_files(reply: str, folder: str, files: dict[str, str]) -> Changes:
    """Return the files that the reply gives in full.

    A code block replaces a source file only if it keeps most of its lines. Otherwise an excerpt would wipe
    out the rest.
    """
    changes: Changes = {}
    start = 0
    for match in _CODE_FENCE.finditer(reply):
        text, preamble, start = match[4], f"{reply[start : match.start()]} {match[3]}", match.end()
        named = _file_named_in(preamble, folder, files, may_be_new=True)
        if named and named not in files:
            changes[named] = as_bytes(text)
            continue
        kept = {path: _kept_fraction(files[path], text) for path in ([named] if named in files else files)}
        best = max(kept, key=kept.__getitem__, default="")
        if best and (
            kept[best] > _MIN_KEPT_FRACTION or (best == named and not best.endswith(SOURCE_SUFFIXES))
        ):
            changes[best] = as_bytes(text.replace("\n", "\r\n") if "\r\n" in files[best] else text)
    return changes if changes.keys() & files.keys() else {}


def _kept_fraction(old: str, new: str) -> float:
    """Return the fraction of the old lines that the new text keeps."""
    lines = old.splitlines()
    kept = SequenceMatcher(None, lines, new.splitlines()).get_matching_blocks()
    return sum(block.size for block in kept) / max(len(lines), 1)


def _file_named_in(
    preamble: str, folder: str, files: dict[str, str], *, may_be_new: bool = False
) -> str | None:
    """Return the file that is named in the last lines before an edit, if any."""
    for name in reversed(_FILE_NAME.findall("\n".join(preamble[-600:].strip().splitlines()[-3:]))):
        with suppress(AgentReplayError):
            path = project_path(folder, name)
            if path in files or (may_be_new and name.endswith(SOURCE_SUFFIXES) and not os.path.lexists(path)):
                return path
    return None


def _file_containing(lines: list[str], files: dict[str, str]) -> str:
    """Return the one file that contains all these lines. Raises if there is not exactly one."""
    paths = [path for path, text in files.items() if all(line.strip() in text for line in lines)]
    if len(paths) != 1:
        raise UnusableCandidate(
            "The edit names no file that was shown, and its old lines do not identify one. Name the file."
        )
    return paths[0]
