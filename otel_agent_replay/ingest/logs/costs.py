"""Works out what a logged session cost: as its log states, or else at the prices of its models."""

import math

from ...model.kinds import Kind
from ...model.run import Run, Step
from .. import prices
from .session import ModelUsage


def price_session(run: Run, totals: dict[str, ModelUsage]) -> None:
    """Fill in the run's cost: from `totals` if the log gives usage only by model, or else from its steps."""
    if totals:
        costs = [_cost_of_total(run, model, usage) for model, usage in totals.items()]
    else:
        metered = [step for step in run.steps if step.input_tokens is not None or step.cost_usd is not None]
        prices.price_steps([step for step in metered if step.cost_usd is None])
        costs = [step.cost_usd for step in metered]
        if metered and (unmetered := sum(map(_is_unmetered, run.steps))):
            run.gaps.append(
                f"The log gives no cost or input tokens for {unmetered:,} model call(s), "
                "so the run's totals may be too low."
            )
    if run.cost_usd is None and costs and None not in costs:
        run.cost_usd = round(math.fsum(filter(None, costs)), 12)


def _is_unmetered(step: Step) -> bool:
    """True for a model call that was answered, but cannot be priced."""
    return step.kind == Kind.MODEL and not step.error and step.input_tokens is None and step.cost_usd is None


def _cost_of_total(run: Run, model: str, usage: ModelUsage) -> float | None:
    """Return the cost of all calls to one model.

    A single call with all the tokens could reach a dearer pricing tier. If it does, the usage is priced
    as calls of the mean size instead.
    """
    whole, mean = (_step_with_share(run, model, usage, shares) for shares in (1, usage.calls))
    prices.price_steps([whole, mean])
    if whole.cost_usd is None or mean.cost_usd is None:
        return None
    cost_by_mean = mean.cost_usd * usage.calls
    return whole.cost_usd if whole.cost_usd < cost_by_mean * 1.05 else cost_by_mean


def _step_with_share(run: Run, model: str, usage: ModelUsage, shares: int) -> Step:
    step = Step(0, Kind.MODEL, model, "", run.started_at)
    step.input_tokens = usage.input_tokens // shares
    step.cached_tokens = usage.cached_tokens // shares
    step.output_tokens = usage.output_tokens // shares
    step.cache_write_tokens = usage.cache_write_tokens // shares
    return step
