"""Writes data to stdout: JSON for programs, and tables for people."""

import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ...model.run import Status
from ...view.text import one_line
from ...wire.lossy_json import json_text
from .colours import paint

# Control characters that JSON allows unescaped, but that a terminal would act on.
_TERMINAL_CONTROLS = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_STATUS_STYLES = {Status.OK: "green", Status.FAILED: "red", Status.RUNNING: "yellow"}
_GAP = "  "
_PIPED_WIDTH = 160
_OWN_MARKS = str.maketrans("", "", "…→")  # the tables add these themselves, and each is one cell wide


@dataclass(frozen=True, slots=True)
class Column:
    """The title and the layout rules of one column of a table."""

    title: str
    right: bool = False
    shrinks_to: int | None = None  # the narrowest that it may be cut to, or None if it is never cut
    optional: bool = False  # if the terminal is too narrow, optional columns are dropped from the right


@dataclass(frozen=True, slots=True)
class StyledText:
    """A table cell with a style that `paint` knows."""

    text: str
    style: str | None


Cell = str | StyledText


def write_json(value: Any) -> None:
    write_json_parts([json_text(value)])


def write_json_parts(parts: Iterable[str]) -> None:
    """Write pieces of JSON text and a final newline to stdout, as UTF-8 whatever the locale."""
    sys.stdout.flush()
    for part in parts:
        safe = part if part.isascii() and "\x7f" not in part else _TERMINAL_CONTROLS.sub(_escape, part)
        sys.stdout.buffer.write(safe.encode())
    sys.stdout.buffer.write(b"\n")


def width() -> int:
    """Return the terminal's width, or a generous default if stdout is not a terminal."""
    return shutil.get_terminal_size((_PIPED_WIDTH, 0)).columns


def status_cell(name: Status) -> StyledText:
    return StyledText(name, _STATUS_STYLES.get(name))


def print_table(columns: Sequence[Column], rows: Sequence[Sequence[Cell]]) -> None:
    """Print one line for each row, fitted to the terminal. Control characters in cells are escaped."""
    room = width()
    table = [[StyledText(column.title, "bold") for column in columns]]
    table += [
        [cell if isinstance(cell, StyledText) else StyledText(cell, None) for cell in row] for row in rows
    ]
    texts = [[_single_line(cell.text, max(room, 200)) for cell in row] for row in table]
    widths = _column_widths(
        columns, [max(_cell_width(row[index]) for row in texts) for index in range(len(columns))], room
    )
    for row, shown in zip(table, texts, strict=True):
        line = []
        for index, size in widths.items():
            text = _cut(shown[index], size)
            padding = " " * (size - _cell_width(text))
            painted = paint(text, row[index].style) if text else ""
            line.append(padding + painted if columns[index].right else painted + padding)
        print(_GAP.join(line).rstrip())


def _column_widths(columns: Sequence[Column], natural: list[int], room: int) -> dict[int, int]:
    """Return the width of each column that fits in `room`, keyed by the column's index."""
    widths = {index: min(size, columns[index].shrinks_to or size) for index, size in enumerate(natural)}

    def spare() -> int:
        return room - sum(widths.values()) - len(_GAP) * (len(widths) - 1)

    for index in reversed(range(len(columns))):
        if columns[index].optional and spare() < 0:
            del widths[index]
    # Share out the remaining room one cell at a time, always to the narrowest column that is cut.
    while spare() > 0 and (cut := [index for index in widths if widths[index] < natural[index]]):
        widths[min(cut, key=widths.__getitem__)] += 1
    return widths


def _single_line(text: str, limit: int) -> str:
    """Put the text on one line, but keep its indentation, which shows how steps are nested."""
    indent = len(text) - len(text.lstrip(" "))
    return " " * min(indent, 20) + one_line(text, limit)


def _is_single_width(text: str) -> bool:
    """True if each character is known to take one cell, so that rich need not be imported to measure it."""
    return text.isascii() or text.translate(_OWN_MARKS).isascii()


def _cell_width(text: str) -> int:
    """Return how many terminal cells the text takes."""
    if _is_single_width(text):
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _cut(text: str, size: int) -> str:
    """Shorten the text to at most `size` cells, ending in an ellipsis if anything was removed."""
    if _cell_width(text) <= size:
        return text
    if _is_single_width(text):
        return text[: size - 1] + "…"
    from rich.cells import set_cell_size

    # Where the cut falls inside a wide character, rich puts a space in its place.
    return set_cell_size(text, size - 1).removesuffix(" ") + "…"


def _escape(found: re.Match[str]) -> str:
    return f"\\u{ord(found[0]):04x}"
