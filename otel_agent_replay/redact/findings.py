"""The location of a secret in a text."""

from collections.abc import Iterable
from typing import NamedTuple

# The rules whose secrets the vault treats in a way of their own.
PAIR, NUMBER, TYPED = "secret-named pair", "secret-named number", "typed at a prompt"
OWN_PATTERN = "your pattern"  # the rule for whatever one of the user's patterns finds


class SecretMatch(NamedTuple):
    """One secret, its range in the text, and the name of the rule that found it."""

    start: int
    end: int
    secret: str  # the decoded value; empty for the rest of a secret that began in an earlier event
    rule: str
    contextual: bool = False  # only its context shows that it is secret, so it must be remembered

    def at(self, start: int, end: int) -> "SecretMatch":
        return SecretMatch(start, end, self.secret, self.rule, self.contextual)

    def shifted(self, offset: int) -> "SecretMatch":
        return self.at(self.start + offset, self.end + offset)


def merge_overlaps(findings: Iterable[SecretMatch], text: str) -> list[SecretMatch]:
    """Sort the matches and merge those that overlap. Of two with the same range, the earlier is kept."""
    merged: list[SecretMatch] = []
    furthest_end = 0
    for finding in sorted(findings, key=lambda finding: (finding.start, -finding.end)):
        if finding.start >= furthest_end:
            _extend_last(merged, furthest_end, text)
            merged.append(finding)
        furthest_end = max(furthest_end, finding.end)
    _extend_last(merged, furthest_end, text)
    return merged


def _extend_last(merged: list[SecretMatch], end: int, text: str) -> None:
    if merged and (last := merged[-1]).end < end:
        merged[-1] = SecretMatch(last.start, end, last.secret + text[last.end : end], last.rule)
