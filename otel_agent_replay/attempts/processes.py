"""Starts one process of an attempt and waits for it, either attached to the terminal or detached from it."""

import math
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import NamedTuple, Protocol

from ..errors import AgentReplayError
from ..launcher.child import PASSED_ON, ChildExit, cannot_run, run_in_foreground
from ..launcher.signals import Child, Witness

_POLL_SECONDS = 0.1


class Streams(NamedTuple):
    """The file descriptors that the agent reads and writes."""

    stdin: int | None = None  # None is our own stdin, or for a detached attempt, an empty one
    stdout: int = 1
    stderr: int = 2


@dataclass(frozen=True, slots=True)
class ProcessLaunch:
    """Everything that is needed to start one process."""

    command: list[str]
    environment: dict[str, str]
    folder: str
    confine: Callable[[], None] | None = None  # restricts its thread, and so the process that this starts
    supervise: Callable[[], None] | None = None  # has the system calls of that thread and process held
    isolate: Callable[[], None] | None = None  # gives the new process its own view of the disk, first of all
    fallback: "ProcessLaunch | None" = None  # what is started instead if `isolate` raises
    ends_itself: bool = False  # it notices that the launcher was killed, so nothing else needs to kill it


class Watchdog(Protocol):
    """Ends a process that should not go on. Each method is given that process's id."""

    timeout: float | None

    def end_for_timeout(self, child: int) -> bool:
        """End it, since it has run out of time. Return False if there is no time limit."""

    def end_if_abandoned(self, child: int) -> bool:
        """End it if a process that it started has given up. Return True if one has."""


def run_attached(launch: ProcessLaunch, streams: Streams, watchdog: Watchdog) -> ChildExit:
    """Run a process that shares our terminal and gets our signals. Only the main thread can call this."""

    def check_abandoned(child: int) -> bool:
        watchdog.end_if_abandoned(child)
        return True

    interceptors = {
        signal.SIGALRM: watchdog.end_for_timeout,
        signal.SIGURG: check_abandoned,
    }
    with _ParentThread(launch, streams, detached=False) as parent:
        ended = run_in_foreground(
            lambda mask: Child(parent.start(mask).pid, launch.command, launch.ends_itself),
            interceptors,
            alarm_after=watchdog.timeout,
            polls=[signal.SIGURG],
        )
        parent.process.returncode = ended.code  # or `Popen` would try to reap it again
        return ended


def run_detached(launch: ProcessLaunch, streams: Streams, watchdog: Watchdog) -> ChildExit:
    """Run a process in a session of its own, which ends with it. Any thread can call this.

    Signal handlers and timers belong to the whole calling process, so this polls in their place.
    """
    deadline = time.monotonic() + (watchdog.timeout or math.inf)
    with _ParentThread(launch, streams, detached=True) as parent:
        process = parent.start(signal_mask=())
        witness = Witness(Child(-process.pid, ends_itself=launch.ends_itself), PASSED_ON, in_our_group=False)
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return ChildExit.from_returncode(process.wait(_POLL_SECONDS))
                if time.monotonic() >= deadline:
                    watchdog.end_for_timeout(process.pid)
                else:
                    watchdog.end_if_abandoned(process.pid)
        finally:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            witness.close()
            process.wait()


@contextmanager
def rewinding(streams: Streams, *, detached: bool) -> Iterator[None]:
    """If the agent's stdin is a file, wind it back afterwards, so that the next attempt reads the same."""
    stdin = 0 if streams.stdin is None and not detached else streams.stdin
    position = None
    with suppress(OSError):  # a pipe or a terminal has no position
        position = None if stdin is None else os.lseek(stdin, 0, os.SEEK_CUR)
    try:
        yield
    finally:
        if stdin is not None and position is not None:
            os.lseek(stdin, position, os.SEEK_SET)


class _ParentThread:
    """A thread that starts one process, and lives until the `with` block ends.

    A child inherits the signal mask, seccomp filter and Landlock rules of the thread that starts it, so
    setting them here leaves the caller's thread as it was. The thread has to outlive the child: the hooks
    ask Linux for a SIGKILL when their parent dies, and for that purpose the parent is this thread.
    """

    process: "subprocess.Popen[bytes]"

    def __init__(self, launch: ProcessLaunch, streams: Streams, *, detached: bool) -> None:
        self._launch, self._streams, self._detached = launch, streams, detached
        self._started: SimpleQueue[subprocess.Popen[bytes] | BaseException] = SimpleQueue()
        self._finished = threading.Event()

    def __enter__(self) -> "_ParentThread":
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()

    def start(self, signal_mask: Iterable[int]) -> "subprocess.Popen[bytes]":
        threading.Thread(target=self._run, args=[signal_mask], daemon=True).start()
        started = self._started.get()
        if isinstance(started, subprocess.SubprocessError) and self._launch.fallback:
            self._launch = self._launch.fallback
            return self.start(signal_mask)  # on a new thread, since a filter cannot be taken off
        if isinstance(started, BaseException):
            raise started
        self.process = started
        return started

    def _run(self, signal_mask: Iterable[int]) -> None:
        started: subprocess.Popen[bytes] | BaseException
        try:
            signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
            started = self._spawn()
        except BaseException as error:
            started = error
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # leave them to the caller
        self._started.put(started)
        self._finished.wait()

    def _spawn(self) -> "subprocess.Popen[bytes]":
        launch = self._launch

        def isolate_and_confine() -> None:
            for step in filter(None, [launch.isolate, launch.confine]):
                step()

        if launch.supervise:
            launch.supervise()
        if launch.isolate:
            # Only a process with one thread can have its own user namespace, so this runs after the fork.
            return self._popen(isolate_and_confine)
        if launch.confine:
            launch.confine()
        return self._popen(None)

    def _popen(self, prepare: Callable[[], None] | None) -> "subprocess.Popen[bytes]":
        launch, streams = self._launch, self._streams
        try:
            return subprocess.Popen(
                launch.command,
                env=launch.environment,
                preexec_fn=prepare,
                cwd=launch.folder,
                stdin=subprocess.DEVNULL if self._detached and streams.stdin is None else streams.stdin,
                # None inherits a descriptor even if it is closed.
                stdout=None if streams.stdout == 1 else streams.stdout,
                stderr=None if streams.stderr == 2 else streams.stderr,
                close_fds=self._detached,
                start_new_session=self._detached,
            )
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or str(error)
            if getattr(error, "filename", None) == launch.folder:
                raise AgentReplayError(
                    f"The agent cannot be started in {launch.folder}: {reason}. Check that folder."
                ) from None
            raise cannot_run(launch.command[0], reason) from None
