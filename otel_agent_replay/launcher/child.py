"""Runs the agent as a child that gets the launcher's terminal, descriptors and signals."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from ..errors import AgentReplayError
from ..wire.handover import BOOT_FOLDER, Handover
from ..wire.preload import with_preload

_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
PASSED_ON = (*_ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_STARTERS = {
    **dict.fromkeys((".js", ".mjs", ".cjs"), "node"),
    **dict.fromkeys((".ts", ".mts", ".cts"), "npx tsx"),
    ".sh": "sh",
}


class ChildExit(NamedTuple):
    code: int  # 128+N for signal N
    killed_by: int | None = None
    received: int | None = None  # a request to end that reached the launcher


def hooked_environment(handover: Handover, hash_seed: str | None, python_path: str | None) -> dict[str, str]:
    others = [
        entry for entry in (python_path or "").split(os.pathsep) if entry and not _is_boot_folder(entry)
    ]
    seed = {} if hash_seed is None else {"PYTHONHASHSEED": hash_seed}
    return {
        **os.environ,
        **seed,
        **handover.variables(),
        "PYTHONPATH": os.pathsep.join([BOOT_FOLDER, *others]),
        "NODE_OPTIONS": with_preload(os.environ.get("NODE_OPTIONS", "")),
    }


def _is_boot_folder(entry: str) -> bool:
    return entry.endswith(os.path.join("otel_agent_replay", "boot"))


def run_child(
    command: list[str],
    environment: dict[str, str],
    *,
    stdout_to_stderr: bool = False,
    intercept: Callable[[int, int], bool] = lambda *_: False,
    timeout: float | None = None,
    confine: Callable[[], None] | None = None,
) -> ChildExit:
    """`intercept` is given a signal and the child, and says if it took it. A `timeout` sends it SIGALRM.

    What `confine` does to its thread, the child inherits and the launcher does not.
    """
    wanted = {number for number in PASSED_ON if signal.getsignal(number) != signal.SIG_IGN} | {signal.SIGCHLD}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    # A library's thread may take a signal, which is then sent on to this one.
    handlers = {each: signal.signal(each, lambda taken, _: signal.raise_signal(taken)) for each in wanted}
    try:
        spawn = partial(_spawn, command, environment, stdout_to_stderr, before)
        pid = _confined(spawn, confine) if confine else spawn()
        if timeout:
            signal.setitimer(signal.ITIMER_REAL, min(timeout, 1e8))
        with _nudged():
            code, received = _wait_for(pid, wanted, intercept)
            if timeout:
                signal.setitimer(signal.ITIMER_REAL, 0)
            for late in signal.sigpending() & wanted:  # sent to the whole group
                signal.sigwait({late})
                received = received or (late if late in _ENDING else None)
        return ChildExit(code, None, received) if code >= 0 else ChildExit(128 - code, -code, received)
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _wait_for(
    pid: int, wanted: set[signal.Signals], intercept: Callable[[int, int], bool]
) -> tuple[int, int | None]:
    """Passes signals on until the child ends. Gives its exit code, and the first request to end."""
    received = None
    while True:
        number, reached_child = _next_signal(wanted)
        if number == signal.SIGCHLD:
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status), received
        elif not intercept(number, pid):
            received = received or (number if number in _ENDING else None)
            if not reached_child:
                os.kill(pid, number)


def _confined(spawn: Callable[[], int], confine: Callable[[], None]) -> int:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as thread:
        thread.submit(confine).result()
        return thread.submit(spawn).result()


def _spawn(command: list[str], environment: dict[str, str], stdout_to_stderr: bool, mask: set[int]) -> int:
    try:
        return os.posix_spawnp(
            command[0],
            command,
            environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)] if stdout_to_stderr else [],
            setsigmask=mask,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # which Python ignores for itself
        )
    except (OSError, ValueError) as error:
        raise cannot_run(command[0], getattr(error, "strerror", None) or str(error)) from None


def cannot_run(program: str, reason: str) -> AgentReplayError:
    starter = _STARTERS.get(os.path.splitext(program)[1])
    if starter and os.path.isfile(program):
        return AgentReplayError(f"Cannot run {program!r} by itself. Put `{starter}` before it.")
    return AgentReplayError(f"Cannot run {program!r}: {reason}. Check the command and your PATH.")


@contextmanager
def _nudged() -> Iterator[None]:
    """Wakes this thread now and then with a SIGCHLD, since handlers run only between its waits.

    `sigtimedwait` cannot do that: when Ctrl-Z outlasts its timeout, CPython returns a signal of random bytes.
    """
    done, waiter = threading.Event(), threading.get_ident()

    def nudge() -> None:
        while not done.wait(0.1):
            signal.pthread_kill(waiter, signal.SIGCHLD)

    thread = threading.Thread(target=nudge, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _next_signal(wanted: set[signal.Signals]) -> tuple[int, bool]:
    """The signal, and whether the terminal has sent it to the child as well."""
    if hasattr(signal, "sigwaitinfo"):
        found = signal.sigwaitinfo(wanted)
        return found.si_signo, found.si_signo in _FROM_THE_KEYBOARD and found.si_code > 0
    if (number := signal.sigwait(wanted)) in _FROM_THE_KEYBOARD:
        with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
            return number, os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return number, False
