"""Verifies a hash chain of audit rows, from a store or an export, one row at a time."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ...errors import AgentReplayError
from . import keys, rows
from .rows import AuditEvent, AuditRow, ChainLink

_MAX_PROBLEMS = 20
_TABS_PER_LINE = len(AuditRow._fields)


class AuditCheckpoint(NamedTuple):
    """A signed position in the chain, which an auditor keeps out of reach of the store's owner."""

    row: int
    hash: str
    public_key: str
    signature: str

    def __str__(self) -> str:
        return f"agent-replay-checkpoint {rows.VERSION} {' '.join(map(str, self))}"

    @classmethod
    def parse(cls, text: str, origin: str) -> "AuditCheckpoint":
        """Parse a checkpoint and check its signature. `origin` names its source in the error message."""
        match = re.fullmatch(
            rf"agent-replay-checkpoint {rows.VERSION} ([0-9]{{1,18}}) (\S+) (\S+) (\S+)", text
        )
        if not (match and keys.is_signed(match[3], int(match[1]), match[2], match[4])):
            raise AgentReplayError(
                f"{origin} is not a checkpoint, or was changed. "
                "Give what `agent-replay audit checkpoint` printed."
            )
        return cls(row=int(match[1]), hash=match[2], public_key=match[3], signature=match[4])


@dataclass(slots=True)
class ChainReport:
    """The result of verifying a log. The log is intact if `problems` is empty."""

    first_row: int = 0
    last_row: int = 0
    public_key: str = ""
    traces: int | None = None  # how many stored traces were compared with the log
    problems: list[str] = field(default_factory=list)
    more_problems: int = 0  # those beyond the ones listed
    notes: list[str] = field(default_factory=list)

    def add(self, problem: str) -> None:
        if len(self.problems) < _MAX_PROBLEMS:
            self.problems.append(problem)
        else:
            self.more_problems += 1


class Chain:
    """Verifies a chain and writes what it finds to a report.

    Pass every link through `follow`, then call `finish`. Each of `public_keys` must have signed some row.
    """

    def __init__(
        self, report: ChainReport, public_keys: Iterable[str], checkpoint: AuditCheckpoint | None
    ) -> None:
        self._report, self._checkpoint = report, checkpoint
        self._unseen_keys = {*public_keys, *([checkpoint.public_key] if checkpoint else [])}
        self.hash = rows.INITIAL_HASH  # of the last row seen
        self._last_signed = 0  # the last row that a signature covers
        self._next_key = ""  # the key that a `key_changed` row has announced
        # If the chain does not begin at row 1, a `log_expired` row must have this detail.
        self._expected_expiry = ""
        self._saw_expiry = False

    def follow(self, links: Iterable[ChainLink]) -> Iterator[ChainLink]:
        """Check each link, and yield those that can be parsed as a row."""
        report, checkpoint = self._report, self._checkpoint
        for link in links:
            if not report.first_row:
                self._begin(link)
            if link.number != report.last_row + 1:
                report.add(_gap_message(report.last_row, link.number))
                self._last_signed = link.number - 1
            elif link.previous not in ("", self.hash):
                report.add(
                    f"Row {link.number:,} does not follow from the row before it: one of them was changed."
                )
            elif link.hash != rows.chain_hash(self.hash, link.number, link.line):
                report.add(f"Row {link.number:,} was changed: it does not match its hash.")
            report.last_row, self.hash = link.number, link.hash
            if link.signature or link.public_key:
                self._check_signature(link)
            if checkpoint and link.number == checkpoint.row and link.hash != checkpoint.hash:
                report.add(f"Row {link.number:,} is not the checkpoint's: the log was cut or rewritten.")
            if link.line.count("\t") != _TABS_PER_LINE:
                report.add(f"Row {link.number:,} cannot be read.")
                continue
            if link.line.startswith((AuditEvent.KEY_CHANGED, AuditEvent.LOG_EXPIRED)):
                self._note_log_event(link.row())
            yield link

    def finish(self) -> None:
        """Make the checks that need the whole chain."""
        report, checkpoint = self._report, self._checkpoint
        if self._last_signed < report.last_row:
            unsigned = _describe_rows(self._last_signed + 1, report.last_row)
            report.add(f"No signature covers {unsigned}: it is cut or forged.")
        if report.first_row > 1 and not self._saw_expiry:
            missing = _describe_rows(1, report.first_row - 1)
            report.add(f"The start is missing, {missing}, and no row says that it expired.")
        for key in sorted(self._unseen_keys):
            report.add(f"No row is signed with {key}: this is another log, or it was rewritten.")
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
            self._report.last_row = self._last_signed = link.number - 1
            self.hash, self._expected_expiry = link.previous, expiry_text(link.number - 1, link.previous)

    def _check_signature(self, link: ChainLink) -> None:
        report, covered = self._report, _describe_rows(min(self._last_signed + 1, link.number), link.number)
        if not keys.is_signed(link.public_key, link.number, link.hash, link.signature):
            report.add(f"The signature of {covered} is wrong: a row there was changed, removed or moved.")
        elif report.public_key not in ("", link.public_key) and link.public_key != self._next_key:
            report.add(f"Another key signed {covered}, and no row announces a change to that key.")
        else:
            report.public_key = link.public_key
            self._unseen_keys.discard(link.public_key)
        self._last_signed, self._next_key = link.number, ""

    def _note_log_event(self, row: AuditRow) -> None:
        """Take note of a row that changes the key or expires the start of the log."""
        if row.event == AuditEvent.KEY_CHANGED and self._last_signed == self._report.last_row:
            self._next_key = row.detail
        self._saw_expiry |= row.event == AuditEvent.LOG_EXPIRED and row.detail == self._expected_expiry


def expiry_text(number: int, last_hash: str) -> str:
    """Return the detail of a `log_expired` row, which names the last row that was dropped."""
    return f"through row {number} {last_hash}"


def _gap_message(last: int, number: int) -> str:
    if number > last:
        missing = _describe_rows(last + 1, number - 1)
        return f"Row {number:,} comes after row {last:,}: {missing} was removed or moved."
    return f"Row {number:,} comes after row {last:,}: it was moved or repeated."


def _describe_rows(first: int, last: int) -> str:
    return f"row {first:,}" if first == last else f"the range of rows {first:,} to {last:,}"
