"""Runs an experiment: keeps each pair as it finishes, and goes on with one that was interrupted."""

import os
from collections.abc import Generator
from contextlib import closing
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Protocol

from .. import config
from ..attempts.budget import Budget, charge
from ..attempts.journal import Journal, exclusive
from ..backend.selection import open_backend
from ..fleet.client import Fleet
from ..fleet.jobs import digest
from ..fork.sample_group import SampleGroup
from ..model.experiment import Experiment, Pair
from ..store.audit.rows import time_text
from .fleet_trials import journal_name, try_on_fleet
from .options import ExperimentOptions
from .selection import SelectedRun
from .trial import JobSlots, try_run


class Observer(Protocol):
    """Is told how an experiment is getting on."""

    def started(self, experiment: Experiment, pending: list[SelectedRun]) -> None:
        """Nothing has been spent yet. The experiment holds the pairs that need not be tried again."""

    def finished(self, experiment: Experiment, pair: Pair) -> None:
        """This pair has been stored, and added to the experiment."""


def command_digest(selection: object, options: ExperimentOptions) -> str:
    """Return what is equal for a command and its repeat. `selection` is how the user chose the runs.

    The limits on cost and time are left out, so that raising one goes on with the same experiment.
    """
    live, replay = replace(options.live, max_cost=None, timeout=None), options.replay
    start = replay.command, replay.folder, replay.with_earlier
    return digest([selection, options.change, options.criterion, asdict(live), start])[:32]


def run_experiment(
    runs: list[SelectedRun],
    options: ExperimentOptions,
    command: str,
    observer: Observer,
    *,
    workers: int | Fleet,
    restart: bool = False,
) -> Experiment:
    """Try every run, on this many threads or on a fleet. `command` is from `command_digest`."""
    backend = open_backend()
    with exclusive(config.home(), command):
        unfinished = None if restart else _unfinished(command, runs)
        experiment = unfinished or _new(command, options)
        earlier = {pair.trace_id: pair.spent_usd or 0.0 for pair in experiment.pairs}
        experiment.pairs = list(filter(_stands, experiment.pairs))
        experiment.runs_selected = len(runs)
        done = {pair.trace_id for pair in experiment.pairs}
        pending = [run for run in runs if run.trace_id not in done]
        backend.add_experiment(replace(experiment, pairs=[]))
        observer.started(experiment, pending)
        if restart:
            with SampleGroup(Budget(None), journal=command):  # which removes the journal as it ends
                pass

        def keep(pair: Pair) -> None:
            backend.add_experiment(replace(experiment, pairs=[pair]))
            experiment.pairs.append(pair)
            observer.finished(experiment, pair)

        for run in pending:
            if run.problem:
                keep(run.incomplete(run.problem))
        ready = [run for run in pending if not run.problem]
        for run in ready if unfinished else ():
            journal = command if isinstance(workers, int) else journal_name(experiment.id, run)
            run.prepaid_usd = max(
                earlier.get(run.trace_id, 0.0), Journal(config.home(), journal).cost(run.trace_id)
            )
        spent = sum(earlier[trace_id] for trace_id in done) + sum(run.prepaid_usd for run in ready)
        if isinstance(workers, int):
            charge(budget := Budget(options.live.max_cost), spent)
            group = SampleGroup(budget, command, charged=spent, resumes=unfinished is not None)
            pairs = _try_here(ready, options, group, workers)
        else:
            pairs = try_on_fleet(workers, ready, options, experiment.id, spent)
        with closing(pairs):
            for pair in pairs:
                keep(pair)
    order = {run.trace_id: index for index, run in enumerate(runs)}
    experiment.pairs.sort(key=lambda pair: order[pair.trace_id])
    return experiment


def _try_here(
    runs: list[SelectedRun], options: ExperimentOptions, group: SampleGroup, threads: int
) -> Generator[Pair, None, None]:
    slots = JobSlots(threads)
    with group:
        for _, pair in group.map(lambda run: try_run(run, options, group, slots), runs, workers=threads):
            if not pair.is_final:
                group.keep_journal()
            yield pair


def _new(command: str, options: ExperimentOptions) -> Experiment:
    return Experiment(
        id=f"exp_{os.urandom(6).hex()}",
        started_at=time_text(datetime.now(UTC)),
        model=options.model,
        system=options.system,
        settings=options.settings,
        samples=options.samples,
        criterion=options.criterion.text if options.criterion else None,
        judge=options.criterion.judge if options.criterion else None,
        command_digest=command,
    )


def _unfinished(command: str, runs: list[SelectedRun]) -> Experiment | None:
    """Return this command's last experiment, if it is unfinished and its code and runs are today's."""
    backend = open_backend()
    listed = next((each for each in backend.list_experiments() if each.command_digest == command), None)
    if not (experiment := listed and backend.find_experiment(listed.id)):
        return None
    if sum(pair.is_final for pair in experiment.pairs) >= experiment.runs_selected:
        return None
    today = {run.trace_id: run.fingerprint for run in runs}
    if any(pair.trace_id not in today for pair in experiment.pairs):
        return None
    is_stale = any(pair.fingerprint not in (None, today[pair.trace_id]) for pair in experiment.pairs)
    return None if is_stale else experiment


def _stands(pair: Pair) -> bool:
    """True if a pair of an unfinished experiment need not be tried again."""
    return pair.is_final and pair.fingerprint is not None
