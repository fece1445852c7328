"""Submits the parts of a job to a Dask scheduler, which reassigns them if a worker is lost."""

import logging
import pkgutil
import queue
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from .. import config
from ..config import limits
from ..errors import AgentReplayError
from ..store.maintenance import compaction
from ..store.maintenance.work_parts import Task
from ..store.store import Store
from ..view.text import count
from . import jobs, worker

P = TypeVar("P")
R = TypeVar("R")

_POLL_SECONDS = 1
_VERSION = "otel_agent_replay:__version__"  # every release has this name
_ENTRY_POINT = f"{worker.__name__}:work.__name__"
# A worker can join after the others were checked, and Dask shuts down a worker that cannot unpickle a task.
# So a task is this expression, which imports `worker.work` only as it runs and can fail like any other.
_WORK_EXPRESSION = f"__import__('pkgutil').resolve_name('{worker.__name__}:work')(part, job, task)"


@dataclass(slots=True)
class Fleet:
    """A connection to a Dask scheduler and its workers."""

    address: str
    client: Any  # a distributed.Client
    say: Callable[[str], None]
    progress: Callable[[int, int], None] = lambda done, total: None

    def slots(self) -> int:
        """Return how many parts can run at once."""
        return sum(self._threads().values())

    def spread(self, store: Store, task: Task, parts: list[list[str]]) -> None:
        """Run a store maintenance task on every part, and raise at the first that fails."""
        title = "Compacting" if task is compaction.merge else "Rebuilding"
        for done, (_, result) in enumerate(self.map(store, task, parts, title), 1):
            if isinstance(result, AgentReplayError):
                raise AgentReplayError(f"{result}\nThe parts that were finished are kept.")
            self.progress(done, len(parts))

    def map(
        self,
        store: Store,
        task: Callable[[Store, P], R],
        parts: Sequence[P],
        title: str,
        check: Callable[[], object] | None = None,
    ) -> Iterator[tuple[int, R | AgentReplayError]]:
        """Run `task` on each part, and yield the part's index with its result or error as it finishes.

        Before any part starts, every worker must pass `check`.
        """
        with jobs.announce(store) as job:
            workers = self._admit(job, jobs.pack(job, check))
            self.say(f"{title}: {count(len(parts), 'part')} on {count(workers, 'worker')}.")
            shared = {"job": job, "task": jobs.pack(job, task)}
            namespaces = [shared | {"part": jobs.pack(job, part)} for part in parts]
            futures = self.client.map(
                eval, [_WORK_EXPRESSION] * len(parts), namespaces, key=job["name"], pure=False
            )
            pending = dict(enumerate(futures))
            del futures  # so that each result is released once it is read
            try:
                for index, outcome in self._outcomes(job, pending):
                    if isinstance(outcome, str):
                        yield index, AgentReplayError(outcome)
                    else:
                        yield index, jobs.unpack(job, outcome)
            finally:
                for future in pending.values():
                    future.release()

    def _admit(self, job: jobs.FleetJob, check: bytes) -> int:
        """Check every worker and return how many there are. Raises if one is refused.

        A worker that joins later is checked by each part that it runs.
        """
        try:
            # None of our functions is sent to a worker that may be unable to load it.
            answers: dict[str, str | BaseException | None] = {**self._release_mismatches(job)}
            answers = answers or self.client.run(worker.admit, job, check, on_error="return")
        except Exception as error:
            raise AgentReplayError(self._scheduler_lost_message(error)) from None
        refusals = []
        for address, answer in sorted(answers.items()):
            if isinstance(answer, str):
                refusals.append(f"The worker at {address} is refused. {answer}")
            elif answer is not None and not isinstance(answer, OSError):  # OSError: it was just lost
                refusals.append(f"The worker at {address} is refused. {_cannot_start_message(answer)}")
        if refusals:
            more = f"\nAlso refused: {count(len(refusals) - 1, 'other worker')}." if refusals[1:] else ""
            raise AgentReplayError(refusals[0] + more)
        return len(answers)

    def _release_mismatches(self, job: jobs.FleetJob) -> dict[str, str]:
        """Return the reason to refuse each worker that has another release, or none, by its address."""
        versions = self.client.run(pkgutil.resolve_name, _VERSION, on_error="return")
        entries = self.client.run(pkgutil.resolve_name, _ENTRY_POINT, on_error="return")
        reasons = {}
        for address, version in versions.items():
            if isinstance(version, ImportError):
                reasons[address] = _cannot_start_message(version)
            elif isinstance(version, str):
                lacks_entry = isinstance(entries.get(address), ImportError | AttributeError)
                if version != job["version"] or lacks_entry:
                    reasons[address] = jobs.release_mismatch_message(version, job)
        return reasons

    def _outcomes(self, job: jobs.FleetJob, pending: dict[int, Any]) -> Iterator[tuple[int, bytes | str]]:
        """Yield the index of every pending part, with its packed result or an error message."""
        finished: queue.SimpleQueue[int] = queue.SimpleQueue()
        for index, future in pending.items():
            future.add_done_callback(lambda _, index=index: finished.put(index))
        try:
            while pending:
                try:
                    index = finished.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    self.wait_for_workers(limits.FLEET_REJOIN_SECONDS, "has no worker left")
                    continue
                outcome = self._outcome(job, pending[index])
                del pending[index]
                yield index, outcome
        except AgentReplayError as error:
            for index in list(pending):
                yield index, str(error)

    def _outcome(self, job: jobs.FleetJob, future: Any) -> bytes | str:
        """Return a finished part's packed result, or a message that says why it has none."""
        from distributed import KilledWorker

        while True:
            try:
                outcome: bytes | str = future.result(timeout=10 * _POLL_SECONDS)
                return outcome
            except TimeoutError:  # the worker with the result was lost, so Dask is recomputing it
                self.wait_for_workers(limits.FLEET_REJOIN_SECONDS, "has no worker left")
            except KilledWorker:
                return "Every worker that took this part died. See their logs, and give them more memory."
            except Exception as error:
                self._threads()  # raises if the scheduler itself was lost
                with suppress(Exception):
                    for address, reason in sorted(self._release_mismatches(job).items()):
                        return f"The worker at {address} is refused. {reason}"
                return _cannot_start_message(error)

    def wait_for_workers(self, seconds: float, problem: str) -> None:
        """Wait up to `seconds` for a worker. `problem` describes the scheduler in the error if none comes."""
        deadline = time.monotonic() + seconds
        while not self._threads():
            if time.monotonic() >= deadline:
                raise AgentReplayError(
                    f"The scheduler at {self.address} {problem}. Start some, with this store's settings, "
                    f"and try again: dask worker {self.address} --nworkers auto --nthreads 1"
                )
            time.sleep(0.1)

    def _threads(self) -> dict[str, int]:
        """Return each worker's number of threads, by address. Raises if the scheduler is lost."""
        try:
            if self.client.status != "running":
                raise ConnectionError("the connection was closed")
            return dict(self.client.nthreads())
        except Exception as error:
            raise AgentReplayError(self._scheduler_lost_message(error)) from None

    def _scheduler_lost_message(self, error: Exception) -> str:
        return f"The scheduler at {self.address} was lost ({_cause(error)}). Start it, and try again."


