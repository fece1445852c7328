"""Colours, and the one way in which a string becomes a line of the screen.

Widgets are only ever given `Text`, never a `str`, which Textual would read as markup.
"""

from collections.abc import Iterable

from rich.text import Text
from textual.theme import Theme

from ..view.text import visible

Piece = str | tuple[str, str] | Text

DIM, FAINT, ACCENT = "#8b95a7", "#4a5468", "#6cb6ff"
GOOD, BAD, WARN = "#6bd389", "#ff7b82", "#e9bd5c"
VIOLET, TEAL = "#c39bff", "#56d0d6"
BRIGHT = "bold #f0f4fa"
ADDED, REMOVED = "#9fe8b4 on #173525", "#ffb0b4 on #43202a"
MATCH = f"reverse {WARN}"
CURSOR, CURSOR_WITHOUT_COLOUR = "on #24395a", "reverse"

TONES = {"good": GOOD, "bad": BAD, "warn": WARN, "plain": DIM}
STATUSES = {"ok": GOOD, "failed": BAD, "running": WARN}
_KINDS = {
    "model": ("◆", VIOLET),
    "tool": ("●", ACCENT),
    "verification": ("■", TEAL),
    "approval": ("◇", WARN),
    "compaction": ("▼", WARN),
}

THEME = Theme(
    "player",
    primary=ACCENT,
    foreground="#d3dae6",
    background="#15171b",
    surface="#15171b",
    panel="#262a31",
    error=BAD,
    variables={"scrollbar": FAINT, "scrollbar-background": "#15171b"},
)


def kind(name: str) -> tuple[str, str]:
    """The mark and the colour of a kind of step."""
    return _KINDS.get(name, ("○", DIM))


def line(*pieces: Piece) -> Text:
    made = Text(no_wrap=True, overflow="ellipsis", end="")
    for piece in pieces:
        if isinstance(piece, Text):
            made.append_text(piece)
        else:
            text, style = (piece, "") if isinstance(piece, str) else piece
            made.append(visible(text).replace("\t", " ").replace("\n", " "), style)
    return made


def dotted(pieces: Iterable[Piece | None]) -> Text:
    return line(("  ·  ", FAINT)).join(line(piece) for piece in pieces if piece)


def fitted(text: Text, width: int) -> Text:
    """Cut or padded to exactly this width."""
    text = text.copy()
    text.truncate(max(width, 1), overflow="ellipsis", pad=True)
    return text


def spread(left: Text, right: Text, width: int) -> Text:
    """The right part is left out where both do not fit."""
    if left.cell_len + right.cell_len + 2 > width:
        return fitted(left, width)
    return line(fitted(left, width - right.cell_len), right)
