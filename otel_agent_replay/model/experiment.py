"""An experiment: one change, tried on many runs."""

import re
from collections import Counter
from dataclasses import asdict, dataclass, field, fields
from datetime import datetime
from typing import Any, Self

from .json_records import record_from_json
from .terms import Term
from .verdict import Divergence

_EXPERIMENT_ID = re.compile("exp_[0-9a-f]{12}")
_TRACE_ID = re.compile("[0-9a-f]{32}")


class Outcome(Term):
    """How a run fared under the change. The members are in the order of a report: worst first."""

    WORSE = "worse"
    INCOMPLETE = "incomplete"  # it could not be run to its end, or could not be judged
    CHANGED = "changed"  # it behaves differently, and no check says which is right
    BETTER = "better"
    SAME = "same"


@dataclass(slots=True, kw_only=True)
class Check:
    """One thing that a run was checked for: its ending, an expectation, a label or a criterion."""

    name: str  # the same for the old run and the new, such as "the tool refund is not called"
    holds: bool
    evidence: str = ""
    judge: str | None = None  # the model that said so, if the finding is model-labelled


@dataclass(slots=True, kw_only=True)
class ToolUse:
    """A tool call, as a report lists it."""

    name: str
    arguments: Any = None
    borrowed_from: str | None = None  # the stored run that answered it, as the recording could not


@dataclass(slots=True, kw_only=True)
class Side:
    """What one run did: the recorded one, or one sample of it under the change."""

    trace_id: str | None  # None if the sample was not stored
    checks: list[Check] = field(default_factory=list)
    tool_calls: list[ToolUse] = field(default_factory=list)
    answer: str = ""
    cost_usd: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    latency_ms: float | None = None  # of its model calls; a replayed call counts as it was recorded

    @property
    def is_good(self) -> bool:
        return all(check.holds for check in self.checks)


@dataclass(slots=True, kw_only=True)
class Rate:
    """How many samples were good, with a 95% interval for the true rate."""

    successes: int
    samples: int
    low: float
    high: float


@dataclass(slots=True, kw_only=True)
class Pair:
    """A recorded run beside what the change made of it."""

    trace_id: str
    id: str
    agent: str | None
    outcome: Outcome
    summary: str  # why, in a sentence
    before: Side
    after: Side | None = None  # the sample that stands for the outcome; None if nothing could run
    samples: list[str] = field(default_factory=list)  # the trace id of every stored sample
    rate: Rate | None = None  # with more than one sample
    first_difference: Divergence | None = None
    withheld: list[str] = field(default_factory=list)  # the writes that it would have made
    notes: list[str] = field(default_factory=list)
    spent_usd: float | None = 0.0  # on live calls, the judge's included; None if a price is unknown
    is_final: bool = True  # False if the same command could get further, as with a higher --max-cost
    fingerprint: str | None = None  # of the code and the checks that gave this outcome

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"first_difference": self.first_difference and self.first_difference.to_json()}

    @classmethod
    def from_json(cls, data: Any, path: str = "run") -> Self:
        """Build one from `to_json`'s form. Raises ValueError, which names the faulty member."""
        pair = record_from_json(cls, data, path)
        sides = [side.trace_id for side in (pair.before, pair.after) if side and side.trace_id is not None]
        if not all(map(_TRACE_ID.fullmatch, [pair.trace_id, *sides, *pair.samples])):
            raise ValueError(f"{path} has a trace id that is not 32 hex digits")
        return pair


@dataclass(slots=True, kw_only=True)
class Total:
    """A figure, summed over the pairs that ran to their end and have it on both sides."""

    before: float | None  # None if there is no such pair
    after: float | None
    pairs: int


@dataclass(slots=True, kw_only=True)
class Totals:
    """What the runs took, before and after. Each member sums the member of `Side` that has its name."""

    cost_usd: Total
    input_tokens: Total
    output_tokens: Total
    latency_ms: Total


@dataclass(slots=True, kw_only=True)
class Experiment:
    """The change that was tried, and how each run fared."""

    id: str  # `exp_` and 12 hex digits
    started_at: str  # ISO 8601, in UTC
    model: str | None = None
    system: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    samples: int = 1
    criterion: str | None = None
    judge: str | None = None
    runs_selected: int = 0  # more than `pairs` holds, if it was interrupted
    command_digest: str | None = None  # equal for a command and its repeat, which may go on with this one
    pairs: list[Pair] = field(default_factory=list)

    def worst_first(self) -> list[Pair]:
        """Return the pairs in the order of a report."""
        return sorted(self.pairs, key=lambda pair: list(Outcome).index(pair.outcome))

    def counts(self) -> dict[Outcome, int]:
        """Return how many pairs have each outcome, worst first, with zeros."""
        found = Counter(pair.outcome for pair in self.pairs)
        return {outcome: found[outcome] for outcome in Outcome}

    def totals(self) -> Totals:
        return Totals(**{figure.name: self._total(figure.name) for figure in fields(Totals)})

    def _total(self, figure: str) -> Total:
        values = [
            (getattr(pair.before, figure), getattr(pair.after, figure))
            for pair in self.pairs
            if pair.after and pair.outcome != Outcome.INCOMPLETE
        ]
        if not (known := [both for both in values if None not in both]):
            return Total(before=None, after=None, pairs=0)
        before, after = (round(sum(side), 9) for side in zip(*known, strict=True))  # whatever their order
        return Total(before=before, after=after, pairs=len(known))

    @property
    def spent_usd(self) -> float | None:
        """What the live calls cost, or None if the price of any is unknown."""
        amounts = [pair.spent_usd for pair in self.pairs]
        return None if None in amounts else round(sum(filter(None, amounts), 0.0), 9)

    def header_json(self) -> dict[str, Any]:
        """Return what was tried, without the results."""
        return {member.name: getattr(self, member.name) for member in fields(self) if member.name != "pairs"}

    def to_json(self) -> dict[str, Any]:
        """Return the form that is printed and stored. The pairs are its `runs`, worst first."""
        return self.header_json() | {
            "counts": {str(outcome): number for outcome, number in self.counts().items()},
            "totals": asdict(self.totals()),
            "spent_usd": self.spent_usd,
            "runs": [pair.to_json() for pair in self.worst_first()],
        }

    @classmethod
    def from_json(cls, data: Any) -> Self:
        """Build one from `to_json`'s form. Raises ValueError, which names the faulty member."""
        if not (isinstance(data, dict) and isinstance(data.get("runs"), list)):
            raise ValueError("an experiment must be an object with a list of runs")
        experiment = record_from_json(cls, data | {"pairs": []}, "experiment")
        if not _EXPERIMENT_ID.fullmatch(experiment.id):
            raise ValueError("experiment.id must be exp_ and 12 hex digits")
        if not _is_time(experiment.started_at):
            raise ValueError("experiment.started_at must be a time with its zone, as in 2026-01-31T09:00:00Z")
        experiment.pairs = [
            Pair.from_json(each, f"experiment.runs[{index}]") for index, each in enumerate(data["runs"])
        ]
        if len({pair.trace_id for pair in experiment.pairs}) < len(experiment.pairs):
            raise ValueError("experiment.runs must not list a run twice")
        return experiment


def _is_time(text: str) -> bool:
    try:
        return datetime.fromisoformat(text).tzinfo is not None
    except ValueError:
        return False
