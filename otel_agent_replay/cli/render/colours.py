"""Colours text for a terminal."""

import os
import sys
from typing import TextIO

_ANSI_CODES = {"bold": 1, "dim": 2, "underline": 4, "marked": 7, "red": 31, "green": 32, "yellow": 33}


def has_colour(stream: TextIO | None = None) -> bool:
    """True if the stream, by default stdout, is a terminal and colour is not turned off."""
    is_off = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return (stream or sys.stdout).isatty() and not is_off


def paint(text: str, style: str | None, stream: TextIO | None = None) -> str:
    """Wrap text in ANSI codes if its stream shows colour. `style` can name several, as in "bold red"."""
    if not (text and style and has_colour(stream)):
        return text
    return f"\x1b[{';'.join(str(_ANSI_CODES[name]) for name in style.split())}m{text}\x1b[0m"


def paint_status(text: str, style: str | None) -> str:
    """Paint text that is bound for stderr."""
    return paint(text, style, sys.stderr)
