"""Words the finding of `blame`, so that the terminal, the player and the page all say the same."""

from dataclasses import replace
from typing import NamedTuple

from ..model.blame import Blame, BlameKind, StepEstimate
from ..model.diagnosis import Diagnosis, Finding, FindingSource
from ..model.run import EXPECTATION_FAILURE, Fidelity, Run, Status, replay_id
from .text import count, dollars, one_line

DECIDING_STEP = "deciding_step"
"""The label that a diagnosis gives to the step that `blame` found."""

MARK = "►"  # stands beside the blamed step
RATES_TITLE = "Forks that recovered from each step (95% interval)"

_HEADLINES = {
    BlameKind.STEP: "Step {step} decided the failure",
    BlameKind.SYSTEMATIC: "The failure is systematic",
    BlameKind.INCONCLUSIVE: "The forks were too few to tell which step decided the failure",
}
_TEXT_WIDTH = 1000
_ALTERNATIVES_SHOWN = 5


class RateRow(NamedTuple):
    """The recovery rate of the forks from one step. The three shares are from 0 to 1."""

    step: int
    tally: str  # such as "7 of 8"
    interval: str  # the rate in percent, with its interval in brackets
    remark: str | None  # how many more forks were stopped before their end
    share: float | None  # None if no fork ran to its end
    low: float
    high: float
    is_blamed: bool
    is_model_labelled: bool

    @property
    def sentence(self) -> str:
        remarks = [self.remark, "model-labelled" if self.is_model_labelled else None]
        facts = ", ".join(filter(None, [self.interval, *remarks]))
        return f"{self.tally} forks from step {self.step} recovered: {facts}."

    def gauge(self, cells: int) -> str:
        """Draw the interval as a bar on a scale from 0 to 100%, with a dot at the rate."""
        low, high = (round(each * (cells - 1)) for each in (self.low, self.high))
        drawn = ["━" if low <= cell <= high else "·" for cell in range(cells)]
        if self.share is not None:
            drawn[round(self.share * (cells - 1))] = "●"
        return "".join(drawn)


class BlameText(NamedTuple):
    """A finding in the pieces that a screen lays out. Each text is one line, and safe for a terminal."""

    headline: str
    summary: str
    step: int | None
    actions: list[tuple[str, str]]  # who acted at the blamed step, and what they did
    rates: list[RateRow]
    notes: list[str]


def deciding_step(blame: Blame | None) -> int | None:
    """Return the step that a finding names. An inconclusive one names none, whatever it suspects."""
    return blame.step if blame and blame.finding == BlameKind.STEP else None


def describe(blame: Blame, run: Run, name: str | None = None) -> BlameText:
    """Word a finding. `name` is what a suggested command calls the run, if that is not its id."""
    headline, step = _HEADLINES[blame.finding].format(step=blame.step), deciding_step(blame)
    model = one_line(run.steps[step - 1].name, 40) if step and step <= len(run.steps) else "The model"
    return BlameText(
        headline=headline + (" (model-labelled)" if blame.judge else ""),
        summary=one_line(blame.summary, _TEXT_WIDTH),
        step=step,
        actions=[(who, one_line(action, _TEXT_WIDTH)) for who, action in _actions(blame, model)],
        rates=[_rate_row(estimate, blame) for estimate in blame.estimates],
        notes=[one_line(note, _TEXT_WIDTH) for note in _notes(blame, name or run.id)],
    )


def rate_columns(rates: list[RateRow]) -> list[tuple[str, str]]:
    """Return each row's step and its figures, padded so that they line up in a terminal."""
    steps = [f"{MARK if row.is_blamed else ' '} step {row.step}" for row in rates]
    step_width, tally_width, interval_width = (
        max(map(len, texts), default=0)
        for texts in (steps, [row.tally for row in rates], [row.interval for row in rates])
    )
    return [
        (
            step.ljust(step_width),
            f"{row.tally:>{tally_width}}  {row.interval:<{interval_width}}  {row.remark or ''}",
        )
        for step, row in zip(steps, rates, strict=True)
    ]


def sentences(text: BlameText) -> list[str]:
    """Return a finding as plain sentences, for a model to read."""
    return [
        f"{text.headline}.",
        text.summary,
        *(f"{who}: {action}" for who, action in text.actions),
        *(row.sentence for row in text.rates),
        *text.notes,
    ]


def with_blame(diagnosis: Diagnosis, run: Run) -> Diagnosis:
    """Add the run's blame finding to its diagnosis. A blamed step was observed, so it is the first label."""
    if not (blame := run.blame):
        return diagnosis
    text = describe(blame, run)
    if text.step is None:
        return replace(diagnosis, notes=[*diagnosis.notes, f"blame: {text.headline}. {text.summary}"])
    evidence = " ".join([text.summary, *(f"{who}: {action.rstrip('.')}." for who, action in text.actions)])
    source = FindingSource.MODEL if blame.judge else FindingSource.FORKS
    found = Finding(DECIDING_STEP, text.step, confidence=1.0, evidence=evidence, source=source)
    return replace(diagnosis, labels=[found, *diagnosis.labels])


def is_worth_blaming(run: Run) -> bool:
    """True for a run that failed without raising anything, can be forked, and has no firm finding yet."""
    raised = run.error and run.error.type != EXPECTATION_FAILURE and run.error.traceback
    is_open = not run.blame or run.blame.finding == BlameKind.INCONCLUSIVE
    can_fork = run.fidelity != Fidelity.VIEW_ONLY and run.model_calls > 0 and not run.origin
    return run.status == Status.FAILED and not raised and is_open and can_fork


def hint(name: str) -> str:
    return f"To find the step that decided the failure: agent-replay blame {name}"


def _actions(blame: Blame, model: str) -> list[tuple[str, str]]:
    actions = [(f"{model} did", blame.action)] if blame.action else []
    shown, rest = blame.alternatives[:_ALTERNATIVES_SHOWN], blame.alternatives[_ALTERNATIVES_SHOWN:]
    actions += [(f"{count(each.forks, 'recovered fork')} did", each.action) for each in shown]
    if rest:
        actions.append((f"{sum(each.forks for each in rest):,} more did", count(len(rest), "other thing")))
    return actions


def _rate_row(estimate: StepEstimate, blame: Blame) -> RateRow:
    rate = estimate.rate
    share = rate.successes / rate.samples if rate.samples else None
    return RateRow(
        step=estimate.step,
        tally=f"{rate.successes:,} of {rate.samples:,}",
        interval="unknown" if share is None else f"{share:.0%} ({rate.low * 100:.0f}–{rate.high:.0%})",
        remark=f"{estimate.stopped:,} stopped early" if estimate.stopped else None,
        share=share,
        low=rate.low,
        high=rate.high,
        is_blamed=estimate.step == deciding_step(blame),
        is_model_labelled=bool(blame.judge),
    )


def _notes(blame: Blame, name: str) -> list[str]:
    notes = list(blame.notes)
    if blame.judge:
        criterion = f"“{blame.criterion}”" if blame.criterion else "the run's criteria"
        notes.insert(0, f"Recoveries are model-labelled: {blame.judge} judged each fork by {criterion}.")
    if fork := next((each.trace_id for each in blame.alternatives if each.trace_id), None):
        command = f"agent-replay diff {name} {replay_id(fork)}"
        notes.append(f"To compare it with a fork that recovered: `{command}`")
    cost = "at an unknown cost" if blame.cost_usd is None else f"for {dollars(blame.cost_usd)}"
    return [*notes, f"It took {count(blame.model_calls, 'live model call')}, {cost}."]
