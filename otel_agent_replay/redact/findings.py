"""Where a secret lies in a text."""

from collections.abc import Iterable
from typing import NamedTuple


class SecretMatch(NamedTuple):
    start: int
    end: int
    secret: str  # decoded; empty where this is the rest of a secret that began in an earlier event
    rule: str
    contextual: bool = False  # only its surroundings gave it away, so it has to be remembered

    def at(self, start: int, end: int) -> "SecretMatch":
        return SecretMatch(start, end, self.secret, self.rule, self.contextual)

    def shifted(self, offset: int) -> "SecretMatch":
        return self.at(self.start + offset, self.end + offset)


def settle(findings: Iterable[SecretMatch], text: str) -> list[SecretMatch]:
    """The findings in order, with overlaps joined. Of two with one extent, the earlier is kept."""
    settled: list[SecretMatch] = []
    reach = 0
    for finding in sorted(findings, key=lambda finding: (finding.start, -finding.end)):
        if finding.start >= reach:
            _extend_last(settled, reach, text)
            settled.append(finding)
        reach = max(reach, finding.end)
    _extend_last(settled, reach, text)
    return settled


def _extend_last(settled: list[SecretMatch], end: int, text: str) -> None:
    if settled and (last := settled[-1]).end < end:
        settled[-1] = SecretMatch(last.start, end, last.secret + text[last.end : end], last.rule)
