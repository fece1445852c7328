"""The files that a tool call changed, and how."""

import json
import re
from contextlib import suppress
from typing import Any

from ...model.run import Step
from ...providers.loose_json import Object, as_text, objects

_EDITOR = re.compile("edit|write|create|replace|insert", re.IGNORECASE)
_PATCHER = re.compile("patch|shell|bash|exec", re.IGNORECASE)
_BEGIN, _END = "*** Begin Patch", "*** End Patch"
_PATCHED = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$", re.MULTILINE)
_PATHS = ("file_path", "path", "notebook_path", "filePath", "file", "filename")
_OLD = ("old_string", "old_str", "oldString", "old_text")
_NEW = ("new_string", "new_str", "newString", "new_text", "new_source", "file_text", "content")


def describe(step: Step, diff: str | None) -> None:
    """`diff` is the log's own, where it has one."""
    arguments = step.input
    if isinstance(arguments, dict) and _EDITOR.search(step.name) and (path := _first(arguments, _PATHS)):
        changes = objects(arguments.get("edits")) or [arguments]
        if hunks := [
            _hunk(_first(each, _OLD) or "", new)
            for each in changes
            if (new := _first(each, _NEW)) is not None
        ]:
            step.files, step.diff = [path], f"--- {path}\n+++ {path}\n{diff or ''.join(hunks)}"
    elif _PATCHER.search(step.name) and (patch := _patch_in(step.name, arguments)):
        step.files, step.diff = list(dict.fromkeys(map(str.strip, _PATCHED.findall(patch)))) or None, patch


def from_hunks(hunks: Any) -> str | None:
    """Of the `structuredPatch` that Claude Code keeps."""
    lines = []
    for hunk in objects(hunks):
        old, new = (f"{hunk.get(side + 'Start')},{hunk.get(side + 'Lines')}" for side in ("old", "new"))
        lines += [f"@@ -{old} +{new} @@", *hunk.get("lines", ())]
    return "".join(f"{line}\n" for line in lines) or None


def _first(arguments: Object, names: tuple[str, ...]) -> str | None:
    return next((value for name in names if isinstance(value := arguments.get(name), str)), None)


def _hunk(old: str, new: str) -> str:
    """One change between what both ends share. It takes linear time, which `difflib` may not."""
    before, after = old.splitlines(), new.splitlines()
    most = min(len(before), len(after))
    head = next((at for at in range(most) if before[at] != after[at]), most)
    tail = next((at for at in range(most - head) if before[-1 - at] != after[-1 - at]), most - head)
    groups = [
        (" ", before[:head]),
        ("-", before[head : len(before) - tail]),
        ("+", after[head : len(after) - tail]),
        (" ", before[len(before) - tail :]),
    ]
    return "@@\n" + "".join(f"{sign}{line}\n" for sign, lines in groups for line in lines)


def _patch_in(name: str, arguments: Any) -> str | None:
    """In the format of `apply_patch`: as a tool's input, in a shell command, or in a script's string."""
    values = list(arguments.values()) if isinstance(arguments, dict) else [arguments]
    texts = [as_text(each) for value in values for each in (value if isinstance(value, list) else [value])]
    text = next((text for text in texts if _BEGIN in text and _END in text), None)
    if text is None or not any("apply_patch" in each for each in (name, *texts)):
        return None
    patch = text[text.index(_BEGIN) : text.rindex(_END) + len(_END)]
    if "\n" not in patch:
        with suppress(ValueError):
            patch = json.loads(f'"{patch}"')
    return patch + "\n"
