"""Parses the times that users type, such as `2h`, `yesterday` or an ISO date."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

from ..errors import AgentReplayError

_AGE = re.compile(r"(\d+(?:\.\d+)?) *([a-z]+)(?: +ago)?")
_UNITS = {
    spelling: unit
    for unit in ("seconds", "minutes", "hours", "days", "weeks")
    for spelling in (unit, unit[:-1], unit[:3], unit[0])
}
_DAYS_BACK = {"today": 0, "yesterday": 1}


def parse_time(given: str | date | timedelta, *, end: bool = False) -> datetime:
    """Return the time in UTC.

    A time with no zone is local, and a day means its start, or with `end`, its end.
    """
    try:
        value = _parse_text(given.strip()) if isinstance(given, str) else given
        if isinstance(value, timedelta):
            return datetime.now(UTC) - value
        if not isinstance(value, datetime):
            value = datetime.combine(value + timedelta(days=end), time())
        return value.astimezone(UTC)
    except (ValueError, OverflowError):
        raise AgentReplayError(
            f"{str(given)!r} is not a time. Give an age (30m, 2h, 7d), a day (today, yesterday, 2026-03-01) "
            "or an ISO time (2026-03-01T14:30, 2026-03-01T14:30Z)."
        ) from None


def _parse_text(text: str) -> date | timedelta:
    if text.lower() in _DAYS_BACK:
        return date.today() - timedelta(days=_DAYS_BACK[text.lower()])
    if (age := _AGE.fullmatch(text.lower())) and age[2] in _UNITS:
        return timedelta(**{_UNITS[age[2]]: float(age[1])})
    with suppress(ValueError):
        return date.fromisoformat(text)
    return datetime.fromisoformat(text.upper())
