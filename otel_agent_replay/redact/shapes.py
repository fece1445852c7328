"""Secrets that can be told by their shape alone."""

import re
from collections.abc import Container, Iterator
from functools import cache
from urllib.parse import unquote

from ..config.redaction import PATTERNS, SHAPES
from .findings import SecretMatch

PRIVATE_KEY: str = next(shape["pattern"] for shape in SHAPES if shape["rule"] == "private key")

_STARTS = tuple((start, shape["rule"], shape["pattern"]) for shape in SHAPES for start in shape["starts"])
_Start = tuple[str, str, str]
_MARKS = ("_", "-")
_COMMON = " etaoinsrhldcu.-mfpgwyb/"
# A search for one character is many times quicker than one for several, and the rarest most often fails.
_UNMARKED = [
    (max(shape[0], key=lambda each: (_COMMON + each).index(each)), shape[0], shape)
    for shape in _STARTS
    if not shape[0].endswith(_MARKS)
]
_URL_PASSWORD = PATTERNS["url_password"]

# The tail of a word, or of a run of base64, in which any short prefix turns up by chance.
_MIDWORD = PATTERNS["midword"]


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """Compile on first use: most processes meet few of these shapes."""
    return re.compile(pattern, re.ASCII)


@cache
def _ending_with(mark: str) -> tuple[re.Pattern[str], list[_Start]]:
    """One search for the mark, looking behind it, is quicker than one for each start."""
    shapes = [shape for shape in _STARTS if shape[0].endswith(mark)]
    endings = {re.escape(start[-3:]) for start, _, _ in shapes}
    return re.compile(f"{mark}(?<={'|'.join(sorted(endings))})"), shapes


def _starting_in(text: str) -> list[_Start]:
    found = [shape for rare, start, shape in _UNMARKED if rare in text and start in text]
    for mark in _MARKS:
        if mark in text and (marked := _ending_with(mark))[0].search(text):
            found += [shape for shape in marked[1] if shape[0] in text]
    return sorted(found, key=_STARTS.index) if found else found


def find_shapes(text: str, breaks: Container[int] = ()) -> Iterator[SecretMatch]:
    """A shape starts a word, or starts at one of `breaks`, where another secret ends."""
    for start, rule, pattern in _starting_in(text):
        at = text.find(start)
        while at >= 0:
            midword = pattern is not PRIVATE_KEY and at not in breaks and compiled(_MIDWORD).match(text, at)
            if not midword and (found := compiled(pattern).match(text, at)):
                group = found.lastindex or 0
                yield SecretMatch(*found.span(group), found[group], rule, contextual=group > 0)
                at = found.end() - 1
            at = text.find(start, at + 1)
    if "@" in text:
        for found in compiled(_URL_PASSWORD).finditer(text):
            yield SecretMatch(*found.span(1), unquote(found[1]), "URL password", contextual=True)
