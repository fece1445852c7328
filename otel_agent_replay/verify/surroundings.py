"""Decides which of the files that a run read are taken from disk, and which from the recording.

Prompts and configuration are part of a fix just as code is, so the project's own files are read as they are
today.
"""

import os
from dataclasses import dataclass, field

from ..config.limits import BODY_BYTES
from ..edits.git import Git
from ..model.effect import ReadKind
from ..model.span import Span
from ..redact import Bindings
from ..wire import attributes as names
from ..wire.attributes import DataKind
from ..wire.effects import json_attribute, of_kind
from ..wire.file_changes import FileChange
from ..wire.file_contents import FileContents
from ..wire.lossless_json import unpack_bytes
from .outcome import files_named_in


@dataclass(slots=True)
class FileChoices:
    """The recorded files that have changed on disk, split by which version an attempt reads."""

    fresh: set[str] = field(default_factory=set)  # changed files that are read from disk
    stale: list[str] = field(default_factory=list)  # changed files that are served as recorded
    # By path, today's text of the stale files that may be prompts: the project's, unless git ignores them.
    doubtful: dict[str, str | None] = field(default_factory=dict)
    # The recorded and the current text of each fresh file, for the diff.
    texts: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    readers: set[str] = field(default_factory=set)  # the spans within which a fresh file was read


def compare(
    spans: list[Span], fresh_paths: list[str], patched: dict[str, bytes | None], folder: str
) -> FileChoices:
    """Compare the files that the run read with those on disk.

    A changed file is read from disk if git tracks it, the patch changes it, or it is at or under one of the
    absolute `fresh_paths`. A file that the run itself wrote is always served as recorded.
    """
    rows = [row for span in of_kind(spans, DataKind.READS) for row in json_attribute(span, names.READS, [])]
    written = {key for _, kind, key, _, _ in rows if kind == ReadKind.WRITE}
    for change in [*files_named_in([spans]), *(each for span in spans for each in _file_changes(span))]:
        written |= {change["path"], change.get("source", "")}
    contents = FileContents()
    contents.add(value for _, kind, _, _, values in rows if kind == ReadKind.FILE for value in values)
    differing: dict[str, tuple[bytes | None, bytes | None]] = {}
    created_or_deleted = []
    for _, kind, key, _, values in rows:
        path, first = os.path.normpath(os.path.join(folder, key)), values[0]
        if key in written or key in differing or not isinstance(first, dict):
            continue
        if kind == ReadKind.FILE and not first.get("large"):
            recorded = unpack_bytes(packed) if (packed := contents.packed(first.get("ref"))) else None
            current = patched[path] if path in patched else _read_file(path)
            # The recorded text is redacted, so its placeholders may stand for any secret in the file.
            if (recorded is None) != (current is None) or (
                recorded != current
                and not Bindings().matches(_decode(recorded) or "", _decode(current) or "")
            ):
                differing[key] = recorded, current
        elif kind in (ReadKind.STAT, ReadKind.LSTAT, ReadKind.EXISTS):
            existed = not ("errno" in first or first.get("value") is False)
            exists = patched[path] is not None if path in patched else os.path.exists(path)
            if existed != exists:
                created_or_deleted.append(key)
    choices = FileChoices()
    tracked = Git(folder).files() if differing or created_or_deleted else set()
    for key in dict.fromkeys([*differing, *created_or_deleted]):
        path = os.path.normpath(os.path.join(folder, key))
        if (
            path in tracked
            or path in patched
            or any(path == each or path.startswith(each + os.sep) for each in fresh_paths)
        ):
            choices.fresh.add(key)
            # A .env file holds secrets, so it stays out of the stored diff.
            if key in differing and not os.path.basename(key).startswith(".env"):
                choices.texts[path] = _decode(differing[key][0]), _decode(differing[key][1])
        elif key in differing:
            choices.stale.append(key)
    period = min(span.start_ns for span in spans), max(span.end_ns or span.start_ns for span in spans)
    inside = [key for key in choices.stale if not os.path.isabs(key)]
    ignored = Git(folder).ignored(inside)
    for key in inside:
        path = os.path.join(folder, key)
        if key not in ignored and not _was_changed_within(path, *period):
            choices.doubtful[path] = _decode(differing[key][1])
    choices.readers = {scope for scope, _, key, _, _ in rows if key in choices.fresh}
    return choices


def _file_changes(span: Span) -> list[FileChange]:
    return list(json_attribute(span, names.FILES, []))


def _was_changed_within(path: str, start_ns: int, end_ns: int) -> bool:
    """True if the file last changed during the run, as when one of its child processes wrote it."""
    try:
        return start_ns <= os.stat(path).st_ctime_ns <= end_ns
    except (OSError, ValueError):
        return False


def _read_file(path: str) -> bytes | None:
    try:
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(BODY_BYTES)
    except (OSError, ValueError):
        pass
    return None


def _decode(content: bytes | None) -> str | None:
    return None if content is None else content.decode(errors="backslashreplace")
