"""Verifies many runs at once, each in a process of its own."""

import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace

from ..attempts import replay
from ..attempts.budget import Budget
from ..attempts.spec import ReplayOptions
from ..attempts.target import find
from ..backend.workers import worker_context
from ..errors import AgentReplayError
from ..store.audit.user_actions import acting_as, actor
from ..wire.bundle import SUFFIX
from .gate import CheckedRun, verify
from .options import AgentOutput, VerifyOptions

_budget: Budget | None = None  # in a worker process, the one that all the workers share


def expanded(names: list[str]) -> list[str]:
    """With the bundles in each folder in its place."""
    found = []
    for name in names:
        if not os.path.isdir(name):
            found.append(name)
            continue
        inside = (os.path.join(folder, file) for folder, _, files in os.walk(name) for file in files)
        bundles = sorted(
            path for path in inside if path.lower().endswith(SUFFIX) and os.path.basename(path)[0] != "."
        )
        if not bundles:
            raise AgentReplayError(
                f"There is no bundle in {name}. `agent-replay export RUN -o "
                f"{os.path.join(name, 'NAME')}{SUFFIX}` writes one."
            )
        found += bundles
    return list(dict.fromkeys(found))


def verify_all(
    names: list[str], options: VerifyOptions, jobs: int | None, confirm: Callable[[str], bool] | None
) -> Iterator[tuple[int, CheckedRun]]:
    """Each result with the place of its name, as it comes. `confirm` is None where no one can be asked."""
    approved = _approved(names, options.folder, confirm) if confirm and not options.command else set()
    budget = Budget(options.live.max_cost)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    pool = ProcessPoolExecutor(min(jobs or cores, len(names)), worker_context(), _start, (budget,))
    try:
        places = {
            pool.submit(_verify, name, replace(options, output=AgentOutput.HELD), approved, actor()): at
            for at, name in enumerate(names)
        }
        for done in as_completed(places):
            try:
                yield places[done], done.result()
            except BrokenProcessPool:
                yield (
                    places[done],
                    CheckedRun(names[places[done]], problem="The process that was verifying it was killed."),
                )
    finally:
        pool.shutdown(cancel_futures=True)


def _approved(names: list[str], folder: str, confirm: Callable[[str], bool]) -> set[str]:
    """Asks once about each command, before the work starts."""
    answers: dict[str, bool] = {}

    def ask(command: str) -> bool:
        if command not in answers:
            answers[command] = confirm(command)
        return answers[command]

    for name in names:
        try:
            replay.commands_for(find(name), ReplayOptions(folder=folder), ask)
        except AgentReplayError:  # it is said again with the results
            continue
    return {command for command, answer in answers.items() if answer}


def _start(budget: Budget) -> None:
    """Prepare a worker process. Shared memory can be handed to one only as it starts."""
    global _budget
    _budget = budget
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGINT, lambda *_: None)  # an agent that is running gets it, and the parent too


def _verify(name: str, options: VerifyOptions, approved: set[str], who: str) -> CheckedRun:
    try:
        with acting_as(who):
            return verify(name, options, lambda _: None, approved.__contains__, _budget)
    except AgentReplayError as error:
        return CheckedRun(name, problem=str(error))
    except OSError as error:
        return CheckedRun(
            name, problem=f"It could not be verified: {error}. Check the path and the free space."
        )
