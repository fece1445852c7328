"""Takes the unused values out of a `.env` file, and puts today's in their place for a replay."""

import os
from collections.abc import Container
from typing import NamedTuple

from ..config.redaction import PATTERNS
from .bodies import edited
from .placeholders import UNUSED
from .shapes import compiled


class EnvEntry(NamedTuple):
    """One assignment in a `.env` file, and the range of its value, with any quotes."""

    name: str
    start: int
    end: int
    value: str  # without the quotes
    is_comment: bool


def is_env_file(path: str) -> bool:
    name = os.path.basename(path)
    return name.startswith(".env") or name.endswith(".env")


def entries(content: bytes) -> list[EnvEntry]:
    """Return the assignments that have a value, with those that are commented out."""
    found = []
    for line in compiled(PATTERNS["env_line"]).finditer(content.decode("latin-1")):
        raw = content[line.start(3) : line.end(3)].decode(errors="replace")
        if value := raw[1:-1] if raw[0] in "\"'`" and raw.endswith(raw[0]) else raw:
            found.append(EnvEntry(line[2], *line.span(3), value, bool(line[1])))
    return found


def with_only(content: bytes, kept: Container[EnvEntry]) -> bytes:
    """Return the file with a placeholder for every other value."""
    unused = (entry for entry in entries(content) if entry not in kept)
    return edited(content, [(entry.start, entry.end, UNUSED.encode()) for entry in unused])


def filled(recorded: bytes, today: bytes) -> bytes:
    """Return a recorded file with today's value for each unused one, which edited code may now want."""
    values = {entry.name: today[entry.start : entry.end] for entry in entries(today) if not entry.is_comment}
    unused = (entry for entry in entries(recorded) if entry.value == UNUSED and not entry.is_comment)
    return edited(
        recorded, [(each.start, each.end, values[each.name]) for each in unused if each.name in values]
    )
