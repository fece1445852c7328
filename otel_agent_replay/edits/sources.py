"""Compares a run's recorded source files with today's."""

import os
import re
import tokenize
from dataclasses import dataclass

from ..config.limits import SOURCE_BYTES
from ..model.span import Span
from ..redact import Bindings, Redactor, has_placeholder
from ..redact.assignments import Language
from ..wire import attributes as names
from ..wire.effects import json_attribute, of_kind
from . import javascript

CODE = (".py", *javascript.SUFFIXES)


def language_of(path: str) -> Language:
    """As the redactor names it."""
    return "javascript" if path.endswith(javascript.MODULES) else "python"


@dataclass(slots=True)
class RecordedSource:
    path: str  # as recorded: relative to the run's folder, if it lies inside
    today_path: str
    recorded: str
    today: str | None  # None if it is missing

    @property
    def changed(self) -> bool:
        return self.today is None or not Bindings().matches(self.recorded, self.today)

    def redacted_today(self) -> str:
        """Today's text, in which each line that differs by a secret alone is as it was recorded."""
        hidden = [line for line in self.recorded.splitlines() if has_placeholder(line)]
        lines = Redactor().source(self.today or "", language_of(self.today_path)).splitlines()
        return "\n".join(
            next((old for old in hidden if _is_same_but_for_secrets(old, line)), line) for line in lines
        )

    def recorded_today(self) -> str:
        """The recorded text, in which each line that differs by a secret alone is as it is today."""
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
    recorded = {
        item["path"]: item["text"]
        for span in of_kind(spans, "source")
        if (item := json_attribute(span, names.SOURCE))
    }
    paths = {path: os.path.join(root, path) for path in recorded}
    return [
        RecordedSource(path, paths[path], text, read_source(paths[path])) for path, text in recorded.items()
    ]


def read_source(path: str) -> str | None:
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > 4 * SOURCE_BYTES:
            return None
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError, ValueError):
        return None


def changes_in(files: list[RecordedSource], tools: set[str]) -> dict[str, str]:
    """What differs in any of them, by name, with today's text. The recording called the `tools`."""
    scripts = [each for each in files if each.today_path.endswith(javascript.MODULES)]
    changed = [each for each in files if each.changed]
    found: dict[str, str] = {}
    for each in changed:
        if each not in scripts:
            from .definitions import changed_definitions

            found |= changed_definitions(each.today_path, each.recorded_today(), each.today or "")
    if any(each in scripts for each in changed):
        from .javascript.definitions import changed_tools

        before = {each.today_path: each.recorded_today() for each in scripts}
        found |= changed_tools(before, {each.today_path: each.today or "" for each in scripts}, tools)
    return found
