"""Prints the building blocks of the run and step views: headings, labelled fields and folded text."""

import textwrap
from collections.abc import Iterable

from ...model.run import Failure
from ...view.text import count
from ...wire.terminal import visible
from .colours import paint
from .output import Cell, StyledText, width

_INDENT = "  "
_FOLD_LINES = 40
_FOLD_CHARACTERS = 4000


def print_heading(title: str, style: str = "bold") -> None:
    print("\n" + paint(visible(title), style))


def print_fields(fields: Iterable[tuple[str, Cell | None]]) -> None:
    """Print labels and values in two columns, leaving out the fields that have no value."""
    given = [
        (label, value if isinstance(value, StyledText) else StyledText(value, None))
        for label, value in fields
        if value
    ]
    margin = max(len(label) for label, _ in given) + 2
    for label, value in given:
        lines = wrapped(visible(" ".join(value.text[:_FOLD_CHARACTERS].split())), width() - margin)
        print(paint(label.ljust(margin), "dim") + paint(("\n" + " " * margin).join(lines), value.style))


def print_bullets(sentences: Iterable[str]) -> None:
    for sentence in sentences:
        print(f"{_INDENT}- " + f"\n{_INDENT}  ".join(wrapped(visible(sentence), width() - 4)))


def print_wrapped(sentence: str, depth: int = 1) -> None:
    for line in wrapped(visible(sentence), width() - len(_INDENT) * depth):
        print(_INDENT * depth + line)


def print_passage(text: str, *, full: bool, depth: int = 1) -> None:
    """Print text with its own line breaks. Unless `full` is set, a long text shows only its start and end."""
    print(textwrap.indent(visible(text if full else _folded(text)).rstrip("\n"), _INDENT * depth))


def print_failure(error: Failure, *, full: bool) -> None:
    """Print an error's traceback, and its message if the traceback does not include it."""
    headline = f"{error.type}: {error.message}" if error.message else error.type
    traceback = error.traceback or ""
    if traceback:
        print_passage(traceback, full=full)
    if not traceback or error.message not in traceback:
        print_passage(headline, full=full)


def wrapped(text: str, room: int) -> list[str]:
    return textwrap.wrap(text, max(room, 30), break_long_words=False, break_on_hyphens=False)


def _folded(text: str) -> str:
    """Replace the middle of a long text with a line that says how much is hidden."""
    if len(text) <= _FOLD_CHARACTERS and text.count("\n") <= _FOLD_LINES:
        return text
    half = _FOLD_LINES // 2
    start = "\n".join(text[: _FOLD_CHARACTERS // 2].split("\n")[:half])
    end = "\n".join(text[len(start) :][-_FOLD_CHARACTERS // 2 :].split("\n")[-half:])
    folded = count(len(text) - len(start) - len(end), "character")
    return f"{start}\n… {folded} folded; --full shows them …\n{end}"
