"""Groups failed and labelled runs into problems, for `ls --group`."""

from dataclasses import dataclass
from typing import Any

from ..model.run import Run, Status


@dataclass(slots=True)
class Problem:
    """The runs that went wrong in the same way."""

    signature: str
    runs: list[Run]  # newest first

    @property
    def agents(self) -> list[str]:
        return list(dict.fromkeys(run.agent for run in self.runs))

    def to_json(self) -> dict[str, Any]:
        newest, oldest = (run.to_json(steps=False) for run in (self.runs[0], self.runs[-1]))
        return {
            "signature": self.signature,
            "count": len(self.runs),
            "agents": self.agents,
            "first_seen": oldest["started_at"],
            "last_seen": newest["started_at"],
            "newest": newest,
            "trace_ids": [run.trace_id for run in self.runs],
        }


def problems(runs: list[Run]) -> list[Problem]:
    """Group runs by signature, largest group first.

    `runs` must be newest first, and good runs are ignored.
    """
    groups: dict[str, list[Run]] = {}
    for run in runs:
        if run.signature or run.status == Status.FAILED:
            groups.setdefault(run.signature or Status.FAILED, []).append(run)
    return sorted((Problem(*group) for group in groups.items()), key=lambda problem: -len(problem.runs))
