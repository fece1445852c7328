"""Tries the change on one run, and judges the recording and each sample by the same checks."""

import threading
from functools import partial

from ..attempts.target import ReplayTarget, find
from ..backend.loader import assemble_run
from ..diagnose.criterion import CheckUnavailable
from ..errors import AgentReplayError
from ..fork.result import ForkResult, StopReason
from ..fork.sample_group import SampleGroup
from ..fork.sampler import ForkSampler
from ..model.experiment import Check, Outcome, Pair
from ..model.intervals import rate_of
from ..replay.policy import tool_advice
from ..verify.assessment import Assessor
from .difference import difference_of
from .options import ExperimentOptions
from .outcomes import Judgement, Sample, broken_sentence, judge_run, judge_sample
from .selection import SelectedRun
from .sides import answer_before_stop, recorded_side, sampled_side

# After one of these, the same command may get further, so what was paid for is kept.
_TEMPORARY_STOPS = (StopReason.BUDGET, StopReason.PROVIDER, StopReason.TIMEOUT)


class JobSlots(threading.Semaphore):
    """Limits how many samples are taken at a time, over all the runs."""

    def __init__(self, jobs: int) -> None:
        super().__init__(jobs)
        self.jobs = jobs


def try_run(run: SelectedRun, options: ExperimentOptions, group: SampleGroup, slots: JobSlots) -> Pair:
    """Return the run beside what the change makes of it. Any failure to do so makes it `incomplete`."""
    try:
        return _Trial(run, find(run.name), options, group, slots).pair()
    except AgentReplayError as error:
        return run.incomplete(str(error))
    except OSError as error:
        return run.incomplete(_could_not_try(error))


def _could_not_try(error: OSError) -> str:
    return f"It could not be tried: {error}. Check the path and the free space."


def _stop_sentence(result: ForkResult) -> str:
    """Return why a sample was stopped, with the next step."""
    if result.stop_reason == StopReason.WRITE:
        tool = next((write.tool for write in result.withheld if write.tool), None)
        how = f"use --stub-tool {tool}=JSON" if tool else "make it in a tool, and use --stub-tool"
        return f"It came to a write that the recording lacks, and was stopped. To see the rest, {how}."
    if result.stop is None:
        return ""
    advice = result.stop.advice or (tool_advice(result.tool) if result.tool else "")
    return f"{result.stop.summary} {advice}".strip()


