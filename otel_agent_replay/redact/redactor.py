"""Removes secrets from everything that a recording holds."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, count
from typing import Any

from .assignments import Language
from .bodies import Edit, body_edits, edited, rechunked
from .deltas import is_stream
from .fields import find_in_field
from .finder import SecretFinder
from .findings import SecretMatch
from .names import is_secret_name
from .placeholders import WHITESPACE
from .vault import Vault

_LOGPROB_FIELDS = ("logprob", "logProbability", "log_probability")
_LISTS = (list, tuple)
_SHORT_TEXT = 200
_MAX_CACHED = 1000


class Redactor:
    """Replaces secrets with placeholders, and remembers them so as to find them in other text.

    It is thread-safe, re-entrant and idempotent. Each method returns its argument if nothing is found.
    """

    def __init__(self, patterns: Sequence[re.Pattern[str]] = (), first_number: int = 1) -> None:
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
        """Remove the credential of an authentication header wherever it appears from now on."""
        if is_secret_name(name):
            for finding in find_in_field(name, value):
                # A value with spaces is a signature of this one request. Remembering it would waste memory.
                if finding.contextual and not WHITESPACE.search(finding.secret):
                    self._vault.learn(finding.secret, "auth header")

    def recognises(self, text: str) -> bool:
        """True if the text holds a secret that this redactor has already learned."""
        return any(self._vault.find(text))

    def field(self, name: str, value: str) -> str:
        """Redact the value of one variable or header."""
        known = self._vault.size()
        if self._clean.get((name, value)) == known:
            return value
        edits = self._edits(partial(self._finder.in_field, name), value)
        if not edits and len(value) < _SHORT_TEXT:  # names, URLs and headers repeat in every call
            if len(self._clean) > _MAX_CACHED:
                self._clean.clear()
            self._clean[name, value] = known
        return edited(value, edits)

    def text(self, text: str) -> str:
        """Redact any text. JSON, JSON lines and server-sent events stay valid, and keep their formatting."""
        return self.field("", text)

    def source(self, source: str, language: Language = "python") -> str:
        """Redact source code or a traceback."""
        return edited(source, self._edits(partial(self._finder.in_source, language=language), source))

    def value(self, value: Any) -> Any:
        """Redact JSON data, without changing it in place."""
        strings, fields = strings_of(value)
        if not (fields or self._finder.may_hold_secret("\n".join(strings)) or any(map(is_stream, strings))):
            return value
        # Learn from every string before changing any, as the one that names a secret may come last.
        found = {text: self._finder.in_text(text) for text in dict.fromkeys(strings)}
        named = [self._finder.in_field(name, text) for name, text in fields]
        if self._learn(chain(*named, *found.values())):
            found = {text: self._finder.in_text(text) for text in found}
        if not any(named) and not any(found.values()):
            return value

        def redact(name: str, text: str) -> str:
            return self.field(name, text) if name else edited(text, self._replace(found[text]))

        return _rebuilt(value, "", redact)

    def data(self, data: bytes) -> bytes:
        """Redact a file or a whole body, read as UTF-8, UTF-16 with a byte order mark, or else Latin-1."""
        return edited(data, body_edits(data, self._text_edits))

    def chunks(self, chunks: list[bytes]) -> list[bytes]:
        """Redact a decompressed body, and return it in the same number of chunks."""
        edits = body_edits(b"".join(chunks), self._text_edits)
        return rechunked(chunks, edits) if edits else chunks

    def _text_edits(self, text: str) -> list[Edit[str]]:
        return self._edits(self._finder.in_text, text)

    def _edits(self, find: Callable[[str], list[SecretMatch]], text: str) -> list[Edit[str]]:
        findings = find(text)
        if self._learn(findings):
            findings = find(text)
        return self._replace(findings)

    def _learn(self, findings: Iterable[SecretMatch]) -> bool:
        """Remember the contextual secrets. True if any is new, so that the text must be searched again."""
        return sum(self._vault.learn(found.secret, found.rule) for found in findings if found.contextual) > 0

    def _replace(self, findings: list[SecretMatch]) -> list[Edit[str]]:
        self.rules.update([found.rule for found in findings])
        for found in findings:
            if found.secret:
                self.removed.setdefault(self._vault.placeholder(found.secret), found.rule)
        return [
            (found.start, found.end, found.secret and self._vault.placeholder(found.secret))
            for found in findings
        ]


def _secret_field(key: Any, owner: dict[Any, Any]) -> str:
    """Return the key if it names a secret in this object, and otherwise an empty string."""
    if not isinstance(key, str) or not is_secret_name(key):
        return ""
    return "" if key == "token" and any(field in owner for field in _LOGPROB_FIELDS) else key


def strings_of(value: Any) -> tuple[list[str], list[tuple[str, str]]]:
    """Return every string in the data, keys included, and the name and text of each secret-named field."""
    strings, fields, pending = [], [], [value]
    for item in pending:
        if isinstance(item, str):
            strings.append(item)
        elif isinstance(item, dict):
            pending += item
            pending += item.values()
            for key in item:
                if isinstance(key, str) and is_secret_name(key) and _secret_field(key, item):
                    members = item[key] if isinstance(item[key], _LISTS) else [item[key]]
                    fields += [(key, text) for text in members if isinstance(text, str)]
        elif isinstance(item, _LISTS):
            pending += item
    return strings, fields


def _rebuilt(value: Any, name: str, redact: Callable[[str, str], str]) -> Any:
    if isinstance(value, str):
        return redact(name, value)
    if isinstance(value, dict):
        return {
            _rebuilt(key, "", redact): _rebuilt(member, _secret_field(key, value), redact)
            for key, member in value.items()
        }
    if isinstance(value, list | tuple):
        items = [_rebuilt(item, name if isinstance(item, str) else "", redact) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value
