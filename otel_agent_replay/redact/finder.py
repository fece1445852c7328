"""Applies every rule to a text, and returns where its secrets are. It changes nothing."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain

from ..config import personal
from ..config.limits import REDACTED_DEPTH
from ..config.redaction import PATTERNS
from .assignments import Language, find_assigned, find_assigned_in_source, scan
from .deltas import find_in_deltas, fragment_starts, is_stream
from .fields import find_in_field
from .findings import NUMBER, OWN_PATTERN, SecretMatch, merge_overlaps
from .literals import StringLiteral, decode, in_document, is_document, literals, opens_as_document
from .members import find_members, has_label
from .names import is_secret_name
from .pairs import SecretField
from .placeholders import ANY_PLACEHOLDER, has_placeholder
from .shapes import compiled, find_shapes
from .spellings import unescaped
from .vault import Vault
from .xml import find_in_elements

_MIN_LENGTH = 5  # no built-in rule matches anything shorter than `pwd=x`
_MAX_REPEATED = 120  # names, headers and keys, which recur in every request, are shorter than this
_MAX_REMEMBERED = 100_000
_LOGPROB_AFTER = PATTERNS["logprob_after"]
_LOGPROB_BEFORE = PATTERNS["logprob_before"]


class SecretFinder:
    """Searches for known secrets, token formats, assignments to secret names, and the user's patterns."""

    def __init__(self, vault: Vault, patterns: Sequence[re.Pattern[str]]) -> None:
        self._vault = vault
        self._patterns = patterns
        self._last_pairs: tuple[str, int, list[SecretMatch]] = ("", 0, [])  # a text, its depth, its matches

    def is_plain(self, text: str) -> bool:
        """A quick test for a short text. If it is true, `in_text` can find only a known secret."""
        return len(text) < _MAX_REPEATED and not self._patterns and _is_plain(text)

    def may_hold_secret(self, text: str) -> bool:
        """A quick test. If it is false, `in_text` can find only a secret that is split across events."""
        if self._patterns:
            return True
        if len(text) < _MAX_REPEATED and "\\" not in text and _is_plain(text):
            return self._vault.may_occur_in(text)
        for _ in range(REDACTED_DEPTH):
            candidates, hits = scan(text)
            if candidates or self._may_hold_pair(text, hits):
                return True
            if any(find_shapes(text)) or self._vault.may_occur_in(text):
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
            return merge_overlaps(self._vault.find(text), text) if self._vault.has_words() else []
        if self.is_plain(text):
            return merge_overlaps(self._in_plain(text, ()), text) if self._vault.occurs_in(text) else []
        streamed = depth < REDACTED_DEPTH and is_stream(text)
        findings = (
            list(find_in_deltas(text, lambda joined: self._in_joined(joined, depth + 1))) if streamed else []
        )
        # For plain text, the quick test would cost as much as the search.
        if not opens_as_document(text) or self.may_hold_secret(text):
            if depth < REDACTED_DEPTH and is_document(text):
                findings += self._in_literals(text, depth + 1, streamed)
                numbers = self._vault.numbers()
                if self._may_hold_pair(text, scan(text).hits) or any(each in text for each in numbers):
                    findings += find_members(text, numbers, self._vault.password_fields, None)
            else:
                findings += self._in_prose(text, depth)
        return merge_overlaps(findings, text) if findings else findings

    def in_source(self, source: str, language: Language) -> list[SecretMatch]:
        candidates, hits = scan(source)
        assigned = list(find_assigned_in_source(source, language, candidates))
        if hits and has_label(source, hits):
            assigned += [*find_members(source, (), (), None), *find_in_elements(source)]
        return merge_overlaps(self.without_words(self._in_plain(source, assigned), keep=assigned), source)

    def in_member(self, field: SecretField, value: str) -> list[SecretMatch]:
        if field.rule == NUMBER:
            return field.find(value)
        return merge_overlaps([*field.find(value), *self.in_text(value)], value)

    def without_words(
        self, findings: list[SecretMatch], keep: Iterable[SecretMatch] = ()
    ) -> list[SecretMatch]:
        """Drop the short secrets, which in code, a key or a piece of a word are there by chance."""
        if not findings or not self._vault.has_words():
            return findings
        kept = set(keep)
        return [found for found in findings if found in kept or not self._vault.is_word(found.secret)]

    def in_field(self, name: str, value: str, depth: int = 0) -> list[SecretMatch]:
        if is_secret_name(name) and (findings := find_in_field(name, value)):
            return merge_overlaps([*findings, *self.in_text(value, depth)], value)
        return self.in_text(value, depth)

    def _may_hold_pair(self, text: str, hits: list[int]) -> bool:
        references = self._vault.password_fields
        return bool(hits and has_label(text, hits)) or bool(
            references and any(f'"{each}"' in text for each in tuple(references))
        )

    def _in_joined(self, text: str, depth: int) -> list[SecretMatch]:
        """Search what a stream spelled out, which may stop in the middle of a secret."""
        return merge_overlaps([*self.in_text(text, depth), *self._vault.find_start(text)], text)

    def _in_prose(self, text: str, depth: int) -> list[SecretMatch]:
        """Search text that is not JSON, though it may quote some."""
        candidates, hits = scan(text)
        assigned = list(find_assigned(text, candidates)) if candidates else []
        if self._may_hold_pair(text, hits):
            assigned += self._in_pairs_again(text, depth)
            assigned += find_in_elements(text) if "</" in text else ()
        return self._in_plain(text, assigned)

    def _in_pairs_again(self, text: str, depth: int) -> list[SecretMatch]:
        """Like `_in_pairs`, but reuse the last result: learning a secret makes for a second search."""
        if self._vault.password_fields or len(text) > _MAX_REMEMBERED:
            return self._in_pairs(text, depth)
        if (last := self._last_pairs)[:2] != (text, depth):
            last = self._last_pairs = text, depth, self._in_pairs(text, depth)
        return last[2]

    def _in_pairs(self, text: str, depth: int) -> list[SecretMatch]:
        def find_inside(string: str) -> list[SecretMatch]:
            return self._in_pairs(string, depth + 1) if "{" in string and depth < REDACTED_DEPTH else []

        return list(find_members(text, (), self._vault.password_fields, find_inside))

    def _in_literals(self, document: str, depth: int, streamed: bool) -> Iterator[SecretMatch]:
        # A cache, since the events of a stream repeat most of their strings.
        seen: dict[tuple[str, str], list[SecretMatch]] = {}
        fragments = fragment_starts(document) if streamed and self._vault.has_words() else ()
        for literal in literals(document):
            if not literal.escaped:
                plain = self._in_prose(literal.raw, depth)
                yield from (finding.shifted(literal.start) for finding in plain)
                continue
            field = literal.field
            if field == "token" and _is_model_token(literal, document, streamed):
                field = ""
            if (findings := seen.get((field, literal.raw))) is None:
                findings = seen[field, literal.raw] = self.in_field(field, decode(literal.raw), depth)
            if findings and (literal.is_key or literal.start in fragments):
                findings = self.without_words(findings)
            yield from in_document(literal, findings)

    def _in_plain(self, text: str, assigned: Iterable[SecretMatch]) -> list[SecretMatch]:
        """Search text that needs no decoding. Nothing that overlaps a placeholder is a match."""
        known = list(self._vault.find(text))
        findings = [*find_shapes(text, {found.end for found in known}), *known, *assigned]
        if not findings and not self._patterns:
            return findings
        taken = [found.span() for found in ANY_PLACEHOLDER.finditer(text)] if has_placeholder(text) else []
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


@lru_cache(maxsize=4096)
def _is_plain(text: str) -> bool:
    """True if only a known secret can be found in the text, so that every run can share the answer."""
    if opens_as_document(text) or '"' in text or any(find_shapes(text)):
        return False
    candidates, hits = scan(text)
    return not (candidates or has_label(text, hits))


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
            yield SecretMatch(*found.span(group), found[group], OWN_PATTERN, contextual=group > 0)


def _is_model_token(literal: StringLiteral, document: str, streamed: bool) -> bool:
    """True if a `token` field is a piece of a model's output: in a stream, or beside its log probability."""
    return bool(
        (streamed and len(literal.raw) < 16)
        or compiled(_LOGPROB_AFTER).match(document, literal.start + len(literal.raw))
        or compiled(_LOGPROB_BEFORE).search(document, max(0, literal.start - 200), literal.start)
    )
