"""What a pane holds, and how it is folded and broken into rows. Only rows on the screen are styled."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NamedTuple

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.text import Text

from ..view.text import count, visible
from . import theme

Clean = Callable[[str, int, int | None], str]
"""Gives a slice of a text, fit to be shown."""

_FOLD_LINES = 60
_FOLD_CHARACTERS = 5000
_FOLD_BLOCKS = 600
_AROUND_MATCH = 300
_JSON = re.compile(r'("(?:[^"\\]|\\.)*")(:)?|(?<![\w.])(-?\d[\d.eE+-]*|true|false|null)\b')
_DIFF_STYLES = {"+": theme.ADDED, "-": theme.REMOVED, "@": theme.TEAL}


class Block(NamedTuple):
    text: str
    style: str = ""
    form: Literal["plain", "json", "diff"] = "plain"
    label: str = ""  # stands before the first row, and the others are indented as far
    label_style: str = theme.DIM


Content = list[Block | Text]
GAP = Block("")


def heading(title: str, colour: str = theme.DIM) -> Content:
    return [GAP, Block(title, f"bold {colour}")]


def fields(named: Mapping[str, str | None]) -> Content:
    """Those with no value are left out."""
    given = {name: value for name, value in named.items() if value}
    margin = max(map(len, given), default=0) + 2
    return [Block(value, label=name.ljust(margin)) for name, value in given.items()]


def laid_out(
    content: Content, width: int, clean: Clean, *, whole: bool, wanted: re.Pattern[str] | None
) -> Content:
    """One item for each row of the screen."""
    if content[:1] == [GAP]:
        content = content[1:]
    if not whole and len(content) > _FOLD_BLOCKS:
        half = _FOLD_BLOCKS // 2
        content = [*content[:half], _fold(count(len(content) - 2 * half, "part")), *content[-half:]]
    rows: Content = []
    console = Console(color_system=None)
    for block in content:
        if isinstance(block, Text):
            rows += block.wrap(console, width, overflow="fold", no_wrap=False)
            continue
        for piece in (
            [block._replace(text=clean(block.text, 0, None))] if whole else _folded(block, clean, wanted)
        ):
            rows += _wrapped(piece, width)
    return rows


def drawn(row: Block | Text, width: int) -> Text:
    if isinstance(row, Text):
        return row.copy()
    text = Text(row.text, row.style)
    if row.form == "diff":
        text.pad_right(width - cell_len(row.label + row.text))
    elif row.form == "json":
        for found in _JSON.finditer(row.text):
            if found[1]:
                text.stylize(theme.ACCENT if found[2] else theme.GOOD, *found.span(1))
            else:
                text.stylize(theme.WARN, *found.span())
    return theme.line((row.label, row.label_style), text)


def _fold(amount: str) -> Block:
    return Block(f"… {amount} folded; u unfolds …", f"italic {theme.WARN}")


def _folded(block: Block, clean: Clean, wanted: re.Pattern[str] | None) -> Iterator[Block]:
    """Its start, its end, and the surroundings of the first match between them."""
    text = block.text
    if len(text) <= _FOLD_CHARACTERS and text.count("\n") <= _FOLD_LINES:
        yield block._replace(text=clean(text, 0, None))
        return
    lines, characters = _FOLD_LINES // 3, _FOLD_CHARACTERS // 4
    head = len("\n".join(text[:characters].split("\n")[:lines]))
    tail = len(text) - len("\n".join(text[-characters:].split("\n")[-lines:]))
    spans = [(0, head), (tail, len(text))]
    if wanted and (found := wanted.search(text, max(head - _AROUND_MATCH, 0))) and found.start() < tail:
        spans.insert(1, (found.start() - _AROUND_MATCH, found.end() + _AROUND_MATCH))
    shown = [spans[0]]
    for start, end in spans[1:]:
        if start <= shown[-1][1]:
            shown[-1] = shown[-1][0], max(end, shown[-1][1])
        else:
            shown.append((start, end))
    for at, (start, end) in enumerate(shown):
        if at:
            block = block._replace(label=" " * cell_len(block.label))
            yield _fold(count(start - shown[at - 1][1], "character"))
        yield block._replace(text=clean(text, start, end))


def _wrapped(block: Block, width: int) -> Iterator[Block]:
    label = visible(block.label)
    indent = " " * cell_len(label)
    room = max(width - len(indent), 4)
    for text in block.text.rstrip("\n").split("\n"):
        style = block.style
        if block.form == "diff":
            style = theme.DIM if text.startswith(("+++ ", "--- ")) else _DIFF_STYLES.get(text[:1], "")
        text = visible(text.removesuffix("\r")).expandtabs(4)
        for row in [text] if len(text) <= room and cell_len(text) <= room else _broken(text, room):
            yield Block(row, style, block.form, label, block.label_style)
            label = indent


def _broken(text: str, room: int) -> Iterator[str]:
    """At spaces where it can be. The rest of an indented line hangs under its start."""
    depth = len(text) - len(text.lstrip(" +-"))
    hanging = " " * min(depth + 2, room // 3) if depth else ""
    at, lead = 0, ""
    while at < len(text):
        end = at + room - len(lead)
        if not text[at:end].isascii():  # some characters take two cells
            end = at + max(len(chop_cells(text[at:end], end - at)[0]), 1)
        if end < len(text):
            end = text.rfind(" ", (at + end) // 2, end) + 1 or end
        yield lead + text[at:end]
        at, lead = end, hanging
