"""Applies every rule to a text, and returns where its secrets are. It changes nothing."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from ..config import personal
from ..config.limits import REDACTED_DEPTH
from ..config.redaction import PATTERNS
from .assignments import Language, assignments, find_assigned, find_assigned_in_source
from .deltas import find_in_deltas, is_stream
from .fields import find_in_field
from .findings import SecretMatch, merge_overlaps
from .literals import StringLiteral, decode, in_document, is_document, literals, opens_as_document
from .names import is_secret_name
from .placeholders import PLACEHOLDER, has_placeholder
from .shapes import compiled, find_shapes
from .spellings import unescaped
from .vault import Vault

_MIN_LENGTH = 5  # no built-in rule matches anything shorter than `pwd=x`
_LOGPROB_AFTER = PATTERNS["logprob_after"]
_LOGPROB_BEFORE = PATTERNS["logprob_before"]


class SecretFinder:
    """Searches for known secrets, token formats, assignments to secret names, and the user's patterns."""

    def __init__(self, vault: Vault, patterns: Sequence[re.Pattern[str]]) -> None:
        self._vault = vault
        self._patterns = patterns

    def may_hold_secret(self, text: str) -> bool:
        """A quick test. If it is false, `in_text` can find only a secret that is split across events."""
        if self._patterns:
            return True
        for _ in range(REDACTED_DEPTH):
            if assignments(text) or any(find_shapes(text)) or any(self._vault.find(text)):
                return True
            if "\\" not in text:
                return False
            if (decoded := unescaped(text)) is None:
                return True
            text = decoded
        return True

    def in_text(self, text: str, depth: int = 0) -> list[SecretMatch]:
        """Return the secrets in any text. JSON is searched one decoded string at a time."""
        if len(text) < _MIN_LENGTH and not self._patterns:
            return []
        streamed = depth < REDACTED_DEPTH and is_stream(text)
        findings = (
            list(find_in_deltas(text, lambda joined: self.in_text(joined, depth + 1))) if streamed else []
        )
        # For plain text, the quick test would cost as much as the search.
        if not opens_as_document(text) or self.may_hold_secret(text):
            if depth < REDACTED_DEPTH and is_document(text):
                findings += self._in_literals(text, depth + 1, streamed)
            else:
                findings += self._in_plain(text, find_assigned(text))
        return merge_overlaps(findings, text) if findings else findings

    def in_source(self, source: str, language: Language) -> list[SecretMatch]:
        return merge_overlaps(self._in_plain(source, find_assigned_in_source(source, language)), source)

    def in_field(self, name: str, value: str, depth: int = 0) -> list[SecretMatch]:
        if is_secret_name(name) and (findings := find_in_field(name, value)):
            return merge_overlaps([*findings, *self.in_text(value, depth)], value)
        return self.in_text(value, depth)

    def _in_literals(self, document: str, depth: int, streamed: bool) -> Iterator[SecretMatch]:
        # A cache, since the events of a stream repeat most of their strings.
        seen: dict[tuple[str, str], list[SecretMatch]] = {}
        for literal in literals(document):
            if not literal.escaped:
                plain = self._in_plain(literal.raw, find_assigned(literal.raw))
                yield from (finding.shifted(literal.start) for finding in plain)
                continue
            field = literal.field
            if field == "token" and _is_model_token(literal, document, streamed):
                field = ""
            if (findings := seen.get((field, literal.raw))) is None:
                findings = seen[field, literal.raw] = self.in_field(field, decode(literal.raw), depth)
            yield from in_document(literal, findings)

    def _in_plain(self, text: str, assigned: Iterable[SecretMatch]) -> list[SecretMatch]:
        """Search text that needs no decoding. Nothing that overlaps a placeholder is a match."""
        known = list(self._vault.find(text))
        findings = [*find_shapes(text, {found.end for found in known}), *known, *assigned]
        taken = [found.span() for found in PLACEHOLDER.finditer(text)] if has_placeholder(text) else []
        if taken:
            covered = bytearray(len(text))
            for start, end in taken:
                covered[start:end] = b"\1" * (end - start)
            findings = [found for found in findings if covered.find(1, found.start, found.end) < 0]
        edges = [0, *chain.from_iterable(taken), len(text)]
        for pattern in self._patterns:
            for start, end in zip(edges[::2], edges[1::2], strict=True):
                findings += _matches(pattern, text, start, end)
        return findings


def _matches(pattern: re.Pattern[str], text: str, start: int, end: int) -> Iterator[SecretMatch]:
    """Yield the matches of a configured pattern. If it has a group, only the first group is the secret."""
    if kind := personal.BY_PATTERN.get(pattern.pattern):
        for found in pattern.finditer(text, start, end) if kind.required_text in text else ():
            if kind.is_valid(found[0]):
                yield SecretMatch(*found.span(), found[0], kind.rule, contextual=False)
        return
    for found in pattern.finditer(text, start, end):
        group = 1 if pattern.groups and found[1] is not None else 0
        if found[group]:
            yield SecretMatch(*found.span(group), found[group], "your pattern", contextual=group > 0)


def _is_model_token(literal: StringLiteral, document: str, streamed: bool) -> bool:
    """True if a `token` field is a piece of a model's output: in a stream, or beside its log probability."""
    return bool(
        (streamed and len(literal.raw) < 16)
        or compiled(_LOGPROB_AFTER).match(document, literal.start + len(literal.raw))
        or compiled(_LOGPROB_BEFORE).search(document, max(0, literal.start - 200), literal.start)
    )
