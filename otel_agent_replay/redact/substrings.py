"""Tells which of many strings occur in a text. Searching for them is most of the work on a large one."""

import os
from collections.abc import Callable, Iterable
from functools import cache

LONG_TEXT = 4096
"""From this length on, a search is worth a call into the C library."""

_MAX_NEEDLE = 32  # keeps the search linear whichever algorithm the library chooses


def occurring(needles: Iterable[str], text: str) -> list[str]:
    """Return the needles that occur in the text, in their order."""
    if len(text) >= LONG_TEXT and (search := _vector_search()):
        haystack = _c_string(text)
        needles = [needle for needle in needles if search(haystack, _c_string(needle[:_MAX_NEEDLE]))]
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
