"""Runs the agent as a child process that gets the launcher's terminal, descriptors and signals."""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from ..errors import AgentReplayError
from ..wire.handover import BOOT_FOLDER, Handover
from ..wire.preload import with_preload

_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
PASSED_ON = (*_ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_INTERPRETER_FOR = {
    **dict.fromkeys((".js", ".mjs", ".cjs"), "node"),
    **dict.fromkeys((".ts", ".mts", ".cts"), "npx tsx"),
    ".sh": "sh",
}

Interceptors = Mapping[signal.Signals, Callable[[int], bool]]
"""For each signal, a function that is given the child's id, and returns True to keep the signal from it."""


class ChildExit(NamedTuple):
    """How a child process ended."""

    code: int  # 128+N for signal N
    killed_by: int | None = None
    received: int | None = None  # a signal that asked the launcher itself to end

    @classmethod
    def from_returncode(cls, code: int, received: int | None = None) -> "ChildExit":
        """Convert a code in the form of `subprocess`, where -N stands for signal N."""
        return cls(code, None, received) if code >= 0 else cls(128 - code, -code, received)


def hooked_environment(
    handover: Handover,
    hash_seed: str | None,
    python_path: str | None,
    base: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """Return `base`, or our own environment, with the variables that load the hooks in Python and Node."""
    base = os.environ if base is None else base
    others = [
        entry for entry in (python_path or "").split(os.pathsep) if entry and not _is_boot_folder(entry)
    ]
    seed = {} if hash_seed is None else {"PYTHONHASHSEED": hash_seed}
    return {
        **base,
        **seed,
        **handover.variables(),
        "PYTHONPATH": os.pathsep.join([BOOT_FOLDER, *others]),
        "NODE_OPTIONS": with_preload(base.get("NODE_OPTIONS", "")),
    }


def _is_boot_folder(entry: str) -> bool:
    return entry.endswith(os.path.join("otel_agent_replay", "boot"))


def run_child(
    command: list[str], environment: dict[str, str], *, stdout_to_stderr: bool = False
) -> ChildExit:
    """Run a command in the current folder, and pass our signals on to it until it ends."""
    return run_in_foreground(partial(_spawn, command, environment, stdout_to_stderr), {})


def run_in_foreground(
    spawn: Callable[[Iterable[int]], int], interceptors: Interceptors, *, alarm_after: float | None = None
) -> ChildExit:
    """Start a child, and pass our signals on to it until it ends. Only the main thread can call this.

    `spawn` is given the signal mask that the child should start with, and returns its process id.
    After `alarm_after` seconds, this process gets a SIGALRM, for an interceptor to act on.
    """
    awaited = {number for number in PASSED_ON if signal.getsignal(number) != signal.SIG_IGN}
    awaited |= {signal.SIGCHLD, *interceptors}
    old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    # The kernel may deliver a signal to a library's thread, which does not block it. Python then runs
    # the handler on this thread, where raising the signal again leaves it pending for `sigwait`.
    handlers = {each: signal.signal(each, lambda taken, _: signal.raise_signal(taken)) for each in awaited}
    try:
        pid = spawn(old_mask)
        if alarm_after:
            signal.setitimer(signal.ITIMER_REAL, min(alarm_after, 1e8))
        with _woken_regularly():
            code, received = _wait_for(pid, awaited, interceptors)
            if alarm_after:
                signal.setitimer(signal.ITIMER_REAL, 0)
            # A signal to the whole process group may have ended the child before we took our own copy.
            for late in signal.sigpending() & awaited:
                signal.sigwait({late})
                received = received or (late if late in _ENDING else None)
        return ChildExit.from_returncode(code, received)
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, old_mask)


def _wait_for(pid: int, awaited: set[signal.Signals], interceptors: Interceptors) -> tuple[int, int | None]:
    """Pass signals on until the child ends. Return its exit code, and the first signal to ask us to end."""
    received = None
    while True:
        number, reached_child = _next_signal(awaited)
        if number == signal.SIGCHLD:
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status), received
        elif not (number in interceptors and interceptors[number](pid)):
            received = received or (number.value if number in _ENDING else None)
            if not reached_child:
                os.kill(pid, number)


def _spawn(
    command: list[str], environment: dict[str, str], stdout_to_stderr: bool, mask: Iterable[int]
) -> int:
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
    """Return the error for a program that could not be started."""
    interpreter = _INTERPRETER_FOR.get(os.path.splitext(program)[1])
    if interpreter and os.path.isfile(program):
        return AgentReplayError(f"Cannot run {program!r} by itself. Put `{interpreter}` before it.")
    return AgentReplayError(f"Cannot run {program!r}: {reason}. Check the command and your PATH.")


@contextmanager
def _woken_regularly() -> Iterator[None]:
    """Wake this thread now and then with a SIGCHLD, since Python's handlers run only between its waits.

    `sigtimedwait` cannot do that: when Ctrl-Z outlasts its timeout, CPython returns a signal of random bytes.
    """
    done, waiter = threading.Event(), threading.get_ident()

    def wake() -> None:
        while not done.wait(0.1):
            signal.pthread_kill(waiter, signal.SIGCHLD)

    thread = threading.Thread(target=wake, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _next_signal(awaited: set[signal.Signals]) -> tuple[signal.Signals, bool]:
    """Wait for a signal. Return it, and whether the terminal has sent it to the child as well."""
    if hasattr(signal, "sigwaitinfo"):
        found = signal.sigwaitinfo(awaited)
        # A positive `si_code` means that the kernel sent it, and not another process.
        return signal.Signals(found.si_signo), found.si_signo in _FROM_THE_KEYBOARD and found.si_code > 0
    # macOS does not tell the sender, so assume the keyboard if we are the terminal's foreground group.
    if (number := signal.Signals(signal.sigwait(awaited))) in _FROM_THE_KEYBOARD:
        with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
            return number, os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return number, False
