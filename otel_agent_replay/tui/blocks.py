"""Folds and wraps a pane's content into rows. Only the rows on the screen are styled."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.text import Text

from ..model.terms import Term
from ..view.text import count
from ..wire.terminal import visible
from . import theme

SliceRedactor = Callable[[str, int, int | None], str]
"""Takes a text, a start and an end, and returns that slice with its secrets removed."""

_FOLD_LINES = 60
_FOLD_CHARACTERS = 5000
_FOLD_BLOCKS = 600
_MATCH_CONTEXT_CHARACTERS = 300
_JSON_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*")(:)?|(?<![\w.])(-?\d[\d.eE+-]*|true|false|null)\b')
_DIFF_STYLES = {"+": theme.ADDED, "-": theme.REMOVED, "@": theme.TEAL}


class BlockSyntax(Term):
    """How a block's text is highlighted."""

    PLAIN = "plain"
    JSON = "json"
    DIFF = "diff"


class Block(NamedTuple):
    """A passage of text with its style. After layout, each block is one row of the screen."""

    text: str
    style: str = ""
    syntax: BlockSyntax = BlockSyntax.PLAIN
    label: str = ""  # printed before the first row; the other rows are indented to match
    label_style: str = theme.DIM
    is_aside: bool = False  # it is folded however short it is, unless a search matches it


Content = list[Block | Text]
GAP = Block("")


def heading(title: str, colour: str = theme.DIM) -> Content:
    return [GAP, Block(title, f"bold {colour}")]


def fields(named: Mapping[str, str | None]) -> Content:
    """Return a block for each label and value, leaving out the fields that have no value."""
    given = {name: value for name, value in named.items() if value}
    margin = max(map(len, given), default=0) + 2
    return [Block(value, label=name.ljust(margin)) for name, value in given.items()]


def layout_rows(
    content: Content,
    width: int,
    redact_slice: SliceRedactor,
    *,
    unfolded: bool,
    query: re.Pattern[str] | None,
) -> Content:
    """Return one item for each row of the screen. Long content is folded unless `unfolded` is set."""
    if content[:1] == [GAP]:
        content = content[1:]
    if not unfolded and len(content) > _FOLD_BLOCKS:
        half = _FOLD_BLOCKS // 2
        content = [*content[:half], _fold_notice(count(len(content) - 2 * half, "part")), *content[-half:]]
    rows: Content = []
    console = Console(color_system=None)
    for block in content:
        if isinstance(block, Text):
            rows += block.wrap(console, width, overflow="fold", no_wrap=False)
            continue
        if unfolded:
            rows += _wrapped(block._replace(text=redact_slice(block.text, 0, None)), width)
            continue
        for piece in _folded(block, redact_slice, query):
            rows += _wrapped(piece, width)
    return rows


def styled_row(row: Block | Text, width: int) -> Text:
    """Return a row with its label and its syntax highlighting."""
    if isinstance(row, Text):
        return row.copy()
    text = Text(row.text, row.style)
    if row.syntax == BlockSyntax.DIFF:
        text.pad_right(width - cell_len(row.label + row.text))
    elif row.syntax == BlockSyntax.JSON:
        for token in _JSON_TOKEN.finditer(row.text):
            if token[1]:
                text.stylize(theme.ACCENT if token[2] else theme.GOOD, *token.span(1))
            else:
                text.stylize(theme.WARN, *token.span())
    return theme.line((row.label, row.label_style), text)


def _fold_notice(amount: str) -> Block:
    return Block(f"… {amount} folded; u unfolds …", f"italic {theme.WARN}")


def _folded(block: Block, redact_slice: SliceRedactor, query: re.Pattern[str] | None) -> Iterator[Block]:
    """Yield a long block's start, its end, and the text around the first search match between them."""
    text = block.text
    if block.is_aside and not (query and query.search(text)):
        yield _fold_notice(count(text.count("\n") + 1, "line"))
        return
    if len(text) <= _FOLD_CHARACTERS and text.count("\n") <= _FOLD_LINES:
        yield block._replace(text=redact_slice(text, 0, None))
        return
    lines, characters = _FOLD_LINES // 3, _FOLD_CHARACTERS // 4
    head = len("\n".join(text[:characters].split("\n")[:lines]))
    tail = len(text) - len("\n".join(text[-characters:].split("\n")[-lines:]))
    spans = [(0, head), (tail, len(text))]
    if (
        query
        and (found := query.search(text, max(head - _MATCH_CONTEXT_CHARACTERS, 0)))
        and found.start() < tail
    ):
        spans.insert(1, (found.start() - _MATCH_CONTEXT_CHARACTERS, found.end() + _MATCH_CONTEXT_CHARACTERS))
    shown = [spans[0]]
    for start, end in spans[1:]:
        if start <= shown[-1][1]:
            shown[-1] = shown[-1][0], max(end, shown[-1][1])
        else:
            shown.append((start, end))
    for index, (start, end) in enumerate(shown):
        if index:
            block = block._replace(label=" " * cell_len(block.label))
            yield _fold_notice(count(start - shown[index - 1][1], "character"))
        yield block._replace(text=redact_slice(text, start, end))


def _wrapped(block: Block, width: int) -> Iterator[Block]:
    """Yield a block for each row that the text takes at this width, with control characters escaped."""
    label = visible(block.label)
    indent = " " * cell_len(label)
    room = max(width - len(indent), 4)
    for text in block.text.rstrip("\n").split("\n"):
        style = block.style
        if block.syntax == BlockSyntax.DIFF:
            style = theme.DIM if text.startswith(("+++ ", "--- ")) else _DIFF_STYLES.get(text[:1], "")
        text = visible(text.removesuffix("\r")).expandtabs(4)
        for row in [text] if len(text) <= room and cell_len(text) <= room else _wrap_line(text, room):
            yield Block(row, style, block.syntax, label, block.label_style)
            label = indent


def _wrap_line(text: str, room: int) -> Iterator[str]:
    """Wrap one line, at spaces where possible. The rest of an indented line gets a hanging indent."""
    depth = len(text) - len(text.lstrip(" +-"))
    hanging = " " * min(depth + 2, room // 3) if depth else ""
    start, indent = 0, ""
    while start < len(text):
        end = start + room - len(indent)
        if not text[start:end].isascii():  # some characters take two cells
            end = start + max(len(chop_cells(text[start:end], end - start)[0]), 1)
        if end < len(text):
            end = text.rfind(" ", (start + end) // 2, end) + 1 or end
        yield indent + text[start:end]
        start, indent = end, hanging
