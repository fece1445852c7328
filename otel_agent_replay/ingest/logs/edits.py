"""Works out which files a logged tool call changed, and its diff."""

import json
import re
from contextlib import suppress
from typing import Any

from ...model.run import Step
from ...providers.loose_json import JsonObject, as_text, objects

_EDIT_TOOL = re.compile("edit|write|create|replace|insert", re.IGNORECASE)
_PATCH_TOOL = re.compile("patch|shell|bash|exec", re.IGNORECASE)
_PATCH_BEGIN, _PATCH_END = "*** Begin Patch", "*** End Patch"
_PATCHED_FILE = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$", re.MULTILINE)
_PATH_ARGUMENTS = ("file_path", "path", "notebook_path", "filePath", "file", "filename")
_OLD_TEXT_ARGUMENTS = ("old_string", "old_str", "oldString", "old_text")
_NEW_TEXT_ARGUMENTS = ("new_string", "new_str", "newString", "new_text", "new_source", "file_text", "content")


def describe_edit(step: Step, diff: str | None) -> None:
    """Set `files` and `diff` on a tool step that edits files. `diff` is the log's own diff, if it has one."""
    arguments = step.input
    if (
        isinstance(arguments, dict)
        and _EDIT_TOOL.search(step.name)
        and (path := _first_string(arguments, _PATH_ARGUMENTS))
    ):
        changes = objects(arguments.get("edits")) or [arguments]
        if hunks := [
            _hunk(_first_string(change, _OLD_TEXT_ARGUMENTS) or "", new)
            for change in changes
            if (new := _first_string(change, _NEW_TEXT_ARGUMENTS)) is not None
        ]:
            step.files, step.diff = [path], f"--- {path}\n+++ {path}\n{diff or ''.join(hunks)}"
    elif (
        _PATCH_TOOL.search(step.name)
        and _PATCH_BEGIN in str(arguments)
        and (patch := _patch_in(step.name, arguments))
    ):
        step.files, step.diff = (
            list(dict.fromkeys(map(str.strip, _PATCHED_FILE.findall(patch)))) or None,
            patch,
        )


def diff_from_hunks(hunks: Any) -> str | None:
    """Convert the `structuredPatch` that Claude Code logs to the hunks of a unified diff."""
    lines = []
    for hunk in objects(hunks):
        old, new = (f"{hunk.get(side + 'Start')},{hunk.get(side + 'Lines')}" for side in ("old", "new"))
        lines += [f"@@ -{old} +{new} @@", *hunk.get("lines", ())]
    return "".join(f"{line}\n" for line in lines) or None


def _first_string(arguments: JsonObject, names: tuple[str, ...]) -> str | None:
    return next((value for name in names if isinstance(value := arguments.get(name), str)), None)


def _hunk(old: str, new: str) -> str:
    """Return one hunk that replaces everything between the common first and last lines.

    This takes linear time, which `difflib` does not guarantee.
    """
    before, after = old.splitlines(), new.splitlines()
    shortest = min(len(before), len(after))
    head = next((index for index in range(shortest) if before[index] != after[index]), shortest)
    tail = next(
        (index for index in range(shortest - head) if before[-1 - index] != after[-1 - index]),
        shortest - head,
    )
    groups = [
        (" ", before[:head]),
        ("-", before[head : len(before) - tail]),
        ("+", after[head : len(after) - tail]),
        (" ", before[len(before) - tail :]),
    ]
    return "@@\n" + "".join(f"{sign}{line}\n" for sign, lines in groups for line in lines)


def _patch_in(name: str, arguments: Any) -> str | None:
    """Find a patch in the `apply_patch` format, in a tool's input, a shell command or a script's string."""
    values = list(arguments.values()) if isinstance(arguments, dict) else [arguments]
    texts = [as_text(each) for value in values for each in (value if isinstance(value, list) else [value])]
    text = next((text for text in texts if _PATCH_BEGIN in text and _PATCH_END in text), None)
    if text is None or not any("apply_patch" in each for each in (name, *texts)):
        return None
    patch = text[text.index(_PATCH_BEGIN) : text.rindex(_PATCH_END) + len(_PATCH_END)]
    if "\n" not in patch:  # it is inside a string literal, with its line breaks escaped
        with suppress(ValueError):
            patch = json.loads(f'"{patch}"')
    return patch + "\n"
