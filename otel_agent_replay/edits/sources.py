"""Compares a run's recorded source files with today's."""

import os
import re
import tokenize
from dataclasses import dataclass

from ..config.limits import SOURCE_BYTES
from ..model.span import Span
from ..redact import Bindings, Redactor, has_placeholder
from ..redact.assignments import Language
from ..replay.moved_files import MovedFiles
from ..wire import attributes as names
from ..wire.effects import json_attribute, of_kind
from . import javascript

SOURCE_SUFFIXES = (".py", *javascript.SUFFIXES)


def language_of(path: str) -> Language:
    """Return a file's language, as the redactor names it."""
    return "javascript" if path.endswith(javascript.MODULES) else "python"


@dataclass(slots=True)
class RecordedSource:
    """A source file as it was recorded, and as it is on disk today."""

    path: str  # as recorded: relative to the run's folder, if it lies inside
    today_path: str
    recorded: str
    today: str | None  # None if it is missing

    @property
    def changed(self) -> bool:
        """True if the file is missing, or differs in more than its redacted secrets."""
        return self.today is None or not Bindings().matches(self.recorded, self.today)

    def redacted_today(self) -> str:
        """Return today's text, redacted. A line that differs only by a secret keeps its recorded form."""
        redacted_lines = [line for line in self.recorded.splitlines() if has_placeholder(line)]
        lines = Redactor().source(self.today or "", language_of(self.today_path)).splitlines()
        return "\n".join(
            next((old for old in redacted_lines if _is_same_but_for_secrets(old, line)), line)
            for line in lines
        )

    def recorded_today(self) -> str:
        """Return the recorded text, with secrets filled in from the matching lines of today's file."""
        if not has_placeholder(self.recorded):
            return self.recorded
        today = (self.today or "").split("\n")
        return "\n".join(
            next((new for new in today if Bindings().matches(line, new)), line)
            if has_placeholder(line)
            else line
            for line in self.recorded.split("\n")
        )


def _is_same_but_for_secrets(recorded: str, today: str) -> bool:
    return Bindings().matches(recorded, re.sub(r"__REDACTED_\w+?__", "secret", today))


def sources(spans: list[Span], root: str) -> list[RecordedSource]:
    """Return the source files in a recording, each with its current text under `root`.

    A script that the run itself wrote for a child process, and that is gone, is no part of the agent's code.
    """
    recorded = {
        item["path"]: item
        for span in of_kind(spans, names.DataKind.SOURCE)
        if (item := json_attribute(span, names.SOURCE))
    }
    paths = dict(zip(recorded, map(MovedFiles(spans, root).today_path, recorded), strict=True))
    started = min((span.start_ns for span in spans), default=0)
    return [
        RecordedSource(path, paths[path], item["text"], read_source(paths[path]))
        for path, item in recorded.items()
        if int(item.get("modified_ns", 0)) <= started or os.path.exists(paths[path])
    ]


def read_source(path: str) -> str | None:
    """Return a source file's text, or None if it is missing, too large or unreadable."""
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > 4 * SOURCE_BYTES:
            return None
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError, ValueError):
        return None


def changed_definitions_in(files: list[RecordedSource], tools: set[str]) -> dict[str, str]:
    """Return the current text of each definition that changed in these files, by name.

    `tools` are the names of the tools that the recording called.
    """
    scripts = [source for source in files if source.today_path.endswith(javascript.MODULES)]
    changed = [source for source in files if source.changed]
    definitions: dict[str, str] = {}
    for source in changed:
        if source not in scripts:
            from .definitions import changed_definitions

            definitions |= changed_definitions(source.today_path, source.recorded_today(), source.today or "")
    if any(source in scripts for source in changed):  # any JavaScript tool may depend on the edit
        text = "".join(source.today or "" for source in changed)
        definitions |= {f"tool {name}": text for name in tools}
    return definitions
