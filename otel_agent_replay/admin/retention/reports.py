"""What holding, deleting and pruning return. `to_json` is the form of `--json` and of the collector's API.

`from_json` raises one of `store.query.results.MALFORMED` if the data does not have that form.
"""

from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any, Self

from ...model.run import replay_id


@dataclass(frozen=True, slots=True)
class RunHold:
    """A hold, which keeps a run from expiring or being deleted."""

    trace_id: str
    since: datetime
    reason: str | None

    @property
    def id(self) -> str:
        return replay_id(self.trace_id)

    def to_json(self) -> dict[str, Any]:
        since = self.since.isoformat()
        return {"trace_id": self.trace_id, "id": self.id, "since": since, "reason": self.reason}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(data["trace_id"], datetime.fromisoformat(data["since"]), data["reason"])


@dataclass(frozen=True, slots=True, kw_only=True)
class ErasedRun:
    """A run that was erased, or that a dry run would erase."""

    trace_id: str
    agent: str | None
    origin: str | None  # the run that it replayed or forked
    started_at: datetime

    @property
    def id(self) -> str:
        return replay_id(self.trace_id)

    def to_json(self) -> dict[str, Any]:
        return {
            "trace_id": self.trace_id,
            "id": self.id,
            "agent": self.agent,
            "origin": self.origin,
            "started_at": self.started_at.isoformat(),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        started_at = datetime.fromisoformat(data["started_at"])
        return cls(
            trace_id=data["trace_id"], agent=data["agent"], origin=data["origin"], started_at=started_at
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class ErasureReport:
    """What deleting and pruning both report."""

    runs: list[ErasedRun]  # oldest first
    other_traces: int  # how many of the erased traces belonged to no run

    def to_json(self) -> dict[str, Any]:
        return {"runs": [run.to_json() for run in self.runs], "other_traces": self.other_traces}


@dataclass(frozen=True, slots=True, kw_only=True)
class DeletionReport(ErasureReport):
    """The result of deleting one run."""

    hosts_kept: list[str]  # the traces of the erased runs' server or worker processes that stay

    def to_json(self) -> dict[str, Any]:
        # `super()` without arguments fails in a dataclass with slots, before Python 3.14.
        return ErasureReport.to_json(self) | {"hosts_kept": self.hosts_kept}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(
            runs=list(map(ErasedRun.from_json, data["runs"])),
            other_traces=data["other_traces"],
            hosts_kept=list(data["hosts_kept"]),
        )


@dataclass(slots=True, kw_only=True)
class KeptRuns:
    """How many expired runs were not erased, for each reason."""

    held: int = 0
    recording: int = 0  # they are still being recorded
    needed: int = 0  # a run that stays needs them


@dataclass(frozen=True, slots=True, kw_only=True)
class PruneReport(ErasureReport):
    """The result of erasing the expired runs."""

    kept: KeptRuns
    dry_run: bool
    has_window: bool  # False if no retention window applied, so that nothing could expire

    def to_json(self) -> dict[str, Any]:
        own = {"kept": asdict(self.kept), "dry_run": self.dry_run, "has_window": self.has_window}
        return ErasureReport.to_json(self) | own

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        kept = data["kept"]
        return cls(
            runs=list(map(ErasedRun.from_json, data["runs"])),
            other_traces=data["other_traces"],
            kept=KeptRuns(held=kept["held"], recording=kept["recording"], needed=kept["needed"]),
            dry_run=data["dry_run"],
            has_window=data["has_window"],
        )
