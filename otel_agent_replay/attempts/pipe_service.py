"""The launcher's end of a named pipe, down which a replaying process sends the path of each message."""

import json
import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..replay.plan import load_pickle


@contextmanager
def listening(path: str, receive: Callable[[str, Any], None]) -> Iterator[None]:
    """Make the pipe, and have a thread call `receive` with the path and content of each message in turn."""
    os.mkfifo(path, 0o600)
    pipe = os.open(path, os.O_RDWR)  # as a writer too, so that it never reads the end of the file
    # A new thread inherits this mask, and so leaves all signals to the launcher's thread.
    old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    threading.Thread(target=_listen, args=[pipe, receive], daemon=True).start()
    signal.pthread_sigmask(signal.SIG_SETMASK, old_mask)
    try:
        yield
    finally:
        os.write(pipe, b"null\n")  # which ends the listener


def _listen(pipe: int, receive: Callable[[str, Any], None]) -> None:
    with open(pipe, "rb") as lines:
        while path := json.loads(lines.readline()):
            with suppress(OSError), open(path, "rb") as file:  # the attempt may be over, and its folder gone
                message = load_pickle(file)
                os.unlink(path)
                receive(path, message)


def reply(path: str, answer: object) -> None:
    """Put the answer beside the message at `path`, where the process that sent it is looking."""
    with suppress(OSError):  # the attempt is over, and its folder is gone
        with open(path + ".partial", "wb") as file:
            pickle.dump(answer, file)
        os.replace(path + ".partial", path + ".answer")
