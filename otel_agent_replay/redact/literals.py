"""Finds the string literals in JSON, JSON lines and server-sent events, even if they are truncated."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..config.redaction import PATTERNS
from .findings import SecretMatch
from .shapes import compiled
from .spellings import unescaped

_OPENING = re.compile(PATTERNS["opening"])
_DOCUMENT = f"(?m)(?:{PATTERNS['document_part']})*+"
_TOKEN = PATTERNS["literal"]
_ESCAPE = r'\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt]'


class StringLiteral(NamedTuple):
    """A literal's content, still escaped, and its offset in the document."""

    start: int
    raw: str
    field: str = ""  # the key of this value, or of the list of strings that holds it
    escaped: bool = True  # False for a line of an event stream that is not JSON
    is_key: bool = False


def opens_as_document(text: str) -> bool:
    return bool(_OPENING.match(text))


def is_document(text: str) -> bool:
    """True if the whole text is JSON, JSON lines or server-sent events."""
    return bool(opens_as_document(text) and compiled(_DOCUMENT).fullmatch(text))


def literals(document: str) -> Iterator[StringLiteral]:
    field, separator, previous_end = "", "", 0
    for token in compiled(_TOKEN).finditer(document):
        if token[1] is None:
            yield StringLiteral(token.start(), token[0], escaped=False)
        elif token[2]:
            yield StringLiteral(token.start(1), token[1], is_key=True)
            field, separator = decode(token[1]), ""
        else:
            gap = "".join(document[previous_end : token.start()].split())
            if gap == "[" and not separator:
                separator = ","
            elif gap != separator:
                field = ""
            yield StringLiteral(token.start(1), token[1], field)
        previous_end = token.end()


def decode(raw: str) -> str:
    """Decode a literal's JSON escapes. An invalid escape is kept as it is."""
    if "\\" not in raw:
        return raw
    return unescaped(raw) or compiled(_ESCAPE).sub(lambda escape: unescaped(escape[0]) or "", raw)


def raw_offsets(raw: str) -> Callable[[int], int]:
    """Return a function that converts an offset in the decoded literal to one in the raw literal."""
    positions, surplus = [], [0]
    for escape in compiled(_ESCAPE).finditer(raw):
        positions.append(escape.start() - surplus[-1])
        surplus.append(surplus[-1] + len(escape[0]) - 1)
    return lambda offset: offset + surplus[bisect_left(positions, offset)]


def in_document(literal: StringLiteral, findings: list[SecretMatch]) -> list[SecretMatch]:
    """Convert the matches' offsets from the decoded literal to the document that holds it."""
    if not findings:
        return findings
    offset = raw_offsets(literal.raw)
    return [
        found.at(literal.start + offset(found.start), literal.start + offset(found.end)) for found in findings
    ]
