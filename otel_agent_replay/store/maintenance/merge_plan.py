"""Which segments compaction should merge, and when it is worth starting by itself."""

from ...config import limits
from ..catalog.catalog import Catalog, SegmentState
from ..segments import periods


def groups(catalog: Catalog) -> list[list[str]]:
    """The segments that are worth rewriting, oldest first, in groups that each fit in one.

    In a shared store, no group mixes two days, and a segment that does is always worth splitting.
    """
    stale = {segment for segment, _ in catalog.snapshot().superseded}
    found: list[list[str]] = []
    filling: dict[str | None, tuple[list[str], int]] = {}
    for segment, size in sorted(
        catalog.segments(SegmentState.LIVE).items(), key=lambda item: periods.of(item[0]) or ()
    ):
        if (day := _day(segment)) == periods.MIXED:
            stale.add(segment)
        if day == periods.MIXED or not _is_small(size):
            found.append([segment])
            continue
        group, total = filling.get(day, ([], limits.SEGMENT_BYTES + 1))
        if total + size > limits.SEGMENT_BYTES:
            found.append(group := [])
            total = 0
        group.append(segment)
        filling[day] = group, total + size
    return [group for group in found if len(group) > 1 or stale.intersection(group)]


def is_due(catalog: Catalog) -> bool:
    """A quiet day's one small segment has nothing to merge with, and does not count."""
    days = [_day(segment) for segment, size in catalog.segments(SegmentState.LIVE).items() if _is_small(size)]
    return len(days) - len(set(days) - {None}) > limits.SMALL_SEGMENTS


def _is_small(size: int) -> bool:
    return size < limits.SEGMENT_BYTES // 2


def _day(segment: str) -> str | None:
    period = periods.of(segment)
    return period.day if period else None
