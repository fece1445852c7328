"""Builds sentences in which the text from a trace is marked, so that each format can escape it.

Marked text lies between two control characters, which it cannot contain, and is always on one line. It is
either exact, like a command, or spoken, like a message, which is shown in quotes.
"""

import re
from collections.abc import Callable
from typing import Any

from ...view.text import one_line
from ...wire.lossy_json import json_text
from ...wire.terminal import visible

_EXACT, _SPOKEN, _END = "\x01", "\x02", "\x03"
_MARKED = re.compile(f"([{_EXACT}{_SPOKEN}])([^{_END}]*){_END}")
_BREAKS = re.compile("[\t\n\u2028\u2029]")
_MAX_PROSE_CHARACTERS = 700
# Matches one piece of a sentence: a value in double quotes, a command in backticks, or one word.
_PIECE = re.compile(
    r'"([{\[].*?[}\]…]|.+?)"([.,:]?)(?= [^\W\d_]|$|(?<=:) ")'
    r"|`([^`]+)`([.,:;]?)(?= |$)|(\S+?)([.,:;]?)(?= |$)"
)
# The first or last word of several in brackets or quotes. One word in brackets can be an emoticon in Jira.
_AT_A_BRACKET = re.compile(r"([(“])([^()“”]+)|([^()“”]*[\w%])([)”])")
_HARMLESS = re.compile(r"(?![a-f]{7})[^\W\d_]+(?:['’-][^\W\d_]+)*|\d{1,3}(?:[,.]\d{1,3})*%?|→")


def exact(text: str) -> str:
    """Mark text that must not be shortened, such as a command."""
    return _EXACT + _BREAKS.sub(lambda found: ascii(found[0])[1:-1], visible(text)) + _END


def named(name: object, width: int = 60) -> str:
    """Mark a name from the trace, shortened to one line."""
    return exact(one_line(str(name), width) or "(no name)")


def spoken(text: object, width: int = 300) -> str:
    """Mark a message from the trace, shortened to one line."""
    return _SPOKEN + one_line(str(text), width) + _END


def value(data: Any, width: int = 300) -> str:
    """Mark a value as shortened JSON, which keeps its white space."""
    text = json_text(data[:width] if isinstance(data, str) else data)
    return exact(text if len(text) <= width else text[: width - 1] + "…")


def prose(text: str) -> str:
    """Mark a sentence that may have text from a trace anywhere in it.

    Only plain words and numbers stay bare.
    """

    def marked(found: re.Match[str]) -> str:
        quoted, after_quote, code, after_code, word, after_word = found.groups()
        if quoted:
            return (exact(quoted) if quoted[0] in "{[" else _SPOKEN + quoted + _END) + after_quote
        if code:
            return exact(code) + after_code
        opening = closing = ""
        if edge := _AT_A_BRACKET.fullmatch(word):
            opening, word, closing = edge[1] or "", edge[2] or edge[3], edge[4] or ""
        return f"{opening}{word if _HARMLESS.fullmatch(word) else exact(word)}{closing}{after_word}"

    return _PIECE.sub(marked, one_line(text, _MAX_PROSE_CHARACTERS))


def written(sentence: str, inert: Callable[[str], str] = str, *, quotes: bool = True) -> str:
    """Remove the marks from a sentence, passing each marked piece through `inert` to escape it.

    Spoken text is put in double quotes unless `quotes` is False, in which case `inert` must set it off.
    """

    def piece(found: re.Match[str]) -> str:
        return f'"{inert(found[2])}"' if quotes and found[1] == _SPOKEN else inert(found[2])

    return _MARKED.sub(piece, sentence)


def capitalised(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]


def as_sentence(sentence: str) -> str:
    """Capitalise the text, and end it with a full stop."""
    return capitalised(sentence) + ("" if sentence.endswith(".") else ".")


def markdown(sentence: str) -> str:
    """Render a sentence with marked text in code spans, where links, mentions and issue numbers are inert."""
    return written(sentence, _code_span, quotes=False)


def _code_span(text: str) -> str:
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if "`" in text else ""
    return ticks + padding + (text or '""') + padding + ticks
