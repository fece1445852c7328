"""When the rows of a shared store's segment began. Its name says so, and a name never changes."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

DAY_NS = 86_400 * 10**9
MIXED = "mixed"
"""In place of the day, for a segment whose runs began on several."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ENDING = re.compile(rf"-(\d{{8}}|{MIXED})-(\d+)-(\d+)$")


class SegmentPeriod(NamedTuple):
    day: str
    first: int  # seconds since the epoch: no span, step or run in it began before this
    end: int  # or at this, or later


def nanoseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1) * 1000


def ending(began_ns: Iterable[int], moments_ns: Iterable[int]) -> str:
    """For the name of a segment, given when its runs began, and when its rows did."""
    days = {moment // DAY_NS for moment in began_ns}
    day = f"{_EPOCH + timedelta(days.pop()):%Y%m%d}" if len(days) == 1 else MIXED
    seconds = {moment // 10**9 for moment in moments_ns}
    # A first second of 0 stands for any earlier one too.
    return f"-{day}-{max(min(seconds), 0)}-{max(max(seconds) + 1, 0)}"


def of(segment: str) -> SegmentPeriod | None:
    found = _ENDING.search(segment)
    return SegmentPeriod(found[1], int(found[2]), int(found[3])) if found else None


def without_ending(segment: str) -> str:
    return _ENDING.sub("", segment)


def described(segment: str) -> dict[str, object]:
    """For the manifest."""
    period = of(segment)
    return {"since_s": period.first, "until_s": period.end} if period else {}
