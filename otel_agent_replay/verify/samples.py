"""Runs and judges attempts with today's code: one offline, or several with live model calls."""

import math
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from ..attempts.budget import Budget
from ..attempts.result import AttemptResult
from ..attempts.runner import AttemptRunner
from ..model.verdict import Verdict, VerdictKind
from ..replay.plan import Plan
from . import run_annotations
from .code import CodeVersions
from .decision import Decision
from .expectations import ObservedRun
from .options import LiveOptions
from .outcome import Behaviour
from .preparation import VerifyContext

if TYPE_CHECKING:
    from ..attempts.broker import Broker

_WORST_FIRST = (VerdictKind.FAILED, VerdictKind.DIVERGED, VerdictKind.CLEARED, VerdictKind.PASSED)


@dataclass(slots=True)
class JudgedAttempt:
    """One attempt with today's code, and the verdict on it."""

    result: AttemptResult
    verdict: Verdict
    behaviour: Behaviour  # what it did, which an acceptance stores
    suggests_live: bool  # the verdict's advice is to verify again with --live

    def reproduces_the_failure(self) -> bool:
        """True if it failed just as the recording did."""
        report = self.result.report
        return self.verdict.verdict == VerdictKind.FAILED and not (
            report.timeout or report.has_left_recording or self.result.divergence()
        )


class AttemptSampler:
    """Runs attempts under one plan, and collects their verdicts."""

    def __init__(self, runner: AttemptRunner, context: VerifyContext, plan: Plan) -> None:
        self._runner, self._context, self._plan = runner, context, plan
        self.attempts: list[JudgedAttempt] = []
        self.called_a_model = False

    @property
    def worst(self) -> JudgedAttempt:
        """The attempt with the worst verdict. It decides the result, so one lucky sample cannot pass."""
        return min(self.attempts, key=lambda each: _WORST_FIRST.index(each.verdict.verdict))

    def take(self, broker: "Broker | None" = None) -> JudgedAttempt:
        """Run and judge one attempt. `broker` makes its live model calls, if it may make any."""
        sample = self._judge(self._runner.attempt(self._plan, broker))
        if (guesses := sample.result.report.guesses) and sample.verdict.verdict != VerdictKind.FAILED:
            tools = ", ".join(dict.fromkeys(guess.tool for guess in guesses))
            has_annotations = not self._runner.target.capabilities.has_javascript
            advice = " Add a return annotation to make it certain." if has_annotations else ""
            sample.verdict.notes.append(
                f"The type of what {tools} returned was guessed from its text.{advice}"
            )
        self.attempts.append(sample)
        return sample

    def take_live(self, code: CodeVersions, live: LiveOptions, budget: Budget) -> None:
        """Run the live samples, and put their total cost and pass count on the worst verdict."""
        from ..attempts.broker import Broker

        brokers = []
        for _ in range(live.samples or 1):
            texts = [each.today or "" for each in code.files]
            brokers.append(broker := Broker(self._runner.spec, texts, budget))
            self.take(broker)
            if not broker.calls:  # without a live call, the next sample would be the same
                break
        self.called_a_model = any(each.calls for each in brokers)
        verdict = self.worst.verdict
        if self.called_a_model and all(each.is_priced for each in brokers):
            verdict.cost_usd = round(math.fsum(each.cost for each in brokers), 12)
        if self.called_a_model and live.samples:
            verdict.samples = len(self.attempts)
            verdict.passes = sum(each.verdict.verdict == VerdictKind.PASSED for each in self.attempts)

    def _judge(self, result: AttemptResult) -> JudgedAttempt:
        context = self._context

        @cache
        def observe() -> ObservedRun:
            return run_annotations.observe_run(result.spans(), context.expectations, context.target)

        context.code.add_imported(result)
        decision = Decision(context, result, observe)
        verdict = decision.verdict()
        return JudgedAttempt(result, verdict, decision.behaviour, decision.suggests_live)
