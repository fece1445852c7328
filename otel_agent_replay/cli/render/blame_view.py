"""Formats the finding of `blame` for a terminal."""

import shlex

from ...model.blame import Blame
from ...model.run import Run
from ...view.blame import RATES_TITLE, RateRow, describe, rate_columns
from .blocks import wrapped
from .colours import paint
from .dialogue import name_to_type
from .output import width

_INDENT = "  "
_GAUGE_CELLS = 21


def blame_lines(blame: Blame, run: Run, name: str = "") -> list[str]:
    """Return the finding, what was done at the blamed step, and the recovery rate of each step tried.

    `name` is the id or path that the user gave for the run.
    """
    text = describe(blame, run, shlex.quote(name_to_type(name, run.id)))
    lines = [paint(text.headline, "bold red" if text.step else "bold yellow"), *_paragraph(text.summary)]
    if text.actions:
        lines.append("")
    for who, action in text.actions:
        lines += [paint(f"{_INDENT}{who}:", "dim"), *_paragraph(action, depth=2)]
    if text.rates:
        lines += ["", *(paint(line, "dim") for line in _paragraph(RATES_TITLE)), *_rate_lines(text.rates)]
    return [*lines, "", *(paint(line, "dim") for note in text.notes for line in _paragraph(note))]


def print_blame(run: Run, name: str) -> None:
    if run.blame:
        print("\n" + "\n".join(blame_lines(run.blame, run, name)))


def _paragraph(text: str, depth: int = 1) -> list[str]:
    indent = _INDENT * depth
    return [indent + line for line in wrapped(text, width() - len(indent))]


def _rate_lines(rates: list[RateRow]) -> list[str]:
    """Return a line for each step tried. A narrow terminal gets the figures without the gauge."""
    lines = []
    for row, (step, figures) in zip(rates, rate_columns(rates), strict=True):
        line = f"{_INDENT}{step}  {row.gauge(_GAUGE_CELLS)}  {figures}".rstrip()
        line = line if len(line) <= width() else f"{_INDENT}{step}  {figures}"
        lines.append(paint(line.rstrip(), "red" if row.is_blamed else None))
    return lines
