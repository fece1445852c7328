"""A program that runs in place of a recorded process. It writes the same output, and ends in the same way.

It is a real process, so pipes, `select`, `wait`, `kill` and asyncio all work as usual.

Usage: `python -I -S stand_in.py SCRIPT_FILE`, where the file holds the arguments of `_play` and the exit
code.
"""

import marshal
import os
import select
import signal
import sys
import time

RELEASE_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
"""The signals that tell a held stand-in to end.

They are blocked from before it starts, so that it can still write its output and end as the recording did.
"""


def _play(
    outputs: list[bytes],
    turns: list[list[int]],
    has_stdin_pipe: bool,
    awaits_end: bool,
    is_held: bool,
    max_wait: float,
) -> None:
    """Read stdin and write the outputs, until all is written and there is nothing left to wait for.

    Each turn holds the bytes of input that must have arrived, and how much of stdout and stderr may then be
    written. After `max_wait` seconds, it stops waiting for input or for a signal. The other arguments are
    described in `pace`.
    """
    deadline, parent = time.monotonic() + max_wait, os.getppid()
    read, written = 0, {1: 0, 2: 0}
    for fd in filter(lambda fd: outputs[fd - 1], written):
        os.set_blocking(fd, False)
    while os.getppid() == parent:  # stop if the agent has died
        is_late = time.monotonic() > deadline
        is_released = bool(signal.sigpending())
        is_paced_by_input = has_stdin_pipe and not is_late
        turn = next(turn for turn in reversed(turns) if read >= turn[0] or not is_paced_by_input)
        due = [fd for fd in written if written[fd] < turn[fd]]
        needs_input = is_paced_by_input and (awaits_end or read < turns[-1][0])
        needs_signal = is_held and not (is_released or is_late)
        if not (due or needs_input or needs_signal) or (is_released and is_late):
            return
        readable, writable, _ = select.select([0] if has_stdin_pipe else [], due, [], 0.01)
        if readable:
            size = len(os.read(0, 1 << 16))
            read, has_stdin_pipe = read + size, size > 0
        for fd in writable:
            try:
                written[fd] += os.write(fd, memoryview(outputs[fd - 1])[written[fd] : turn[fd]])
            except BlockingIOError:
                continue
            except OSError:  # the agent has stopped listening
                written[fd] = len(outputs[fd - 1])


def _exit_as_recorded(exit_code: int) -> None:
    """Exit with this code or, if it is negative, die of that signal without leaving a core dump."""
    if exit_code < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -exit_code != signal.SIGKILL:
            signal.signal(-exit_code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-exit_code])
        os.kill(os.getpid(), -exit_code)
    os._exit(exit_code)


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as file:
        *script, code = marshal.load(file)
    _play(*script)
    _exit_as_recorded(code)
