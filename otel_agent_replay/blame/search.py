"""Chooses which model calls to fork from, and says when the forks have decided. It runs nothing itself."""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import accumulate

from ..model.blame import BlameKind
from ..model.experiment import Rate
from ..model.intervals import rate_of
from ..model.terms import Term
from .evidence import Evidence

CONFIDENCE = 0.97  # the posterior probability at which a cause is stated
FORKS_AT_ONCE = 3
DEFAULT_MAX_FORKS = 150

_LEAST_RECOVERIES = 2  # one alone may be luck
_LEAST_FAILURES_FROM_THE_START = 20  # before the failure is called systematic
_MOST_STOPS = 12  # with this many, and more stopped forks than finished ones, more forks would not help
_QUANTILES = (0.005, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.995)


class Ending(Term):
    """How one fork ended."""

    RECOVERED = "recovered"
    FAILED = "failed"
    STOPPED = "stopped"  # it could not be run to its end or judged, so it might have gone either way


@dataclass(frozen=True, slots=True)
class Trial:
    """One fork. Model calls are numbered from 0.

    While a fork repeats the recording it is also a fork from each call that it reaches: every call from
    `start` to `departure`.
    """

    start: int
    departure: int  # the first call at which it did something else, or the last call if there was none
    ending: Ending


class Search:
    """A search for the last model call from which forks still recover."""

    def __init__(self, calls: int) -> None:
        self.calls = calls
        self.trials: list[Trial] = []
        self.evidence = Evidence(calls)

    def add(self, trial: Trial) -> None:
        self.trials.append(trial)
        # A recovery clears every call that it repeated. A failure may have gone wrong at any of them.
        if trial.ending == Ending.RECOVERED:
            self.evidence = self.evidence.with_fork(trial.departure, 1)
        elif trial.ending == Ending.FAILED:
            self.evidence = self.evidence.with_fork(trial.start, 0)

    def next_starts(self, count: int = FORKS_AT_ONCE) -> list[int]:
        """Return the calls to fork from next, side by side. There are none once more forks would not help."""
        if self.is_blocked:
            return []
        if self._is_sure(self.evidence):
            return self._confirmations()[:count]
        starts, evidence = list[int](), self.evidence
        while len(starts) < count and not self._is_sure(evidence):
            starts.append(self._best_start(evidence))
            evidence = evidence.with_fork(starts[-1], evidence.forecast(starts[-1])[0])
        return starts

    @property
    def finding(self) -> BlameKind:
        """What the forks so far show. For a step, `evidence.likeliest` is its call."""
        if not self._is_sure(self.evidence) or self._confirmations() or self.depends_on_stops:
            return BlameKind.INCONCLUSIVE
        if self.evidence.likeliest is not None:
            return BlameKind.STEP
        return BlameKind.INCONCLUSIVE if self.count(Ending.RECOVERED) else BlameKind.SYSTEMATIC

    @property
    def is_blocked(self) -> bool:
        """True if most forks are stopped before they end."""
        stops = self.count(Ending.STOPPED)
        return stops >= _MOST_STOPS and stops > len(self.trials) / 2

    @property
    def depends_on_stops(self) -> bool:
        """True if the likeliest cause would be another one, had the stopped forks after it recovered."""
        cause, evidence = self.evidence.likeliest, self.evidence
        stopped = [trial for trial in self.trials if trial.ending == Ending.STOPPED]
        if cause is None:
            return bool(stopped)
        for trial in stopped:
            if trial.departure > cause:
                evidence = evidence.with_fork(trial.departure, 1)
        return evidence.likeliest != cause

    def count(self, ending: Ending, call: int | None = None) -> int:
        """Return how many forks ended this way: of all, or of those that count as forks from one call."""
        return sum(
            trial.ending == ending and (call is None or trial.start <= call <= trial.departure)
            for trial in self.trials
        )

    def rate_at(self, call: int) -> Rate:
        recovered = self.count(Ending.RECOVERED, call)
        return rate_of(recovered, recovered + self.count(Ending.FAILED, call))

    def likely_calls(self) -> list[int]:
        """Return the fewest calls that hold the cause with 90% probability, if one of the calls is it."""
        probabilities = self.evidence.probabilities
        ranked = sorted(range(self.calls), key=probabilities.__getitem__, reverse=True)
        cumulative = list(accumulate(probabilities[call] for call in ranked))
        return ranked[: bisect_left(cumulative, 0.9 * cumulative[-1]) + 1]

    def starts_still_needed(self) -> list[int]:
        """Return the forks that would decide the search, if the likeliest cause is the true one."""
        cause, evidence, starts = self.evidence.likeliest, self.evidence, list[int]()
        fair_rate = 0.0 if cause is None else evidence.forecast(cause)[0]
        while len(starts) < DEFAULT_MAX_FORKS and not self._is_sure(evidence):
            starts.append(start := self._best_start(evidence))
            evidence = evidence.with_fork(start, fair_rate if cause is not None and start <= cause else 0)
        return starts or self._confirmations()

    @staticmethod
    def _is_sure(evidence: Evidence) -> bool:
        return evidence.probabilities[evidence.likeliest] >= CONFIDENCE

    def _confirmations(self) -> list[int]:
        """Return the forks that are missing for the likeliest cause to be observed, and not only inferred."""
        cause = self.evidence.likeliest
        if cause is None:
            return [0] * (_LEAST_FAILURES_FROM_THE_START - self.count(Ending.FAILED, 0))
        starts = [cause] * (_LEAST_RECOVERIES - self.count(Ending.RECOVERED, cause))
        if cause + 1 < self.calls and not self.count(Ending.FAILED, cause + 1):
            starts.append(cause + 1)
        return starts

    def _best_start(self, evidence: Evidence) -> int:
        """Return the call whose fork gives the most information for its cost."""
        cumulative = list(accumulate(evidence.probabilities[call] for call in range(self.calls)))
        likely = {bisect_left(cumulative, share * cumulative[-1]) for share in _QUANTILES}
        candidates = sorted({0} | likely | {call + 1 for call in likely if call + 1 < self.calls})
        return max(candidates, key=lambda call: evidence.forecast(call)[1] / self._cost(call))

    def _cost(self, call: int) -> float:
        """Return the model calls that it takes to finish one fork. Starting the agent counts as one."""
        endings = [trial.ending for trial in self.trials if trial.start == call]
        stops = endings.count(Ending.STOPPED)
        return (self.calls - call + 1) * (len(endings) + 1) / (len(endings) - stops + 1)
