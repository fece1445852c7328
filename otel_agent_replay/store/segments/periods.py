"""The time period of a segment in a shared store.

It is stored as a suffix of the segment's name, `-DAY-FIRST-END`, so a query can skip the segment without
a request to the bucket.
"""

import re
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

DAY_NS = 86_400 * 10**9
MIXED = "mixed"
"""Replaces the day for a segment whose runs started on several days."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SUFFIX = re.compile(rf"-(\d{{8}}|{MIXED})-(\d+)-(\d+)$")


class SegmentPeriod(NamedTuple):
    """When the rows of a segment started."""

    day: str  # YYYYMMDD in UTC, or `MIXED`
    first: int  # seconds since the epoch: no span, step or run in it started earlier
    end: int  # all of them started before this second


def nanoseconds(moment: datetime) -> int:
    """Return a time as nanoseconds since the epoch."""
    return (moment - _EPOCH) // timedelta(microseconds=1) * 1000


def latest_plausible_ns() -> int:
    """Return the latest time that a sender's clock can be believed to show: a day from now."""
    return time.time_ns() + DAY_NS


def name_suffix(run_starts_ns: Iterable[int], row_starts_ns: Iterable[int]) -> str:
    """Return the suffix for a segment's name, given the start times of its runs and of all its rows."""
    days = {moment // DAY_NS for moment in run_starts_ns}
    day = f"{_EPOCH + timedelta(days.pop()):%Y%m%d}" if len(days) == 1 else MIXED
    seconds = {moment // 10**9 for moment in row_starts_ns}
    # The name cannot hold a negative number, so a first second of 0 means that there is no lower bound.
    return f"-{day}-{max(min(seconds), 0)}-{max(max(seconds) + 1, 0)}"


def period_of(segment: str) -> SegmentPeriod | None:
    """Return the period in a segment's name, or None if it has none."""
    match = _SUFFIX.search(segment)
    return SegmentPeriod(match[1], int(match[2]), int(match[3])) if match else None


def without_suffix(segment: str) -> str:
    return _SUFFIX.sub("", segment)


def manifest_fields(segment: str) -> dict[str, object]:
    """Return the fields that give a segment's period in the manifest."""
    period = period_of(segment)
    return {"since_s": period.first, "until_s": period.end} if period else {}