class _Trial:
    def __init__(
        self,
        run: SelectedRun,
        target: ReplayTarget,
        options: ExperimentOptions,
        group: SampleGroup,
        slots: JobSlots,
    ) -> None:
        self._run, self._target, self._options, self._group = run, target, options, group
        self._recorded = assemble_run(target.loaded, run.name)
        self._before = recorded_side(self._recorded, target.loaded.spans)
        self._assessor = Assessor(target, options.criterion, group.budget)
        self._costs: list[float | None] = []
        self._warnings: list[str] = []
        self._assumed_reads: list[str] = []
        self._slots, self._has_enough = slots, False
        self._is_cut_short = False

    def pair(self) -> Pair:
        samples = self._samples()
        (outcome, summary), shown = judge_run(samples)
        if self._assumed_reads:
            summary += " It makes a new call that may be a write: see the note."
        finished = [each.side for each in samples if each.is_finished and each.side]
        costs = [*self._costs, self._assessor.spent_usd]
        unasked = [
            f'The criterion "{criterion}" was not checked. Add --judge MODEL.'
            for criterion in self._assessor.unasked_criteria
        ]
        return Pair(
            trace_id=self._run.trace_id,
            id=self._recorded.id,
            agent=self._run.agent,
            outcome=outcome,
            summary=summary,
            before=self._before,
            after=shown.side,
            samples=[each.side.trace_id for each in samples if each.side and each.side.trace_id],
            rate=rate_of(sum(side.is_good for side in finished), len(finished)) if finished[1:] else None,
            first_difference=shown.first_difference,
            withheld=list(dict.fromkeys(write for each in samples for write in each.withheld)),
            notes=list(dict.fromkeys([*self._assumed_reads, *self._warnings, *shown.notes, *unasked])),
            spent_usd=None if None in costs else sum(filter(None, costs), 0.0),
            is_final=not self._is_cut_short,
            fingerprint=self._run.fingerprint,
        )

    def _samples(self) -> list[Sample]:
        """Take the samples. One is enough of a run that never leaves its recording."""
        options, samples = self._options, []
        try:
            self._before.checks = self._assessor.recorded_checks()
            with ForkSampler(
                self._target,
                options.live,
                options.replay,
                self._group,
                warn=self._warnings.append,
                confirm=self._run.approved.__contains__,
            ) as sampler:
                samples += self._take(sampler, 0)
                rest = range(1, options.samples)
                taken = dict(self._group.map(partial(self._take, sampler), rest, self._slots.jobs))
                samples += [sample for number in rest for sample in taken[number]]
        except AgentReplayError as error:
            samples.append(self._failed(str(error)))
        return samples

    def _take(self, sampler: ForkSampler, number: int) -> list[Sample]:
        """Return this sample once a job is free, or none if by then more are of no use."""
        with self._slots:
            if self._has_enough:
                return []
            try:
                result = sampler.sample(self._options.change, key=str(number))
                if not result.has_left_recording or result.stop_reason == StopReason.BUDGET:
                    self._has_enough = True
                self._costs += [result.cost_usd, result.reused_cost_usd]
                self._assumed_reads += [read.described() for read in result.assumed_reads]
                sample = self._judged(result)
            except AgentReplayError as error:
                return [self._failed(str(error))]
            except OSError as error:
                return [self._failed(_could_not_try(error))]
        if sample.side and result.run:
            sampler.keep(result)
            sample.side.trace_id = result.run.trace_id
        return [sample]

    def _failed(self, reason: str) -> Sample:
        self._is_cut_short = self._has_enough = True
        return Sample(judgement=Judgement(Outcome.INCOMPLETE, reason))

    def _judged(self, result: ForkResult) -> Sample:
        if result.stop_reason in _TEMPORARY_STOPS:
            self._is_cut_short = True
        reason = _stop_sentence(result)
        sample = Sample(
            judgement=Judgement(Outcome.INCOMPLETE, reason or "The agent left no run. Try `replay` on it."),
            withheld=[write.described() for write in result.withheld],
            notes=result.notes,
        )
        if result.run is None:
            return sample
        sample.side = side = sampled_side(result, self._recorded)
        difference = difference_of(result, self._recorded)
        sample.first_difference, sample.drops_writes = difference.first, bool(difference.dropped_writes)
        try:
            if result.stop_reason is None:
                side.checks, sample.is_finished = self._assessor.checks(result.spans), True
                sample.judgement = judge_sample(self._before.checks, side.checks, difference)
                return sample
            side.answer = answer_before_stop(result.run.steps)
            side.checks = self._already_broken(result)
        except CheckUnavailable as error:
            self._is_cut_short = True
            sample.judgement = Judgement(Outcome.INCOMPLETE, f"It could not be judged. {error}")
        if side.checks:
            sample.judgement = Judgement(Outcome.WORSE, " ".join(map(broken_sentence, side.checks)))
            sample.notes = [f"It was then stopped. {reason}", *sample.notes]
        return sample

    def _already_broken(self, result: ForkResult) -> list[Check]:
        """Return the checks that held before, and that a sample had broken for good when it was stopped."""
        held = {check.name for check in self._before.checks if check.holds}
        return [
            Check(name=str(breach.expectation), holds=False, evidence=breach.evidence)
            for breach in self._assessor.breaches(result.spans)
            if breach.step is not None and str(breach.expectation) in held
        ]
