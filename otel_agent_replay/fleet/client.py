"""Hands the parts of a job to a Dask scheduler, which gives those of a lost worker to another."""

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

_LOOK_SECONDS = 1
_VERSION = "otel_agent_replay:__version__"  # which every release has
_ENTRY_POINT = f"{worker.__name__}:work.__name__"
# A worker can join after the others were checked, and Dask shuts down a worker that cannot unpickle a task.
# So a task is this expression, which imports `worker.work` only as it runs and can fail like any other.
_WORK = f"__import__('pkgutil').resolve_name('{worker.__name__}:work')(part, job, task)"


@dataclass(slots=True)
class Fleet:
    address: str
    client: Any  # a distributed.Client
    say: Callable[[str], None]
    progress: Callable[[int, int], None] = lambda done, total: None

    def slots(self) -> int:
        """How many parts can run at once."""
        return sum(self._threads().values())

    def spread(self, store: Store, task: Task, parts: list[list[str]]) -> None:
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
        """Each part's place and outcome, as it comes. First, every worker must pass `check`."""
        with jobs.announced(store) as job:
            workers = self._admit(job, jobs.packed(job, check))
            self.say(f"{title}: {count(len(parts), 'part')} on {count(workers, 'worker')}.")
            shared = {"job": job, "task": jobs.packed(job, task)}
            namespaces = [shared | {"part": jobs.packed(job, part)} for part in parts]
            futures = self.client.map(eval, [_WORK] * len(parts), namespaces, key=job["name"], pure=False)
            pending = dict(enumerate(futures))
            del futures  # so that each result is released once it is read
            try:
                for at, outcome in self._outcomes(job, pending):
                    if isinstance(outcome, str):
                        yield at, AgentReplayError(outcome)
                    else:
                        yield at, jobs.unpacked(job, outcome)
            finally:
                for future in pending.values():
                    future.release()

    def _admit(self, job: jobs.FleetJob, check: bytes) -> int:
        """One that joins later is checked by each part that it is given."""
        try:
            # None of our functions is sent to a worker that may be unable to load it.
            answers: dict[str, str | BaseException | None] = {**self._other_releases(job)}
            answers = answers or self.client.run(worker.admit, job, check, on_error="return")
        except Exception as error:
            raise AgentReplayError(self._broken(error)) from None
        refusals = []
        for address, answer in sorted(answers.items()):
            if isinstance(answer, str):
                refusals.append(f"The worker at {address} is refused. {answer}")
            elif answer is not None and not isinstance(answer, OSError):  # or it has just been lost
                refusals.append(f"The worker at {address} is refused. {_cannot_run(answer)}")
        if refusals:
            more = f"\n{count(len(refusals) - 1, 'other worker')} too." if refusals[1:] else ""
            raise AgentReplayError(refusals[0] + more)
        return len(answers)

    def _other_releases(self, job: jobs.FleetJob) -> dict[str, str]:
        """Return the reason to refuse each worker that has another release, or none, by its address."""
        versions = self.client.run(pkgutil.resolve_name, _VERSION, on_error="return")
        entries = self.client.run(pkgutil.resolve_name, _ENTRY_POINT, on_error="return")
        reasons = {}
        for address, version in versions.items():
            if isinstance(version, ImportError):
                reasons[address] = _cannot_run(version)
            elif isinstance(version, str):
                lacks_entry = isinstance(entries.get(address), ImportError | AttributeError)
                if version != job["version"] or lacks_entry:
                    reasons[address] = jobs.other_release(version, job)
        return reasons

    def _outcomes(self, job: jobs.FleetJob, pending: dict[int, Any]) -> Iterator[tuple[int, bytes | str]]:
        """Every part gets one. A text says why it has no result."""
        ended: queue.SimpleQueue[int] = queue.SimpleQueue()
        for at, future in pending.items():
            future.add_done_callback(lambda _, at=at: ended.put(at))
        try:
            while pending:
                try:
                    at = ended.get(timeout=_LOOK_SECONDS)
                except queue.Empty:
                    self.wait_for_workers(limits.FLEET_REJOIN_SECONDS, "has no worker left")
                    continue
                outcome = self._outcome(job, pending[at])
                del pending[at]
                yield at, outcome
        except AgentReplayError as error:
            for at in list(pending):
                yield at, str(error)

    def _outcome(self, job: jobs.FleetJob, future: Any) -> bytes | str:
        from distributed import KilledWorker

        while True:
            try:
                outcome: bytes | str = future.result(timeout=10 * _LOOK_SECONDS)
                return outcome
            except TimeoutError:  # the worker that held it is lost, so it is being made again
                self.wait_for_workers(limits.FLEET_REJOIN_SECONDS, "has no worker left")
            except KilledWorker:
                return "Every worker that took this part died. See their logs, and give them more memory."
            except Exception as error:
                self._threads()  # which raises if it is the scheduler that was lost
                with suppress(Exception):
                    for address, reason in sorted(self._other_releases(job).items()):
                        return f"The worker at {address} is refused. {reason}"
                return _cannot_run(error)

    def wait_for_workers(self, seconds: float, problem: str) -> None:
        deadline = time.monotonic() + seconds
        while not self._threads():
            if time.monotonic() >= deadline:
                raise AgentReplayError(
                    f"The scheduler at {self.address} {problem}. Start some, with this store's settings, "
                    f"and try again: dask worker {self.address} --nworkers auto --nthreads 1"
                )
            time.sleep(0.1)

    def _threads(self) -> dict[str, int]:
        try:
            if self.client.status != "running":
                raise ConnectionError("the connection was closed")
            return dict(self.client.nthreads())
        except Exception as error:
            raise AgentReplayError(self._broken(error)) from None

    def _broken(self, error: Exception) -> str:
        return f"The scheduler at {self.address} was lost ({_cause(error)}). Start it, and try again."


@contextmanager
def connected(address: str, say: Callable[[str], None]) -> Iterator[Fleet]:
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
    for name in "distributed", "tornado":  # they log with tracebacks what is said here in a sentence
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
            client.close(timeout=_LOOK_SECONDS)


def _cannot_run(error: BaseException) -> str:
    return (
        f"The job could not be started ({_cause(error)}). "
        "Install the same otel-agent-replay[cluster] as here on the scheduler and on every worker."
    )


def _cause(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__
