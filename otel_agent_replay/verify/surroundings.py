"""Prompts and configuration are code: decides which recorded files are read as they are today."""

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
from ..wire.lossless_json import unpack_bytes


@dataclass(slots=True)
class FileChoices:
    fresh: set[str] = field(default_factory=set)  # they differ, and today's are read
    stale: list[str] = field(default_factory=list)  # they differ, and the recording's are served
    texts: dict[str, tuple[str | None, str | None]] = field(
        default_factory=dict
    )  # of the fresh, then and now
    readers: set[str] = field(default_factory=set)  # the spans within which the fresh ones were read


def compare(
    spans: list[Span], named: list[str], patched: dict[str, bytes | None], folder: str
) -> FileChoices:
    """`named` are absolute paths of files or folders that count as the project's, beside those in git."""
    rows = [row for span in of_kind(spans, DataKind.READS) for row in json_attribute(span, names.READS, [])]
    written = {key for _, kind, key, _, _ in rows if kind == ReadKind.WRITE}
    contents = {
        value["ref"]: value["content"]
        for row in rows
        if row[1] == ReadKind.FILE
        for value in row[4]
        if "content" in value
    }
    differing: dict[str, tuple[bytes | None, bytes | None]] = {}
    listings = []
    for _, kind, key, _, values in rows:
        path, first = os.path.normpath(os.path.join(folder, key)), values[0]
        if key in written or key in differing or not isinstance(first, dict):
            continue
        if kind == ReadKind.FILE and not first.get("large"):
            then = unpack_bytes(contents[first["ref"]]) if first.get("ref") in contents else None
            now = patched[path] if path in patched else _content(path)
            if (then is None) != (now is None) or (
                then != now and not Bindings().matches(_text(then) or "", _text(now) or "")
            ):
                differing[key] = then, now
        elif kind in (ReadKind.STAT, ReadKind.LSTAT, ReadKind.EXISTS) and (
            "errno" in first or first.get("value") is False
        ) == (patched.get(path) is not None or (path not in patched and os.path.exists(path))):
            listings.append(key)  # it was only looked for
    found = FileChoices()
    tracked = Git(folder).files() if differing or listings else set()
    for key in dict.fromkeys([*differing, *listings]):
        path = os.path.normpath(os.path.join(folder, key))
        if (
            path in tracked
            or path in patched
            or any(path == each or path.startswith(each + os.sep) for each in named)
        ):
            found.fresh.add(key)
            if key in differing and not os.path.basename(key).startswith(".env"):
                found.texts[path] = _text(differing[key][0]), _text(differing[key][1])
        elif key in differing:
            found.stale.append(key)
    found.readers = {scope for scope, _, key, _, _ in rows if key in found.fresh}
    return found


def _content(path: str) -> bytes | None:
    try:
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(BODY_BYTES)
    except (OSError, ValueError):
        pass
    return None


def _text(content: bytes | None) -> str | None:
    return None if content is None else content.decode(errors="backslashreplace")
