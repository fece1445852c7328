"""Tells whether the user's source names an environment variable, or a text shows its value."""

import sys

from ...config.limits import SOURCE_BYTES
from ...config.redaction import PATTERNS
from ...redact.shapes import compiled
from ...redact.vault import is_whole_word
from ...wire.own_errors import suppress_own
from .. import callers
from ..session import within

_UNMISTAKABLE_LENGTH = 8


class SourceNames:
    """The words in the user's modules that may be the name of a variable, or its prefix or suffix."""

    def __init__(self) -> None:
        self._files: set[str] = set()
        self._modules = 0
        self._names: set[str] = {"TZ"}  # the C library reads this one, where no hook sees it
        self._prefixes: tuple[str, ...] = ()
        self._suffixes: tuple[str, ...] = ()

    def update(self) -> int:
        """Read the modules that were imported since the last call. Return a number that grows with them."""
        if self._modules != len(sys.modules):
            if not self._modules:
                self._add(" ".join(sys.orig_argv))  # for `python -c`, or an option that names a variable
            self._modules = len(sys.modules)
            for file in {
                vars(module).get("__file__") or "" for module in callers.user_modules()
            } - self._files:
                self._files.add(file)
                with within(None), suppress_own(OSError), open(file, errors="replace") as source:
                    self._add(source.read(SOURCE_BYTES))
        return len(self._files)

    def has(self, name: str) -> bool:
        return name in self._names or name.startswith(self._prefixes) or name.endswith(self._suffixes)

    def _add(self, source: str) -> None:
        changes_case = "environ" in source and (".lower()" in source or ".upper()" in source)
        for word, prefix, quoted in set(compiled(PATTERNS["named_in_source"]).findall(source)):
            written = word or prefix or quoted
            for name in {written, written.upper() if changes_case else written}:
                self._names.add(name)
                if len(name.strip("_")) > 1 and (prefix or name.endswith("_")):
                    self._prefixes += (name,)
                elif len(name) > 2 and quoted and name.startswith("_"):
                    self._suffixes += (name,)


def has_word(text: str, word: str) -> bool:
    at = text.find(word)
    while at >= 0 and not is_whole_word(text, at, at + len(word)):
        at = text.find(word, at + len(word))
    return at >= 0


def shows(text: str, name: str, value: str) -> bool:
    """True if the text holds the value, and not just by chance."""
    if value not in text:
        return False
    if len(value) >= _UNMISTAKABLE_LENGTH or has_word(text, name):
        return True
    return len(value) > (2 if value.isdigit() else 1) and has_word(text, value)
