"""Removes secrets from everything that a recording holds."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain, count
from typing import Any

from .assignments import Language
from .bodies import Edit, body_edits, edited, rechunked
from .deltas import is_stream
from .fields import find_in_field
from .finder import SecretFinder
from .findings import NUMBER, TYPED, SecretMatch
from .harmless import read_exempt_names
from .names import is_secret_name
from .pairs import SecretField, is_telling, listed_pair, note_password_fields, secret_fields
from .placeholders import CLAIMS, WHITESPACE, as_digits
from .shapes import compiled
from .spellings import decoded_object
from .vault import Vault

_LISTS = (list, tuple)
_SHORT_TEXT = 200
_MAX_CACHED = 1000
_SIGNED_JWT = rf"({CLAIMS})[\w-]{{16,}}"


class Redactor:
    """Replaces secrets with placeholders, and remembers them so as to find them in other text.

    It is thread-safe, re-entrant and idempotent. Each method returns its argument if nothing is found.
    """

    def __init__(self, patterns: Sequence[re.Pattern[str]] = (), first_number: int = 1) -> None:
        read_exempt_names()
        numbers = count(first_number)
        self._start(tuple(patterns), Vault(lambda _: next(numbers)))

    @staticmethod
    def with_numbering(patterns: Sequence[re.Pattern[str]], number: Callable[[str], int]) -> "Redactor":
        """Return a redactor that numbers each placeholder by `number(secret)`, not in order of appearance."""
        redactor = Redactor.__new__(Redactor)
        redactor._start(tuple(patterns), Vault(number))
        return redactor

    def _start(self, patterns: tuple[re.Pattern[str], ...], vault: Vault) -> None:
        self.rules: set[str] = set()  # the names of the rules that have removed something
        self.removed: dict[str, str] = {}  # each secret's placeholder -> the rule that first found it
        self._patterns = patterns
        self._vault = vault
        self._finder = SecretFinder(vault, patterns)
        self._clean: dict[tuple[str, str], int] = {}  # (name, text) -> the vault's size when it was clean

    def child(self) -> "Redactor":
        """Return a redactor that shares this one's secrets and numbering, but keeps new secrets to itself."""
        child = Redactor.__new__(Redactor)
        child._start(self._patterns, self._vault.child())
        return child

    def learn_environment(self, environ: Mapping[str, str]) -> None:
        """Remove the values of secret-named variables wherever they appear from now on."""
        for name, value in list(environ.items()):
            if is_secret_name(name):
                for finding in find_in_field(name, value):
                    self._vault.learn(finding.secret, "secret-named variable")

    def learn_header(self, name: str, value: str) -> None:
        """Remove the credential of an authentication header wherever it appears from now on.

        With the name `TYPED`, the value is a secret that someone typed, and is removed however short it is.
        """
        if name == TYPED:
            self._vault.learn(value.strip(), TYPED)
        elif is_secret_name(name):
            find = _repeated_credentials if len(value) < _SHORT_TEXT else _credentials
            for secret in find(name, value):
                self._vault.learn(secret, "auth header")

    def recognises(self, text: str) -> bool:
        """True if the text holds a secret that this redactor has already learned."""
        return self._vault.occurs_in(text)

    def knowledge(self) -> int:
        """Return a number that grows whenever a secret is learned."""
        return self._vault.size()

    def field(self, name: str, value: str) -> str:
        """Redact the value of one variable or header."""
        if not is_secret_name(name) and self._finder.is_plain(value) and not self._vault.may_occur_in(value):
            return value
        known = self._vault.size()
        if self._clean.get((name, value)) == known:
            return value
        edits = self._edits(partial(self._finder.in_field, name), value)
        if not edits and len(value) < _SHORT_TEXT:  # names, URLs and headers repeat in every call
            if len(self._clean) > _MAX_CACHED:
                self._clean.clear()
            self._clean[name, value] = known
        return edited(value, edits)

    def fields(self, named: Sequence[Sequence[str]]) -> list[str]:
        """Redact the values in pairs of name and value. The plain ones share one search for known secrets."""
        is_plain = self._finder.is_plain
        values = [
            value if is_plain(value) and not is_secret_name(name) else self.field(name, value)
            for name, value in named
        ]
        if self._vault.may_occur_in("\n".join(values)):
            return [self.field(name, value) for name, value in named]
        return values

    def member(self, field: SecretField, value: str) -> str:
        """Redact a value that `secret_fields` has picked. The digits of a number stay digits."""
        return edited(value, self._edits(partial(self._finder.in_member, field), value))

    def text(self, text: str) -> str:
        """Redact any text. JSON, JSON lines and server-sent events stay valid, and keep their formatting."""
        return self.field("", text)

    def source(self, source: str, language: Language = "python") -> str:
        """Redact source code or a traceback."""
        return edited(source, self._edits(partial(self._finder.in_source, language=language), source))

    def value(self, value: Any) -> Any:
        """Redact JSON data, without changing it in place."""
        if value is None:
            return None
        references = self._vault.password_fields
        strings, fields = strings_of(value, self._vault.numbers(), references)
        if 'textbox "' in (joined := "\n".join(strings)):
            note_password_fields(joined, references)
        if not (
            fields or self._finder.may_hold_secret(joined) or ("{" in joined and any(map(is_stream, strings)))
        ):
            return value
        # Learn from every string before changing any, as the one that names a secret may come last.
        found = {text: self._finder.in_text(text) for text in dict.fromkeys(strings)}
        named = [self._finder.in_member(field, text) for field, text in fields]
        if self._learn(chain(*named, *found.values())):
            found = {text: self._finder.in_text(text) for text in found}
        if not any(named) and not any(found.values()):
            return value
        return self._rebuilt(value, None, found)

    def data(self, data: bytes) -> bytes:
        """Redact a file or a whole body, read as UTF-8, UTF-16 with a byte order mark, or else Latin-1."""
        return data and edited(data, body_edits(data, self._text_edits))

    def chunks(self, chunks: list[bytes]) -> list[bytes]:
        """Redact a decompressed body, and return it in the same number of chunks."""
        edits = body_edits(b"".join(chunks), self._text_edits)
        return rechunked(chunks, edits) if edits else chunks

    def _rebuilt(self, value: Any, field: SecretField | None, found: dict[str, list[SecretMatch]]) -> Any:
        """Return a redacted copy of the data. `found` has the matches in each of its strings."""
        if field and _is_in(field, value):
            text = self.member(field, str(value))
            return text if isinstance(value, str) else int(text)
        if isinstance(value, str):
            return edited(value, self._replace(found[value]))
        if isinstance(value, dict):
            fields = secret_fields(value, self._vault.numbers(), self._vault.password_fields)
            return {
                self._key(key, found): self._rebuilt(member, fields.get(key), found)
                for key, member in value.items()
            }
        if not isinstance(value, _LISTS):
            return value
        items = []
        for item in value:
            if isinstance(item, _LISTS) and isinstance(value[0], _LISTS) and (pair := listed_pair(item)):
                both = [self._rebuilt(item[0], None, found), self._rebuilt(item[1], pair, found)]
                items.append(both if isinstance(item, list) else tuple(both))
            else:
                items.append(self._rebuilt(item, field if isinstance(item, str) else None, found))
        return items if isinstance(value, list) else tuple(items)

    def _key(self, key: Any, found: dict[str, list[SecretMatch]]) -> Any:
        if not isinstance(key, str):
            return self._rebuilt(key, None, found)
        return edited(key, self._replace(self._finder.without_words(found[key])))

    def _text_edits(self, text: str) -> list[Edit[str]]:
        return self._edits(self._finder.in_text, text)

    def _edits(self, find: Callable[[str], list[SecretMatch]], text: str) -> list[Edit[str]]:
        if not (findings := find(text)):
            return []
        if self._learn(findings):
            findings = find(text)
        return self._replace(findings)

    def _learn(self, findings: Iterable[SecretMatch]) -> bool:
        """Remember the contextual secrets. True if any is new, so that the text must be searched again."""
        return sum(self._vault.learn(found.secret, found.rule) for found in findings if found.contextual) > 0

    def _replace(self, findings: list[SecretMatch]) -> list[Edit[str]]:
        self.rules.update([found.rule for found in findings])
        edits = []
        for found in findings:
            if name := found.secret and self._vault.placeholder(found.secret):
                self.removed.setdefault(name, found.rule)
            name = as_digits(name) if found.rule == NUMBER else self._kept_start(found.secret) + name
            edits.append((found.start, found.end, name))
        return edits

    def _kept_start(self, secret: str) -> str:
        """Return the header and claims of a signed JWT, so that a replayed agent can still decode it.

        They grant nothing without the signature. The result is empty if they hold a secret themselves.
        """
        if not (secret.startswith("eyJ") and (start := compiled(_SIGNED_JWT).fullmatch(secret))):
            return ""
        for part in start[1].split(".")[:2]:
            text = decoded_object(part)
            if not text or self._finder.in_text(text):
                return ""
        return start[1]


