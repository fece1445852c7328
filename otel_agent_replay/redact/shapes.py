"""Finds secrets by their format alone, such as API keys with a known prefix."""

import re
from collections.abc import Container, Iterator
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote

from ..config.redaction import PATTERNS, SHAPES
from .findings import SecretMatch
from .spellings import basic_password
from .substrings import LONG_TEXT, occurring

PRIVATE_KEY: str = next(shape["pattern"] for shape in SHAPES if shape["rule"] == "private key")


class _PrefixedShape(NamedTuple):
    """A format of secret, with one of the prefixes that it can have."""

    prefix: str
    rule: str
    pattern: str


_STARTS = tuple(
    _PrefixedShape(start, shape["rule"], shape["pattern"]) for shape in SHAPES for start in shape["starts"]
)
_BASIC = "Basic credentials"  # only decoding tells these from the next word of a sentence
_MARKS = ("_", "-")
_BY_FREQUENCY = " etaoinsrhldcu.-mfpgwyb/"
# Searching for one character is many times quicker than for several, so each prefix's rarest is tried first.
_UNMARKED = [
    (max(shape.prefix, key=lambda each: (_BY_FREQUENCY + each).index(each)), shape.prefix, shape)
    for shape in _STARTS
    if not shape.prefix.endswith(_MARKS)
]
_URL_PASSWORD = PATTERNS["url_password"]

# Matches inside a word or a run of base64, where any short prefix can appear by chance.
_MIDWORD = PATTERNS["midword"]


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """Compile a pattern on first use, because most processes need few of them."""
    return re.compile(pattern, re.ASCII)


@cache
def _ending_with(mark: str) -> tuple[re.Pattern[str], list[_PrefixedShape]]:
    """Return the formats whose prefix ends with `mark`, and a pattern that quickly tests for any of them.

    Searching for the mark and looking behind it is quicker than searching for each prefix.
    """
    shapes = [shape for shape in _STARTS if shape.prefix.endswith(mark)]
    endings = {re.escape(start[-3:]) for start, _, _ in shapes}
    return re.compile(f"{mark}(?<={'|'.join(sorted(endings))})"), shapes


def _starting_in(text: str) -> list[_PrefixedShape]:
    """Return the formats whose prefix occurs in the text."""
    if len(text) >= LONG_TEXT:
        possible = {start for rare, start, _ in _UNMARKED if rare in text}
        possible.update(shape.prefix for mark in _MARKS if mark in text for shape in _ending_with(mark)[1])
        starts = occurring(possible, text)
        return [shape for shape in _STARTS if shape.prefix in starts]
    found = [shape for rare, start, shape in _UNMARKED if rare in text and start in text]
    for mark in _MARKS:
        if mark in text:
            quick_test, shapes = _ending_with(mark)
            if quick_test.search(text):
                found += [shape for shape in shapes if shape.prefix in text]
    return sorted(found, key=_STARTS.index) if found else found


def find_shapes(text: str, breaks: Container[int] = ()) -> Iterator[SecretMatch]:
    """Yield the secrets with a known format.

    Each must start a word, or start at one of `breaks`, where another secret ends.
    """
    for start, rule, pattern in _starting_in(text):
        at = text.find(start)
        while at >= 0:
            midword = pattern is not PRIVATE_KEY and at not in breaks and compiled(_MIDWORD).match(text, at)
            if not midword and (found := compiled(pattern).match(text, at)):
                group = found.lastindex or 0
                if rule != _BASIC or basic_password(found[group]):
                    yield SecretMatch(*found.span(group), found[group], rule, contextual=group > 0)
                at = found.end() - 1
            at = text.find(start, at + 1)
    if "@" in text and occurring(("://",), text):
        for found in compiled(_URL_PASSWORD).finditer(text):
            yield SecretMatch(*found.span(1), unquote(found[1]), "URL password", contextual=True)
