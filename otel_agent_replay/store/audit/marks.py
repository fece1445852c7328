"""Remembers which steps of a run have their row, so that its next version adds only what is new."""

import hashlib
import struct
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from ...model.run import Step
from .rows import AuditRow

_PACKED = struct.Struct(">8sIIqI")


class StepMark(NamedTuple):
    identity: bytes
    likeness: int  # what stays when a late span tells of the same step under another id
    facts: int
    start_ms: int
    lasted_ms: int


def mark_of(step: Step, row: AuditRow) -> StepMark:
    identity = f"{row.event} {step.span_id} {step.call_id}".encode(errors="replace")
    likeness = f"{row.event} {row.tool_name} {row.tool_name and step.call_id}"
    facts = f"{row.model} {row.tool_name} {row.tool_args_hash} {row.approval_status} {row.error_code}"
    return StepMark(
        hashlib.blake2b(identity, digest_size=8).digest(),
        zlib.crc32(likeness.encode(errors="replace")),
        zlib.crc32(facts.encode()),
        int(step.started_at.timestamp() * 1000),
        min(max(int(step.latency_ms or 0), 0), 2**32 - 1),
    )


def packed(marks: Iterable[StepMark]) -> bytes:
    return b"".join([_PACKED.pack(*mark) for mark in marks])


def unpacked(stored: bytes) -> list[StepMark]:
    return [
        StepMark(*fields)
        for fields in _PACKED.iter_unpack(stored[: len(stored) // _PACKED.size * _PACKED.size])
    ]


def matched(steps: list[tuple[Step, StepMark]], known: list[StepMark]) -> list[StepMark | None]:
    """For each step, the mark that it was logged under. Each mark stands for one step."""
    by_identity: dict[bytes, list[StepMark]] = {}
    for mark in reversed(known):
        by_identity.setdefault(mark.identity, []).append(mark)
    found = [same.pop() if (same := by_identity.get(mark.identity)) else None for _, mark in steps]
    gone: dict[int, list[StepMark]] = {}
    for mark in (mark for left in by_identity.values() for mark in left):
        gone.setdefault(mark.likeness, []).append(mark)
    for at, (step, mark) in enumerate(steps):
        if found[at] is None and (alike := gone.get(mark.likeness)):
            is_named = step.kind != "model" and step.call_id
            if old := next((old for old in reversed(alike) if is_named or _overlap(old, mark)), None):
                alike.remove(old)
                found[at] = old
    return found


def _overlap(this: StepMark, that: StepMark) -> bool:
    return this.start_ms == that.start_ms or (
        this.start_ms < that.start_ms + that.lasted_ms and that.start_ms < this.start_ms + this.lasted_ms
    )
