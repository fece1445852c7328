"""How long runs are kept."""

import math
import re
from dataclasses import dataclass

from ... import config
from ...errors import AgentReplayError

DAY_NS = 86_400 * 10**9

_DAYS_IN = {"h": 1 / 24, "d": 1, "w": 7}


@dataclass(frozen=True, slots=True)
class RetentionPolicy:
    """Windows in days. Infinity is for ever."""

    days: float
    by_agent: dict[str, float]

    @classmethod
    def configured(cls) -> "RetentionPolicy":
        return cls(config.retention_days() or math.inf, config.retention_by_agent())

    def narrowed(self, older_than: str | None, agent: str | None) -> "RetentionPolicy":
        """An agent's own window is cut short only if the agent is named."""
        days = None if older_than is None else _days_in(older_than)
        if agent is not None:
            return RetentionPolicy(math.inf, {agent: self.window(agent) if days is None else days})
        if days is None:
            return self
        return RetentionPolicy(days, {name: max(own, days) for name, own in self.by_agent.items()})

    def window(self, agent: str | None) -> float:
        return self.days if agent is None else self.by_agent.get(agent, self.days)

    def windows(self) -> list[float]:
        """Those that end, shortest first."""
        return sorted({self.days, *self.by_agent.values()} - {math.inf})


def cutoff(now_ns: int, days: float) -> int:
    """What was last active before this has expired."""
    return 0 if days == math.inf else max(now_ns - int(days * DAY_NS), 0)


def _days_in(age: str) -> float:
    # No minutes, since someone who means six months would write 6m.
    if not (found := re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]{1,9})?)([hdw])", age.strip().lower())):
        raise AgentReplayError(f"{age[:100]!r} is not an age. Give hours, days or weeks: 12h, 30d, 8w.")
    return float(found[1]) * _DAYS_IN[found[2]]
