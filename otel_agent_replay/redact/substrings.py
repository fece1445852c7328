"""Tells which of many strings occur in a text. Searching for them is most of the work on a large one."""

import os
from collections.abc import Callable, Iterable
from functools import cache

LONG_TEXT = 4096
"""From this length on, a search is worth a call into the C library."""

_MAX_NEEDLE = 32  # keeps the search linear whichever algorithm the library chooses
_SLICE = 96 * 1024  # fits in the processor's cache, and is too small for `malloc` to map afresh each time


def occurring(needles: Iterable[str], text: str) -> list[str]:
    """Return those of the distinct needles that occur in the text, in their order."""
    if len(text) >= LONG_TEXT and (search := _vector_search()):
        starts = {needle: _c_string(needle[:_MAX_NEEDLE]) for needle in needles}
        absent = set(starts.values())
        for at in range(0, len(text), _SLICE) if absent else ():
            haystack = _c_string(text[at : at + _SLICE + _MAX_NEEDLE])
            absent = {start for start in absent if not search(haystack, start)}
        needles = [needle for needle, start in starts.items() if start not in absent]
    return [needle for needle in needles if needle in text]


def _c_string(text: str) -> bytes:
    """Map each character to one byte other than zero. What occurs in a text then still occurs in it."""
    return text.encode("latin-1", "replace").replace(b"\0", b"?")


@cache
def _vector_search() -> Callable[[bytes, bytes], int | None] | None:
    """Return glibc's `strstr`, which uses vector instructions and is ten times as quick as Python's `in`.

    Return None with any other C library, whose `strstr` may be the slower of the two.
    """
    try:
        if not os.confstr("CS_GNU_LIBC_VERSION"):
            return None
        import ctypes  # a command that meets no long text need not load it

        search = ctypes.PyDLL(None).strstr
    except (ValueError, OSError, ImportError, AttributeError):
        return None
    search.restype = ctypes.c_void_p
    return search
