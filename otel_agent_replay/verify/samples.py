"""Makes attempts with today's code: one offline, or as many live as were asked for."""

import math
from functools import cache
from typing import TYPE_CHECKING

from ..attempts.result import AttemptResult
from ..attempts.runner import AttemptRunner, JudgedAttempt
from ..model.verdict import Verdict
from ..replay.plan import Plan
from . import run_annotations
from .code import CodeVersions
from .decision import Decision
from .expectations import ObservedRun
from .options import LiveOptions
from .preparation import VerifyBrief

if TYPE_CHECKING:
    from ..attempts.broker import Broker

_WORST_FIRST = ("failed", "diverged", "cleared", "passed")


class Samples:
    def __init__(self, bench: AttemptRunner, brief: VerifyBrief, plan: Plan) -> None:
        self._bench, self._brief, self._plan = bench, brief, plan
        self.made: list[JudgedAttempt[Verdict]] = []
        self.called_a_model = False
        self.reproduced = False  # whether the last one failed just as the recording did

    @property
    def worst(self) -> JudgedAttempt[Verdict]:
        """It stands for all, so that a lucky sample opens no gate."""
        return min(self.made, key=lambda each: _WORST_FIRST.index(each.result.verdict))

    def take(self, broker: "Broker | None" = None) -> JudgedAttempt[Verdict]:
        made = self._bench.attempt(self._plan, self._judge, broker)
        if "guess" in made.events and made.result.verdict != "failed":
            tools = ", ".join(dict.fromkeys(name for name, _ in made.events["guess"]))
            advice = "" if self._bench.subject.has_node else " A return annotation would settle it."
            made.result.notes.append(f"The type of what {tools} returned was guessed from its text.{advice}")
        self.made.append(made)
        return made

    def take_live(self, code: CodeVersions, going: LiveOptions) -> None:
        from ..attempts.broker import Broker

        brokers = []
        for _ in range(going.samples or 1):
            texts = [each.today or "" for each in code.files]
            brokers.append(broker := Broker(self._bench.subject, texts, going.max_cost))
            self.take(broker)
            if not broker.calls:  # so the next would be the same
                break
        self.called_a_model = any(each.calls for each in brokers)
        verdict = self.worst.result
        if self.called_a_model and all(each.is_priced for each in brokers):
            verdict.cost_usd = round(math.fsum(each.cost for each in brokers), 12)
        if self.called_a_model and going.samples:
            verdict.samples = len(self.made)
            verdict.passes = sum(each.result.verdict == "passed" for each in self.made)

    def _judge(self, case: AttemptResult) -> Verdict:
        brief = self._brief

        @cache
        def facts() -> ObservedRun:
            return run_annotations.facts_of(
                self._bench.spans_of(case.plan), brief.expectations, brief.subject
            )

        verdict = Decision(brief, case, facts).verdict()
        self.reproduced = (
            verdict.verdict == "failed"
            and not case.events.keys() & {"divergence", "timeout", "free"}
            and not (case.left_over() or case.different_ending())
        )
        return verdict
