"""Checks a chain of rows, from a store or an export, one row at a time."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ...errors import AgentReplayError
from . import keys, rows
from .rows import AuditEvent, AuditRow, ChainLink

_LISTED = 20
_TABS = len(AuditRow._fields)


class AuditCheckpoint(NamedTuple):
    """A signed row's place in the chain, to be kept where the store's owner cannot reach it."""

    row: int
    hash: str
    public_key: str
    signature: str

    def __str__(self) -> str:
        return f"agent-replay-checkpoint {rows.VERSION} {' '.join(map(str, self))}"

    @classmethod
    def parsed(cls, text: str, origin: str) -> "AuditCheckpoint":
        found = re.fullmatch(
            rf"agent-replay-checkpoint {rows.VERSION} ([0-9]{{1,18}}) (\S+) (\S+) (\S+)", text
        )
        if not (found and keys.is_signed(found[3], int(found[1]), found[2], found[4])):
            raise AgentReplayError(
                f"{origin} is not a checkpoint, or was changed. "
                "Give what `agent-replay audit checkpoint` printed."
            )
        return cls(int(found[1]), *found.groups()[1:])


@dataclass(slots=True)
class ChainReport:
    first_row: int = 0
    last_row: int = 0
    public_key: str = ""
    traces: int | None = None  # how many stored ones were compared with the log
    problems: list[str] = field(default_factory=list)
    more_problems: int = 0
    notes: list[str] = field(default_factory=list)

    def add(self, problem: str) -> None:
        if len(self.problems) < _LISTED:
            self.problems.append(problem)
        else:
            self.more_problems += 1


class Chain:
    """Pass every link through `follow`, then call `finish`."""

    def __init__(
        self, report: ChainReport, public_keys: Iterable[str], checkpoint: AuditCheckpoint | None
    ) -> None:
        self._report, self._checkpoint = report, checkpoint
        self._awaited = {*public_keys, *([checkpoint.public_key] if checkpoint else [])}
        self.hash, self._signed, self._successor = rows.START, 0, ""
        self._start, self._has_expired = "", False

    def follow(self, links: Iterable[ChainLink]) -> Iterator[ChainLink]:
        """Gives back those that are in the shape of a row."""
        report, checkpoint = self._report, self._checkpoint
        for link in links:
            if not report.first_row:
                self._begin(link)
            if link.number != report.last_row + 1:
                report.add(_out_of_place(report.last_row, link.number))
                self._signed = link.number - 1
            elif link.previous not in ("", self.hash):
                report.add(
                    f"Row {link.number:,} does not follow from the row before it: one of them was changed."
                )
            elif link.hash != rows.chained(self.hash, link.number, link.line):
                report.add(f"Row {link.number:,} was changed: it does not match its hash.")
            report.last_row, self.hash = link.number, link.hash
            if link.signature or link.public_key:
                self._check_signature(link)
            if checkpoint and link.number == checkpoint.row and link.hash != checkpoint.hash:
                report.add(f"Row {link.number:,} is not the checkpoint's: the log was cut or written anew.")
            if link.line.count("\t") != _TABS:
                report.add(f"Row {link.number:,} cannot be read.")
                continue
            if link.line.startswith((AuditEvent.KEY_CHANGED, AuditEvent.LOG_EXPIRED)):
                self._heed(link.row())
            yield link

    def finish(self) -> None:
        report, checkpoint = self._report, self._checkpoint
        if self._signed < report.last_row:
            report.add(
                f"No signature covers {_span(self._signed + 1, report.last_row)}: it is cut or forged."
            )
        if report.first_row > 1 and not self._has_expired:
            report.add(
                f"The start is missing, {_span(1, report.first_row - 1)}, and no row says that it expired."
            )
        for key in sorted(self._awaited):
            report.add(f"No row is signed with {key}: this is another log, or it was written anew.")
        if checkpoint and checkpoint.row > report.last_row:
            report.add(
                f"The tail was cut: the log ends at row {report.last_row:,}, "
                f"and the checkpoint is of row {checkpoint.row:,}."
            )
        elif checkpoint and checkpoint.row < report.first_row:
            report.notes.append(
                "The checkpoint's row has expired, so only its key was checked. Use a newer one."
            )

    def _begin(self, link: ChainLink) -> None:
        self._report.first_row = max(link.number, 1)
        if link.number > 1:
            self._report.last_row = self._signed = link.number - 1
            self.hash, self._start = link.previous, expiry_text(link.number - 1, link.previous)

    def _check_signature(self, link: ChainLink) -> None:
        report, which = self._report, _span(min(self._signed + 1, link.number), link.number)
        if not keys.is_signed(link.public_key, link.number, link.hash, link.signature):
            report.add(f"The signature of {which} is wrong: a row there was changed, removed or moved.")
        elif report.public_key not in ("", link.public_key) and link.public_key != self._successor:
            report.add(f"Another key signed {which}, and no row hands the log over to it.")
        else:
            report.public_key = link.public_key
            self._awaited.discard(link.public_key)
        self._signed, self._successor = link.number, ""

    def _heed(self, row: AuditRow) -> None:
        if row.event == AuditEvent.KEY_CHANGED and self._signed == self._report.last_row:
            self._successor = row.detail
        self._has_expired |= row.event == AuditEvent.LOG_EXPIRED and row.detail == self._start


def expiry_text(number: int, last_hash: str) -> str:
    return f"through row {number} {last_hash}"


def _out_of_place(last: int, number: int) -> str:
    if number > last:
        return f"Row {number:,} comes after row {last:,}: {_span(last + 1, number - 1)} was removed or moved."
    return f"Row {number:,} comes after row {last:,}: it was moved or repeated."


def _span(first: int, last: int) -> str:
    return f"row {first:,}" if first == last else f"the range of rows {first:,} to {last:,}"
