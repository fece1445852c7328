"""Marks the cells of secret columns in the data of Postgres's `COPY`: text, CSV or binary."""

import re
from collections.abc import Iterator
from typing import Any

from .cells import raw_cell, stored_cell
from .secret_marks import Mark, Marker
from .sql_secrets import CopyLayout, column_mark

_BINARY_SIGNATURE = b"PGCOPY\n\xff\r\n\0"
_EXTENSION_AT = len(_BINARY_SIGNATURE) + 4  # after the flags comes the size of the rest of the header

_Cell = tuple[int, int, int]  # its column's index, its start and its end


def marked_copy(pieces: list[Any], layout: CopyLayout, marker: Marker) -> list[Any]:
    """Return the stored pieces of a COPY's data, each of which is whole rows, with their secrets marked."""
    if not pieces or not (layout.has_header or any(layout.marks)):
        return pieces
    first, marks, start = raw_cell(pieces[0]) or b"", layout.marks, 0
    if is_binary := first.startswith(_BINARY_SIGNATURE):
        start = _EXTENSION_AT + 4 + int.from_bytes(first[_EXTENSION_AT : _EXTENSION_AT + 4])
    elif layout.has_header:
        start = first.find(b"\n") + 1 or len(first)
        names = (first[at:end].decode("latin-1") for _, at, end in _text_cells(first[:start], 0, layout))
        named = tuple(column_mark(name.strip('"')) for name in names)
        marks = marks if any(marks) else named
    if not any(marks):
        return pieces

    by_column, result = dict(enumerate(marks)), []
    for stored in pieces:
        raw, parts, copied = raw_cell(stored) or b"", list[Any](), 0
        for column, at, end in _binary_cells(raw, start) if is_binary else _text_cells(raw, start, layout):
            if not (mark := by_column.get(column)) or at == end:
                continue
            if is_binary:  # no type tells a PIN's digits here, and a placeholder changes the cell's length
                mark = Mark.SECRET if mark is Mark.PIN else mark
                cell = {"sized": marker.value(stored_cell(raw[at:end]), mark)}
                parts += stored_cell(raw[copied : at - 4]), cell
            else:
                parts += stored_cell(raw[copied:at]), _marked_text(raw[at:end], mark, layout, marker)
            copied = end
        result.append({"parts": [*parts, stored_cell(raw[copied:])]} if parts else stored)
        start = 0
    return result


def _marked_text(cell: bytes, mark: Mark, layout: CopyLayout, marker: Marker) -> Any:
    if cell == layout.null:
        return stored_cell(cell)
    quote = layout.quote if len(cell) > 1 and cell[:1] == cell[-1:] == layout.quote else b""
    if not (content := cell[len(quote) : len(cell) - len(quote)]):
        return stored_cell(cell)
    if (layout.quote or b"\\") in content:  # its escapes hide any structure, such as JSON's
        marked = marker.whole(content.decode(errors="replace"), mark)
    else:
        marked = marker.value(stored_cell(content), mark)
    return {"parts": [stored_cell(quote), marked, stored_cell(quote)]} if quote else marked


def _text_cells(data: bytes, at: int, layout: CopyLayout) -> Iterator[_Cell]:
    delimiter, quote, escape = map(re.escape, (layout.delimiter, layout.quote, layout.escape))
    if not quote:
        content = rb"(?:[^\\\r\n%b]++|\\.?)*+" % delimiter
    elif escape == quote:
        content = rb"(?:[^%b\r\n%b]++|%b[^%b]*+%b?)*+" % (quote, delimiter, quote, quote, quote)
    else:
        quoted = rb"%b(?:[^%b%b]++|%b.?)*+%b?" % (quote, quote, escape, escape, quote)
        content = rb"(?:[^%b\r\n%b]++|%b)*+" % (quote, delimiter, quoted)
    column = 0
    for cell in re.compile(rb"(%b)(?:(%b)|\r\n?|\n|\Z)" % (content, delimiter), re.DOTALL).finditer(data, at):
        yield column, *cell.span(1)
        column = column + 1 if cell[2] else 0


def _binary_cells(data: bytes, at: int) -> Iterator[_Cell]:
    """A row is its number of cells, and each cell after its length. A length of -1 is a NULL."""
    while (count := int.from_bytes(data[at : at + 2], signed=True)) > 0:
        at += 2
        for column in range(count):
            start, at = at + 4, at + 4 + max(0, int.from_bytes(data[at : at + 4], signed=True))
            if at > len(data):
                return
            yield column, start, at
