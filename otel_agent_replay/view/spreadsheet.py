"""Writes CSV in which a spreadsheet cannot run any text as a formula. Every CSV export uses it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

from ..wire.terminal import visible

BOM = "\ufeff"  # without it, Excel reads a file in the machine's legacy code page

# In Japanese and Chinese locales, Excel also starts a formula at the full-width signs.
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")


class TrustedCell(str):
    """Text that we formatted ourselves, such as a negative number. It is written without an apostrophe."""


def csv_lines(rows: Iterable[Iterable[object]], *, for_excel: bool = False) -> Iterator[str]:
    """Yield one CSV line for each row. None becomes an empty cell.

    `for_excel` adds the byte order mark and ends lines with CRLF.
    """
    line = io.StringIO()
    writer = csv.writer(line, lineterminator="\r\n" if for_excel else "\n")
    line.write(BOM if for_excel else "")
    for row in rows:
        writer.writerow(map(_escaped_cell, row))
        yield line.getvalue()
        line.seek(0)
        line.truncate()


def _escaped_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    # A spreadsheet runs text that starts like a formula, unless an apostrophe comes first.
    guard = "'" if _FORMULA.match(value) and not isinstance(value, TrustedCell) else ""
    return guard + visible(value.replace("\r\n", "\n"))