@contextmanager
def connect_fleet(address: str, say: Callable[[str], None]) -> Iterator[Fleet]:
    """Connect to a scheduler, wait until it has a worker, and disconnect afterwards."""
    if config.server():
        raise AgentReplayError(
            f"--scheduler works on the store itself, not through a collector. Unset {config.server.origin}."
        )
    try:
        from distributed import Client
    except ImportError:
        raise AgentReplayError(
            "--scheduler needs Dask. Run: pip install 'otel-agent-replay[cluster]'"
        ) from None
    if not address.strip():  # Dask would start a cluster of its own
        raise AgentReplayError("--scheduler needs an address, such as tcp://scheduler:8786.")
    for name in "distributed", "tornado":  # they log tracebacks for errors that we report ourselves
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    try:
        with warnings.catch_warnings(action="ignore"):
            client = cast(Any, Client)(address, timeout=limits.FLEET_CONNECT_SECONDS, set_as_default=False)
    except Exception as error:
        raise AgentReplayError(
            f"No Dask scheduler answers at {address} ({_cause(error)}). Check the address, which is like "
            "tcp://HOST:8786, or start one: dask scheduler"
        ) from None
    try:
        fleet = Fleet(address, client, say)
        fleet.wait_for_workers(limits.FLEET_CONNECT_SECONDS, "has no workers")
        yield fleet
    finally:
        with suppress(Exception):
            client.close(timeout=_POLL_SECONDS)


def _cannot_start_message(error: BaseException) -> str:
    return (
        f"The job could not be started ({_cause(error)}). "
        "Install the same otel-agent-replay[cluster] as here on the scheduler and on every worker."
    )


def _cause(error: BaseException) -> str:
    """Return the first line of an error, shortened to fit inside a message."""
    return str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__
