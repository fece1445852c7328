"""The player's colours, and the functions that turn strings into lines of the screen.

Widgets are always given `Text` and never a `str`, which Textual would read as markup.
"""

from collections.abc import Iterable

from rich.text import Text
from textual.theme import Theme

from ..model.kinds import Kind
from ..model.run import Status
from ..view.gist import Tone
from ..wire.terminal import visible

Piece = str | tuple[str, str] | Text  # a tuple is a text and its style

DIM, FAINT, ACCENT = "#8b95a7", "#4a5468", "#6cb6ff"
GOOD, BAD, WARN = "#6bd389", "#ff7b82", "#e9bd5c"
VIOLET, TEAL = "#c39bff", "#56d0d6"
BRIGHT = "bold #f0f4fa"
ADDED, REMOVED = "#9fe8b4 on #173525", "#ffb0b4 on #43202a"
MATCH = f"reverse {WARN}"
CURSOR, CURSOR_WITHOUT_COLOUR = "on #24395a", "reverse"

TONES = {Tone.GOOD: GOOD, Tone.BAD: BAD, Tone.WARN: WARN, Tone.PLAIN: DIM}
STATUSES = {Status.OK: GOOD, Status.FAILED: BAD, Status.RUNNING: WARN}
_KINDS = {
    Kind.MODEL: ("◆", VIOLET),
    Kind.TOOL: ("●", ACCENT),
    Kind.VERIFICATION: ("■", TEAL),
    Kind.APPROVAL: ("◇", WARN),
    Kind.COMPACTION: ("▼", WARN),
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


def kind_style(kind: Kind) -> tuple[str, str]:
    """Return the symbol and the colour of a kind of step."""
    return _KINDS.get(kind, ("○", DIM))


def line(*pieces: Piece) -> Text:
    """Join pieces into one line, with the control characters in strings escaped."""
    joined = Text(no_wrap=True, overflow="ellipsis", end="")
    for piece in pieces:
        if isinstance(piece, Text):
            joined.append_text(piece)
        else:
            text, style = (piece, "") if isinstance(piece, str) else piece
            joined.append(visible(text).replace("\t", " ").replace("\n", " "), style)
    return joined


def dotted(pieces: Iterable[Piece | None]) -> Text:
    """Join the pieces that are not empty, with a dot between them."""
    return line(("  ·  ", FAINT)).join(line(piece) for piece in pieces if piece)


def fitted(text: Text, width: int) -> Text:
    """Return the text cut or padded to exactly this width."""
    text = text.copy()
    text.truncate(max(width, 1), overflow="ellipsis", pad=True)
    return text


def spread(left: Text, right: Text, width: int) -> Text:
    """Put two texts at the ends of one line. The right one is left out if both do not fit."""
    if left.cell_len + right.cell_len + 2 > width:
        return fitted(left, width)
    return line(fitted(left, width - right.cell_len), right)
