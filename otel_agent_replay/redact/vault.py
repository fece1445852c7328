"""Remembers the secrets found so far, and the placeholder of each.

It uses no lock, which a fork or a signal handler could leave held. Every update is one atomic operation on a
dict, a set or a counter, and every iteration is over a snapshot.
"""

import re
from collections.abc import Callable, Iterator

from ..config.redaction import PATTERNS, words
from .findings import SecretMatch
from .placeholders import has_placeholder, placeholder
from .spellings import spellings

_MIN_LENGTH = 6
_MAX_SEPARATE_SEARCHES = 256  # with more spellings, one pass over the text beats a search for each
_PATH = re.compile(PATTERNS["path"])
_WORDS = re.compile(PATTERNS["wordy"])
_DUMMIES = words("dummies")


def is_dummy(value: str) -> bool:
    """True for a word that stands in for a secret or describes one, such as `changeme`."""
    return value.lower() in _DUMMIES


def is_wordy(value: str) -> bool:
    """True if the value is made of words, like a name or a phrase and unlike a generated secret."""
    return _WORDS.fullmatch(value) is not None


def _is_distinctive(value: str) -> bool:
    """True if the value can be removed from every text without damaging ordinary text."""
    if len(value) < _MIN_LENGTH or is_dummy(value) or _PATH.match(value) or has_placeholder(value):
        return False
    return len(value) >= 8 or (any(map(str.isdigit, value)) and any(map(str.isalpha, value)))


class Vault:
    """A set of known secrets. A child vault also sees those of its ancestors."""

    def __init__(self, number: Callable[[str], int], parent: "Vault | None" = None) -> None:
        self._number = number  # returns the number for a new secret's placeholder
        self._ancestors: tuple[Vault, ...] = (parent, *parent._ancestors) if parent else ()
        self._placeholders: dict[str, str] = {}
        self._learned: dict[str, tuple[str, str]] = {}  # spelling -> (secret, rule)
        self._lengths: dict[str, set[int]] = {}  # a spelling's first characters -> its possible lengths

    def child(self) -> "Vault":
        return Vault(self._number, self)

    def placeholder(self, secret: str) -> str:
        """Return the secret's placeholder. A new one is kept in the oldest vault that knows the secret."""
        owner = self
        for vault in (self, *self._ancestors):
            if known := vault._placeholders.get(secret):
                return known
            if secret in vault._learned:
                owner = vault
        return owner._placeholders.setdefault(secret, placeholder(self._number(secret), secret))

    def size(self) -> int:
        """Return a number that grows whenever a secret is learned, for use in cache keys."""
        return len(self._learned) + sum([len(vault._learned) for vault in self._ancestors])

    def knows(self, secret: str) -> bool:
        return secret in self._learned or any(secret in vault._learned for vault in self._ancestors)

    def learn(self, secret: str, rule: str) -> bool:
        """Remember a secret, so that it is found anywhere. Return True if it was added."""
        if self.knows(secret) or not _is_distinctive(secret):
            return False
        # Add the plain spelling last, because another thread takes it to mean that all are added.
        for spelling in (*spellings(secret) - {secret}, secret):
            self._lengths.setdefault(spelling[:_MIN_LENGTH], set()).add(len(spelling))
            self._learned[spelling] = (secret, rule)
        return True

    def find(self, text: str) -> Iterator[SecretMatch]:
        """Yield every occurrence of a known secret."""
        for vault in (self, *self._ancestors):
            search = (
                vault._search_for_each
                if len(vault._learned) <= _MAX_SEPARATE_SEARCHES
                else vault._search_once
            )
            for start, spelling in search(text):
                yield SecretMatch(start, start + len(spelling), *vault._learned[spelling])

    def _search_for_each(self, text: str) -> Iterator[tuple[int, str]]:
        for spelling in tuple(self._learned):
            at = text.find(spelling)
            while at >= 0:
                yield at, spelling
                at = text.find(spelling, at + len(spelling))

    def _search_once(self, text: str) -> Iterator[tuple[int, str]]:
        starts, read_to = self._lengths, 0
        for at in [at for at in range(len(text)) if text[at : at + _MIN_LENGTH] in starts]:
            if at >= read_to:
                for length in sorted(starts[text[at : at + _MIN_LENGTH]], reverse=True):
                    if (spelling := text[at : at + length]) in self._learned:
                        yield at, spelling
                        read_to = at + length
                        break
