"""The run used up its money, tokens or steps."""

import re
from collections.abc import Callable, Iterator

from ...model.diagnosis import Finding
from ...model.run import Step
from ..run_facts import RunFacts
from ..symptom import PROGRAMMING_ERRORS
from ..text import name_words, quote, vocabulary

_ACTION = "Look at what the last steps spent it on. Raise the limit only if they were making progress."
_LIMIT = re.compile(
    r"(?i)max(?:imum)?[ _]?(?:number of )?(?:turns|iterations|steps|budget|cost)|GraphRecursionError"
    r"|UsageLimitExceeded|(?:budget|quota)[ _]?(?:was |has been |is )?(?:exceeded|exhausted)"
    r"|insufficient_quota"
    r"|(?:iteration|step|turn|cost|spend|usage) limit|exceeded (?:your current quota|(?:the |its )?budget)"
    r"|credit balance is too low"
)
_USUAL_LIMITS = (25, 30, 50, 100, 200, 250, 500)
_FINISHES = vocabulary("finish final submit done complete answer exit stop end terminate")


def detect(case: RunFacts) -> Iterator[Finding]:
    run, limits, last = case.run, case.thresholds, case.last
    error = run.error if run.error and run.error.type != "Expectation" else None
    for reason in (run.ending, error and f"{error.type}: {str(error.message)[:2000]}"):
        if reason and _LIMIT.search(reason) and not PROGRAMMING_ERRORS.match(reason):
            yield _finding(case.last_number, 0.95, f"The run ended with {quote(reason)}.")
    own = run.budget_usd if run.ending != "goal_met" else None
    budget = own if limits.budget_usd is None else limits.budget_usd
    if budget is not None and run.cost_usd is not None and run.cost_usd > budget:
        step = _crossing(case, budget, lambda step: step.cost_usd or 0)
        yield _finding(step, 0.9, f"The run cost ${run.cost_usd:.4g}, over its budget of ${budget:g}.")
    tokens = (run.input_tokens or 0) + (run.output_tokens or 0)
    if (most := limits.budget_tokens) is not None and tokens > most:
        step = _crossing(case, most, lambda step: (step.input_tokens or 0) + (step.output_tokens or 0))
        yield _finding(step, 0.9, f"The run used {tokens:,} tokens, over its budget of {most:,}.")
    if (most := limits.budget_steps) is not None and len(run.steps) > most:
        yield _finding(most + 1, 0.9, f"The run took {len(run.steps):,} steps, over its budget of {most:,}.")
    if last is None or run.status == "running":
        return
    if last.kind == "model" and last.finish_reason == "length":
        action = "Raise the request's limit on output tokens, or ask for a shorter answer."
        evidence = 'The last answer was cut off: its finish reason is "length".'
        yield Finding("budget_exhausted", last.step, 0.8, evidence, action)
    elif (
        len(case.models) in _USUAL_LIMITS
        and last.kind != "model"
        and case.answer is None
        and not ((run.ending and not run.origin) or case.crash or case.ended_well)
        and _FINISHES.isdisjoint(name_words(last.name))
    ):
        evidence = (
            f"The run stops after exactly {len(case.models)} model calls, a usual limit, "
            f"on a call of {quote(last.name)} and with no answer."
        )
        yield _finding(last.step, 0.55, evidence)


def _crossing(case: RunFacts, limit: float, spent: Callable[[Step], float]) -> int | None:
    total = 0.0
    for step in case.run.steps:
        if (total := total + spent(step)) > limit:
            return step.step
    return case.last_number


def _finding(step: int | None, confidence: float, evidence: str) -> Finding:
    return Finding("budget_exhausted", step, confidence, evidence, _ACTION)