def _credentials(name: str, value: str) -> tuple[str, ...]:
    """Return the secrets of a header that are worth remembering."""
    # A value with spaces is a signature of this one request. Remembering it would waste memory.
    found = find_in_field(name, value)
    return tuple(each.secret for each in found if each.contextual and not WHITESPACE.search(each.secret))


_repeated_credentials = lru_cache(maxsize=16)(_credentials)  # a client sends the same key with every request


def strings_of(
    value: Any, numbers: Collection[str] = (), references: Collection[str] = ()
) -> tuple[list[str], list[tuple[SecretField, str]]]:
    """Return every string in the data, keys included, and the field and text of each secret member."""
    strings: list[str] = []
    fields: list[tuple[SecretField, str]] = []
    pending = [value]
    for item in pending:
        if isinstance(item, str):
            strings.append(item)
        elif isinstance(item, dict):
            pending += item
            pending += item.values()
            if numbers or any(map(is_telling, item)):
                for key, field in secret_fields(item, numbers, references).items():
                    members = item[key] if isinstance(item[key], _LISTS) else [item[key]]
                    fields += [(field, str(each)) for each in members if _is_in(field, each)]
        elif isinstance(item, _LISTS):
            pending += item
            if item and isinstance(item[0], _LISTS):
                pairs = ((listed_pair(each), each) for each in item if isinstance(each, _LISTS))
                fields += [(pair, str(each[1])) for pair, each in pairs if pair]
    return strings, fields


def _is_in(field: SecretField, value: Any) -> bool:
    """True if the value is of the type that the field's rule removes."""
    return type(value) is int if field.rule == NUMBER else isinstance(value, str)
