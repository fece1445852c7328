"""Redacts spans from other tracers, each alone, so that order and batching do not change the result."""

import json
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import chain, compress, count, repeat
from typing import NamedTuple

from .cached_redactor import CachedRedactor
from .deltas import is_stream
from .fields import RULE
from .finder import SecretFinder
from .harmless import read_exempt_names
from .names import MAX_LABEL, is_secret_label, is_secret_name
from .pairs import LABEL_KEYS, VALUE_KEYS, SecretField, names_secret, plain_key, secret_fields
from .redactor import Redactor, strings_of
from .vault import Vault

NamedText = tuple[str, str]
"""The name of a span attribute, and its text."""

Screen = Callable[[list[str]], list[bool]]
"""Tells for each text whether it may match `screen_pattern`."""

_MESSAGE, _DELTA = '{"role"', '"delta"'
_MAX_DEPTH = 4
_decode = json.JSONDecoder().raw_decode
_MAX_CACHED = 100_000
_MAX_REDACTORS, _MAX_REDACTED_BYTES = 64, 16_000_000
# Small enough that a placeholder reveals little of its secret, and large enough that two seldom collide.
_NUMBERS = 1_000_000


class Digits(str):
    """The text of an attribute that is an integer, and must stay one."""

    __slots__ = ()


class ScrubbedTexts(NamedTuple):
    """A span's redacted texts, and the names of the rules that removed something."""

    texts: list[str]
    rules: list[str]


class _CutSpan(NamedTuple):
    """A span's texts, with each conversation cut into its messages."""

    names: tuple[str, ...]
    wholes: list[str]  # each text, or for a conversation what precedes its first message
    cuts: dict[int, list[str]]  # the parts of each conversation, by its index


class _Source(NamedTuple):
    """A text from which a span's redactor may learn a secret."""

    name: str  # empty unless the name is what makes it secret
    text: str
    field: SecretField | None


