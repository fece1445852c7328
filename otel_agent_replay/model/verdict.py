"""What a replay concluded."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from .kinds import Kind
from .requests import QueryRequest
from .terms import OpenTerm, Term


class VerdictKind(Term):
    """`replay` gives `reproduced` or `diverged`. `verify` gives any but `reproduced`."""

    REPRODUCED = "reproduced"
    DIVERGED = "diverged"
    PASSED = "passed"
    FAILED = "failed"
    CLEARED = "cleared"  # the failure is gone, but nobody has accepted what happens instead


class RedProof(Term):
    """How `verify` knows that the old code fails."""

    PROVED = "proved"  # it ran the old code
    RECORDED = "recorded"  # it could not, so the recorded failure stands


class DivergenceReason(OpenTerm):
    CHANGED = "changed"  # the agent asked for something else than the recording did here
    UNRECORDED = "unrecorded"  # it asked for something that the recording lacks
    SKIPPED = "skipped"  # it left out a recorded step
    BLOCKED = "blocked"  # the guard stopped a side effect
    ENDING = "ending"  # every step matched, but the run ended differently
    OUTPUT = "output"  # every step and the ending matched, but unchanged code printed something else
    OUTCOME = "outcome"  # under `verify`, it finished, but did something else to the world
    UNANSWERED = "unanswered"  # past the recording, it needed an answer that nothing could give


@dataclass(slots=True)
class Divergence:
    """The first place where a replay left its recording."""

    reason: DivergenceReason
    summary: str
    step: int | None = None
    path: str | None = None
    recorded: Any = None
    actual: Any = None
    call_site: str | None = None
    advice: str | None = None
    kind: Kind | None = None  # of the effect that it is about, if there is one
    queries: tuple[QueryRequest, QueryRequest] | None = None  # a changed query, as recorded and as it is now

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """Build one from its fields as JSON, and ignore any other member."""
        known = {member.name: data[member.name] for member in fields(cls) if member.name in data}
        known["reason"] = DivergenceReason(data["reason"])
        known["kind"] = Kind(data["kind"]) if data.get("kind") else None
        return cls(**known)

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, which lacks the members that only shape a replay's message."""
        return {name: value for name, value in asdict(self).items() if name not in ("kind", "queries")}


@dataclass(slots=True)
class Verdict:
    trace_id: str
    verdict: VerdictKind
    notes: list[str] = field(default_factory=list)
    divergence: Divergence | None = None
    steps: int = 0
    ending: str = ""  # how the replay ended, in words
    replay_trace_id: str | None = None  # the attempt is a run of its own
    # From `verify`.
    summary: str = ""  # why, in a sentence or two
    red: RedProof | None = None  # None for a run that never failed
    error: str | None = None  # the traceback, where the agent failed
    diff: str = ""  # from the recorded source to the code that was tried
    knows_old_code: bool | None = None  # without it, an empty `diff` does not mean that nothing changed
    # From the accepted outcome, or else the recorded one, to the attempt's. Each line starts with - or +.
    changes: list[str] = field(default_factory=list)
    may_accept: bool = False  # it finished cleanly, so its outcome can become the accepted one
    warnings: list[str] = field(default_factory=list)  # what to look at before accepting a first fix
    only_catches: bool = False  # the recorded error is still raised
    drops_work: bool = False  # something that worked in the failed run is no longer done
    not_exercised: list[str] = field(default_factory=list)
    time: str | None = None
    duration_ms: float | None = None
    samples: int | None = None
    passes: int | None = None
    cost_usd: float | None = None  # of live calls

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"divergence": self.divergence and self.divergence.to_json()}
