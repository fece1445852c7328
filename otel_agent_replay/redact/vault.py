"""Remembers the secrets found so far, and the placeholder of each.

It uses no lock, which a fork or a signal handler could leave held. Every update is one atomic operation on a
dict, a set or a counter, and every iteration is over a snapshot.
"""

import re
from collections.abc import Callable, Iterator

from ..config.redaction import PATTERNS, words
from .findings import NUMBER, PAIR, TYPED, SecretMatch
from .placeholders import as_digits, has_placeholder, placeholder
from .shapes import compiled
from .spellings import base64_cores, basic_password, spellings
from .substrings import LONG_TEXT, occurring

_MIN_LENGTH = 6
_MAX_SEPARATE_SEARCHES = 256  # with more spellings, one pass over the text beats a search for each
_PATH = re.compile(PATTERNS["path"])
_WORDS = re.compile(PATTERNS["wordy"])
_DUMMIES = words("dummies")
_STRUCTURAL = words("structural")  # removing these would damage every message
_MIN_WORD = {TYPED: 1, PAIR: 2, NUMBER: 4}  # by rule, the shortest secret that is removed as a whole word
_MIN_NUMBER = 4
_MIN_START = 8  # the shortest start of a secret that is removed from the end of a stream
_MAX_BASE64 = 1024  # a longer run is a file, which a replay must be able to decode
_BASE64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"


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
        self._cores: set[str] = set()  # the spellings that are a part of some base64
        self._words: dict[str, tuple[str, str]] = {}  # like `_learned`, for those that count only as words
        self._numbers: set[str] = set()  # the secrets whose placeholder is a number
        self.password_fields: set[str] = set()  # the references of those in a browser's latest snapshots

    def child(self) -> "Vault":
        return Vault(self._number, self)

    def placeholder(self, secret: str) -> str:
        """Return the secret's placeholder. A new one is kept in the oldest vault that knows the secret."""
        owner = self
        for vault in (self, *self._ancestors):
            if known := vault._placeholders.get(secret):
                return known
            if secret in vault._learned or secret in vault._words:
                owner = vault
        made = placeholder(self._number(secret), secret)
        return owner._placeholders.setdefault(secret, as_digits(made) if secret in owner._numbers else made)

    def size(self) -> int:
        """Return a number that grows whenever a secret is learned, for use in cache keys."""
        size = len(self._learned) + len(self._words)
        for vault in self._ancestors:
            size += len(vault._learned) + len(vault._words)
        return size

    def numbers(self) -> set[str]:
        """Return the secrets that are also removed where they are a JSON number."""
        numbers: set[str] = set()
        for vault in (self, *self._ancestors):
            if vault._numbers:
                numbers.update(each for each in tuple(vault._numbers) if len(each) >= _MIN_NUMBER)
        return numbers

    def has_words(self) -> bool:
        return any(vault._words for vault in (self, *self._ancestors))

    def is_word(self, secret: str) -> bool:
        """True for a secret so short or so common that it is removed only as a whole word."""
        return any(secret in vault._words for vault in (self, *self._ancestors))

    def knows(self, secret: str) -> bool:
        return secret in self._learned or any(secret in vault._learned for vault in self._ancestors)

    def learn(self, secret: str, rule: str) -> bool:
        """Remember a secret, so that it is found anywhere. Return True if it was added."""
        if self.knows(secret) or has_placeholder(secret):
            return False
        if rule in (NUMBER, TYPED) and secret.isascii() and secret.isdigit() and not self.is_word(secret):
            self._numbers.add(secret)
        if not _is_distinctive(secret):
            return self._learn_word(secret, rule)
        if password := basic_password(secret):
            self.learn(password, rule)
        self._cores.update(cores := base64_cores(secret))
        # Add the plain spelling last, because another thread takes it to mean that all are added.
        for spelling in (*cores, *spellings(secret) - {secret}, secret):
            self._lengths.setdefault(spelling[:_MIN_LENGTH], set()).add(len(spelling))
            self._learned[spelling] = (secret, rule)
        return True

    def _learn_word(self, secret: str, rule: str) -> bool:
        if rule not in _MIN_WORD or len(secret) < _MIN_WORD[rule] or self.is_word(secret):
            return False
        if secret.lower() in _STRUCTURAL or (rule != TYPED and is_dummy(secret)):
            return False
        self._words.update(dict.fromkeys(spellings(secret), (secret, rule)))
        return True

    def find_start(self, text: str) -> list[SecretMatch]:
        """Match the start of a known secret at the very end of a text that was cut short."""
        for vault in (self, *self._ancestors):
            for spelling, (secret, rule) in tuple(vault._learned.items()):
                at = text.find(spelling[:_MIN_START], max(0, len(text) - len(spelling) + 1))
                if at >= 0 and spelling == secret and spelling.startswith(text[at:]):
                    return [SecretMatch(at, len(text), text[at:], rule)]
        return []

    def occurs_in(self, text: str) -> bool:
        """True if `find` would yield anything. It is several times quicker where nothing is found."""
        return self.may_occur_in(text) and any(self.find(text))

    def may_occur_in(self, text: str) -> bool:
        """A quick test. If it is false, `find` yields nothing for the text, or for any part of it."""
        for vault in (self, *self._ancestors):
            if vault._words and occurring(tuple(vault._words), text):
                return True
            if len(vault._learned) > _MAX_SEPARATE_SEARCHES:
                if any(vault._search_once(text)):
                    return True
            elif len(text) >= LONG_TEXT:
                if occurring(tuple(vault._learned), text):
                    return True
            else:
                for spelling in tuple(vault._learned):
                    if spelling in text:
                        return True
        return False

    def find(self, text: str) -> Iterator[SecretMatch]:
        """Yield every occurrence of a known secret."""
        for vault in (self, *self._ancestors):
            if not (vault._words or vault._learned):
                continue
            search = (
                vault._search_for_each
                if len(vault._learned) <= _MAX_SEPARATE_SEARCHES
                else vault._search_once
            )
            for start, spelling in search(text):
                found = SecretMatch(start, start + len(spelling), *vault._learned[spelling])
                yield from _whole_base64(text, found) if spelling in vault._cores else (found,)
            if vault._words:
                yield from vault._search_for_words(text)

    def _search_for_words(self, text: str) -> Iterator[SecretMatch]:
        for spelling, (secret, rule) in tuple(self._words.items()):
            at = text.find(spelling)
            while at >= 0:
                end = at + len(spelling)
                # A form's plain word may be in any sentence too, so it must stand by itself.
                is_plain = len(secret) < 3 or (secret.isascii() and secret.isalpha())
                stands = _is_alone if rule == PAIR and is_plain else is_whole_word
                if stands(text, at, end):
                    yield SecretMatch(at, end, secret, rule)
                at = text.find(spelling, end)

    def _search_for_each(self, text: str) -> Iterator[tuple[int, str]]:
        for spelling in occurring(tuple(self._learned), text):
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


def is_whole_word(text: str, start: int, end: int) -> bool:
    return bool(
        compiled(PATTERNS["word_start"]).match(text, start)
        and compiled(PATTERNS["word_end"]).match(text, end)
    )


def _is_alone(text: str, start: int, end: int) -> bool:
    """True for a whole text, a quoted value, or a field's content in a browser's snapshot."""
    opens = not start or text.endswith(('"', "'", "]: "), 0, start)
    return opens and text[end : end + 1] in ("", '"', "'", "\\", "\n")


def _whole_base64(text: str, core: SecretMatch) -> list[SecretMatch]:
    """Widen a match to the base64 around it, all of which differs when the secret does."""
    before = text[max(0, core.start - _MAX_BASE64) : core.start]
    after = text[core.end : core.end + _MAX_BASE64]
    start = core.start - len(before) + len(before.rstrip(_BASE64))
    end = core.end + len(after) - len(after.lstrip(_BASE64).removeprefix("=").removeprefix("="))
    return [SecretMatch(start, end, text[start:end], core.rule)] if end - start < _MAX_BASE64 else []