class Scrubber:
    """Redacts one span's texts at a time.

    A secret gets the same placeholder in every span, numbered by a hash of it that is keyed with `salt`.
    """

    def __init__(
        self, patterns: Sequence[re.Pattern[str]], salt: bytes, screen: Screen | None = None
    ) -> None:
        read_exempt_names()
        self._patterns, self._salt = patterns, salt
        self._screen = None if patterns else screen  # it knows only the built-in rules
        self._finder = SecretFinder(Vault(self._number), patterns)
        # These caches hold hashes, because the texts themselves would fill memory.
        self._clean_by_hash: dict[int, bool] = {}
        self._clean_messages: set[int] = set()
        self._redactors: dict[int, CachedRedactor] = {}  # by the hash of their sources

    def texts(self, named: list[NamedText]) -> ScrubbedTexts | None:
        """Redact one span's texts. Return None if they hold no secret."""
        return self.spans([named])[0]

    def spans(self, spans: list[list[NamedText]]) -> list[ScrubbedTexts | None]:
        """Return what `texts` does for each span. It is quicker, since all of them are screened at once."""
        cut_spans = list(map(_cut, spans))
        unsettled = self._unsettled(cut_spans)
        return [self._scrubbed(*each, unsettled) for each in zip(spans, cut_spans, strict=True)]

    def _unsettled(self, spans: list[_CutSpan]) -> set[str]:
        """Return the whole texts that neither the cache nor the screen shows to be clean.

        The texts and messages that pass the screen are cached as clean, so that no rule reads them.
        """
        self._bound_caches()
        cached = self._clean_by_hash.get
        distinct = set[str]().union(*[span.wholes for span in spans])
        texts = {text for text in distinct if not cached(hash(text))}
        if not self._screen:
            return texts
        parts = set[str]().union(*[parts[1:] for span in spans for parts in span.cuts.values()])
        new_texts = [text for text in texts if cached(hash(text)) is None and not is_stream(text)]
        new_parts = [part for part in parts if hash(part) not in self._clean_messages and _DELTA not in part]
        passed = [not is_match for is_match in self._screen(new_texts + new_parts)]
        clean_texts = list(compress(new_texts, passed))
        self._clean_by_hash.update(dict.fromkeys(map(hash, clean_texts), True))
        self._clean_messages.update(map(hash, compress(new_parts, passed[len(new_texts) :])))
        return texts.difference(clean_texts)

    def _scrubbed(self, named: list[NamedText], span: _CutSpan, unsettled: set[str]) -> ScrubbedTexts | None:
        fields = _paired_attributes(named, list(compress(count(), map(is_in_pair, span.names))))
        doubtful = (
            span.cuts
            if unsettled.isdisjoint(span.wholes)
            else [at for at, text in enumerate(span.wholes) if text in unsettled or at in span.cuts]
        )
        suspect = {at for at in doubtful if not self._is_clean(named[at][1], parts=span.cuts.get(at))}
        suspect.update(compress(count(), map(is_secret_name, span.names)))
        if not suspect and not fields:
            return None
        sources = [
            source
            for at in (*fields, *sorted(suspect))
            for source in self._sources(*named[at], fields.get(at), span.cuts.get(at))
        ]
        cached = self._redactor_for(sources)
        with cached.lock:
            if not cached.is_current():
                cached = self._new_redactor(sources)
            cached.redactor.rules = set()
            texts = [
                self._redacted(cached, name, text, fields.get(at), span.cuts.get(at))
                for at, (name, text) in enumerate(named)
            ]
            return ScrubbedTexts(texts, sorted(cached.redactor.rules)) if cached.redactor.rules else None

    def _sources(
        self, name: str, text: str, field: SecretField | None, parts: list[str] | None
    ) -> list[_Source]:
        """Return what may give a secret away in a suspect attribute: all of it, or some of its messages."""
        if field or is_secret_name(name):
            return [_Source(name, text, field)]
        if not (parts and self._are_messages(parts)):
            return [_Source("", text, None)]
        messages = (_MESSAGE + part for part in parts[1:] if hash(part) not in self._clean_messages)
        return [_Source("", each, None) for each in (parts[0], *messages) if not self._is_clean_piece(each)]

    def _redactor_for(self, sources: list[_Source]) -> CachedRedactor:
        """Return a redactor that knows the secrets of exactly these sources, and reuse a recent one."""
        recent = self._redactors
        if (
            len(recent) > _MAX_REDACTORS
            or sum(each.size for each in [*recent.values()]) > _MAX_REDACTED_BYTES
        ):
            recent.clear()
        key = hash(tuple(sources))
        if (cached := recent.get(key)) is None:
            cached = recent[key] = self._new_redactor(sources)
        return cached

    def _new_redactor(self, sources: list[_Source]) -> CachedRedactor:
        """Learn every secret before any text is changed, since the text that names one may come last."""
        redactor = Redactor.with_numbering(self._patterns, self._number)
        for name, text, field in sources:
            if field:
                redactor.member(field, text)
            elif not isinstance(text, Digits):
                redactor.field(name, text)
        return CachedRedactor(redactor, self._is_clean_piece)

    def _redacted(
        self, cached: CachedRedactor, name: str, text: str, field: SecretField | None, parts: list[str] | None
    ) -> str:
        if field:
            return cached.redactor.member(field, text)
        if isinstance(text, Digits):
            return text
        if is_secret_name(name):
            return cached.redactor.field(name, text)
        if not (parts and self._are_messages(parts)):
            return text if (redacted := cached.text(text)) is None else redacted
        pieces: list[str] = []
        for opening, part in zip(chain([""], repeat(_MESSAGE)), parts, strict=False):
            pieces += (opening, part) if (redacted := cached.text(part, opening)) is None else (redacted,)
        return "".join(pieces)

    def _is_clean_piece(self, piece: str) -> bool:
        return self._is_clean(_trimmed(piece))

    def _are_messages(self, parts: list[str]) -> bool:
        """False if the parts are a stream's events, which split secrets and so must be read as one text."""
        return _DELTA not in parts[0] and not any(
            _DELTA in part for part in parts[1:] if hash(part) not in self._clean_messages
        )

    def _is_clean(self, text: str, depth: int = 0, parts: list[str] | None = None) -> bool:
        """True if the text holds no secret. `parts` are its messages, if it has been cut already.

        Every model call repeats the conversation so far, in several encodings, so results are cached by
        message and by string.
        """
        parts = parts or _split_messages(text)
        if len(parts) > 1 and (is_clean := self._are_clean(parts, depth)) is not None:
            return is_clean
        return self._is_clean_whole(text, depth)

    def _are_clean(self, parts: list[str], depth: int) -> bool | None:
        """True if no message holds a secret. None if the parts are a stream's events, not messages."""
        first, *rest = parts
        unchecked = [part for part in rest if hash(part) not in self._clean_messages]
        if any(_DELTA in part for part in (first, *unchecked)):
            return None
        for part in unchecked:
            if not self._is_clean_whole(_MESSAGE + _trimmed(part), depth):
                return False
            self._clean_messages.add(hash(part))
        return self._is_clean_whole(_trimmed(first), depth)

    def _is_clean_whole(self, text: str, depth: int) -> bool:
        cached = self._clean_by_hash.get
        if (known := cached(key := hash(text))) is not None:
            return known
        strings = _strings_in(text) if depth < _MAX_DEPTH else None
        if strings is None:
            is_clean = not self._finder.in_text(text)
        else:
            is_clean = all(self._is_clean(each, depth + 1) for each in strings if not cached(hash(each)))
        self._bound_caches()
        self._clean_by_hash[key] = is_clean
        return is_clean

    def _bound_caches(self) -> None:
        if len(self._clean_by_hash) + len(self._clean_messages) > _MAX_CACHED:
            self._clean_by_hash.clear()
            self._clean_messages.clear()

    def _number(self, secret: str) -> int:
        digest = blake2b(secret.encode(errors="surrogatepass"), digest_size=8, key=self._salt).digest()
        return _NUMBERS + int.from_bytes(digest) % _NUMBERS


