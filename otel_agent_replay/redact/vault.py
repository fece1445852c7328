"""The secrets met so far, and the placeholder of each.

There is no lock to be left held by a fork or a signal handler: every update is one atomic
operation on a dict, a set or a counter, and every iteration is over a snapshot.
"""

import re
from collections.abc import Callable, Iterator

from ..config.redaction import PATTERNS, words
from .findings import SecretMatch
from .placeholders import has_placeholder, placeholder
from .spellings import spellings

_SHORTEST = 6
_FEW = 256  # past this many spellings, one pass over the text beats a search for each
_PATH = re.compile(PATTERNS["path"])
_WORDS = re.compile(PATTERNS["wordy"])
_DUMMIES = words("dummies")


def is_dummy(value: str) -> bool:
    """Whether this is a word that stands in for a secret, or describes one."""
    return value.lower() in _DUMMIES


def is_wordy(value: str) -> bool:
    """Whether the value is made of words, as a name or a phrase is and a generated secret is not."""
    return _WORDS.fullmatch(value) is not None


def _is_distinctive(value: str) -> bool:
    """Whether removing the value from every text would leave ordinary text alone."""
    if len(value) < _SHORTEST or is_dummy(value) or _PATH.match(value) or has_placeholder(value):
        return False
    return len(value) >= 8 or (any(map(str.isdigit, value)) and any(map(str.isalpha, value)))


class Vault:
    def __init__(self, number: Callable[[str], int], parent: "Vault | None" = None) -> None:
        self._number = number  # of a secret that has none yet
        self._ancestors: tuple[Vault, ...] = (parent, *parent._ancestors) if parent else ()
        self._placeholders: dict[str, str] = {}
        self._learned: dict[str, tuple[str, str]] = {}  # spelling -> (secret, rule)
        self._lengths: dict[str, set[int]] = {}  # how a spelling starts -> how long it may be

    def child(self) -> "Vault":
        return Vault(self._number, self)

    def placeholder(self, secret: str) -> str:
        owner = self
        for vault in (self, *self._ancestors):
            if known := vault._placeholders.get(secret):
                return known
            if secret in vault._learned:
                owner = vault
        return owner._placeholders.setdefault(secret, placeholder(self._number(secret), secret))

    def size(self) -> int:
        """Grows whenever something is learned."""
        return len(self._learned) + sum([len(vault._learned) for vault in self._ancestors])

    def knows(self, secret: str) -> bool:
        return secret in self._learned or any(secret in vault._learned for vault in self._ancestors)

    def learn(self, secret: str, rule: str) -> bool:
        """Remember a secret, so as to find it anywhere. Gives whether that changed anything."""
        if self.knows(secret) or not _is_distinctive(secret):
            return False
        # The plain spelling goes last: another thread takes it to mean that all are there.
        for spelling in (*spellings(secret) - {secret}, secret):
            self._lengths.setdefault(spelling[:_SHORTEST], set()).add(len(spelling))
            self._learned[spelling] = (secret, rule)
        return True

    def find(self, text: str) -> Iterator[SecretMatch]:
        for vault in (self, *self._ancestors):
            search = vault._search_for_each if len(vault._learned) <= _FEW else vault._search_once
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
        for at in [at for at in range(len(text)) if text[at : at + _SHORTEST] in starts]:
            if at >= read_to:
                for length in sorted(starts[text[at : at + _SHORTEST]], reverse=True):
                    if (spelling := text[at : at + length]) in self._learned:
                        yield at, spelling
                        read_to = at + length
                        break
