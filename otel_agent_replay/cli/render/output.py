"""Writes data to stdout: JSON for programs, and tables for people."""

import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import environ
from typing import Any

from ...view.text import one_line
from ...wire.strict_json import json_text

_STEERING = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_CODES = {"bold": 1, "dim": 2, "marked": 7, "red": 31, "green": 32, "yellow": 33}
_STATUS_STYLES = {"ok": "green", "failed": "red", "running": "yellow"}
_GAP = "  "
_PIPED_WIDTH = 160
_OWN_MARKS = str.maketrans("", "", "…→")  # the tables add these themselves, and each is one cell wide


@dataclass(frozen=True, slots=True)
class Column:
    title: str
    right: bool = False
    shrinks_to: int | None = None  # None for a column that is never cut
    optional: bool = False  # left out, last first, where the terminal is too narrow


@dataclass(frozen=True, slots=True)
class StyledText:
    text: str
    style: str | None


Cell = str | StyledText


def write_json(value: Any) -> None:
    write_json_parts([json_text(value)])


def write_json_parts(parts: Iterable[str]) -> None:
    """JSON is UTF-8 whatever the locale."""
    sys.stdout.flush()
    for part in parts:
        safe = part if part.isascii() and "\x7f" not in part else _STEERING.sub(_escape, part)
        sys.stdout.buffer.write(safe.encode())
    sys.stdout.buffer.write(b"\n")


def width() -> int:
    return shutil.get_terminal_size((_PIPED_WIDTH, 0)).columns


def has_colour() -> bool:
    return sys.stdout.isatty() and not environ.get("NO_COLOR") and environ.get("TERM") != "dumb"


def paint(text: str, style: str | None) -> str:
    """`style` may name several, as in "bold red"."""
    if not style or not has_colour():
        return text
    return f"\x1b[{';'.join(str(_CODES[name]) for name in style.split())}m{text}\x1b[0m"


def status(name: str) -> StyledText:
    return StyledText(name, _STATUS_STYLES.get(name))


def print_table(columns: Sequence[Column], rows: Sequence[Sequence[Cell]]) -> None:
    """One line a row. Cells may hold any text: it is made safe here."""
    room = width()
    table = [[StyledText(column.title, "bold") for column in columns]]
    table += [
        [cell if isinstance(cell, StyledText) else StyledText(cell, None) for cell in row] for row in rows
    ]
    texts = [[_flat(cell.text, max(room, 200)) for cell in row] for row in table]
    widths = _fit(columns, [max(_cells(row[at]) for row in texts) for at in range(len(columns))], room)
    for row, shown in zip(table, texts, strict=True):
        line = []
        for at, size in widths.items():
            text = _cut(shown[at], size)
            padding = " " * (size - _cells(text))
            painted = paint(text, row[at].style) if text else ""
            line.append(padding + painted if columns[at].right else painted + padding)
        print(_GAP.join(line).rstrip())


def _fit(columns: Sequence[Column], natural: list[int], room: int) -> dict[int, int]:
    """The width of each column that is shown, by its position."""
    widths = {at: min(size, columns[at].shrinks_to or size) for at, size in enumerate(natural)}

    def spare() -> int:
        return room - sum(widths.values()) - len(_GAP) * (len(widths) - 1)

    for at in reversed(range(len(columns))):
        if columns[at].optional and spare() < 0:
            del widths[at]
    while spare() > 0 and (cut := [at for at in widths if widths[at] < natural[at]]):
        widths[min(cut, key=widths.__getitem__)] += 1
    return widths


def _flat(text: str, limit: int) -> str:
    indent = len(text) - len(text.lstrip(" "))
    return " " * min(indent, 20) + one_line(text, limit)


def _is_single_width(text: str) -> bool:
    """True if each character is known to take one cell, so that rich need not be imported to measure it."""
    return text.isascii() or text.translate(_OWN_MARKS).isascii()


def _cells(text: str) -> int:
    """Return how many terminal cells the text takes."""
    if _is_single_width(text):
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _cut(text: str, size: int) -> str:
    """Shorten the text to at most `size` cells, ending in an ellipsis if anything was removed."""
    if _cells(text) <= size:
        return text
    if _is_single_width(text):
        return text[: size - 1] + "…"
    from rich.cells import set_cell_size

    # Where the cut falls inside a wide character, rich puts a space in its place.
    return set_cell_size(text, size - 1).removesuffix(" ") + "…"


def _escape(found: re.Match[str]) -> str:
    return f"\\u{ord(found[0]):04x}"
