"""Passes a signal on to the child, unless its sender has signalled the child too.

Nothing in a signal says whether it was sent to one process, to a process group, or to every process of a
service. So a small idle process, the witness, runs beside the child and reports the signals that it gets.
What reaches both the launcher and the witness has reached the child as well.
"""

import os
import select
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

_TICK_SECONDS = 0.1
_SENDER_SECONDS = 0.1  # for a sender that goes from process to process to get to the witness
_EARLY_SECONDS = 0.4  # the same, for one that gets to the witness first
_MERGE_SECONDS = 0.02  # signals this close together may have reached the witness as one
_REPLY_SECONDS = 2.0

# Both programs take a process to kill once their input ends, and the signals to report. They answer each
# line with a 0. A trapped signal makes `read` fail too, so only several failures in a row mean the end.
_SHELL_WITNESS = """trap '' TSTP TTIN TTOU PIPE
for n in $2; do trap "f=0; echo $n" $n; done
f=0; while [ $f -lt 3 ]; do f=$((f+1)); read -r _ && f=0 && echo 0; done
[ -z "$1" ] || kill -s KILL -- "$1"
"""
_PYTHON_WITNESS = """import os, signal, sys
for n in sys.argv[3].split(): signal.signal(int(n), lambda n, _: os.write(1, b"%d\\n" % n))
while os.read(0, 1): os.write(1, b"0\\n")
if sys.argv[2]: os.kill(int(sys.argv[2]), 9)
"""
_SHELL = "/bin/sh"  # it starts in a millisecond, but some container images lack it


class Child(NamedTuple):
    """The process that a witness stands beside."""

    pid: int  # a negative one stands for a process group
    command: Sequence[str] = ()
    ends_itself: bool = False  # it notices the launcher's death, and has work to do then


class Witness:
    """The process that reports signals. It also kills the child if the launcher is killed."""

    def __init__(self, child: Child, signals: Iterable[int], *, in_our_group: bool) -> None:
        self.in_our_group, self.has_ended = in_our_group, False
        has_shell = os.access(_SHELL, os.X_OK)
        program = (
            [_SHELL, "-c", _SHELL_WITNESS] if has_shell else [sys.executable, "-IS", "-c", _PYTHON_WITNESS]
        )
        victim, numbers = "" if child.ends_itself else str(child.pid), " ".join(f"{n:d}" for n in signals)
        stdin, self._questions = os.pipe()
        self._reports, stdout = os.pipe()
        try:
            self._pid = os.posix_spawn(
                program[0],
                # With the child's command among its arguments, `pkill -f` finds both or neither.
                [*program, "witness", victim, numbers, *child.command],
                {},
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, stdin, 0),
                    (os.POSIX_SPAWN_DUP2, stdout, 1),
                    (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_RDONLY, 0),
                ],
                setsigmask=(),
                **({} if in_our_group else {"setpgroup": 0}),  # type: ignore[arg-type]
            )
        except OSError:  # as at a limit on processes
            self._pid, self.has_ended = 0, True
        os.close(stdin)
        os.close(stdout)

    def read(self, seconds: float) -> list[int]:
        """Return what it has reported, after waiting up to `seconds` for anything."""
        poller = select.poll()
        poller.register(self._reports, select.POLLIN)
        if self.has_ended or not poller.poll(max(seconds, 0) * 1000):
            return []
        data = os.read(self._reports, 1 << 16)
        self.has_ended = not data
        return list(map(int, data.split()))

    def read_all(self) -> list[int]:
        """Return every signal that has been sent to it so far, however slow it is to get a processor."""
        numbers = self.read(0)
        if not self.has_ended:
            with suppress(OSError):
                os.kill(self._pid, signal.SIGCONT)
                os.write(self._questions, b"\n")
            while more := self.read(_REPLY_SECONDS):
                numbers += more
                if 0 in more:
                    break
        return numbers

    def close(self) -> None:
        """End it, and leave the child alone."""
        if self._pid:
            with suppress(OSError):
                os.kill(self._pid, signal.SIGKILL)
                os.waitpid(self._pid, 0)
        os.close(self._questions)
        os.close(self._reports)


class SignalRelay:
    """A thread that passes signals on while a `with` block runs.

    It also sends the block's thread `wake_with` now and then, since Python's handlers run only between that
    thread's waits. `sigtimedwait` cannot do that: when Ctrl-Z outlasts its timeout, CPython returns a signal
    of random bytes.
    """

    def __init__(self, child: Child, signals: Sequence[int], *, wake_with: Sequence[int]) -> None:
        self._child, self._signals, self._wake_with = child, signals, wake_with
        self._taken: deque[tuple[int, float]] = deque()  # by the launcher: each signal, and when
        self._seen_at: dict[int, float] = {}  # when the witness last reported each signal
        self._unpaired: set[int] = set()  # reported, but not yet taken by the launcher
        self._has_news, self._is_done = threading.Event(), False
        self._witness = Witness(child, signals, in_our_group=True)
        self._thread = threading.Thread(target=self._run, args=[threading.get_ident()], daemon=True)

    def __enter__(self) -> "SignalRelay":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_done = True
        self._has_news.set()
        self._thread.join()
        self._witness.close()

    def pass_on(self, number: int) -> None:
        """See to it that the child gets a signal which the launcher has just taken."""
        self._taken.append((number, time.monotonic()))
        self._has_news.set()

    def _run(self, waiter: int) -> None:
        while not self._is_done:
            if not self._has_news.wait(_TICK_SECONDS):
                for number in self._wake_with:
                    signal.pthread_kill(waiter, number)
            self._has_news.clear()
            with suppress(OSError):  # the child has just ended
                self._keep_witness_beside_child()
                self._note(self._witness.read(0))
                while self._taken and not self._is_done:
                    number, taken_at = self._taken.popleft()
                    if not (self._has_reached_child(number, taken_at) or self._is_done):
                        os.kill(self._child.pid, number)

    def _keep_witness_beside_child(self) -> None:
        """Replace a witness that has died, or that is still in a process group which the child has left."""
        in_our_group, old = os.getpgid(self._child.pid) == os.getpgrp(), self._witness
        if old.has_ended or old.in_our_group != in_our_group:
            self._witness = Witness(self._child, self._signals, in_our_group=in_our_group)
            old.close()

    def _has_reached_child(self, number: int, taken_at: float) -> bool:
        def is_seen() -> bool:
            slack = _EARLY_SECONDS if number in self._unpaired else _MERGE_SECONDS
            return number in self._seen_at and self._seen_at[number] > taken_at - slack

        while not is_seen() and (more := self._witness.read(taken_at + _SENDER_SECONDS - time.monotonic())):
            self._note(more)
        self._note(self._witness.read_all())
        has_reached = is_seen()
        self._unpaired.discard(number)
        return has_reached

    def _note(self, numbers: list[int]) -> None:
        self._seen_at |= dict.fromkeys(numbers, time.monotonic())
        self._unpaired.update(numbers)
