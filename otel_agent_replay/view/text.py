"""Plain-text formatting, with no third-party import."""

from collections.abc import Sequence
from datetime import datetime

from ..wire.terminal import visible


def one_line(text: str, width: int) -> str:
    """Return the text as one escaped line of at most `width` characters, with an ellipsis if it is cut.

    Only the start is read, so a huge text costs no more than a short one.
    """
    flat = visible(" ".join(text[: width * 8].split()))
    return flat if len(flat) <= width and len(text) <= width * 8 else flat[: width - 1] + "…"


def sentence(text: str) -> str:
    """Add a full stop, unless the text already ends a sentence, perhaps inside a quotation."""
    return text if text.rstrip("'\"”").endswith((".", "!", "?")) else f"{text}."


def count(number: int, noun: str) -> str:
    """Return a number with its noun, as in "1 step" or "1,200 steps"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(amount: float) -> str:
    """Format a number of bytes in decimal units."""
    for unit in "B", "kB", "MB":
        if amount < 1000:
            return f"{amount:.0f} {unit}" if unit == "B" else f"{amount:.1f} {unit}"
        amount /= 1000
    return f"{amount:.1f} GB"


def duration(milliseconds: float | None) -> str:
    """Format a duration in the unit that suits it, or as a dash if it is unknown."""
    if milliseconds is None:
        return "-"
    if milliseconds < 1000:
        return f"{milliseconds:.0f} ms"
    if milliseconds < 120_000:
        return f"{milliseconds / 1000:.1f} s"
    if milliseconds < 120 * 60_000:
        return f"{milliseconds / 60_000:.0f} min"
    hours = milliseconds / 3_600_000
    return f"{hours:.1f} h" if hours < 48 else f"{hours / 24:.1f} days"


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def number(value: int | None) -> str:
    """Format an integer with thousands separators, or as a dash if it is unknown or implausibly large."""
    return f"{value:,}" if isinstance(value, int) and value.bit_length() < 64 else "-"


def percent(share: float) -> str:
    """Format a share as a whole percentage, without rounding a small one down to nothing."""
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def dollars(amount: float | None) -> str:
    """Format a cost, with four decimals below $1, or as a dash if it is unknown."""
    if amount is None:
        return "-"
    if 0 < amount < 0.00005:
        return "<$0.0001"
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:.4f}"


def shared_length(a: Sequence[object], b: Sequence[object]) -> int:
    """Return how many items two texts, or two lists, have in common at their start.

    It searches by comparing slices, which is much faster than a Python loop over the items.
    """
    low, high = 0, min(len(a), len(b))
    if a[:high] == b[:high]:
        return high
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if a[low:middle] == b[low:middle] else (low, middle - 1)
    return low
