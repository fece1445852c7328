"""Redacts other people's spans, each by itself, so that no order or batching changes the result."""

import json
import re
from collections.abc import Sequence
from hashlib import blake2b

from .deltas import is_stream
from .finder import SecretFinder
from .names import is_secret_name
from .redactor import Redactor, strings_of
from .vault import Vault

Named = tuple[str, str]
"""A text, after the name of the attribute that holds it."""

_MESSAGE, _DELTA = '{"role"', '"delta"'
_DEEPEST = 4
_decode = json.JSONDecoder().raw_decode
_REMEMBERED = 100_000
# Few enough that a placeholder says little about its secret, and enough that two in a run seldom collide.
_NUMBERS = 1_000_000


class Scrubber:
    """A secret gets the same placeholder in every span, drawn from a hash of it that `salt` keys."""

    def __init__(self, patterns: Sequence[re.Pattern[str]], salt: bytes) -> None:
        self._patterns, self._salt = patterns, salt
        self._finder = SecretFinder(Vault(self._number), patterns)
        # By hash, since the texts would fill memory.
        self._judged: dict[int, bool] = {}
        self._clean_messages: set[int] = set()

    def texts(self, named: list[Named]) -> tuple[list[str], list[str]] | None:
        """One span's texts without their secrets, and the rules that applied. None if it has no secret."""
        judged = self._judged.get
        suspect = [
            at
            for at, (name, text) in enumerate(named)
            if is_secret_name(name)
            or not ((text[:1] not in "[{" and judged(hash(text))) or self._is_clean(text))
        ]
        if not suspect:
            return None
        redactor = Redactor.numbering(self._patterns, self._number)
        for at in suspect:  # the text that names a secret may come last
            self._redacted(redactor, *named[at])
        texts = [self._redacted(redactor, name, text) for name, text in named]
        return (texts, sorted(redactor.rules)) if redactor.rules else None

    def _redacted(self, redactor: Redactor, name: str, text: str) -> str:
        if is_secret_name(name):
            return redactor.field(name, text)
        return "".join(
            piece
            if self._is_clean(piece.rstrip(", ]")) and not redactor.recognises(piece)
            else redactor.text(piece)
            for piece in _pieces(text)
        )

    def _is_clean(self, text: str, depth: int = 0) -> bool:
        """Every call repeats its conversation, in several spellings, so each string is searched only once."""
        if len(parts := _parts(text)) > 1 and (is_clean := self._are_clean(parts, depth)) is not None:
            return is_clean
        return self._is_clean_whole(text, depth)

    def _are_clean(self, parts: list[str], depth: int) -> bool | None:
        """None if they are the events of a stream."""
        first, *rest = parts
        fresh = [part for part in rest if hash(part) not in self._clean_messages]
        if any(_DELTA in part for part in (first, *fresh)):
            return None
        for part in fresh:
            if not self._is_clean_whole(_MESSAGE + part.rstrip(", ]"), depth):
                return False
            self._clean_messages.add(hash(part))
        return self._is_clean_whole(first.rstrip(", ]"), depth)

    def _is_clean_whole(self, text: str, depth: int) -> bool:
        judged = self._judged.get
        if (known := judged(key := hash(text))) is not None:
            return known
        strings = _strings_in(text) if depth < _DEEPEST else None
        if strings is None:
            is_clean = not self._finder.in_text(text)
        else:
            is_clean = all(self._is_clean(each, depth + 1) for each in strings if not judged(hash(each)))
        if len(self._judged) + len(self._clean_messages) > _REMEMBERED:
            self._judged.clear()
            self._clean_messages.clear()
        self._judged[key] = is_clean
        return is_clean

    def _number(self, secret: str) -> int:
        digest = blake2b(secret.encode(errors="surrogatepass"), digest_size=8, key=self._salt).digest()
        return _NUMBERS + int.from_bytes(digest) % _NUMBERS


def _parts(text: str) -> list[str]:
    """A list of messages in JSON, cut at the opening of each, which is left out."""
    return text.split(_MESSAGE) if text.startswith(("[", "{")) and "\n" not in text else [text]


def _pieces(text: str) -> list[str]:
    """The same with their openings. A stream stays whole, as its events split secrets."""
    first, *rest = _parts(text)
    if not rest or _DELTA in text:
        return [text]
    return [*filter(None, [first]), *(_MESSAGE + part for part in rest)]


def _strings_in(text: str) -> list[str] | None:
    """None unless it is JSON, and no field of it has a secret's name."""
    if text[:1] not in ("{", "[") or is_stream(text):
        return None
    try:
        value, end = _decode(text)
    except (ValueError, RecursionError):
        return None
    strings, fields = strings_of(value)
    if rest := text[end:].strip():
        if not (text.startswith(_MESSAGE) and rest[0] == "]"):
            return None
        # What follows a request's last message is the same in every call. It must still open as JSON.
        strings.append("[0" + rest)
    return None if fields else strings
