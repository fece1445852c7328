"""Sentences that know which of their words came from a trace, so that each format can make those inert.

Such words stand between two control characters, which they cannot hold themselves, and on one line.
"""

import re
from collections.abc import Callable
from typing import Any

from ...view.text import one_line, visible
from ...wire.strict_json import json_text

_EXACT, _SPOKEN, _END = "\x01", "\x02", "\x03"
_MARKED = re.compile(f"([{_EXACT}{_SPOKEN}])([^{_END}]*){_END}")
_BREAKS = re.compile("[\t\n\u2028\u2029]")
_LONGEST_PROSE = 700
# What `classify` quotes, a command, or else one word.
_PIECE = re.compile(
    r'"([{\[].*?[}\]…]|.+?)"([.,:]?)(?= [^\W\d_]|$|(?<=:) ")'
    r"|`([^`]+)`([.,:;]?)(?= |$)|(\S+?)([.,:;]?)(?= |$)"
)
_HARMLESS = re.compile(r"(?![a-f]{7})[^\W\d_]+(?:['’-][^\W\d_]+)*|\d{1,3}(?:[,.]\d{1,3})*%?|→")


def exact(text: str) -> str:
    """A command, or anything else that is of no use once cut."""
    return _EXACT + _BREAKS.sub(lambda found: ascii(found[0])[1:-1], visible(text)) + _END


def named(name: object, width: int = 60) -> str:
    return exact(one_line(str(name), width) or "(no name)")


def spoken(text: object, width: int = 300) -> str:
    return _SPOKEN + one_line(str(text), width) + _END


def value(data: Any, width: int = 300) -> str:
    """As JSON, in which white space is kept."""
    text = json_text(data[:width] if isinstance(data, str) else data)
    return exact(text if len(text) <= width else text[: width - 1] + "…")


def prose(text: str) -> str:
    """A sentence with a trace's words somewhere in it. Only plain words and numbers are left bare."""

    def marked(found: re.Match[str]) -> str:
        quoted, after_quote, code, after_code, word, after_word = found.groups()
        if quoted:
            return (exact(quoted) if quoted[0] in "{[" else _SPOKEN + quoted + _END) + after_quote
        if code:
            return exact(code) + after_code
        return str((word if _HARMLESS.fullmatch(word) else exact(word)) + after_word)

    return _PIECE.sub(marked, one_line(text, _LONGEST_PROSE))


def written(sentence: str, inert: Callable[[str], str] = str, *, quotes: bool = True) -> str:
    """`inert` is given each piece of a trace. Without `quotes`, it sets off speech itself."""

    def piece(found: re.Match[str]) -> str:
        return f'"{inert(found[2])}"' if quotes and found[1] == _SPOKEN else inert(found[2])

    return _MARKED.sub(piece, sentence)


def capital(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]


def stopped(sentence: str) -> str:
    return capital(sentence) + ("" if sentence.endswith(".") else ".")


def markdown(sentence: str) -> str:
    """Only in a code span are links, mentions and references to issues all left alone."""
    return written(sentence, _code_span, quotes=False)


def backticks(text: str, least: int) -> str:
    """More than the text has in a row."""
    return "`" * max([least, *(len(row) + 1 for row in re.findall("`+", text))])


def _code_span(text: str) -> str:
    ticks = backticks(text, 1)
    padding = " " if "`" in text else ""
    return ticks + padding + (text or '""') + padding + ticks
