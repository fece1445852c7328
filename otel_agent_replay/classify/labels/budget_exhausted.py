"""Detects that the run used up its money, tokens or steps."""

import re
from collections.abc import Callable, Iterator

from ...model.diagnosis import Finding
from ...model.kinds import Kind
from ...model.message import FinishReason
from ...model.run import EXPECTATION_FAILURE, LogEnding, Status, Step
from ..names import Label
from ..run_facts import RunFacts
from ..symptom import PROGRAMMING_ERRORS
from ..text import name_words, quote, vocabulary

_ACTION = "Look at what the last steps spent it on. Raise the limit only if they were making progress."
_LIMIT_MESSAGE = re.compile(
    r"(?i)max(?:imum)?[ _]?(?:number of )?(?:turns|iterations|steps|budget|cost)|GraphRecursionError"
    r"|UsageLimitExceeded|(?:budget|quota)[ _]?(?:was |has been |is )?(?:exceeded|exhausted)"
    r"|insufficient_quota"
    r"|(?:iteration|step|turn|cost|spend|usage) limit|exceeded (?:your current quota|(?:the |its )?budget)"
    r"|credit balance is too low"
)
# Common caps on an agent's iterations. A run that stops at exactly one of them has probably hit it.
_USUAL_LIMITS = (25, 30, 50, 100, 200, 250, 500)
_FINISH_WORDS = vocabulary("finish final submit done complete answer exit stop end terminate")


def detect(facts: RunFacts) -> Iterator[Finding]:
    run, limits, last = facts.run, facts.thresholds, facts.last
    error = run.error if run.error and run.error.type != EXPECTATION_FAILURE else None
    for reason in (run.ending, error and f"{error.type}: {str(error.message)[:2000]}"):
        if reason and _LIMIT_MESSAGE.search(reason) and not PROGRAMMING_ERRORS.match(reason):
            yield _finding(facts.last_step_number, 0.95, f"The run ended with {quote(reason)}.")
    logged_budget = run.budget_usd if run.ending != LogEnding.GOAL_MET else None
    budget = logged_budget if limits.budget_usd is None else limits.budget_usd
    if budget is not None and run.cost_usd is not None and run.cost_usd > budget:
        step = _first_step_over(facts, budget, lambda step: step.cost_usd or 0)
        yield _finding(step, 0.9, f"The run cost ${run.cost_usd:.4g}, over its budget of ${budget:g}.")
    tokens = (run.input_tokens or 0) + (run.output_tokens or 0)
    if (maximum := limits.budget_tokens) is not None and tokens > maximum:
        step = _first_step_over(
            facts, maximum, lambda step: (step.input_tokens or 0) + (step.output_tokens or 0)
        )
        yield _finding(step, 0.9, f"The run used {tokens:,} tokens, over its budget of {maximum:,}.")
    if (maximum := limits.budget_steps) is not None and len(run.steps) > maximum:
        yield _finding(
            maximum + 1, 0.9, f"The run took {len(run.steps):,} steps, over its budget of {maximum:,}."
        )
    if last is None or run.status == Status.RUNNING:
        return
    if last.kind == Kind.MODEL and last.finish_reason == FinishReason.LENGTH:
        action = "Raise the request's limit on output tokens, or ask for a shorter answer."
        evidence = 'The last answer was cut off: its finish reason is "length".'
        yield Finding(Label.BUDGET_EXHAUSTED, last.step, 0.8, evidence, action)
    elif (
        len(facts.models) in _USUAL_LIMITS
        and last.kind != Kind.MODEL
        and facts.answer is None
        and not ((run.ending and not run.origin) or facts.crash or facts.ended_well)
        and _FINISH_WORDS.isdisjoint(name_words(last.name))
    ):
        evidence = (
            f"The run stops after exactly {len(facts.models)} model calls, a usual limit, "
            f"on a call of {quote(last.name)} and with no answer."
        )
        yield _finding(last.step, 0.55, evidence)


def _first_step_over(facts: RunFacts, limit: float, spent: Callable[[Step], float]) -> int | None:
    """Return the step at which the running total first exceeds the limit."""
    total = 0.0
    for step in facts.run.steps:
        if (total := total + spent(step)) > limit:
            return step.step
    return facts.last_step_number


def _finding(step: int | None, confidence: float, evidence: str) -> Finding:
    return Finding(Label.BUDGET_EXHAUSTED, step, confidence, evidence, _ACTION)
