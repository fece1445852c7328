"""The periods that the overview offers. Each is divided into equal buckets, and the last one contains now."""

from dataclasses import dataclass
from math import ceil

HOUR, DAY = 3600, 86400
FIXED = {"24h": (HOUR, 24), "7d": (DAY, 7), "30d": (DAY, 30), "90d": (DAY, 90)}  # (bucket width, buckets)
NAMES = (*FIXED, "all")
_MIN_DAYS, _MAX_BUCKETS = 7, 60  # of the period `all`


@dataclass(frozen=True, slots=True)
class Period:
    """A stretch of time, in `buckets` of `width` seconds each. `start` is in seconds since 1970."""

    start: int
    width: int
    buckets: int

    @classmethod
    def named(cls, name: str, now: float, offset: int, oldest: float) -> "Period":
        """Return the period with one of `NAMES`. `all` reaches back to `oldest`.

        `offset` is the reader's time zone, in seconds east of UTC, so that days end at the reader's
        midnight.
        """
        unit = HOUR if name == "24h" else DAY
        end = (int(now + offset) // unit + 1) * unit - offset
        if name in FIXED:
            width, buckets = FIXED[name]
        else:
            days = max(int(end - oldest) // DAY + 1, _MIN_DAYS)
            width = ceil(days / _MAX_BUCKETS) * DAY
            buckets = ceil(days * DAY / width)
        return cls(end - width * buckets, width, buckets)

    @property
    def previous_start(self) -> int:
        """The start of the equally long period just before this one."""
        return self.start - self.width * self.buckets
