"""How long runs are kept."""

import math
import re
from dataclasses import dataclass

from ... import config
from ...errors import AgentReplayError
from ...store.segments.periods import DAY_NS

_DAYS_PER_UNIT = {"h": 1 / 24, "d": 1, "w": 7}


@dataclass(frozen=True, slots=True)
class RetentionPolicy:
    """How many days runs are kept, by default and for particular agents. Infinity means for ever."""

    days: float
    by_agent: dict[str, float]

    @classmethod
    def configured(cls) -> "RetentionPolicy":
        return cls(config.retention_days() or math.inf, config.retention_by_agent())

    def narrowed(self, older_than: str | None, agent: str | None) -> "RetentionPolicy":
        """Return the policy that `prune --older-than` and `--agent` ask for.

        An agent's own window is shortened only if that agent is named.
        """
        days = None if older_than is None else _parse_days(older_than)
        if agent is not None:
            return RetentionPolicy(math.inf, {agent: self.window(agent) if days is None else days})
        if days is None:
            return self
        return RetentionPolicy(days, {name: max(own, days) for name, own in self.by_agent.items()})

    def window(self, agent: str | None) -> float:
        """Return the number of days for which this agent's runs are kept."""
        return self.days if agent is None else self.by_agent.get(agent, self.days)

    def windows(self) -> list[float]:
        """Return the finite windows, shortest first."""
        return sorted({self.days, *self.by_agent.values()} - {math.inf})


def cutoff(now_ns: int, days: float) -> int:
    """Return the time, in nanoseconds, such that a run that was last active before it has expired."""
    return 0 if days == math.inf else max(now_ns - int(days * DAY_NS), 0)


def _parse_days(age: str) -> float:
    # Minutes are not accepted: someone who wrote 6m for six months would erase almost everything.
    if not (match := re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]{1,9})?)([hdw])", age.strip().lower())):
        raise AgentReplayError(f"{age[:100]!r} is not an age. Give hours, days or weeks: 12h, 30d, 8w.")
    return float(match[1]) * _DAYS_PER_UNIT[match[2]]
