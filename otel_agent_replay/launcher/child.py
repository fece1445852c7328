"""Runs the agent as a child process that gets the launcher's terminal, descriptors and signals."""

import os
import signal
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from ..errors import AgentReplayError
from ..wire.handover import BOOT_FOLDER, Handover
from ..wire.preload import with_preload
from .signals import Child, SignalRelay

_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
PASSED_ON = (*_ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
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
    command: list[str],
    environment: dict[str, str],
    *,
    stdout_to_stderr: bool = False,
    ends_itself: bool = False,
) -> ChildExit:
    """Run a command in the current folder, and pass our signals on to it until it ends.

    If we are killed, so is the command, unless it `ends_itself` then.
    """
    return run_in_foreground(
        lambda mask: Child(_spawn(command, environment, stdout_to_stderr, mask), command, ends_itself), {}
    )


def run_in_foreground(
    spawn: Callable[[Iterable[int]], Child],
    interceptors: Interceptors,
    *,
    alarm_after: float | None = None,
    polls: Iterable[signal.Signals] = (),
) -> ChildExit:
    """Start a child, and pass our signals on to it until it ends. Only the main thread can call this.

    `spawn` is given the signal mask that the child should start with. For the interceptors to act on, this
    process gets a SIGALRM after `alarm_after` seconds, and the signals in `polls` several times a second.
    """
    passed_on = [number for number in PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]
    awaited = {*passed_on, signal.SIGCHLD, *interceptors}
    old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    # The kernel may deliver a signal to a library's thread, which does not block it. Python then runs
    # the handler on this thread, where raising the signal again leaves it pending for `sigwait`.
    handlers = {each: signal.signal(each, lambda taken, _: signal.raise_signal(taken)) for each in awaited}
    try:
        child = spawn(old_mask)
        if alarm_after:
            signal.setitimer(signal.ITIMER_REAL, min(alarm_after, 1e8))
        with SignalRelay(child, passed_on, wake_with=[signal.SIGCHLD, *polls]) as relay:
            code, received = _wait_for(child.pid, awaited, interceptors, relay)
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


def _wait_for(
    pid: int, awaited: set[signal.Signals], interceptors: Interceptors, relay: SignalRelay
) -> tuple[int, int | None]:
    """Pass signals on until the child ends. Return its exit code, and the first signal to ask us to end."""
    received = None
    while True:
        number = signal.Signals(signal.sigwait(awaited))
        if number == signal.SIGCHLD:
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status), received
        elif not (number in interceptors and interceptors[number](pid)):
            received = received or (number.value if number in _ENDING else None)
            relay.pass_on(number)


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