@lru_cache(maxsize=4096)
def is_in_pair(name: str) -> bool:
    """True if an attribute's name may make it half of a pair, or a secret number."""
    key = name.rpartition(".")[2]
    return plain_key(key) in LABEL_KEYS or plain_key(key) in VALUE_KEYS or names_secret(key)


def _is_telling(name: str, text: str) -> bool:
    """True for a number under a secret label, or for a text that labels another attribute as secret."""
    return is_secret_label(name.rpartition(".")[2]) if text.isdigit() else _names_secret(text)


_names_secret = lru_cache(maxsize=4096)(names_secret)  # a conversation repeats its ids and tool names


def _paired_attributes(named: list[NamedText], in_pairs: list[int]) -> dict[int, SecretField]:
    """Return the secret pairs and numbers by index. Names with the same dotted prefix are one object."""
    if not [at for at in in_pairs if len(named[at][1]) <= MAX_LABEL and _is_telling(*named[at])]:
        return {}
    objects: dict[str, dict[str, int]] = {}
    for at in in_pairs:
        prefix, _, key = named[at][0].rpartition(".")
        objects.setdefault(prefix, {})[key] = at
    fields: dict[int, SecretField] = {}
    for indexes in objects.values():
        texts = {key: named[at][1] for key, at in indexes.items()}
        values = {key: int(text) if isinstance(text, Digits) else text for key, text in texts.items()}
        fields |= {indexes[key]: field for key, field in secret_fields(values).items() if field.rule != RULE}
    return fields


def _cut(named: list[NamedText]) -> _CutSpan:
    names, texts = zip(*named, strict=True) if named else ((), ())
    wholes, cuts = list(texts), {}
    for at in compress(count(), map(str.startswith, texts, repeat(("[", "{")))):
        if len(parts := _split_messages(texts[at])) > 1:
            wholes[at], cuts[at] = _trimmed(parts[0]), parts
    return _CutSpan(names, wholes, cuts)


def _split_messages(text: str) -> list[str]:
    """Split a JSON list of messages at the opening of each message, which is dropped."""
    return text.split(_MESSAGE) if text.startswith(("[", "{")) and "\n" not in text else [text]


def _trimmed(part: str) -> str:
    """Drop what follows a message in its list, so that the message is the same text wherever it stands."""
    return message if (message := part.rstrip(", ]")).endswith("}") else part


def _strings_in(text: str) -> list[str] | None:
    """Return the strings in a JSON text. Return None if it is not JSON, or has a secret-named field."""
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
        # What follows a request's last message is the same in every call. "[0" makes it parse as JSON.
        strings.append("[0" + rest)
    return None if fields else strings
