"""The background process that ships the spool.

Its standard input is a socket to the recorders that it serves. A line there asks it to send everything now,
and it replies with a `FlushResult` as JSON. When the socket closes, it sends what the recorders left, and
exits.
"""

import json
import os
import select
import signal
import sys
import time
from contextlib import suppress
from dataclasses import asdict

from .sender import SpoolSender

_PAUSE_SECONDS = 1
_MAX_PAUSE_SECONDS = 16
_LINGER_SECONDS = 60  # how long it may go on sending after the recorders have ended


def main() -> None:
    """Ship the spool of the store that `sys.argv[2]` names, until the socket closes."""
    os.chdir("/")  # so that it does not keep the agent's folder in use
    sender, pause = SpoolSender(sys.argv[2]), _PAUSE_SECONDS
    sender.warm_up()
    last_flush_failed = False
    while True:
        if not select.select([0], [], [], pause)[0]:
            problem, last_flush_failed = sender.send(eager=False), False
            pause = min(pause * 2, _MAX_PAUSE_SECONDS) if problem else _PAUSE_SECONDS
        elif _read_flush_request():
            problem = sender.send(eager=True)
            last_flush_failed = problem is not None
            with suppress(OSError):
                os.write(0, json.dumps(asdict(sender.flush_result(problem))).encode() + b"\n")
        else:
            break
    if last_flush_failed:  # the collector has only just been tried
        os._exit(0)
    time.sleep(0.1)  # a process that is ending closes its socket and its spool file in any order
    # The default action of the alarm ends the process, even if the collector has stalled.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_LINGER_SECONDS)
    sender.send(eager=True)
    os._exit(0)


def _read_flush_request() -> bool:
    """Read one request from the socket. False if the socket has closed."""
    try:
        return bool(os.read(0, 1))
    except OSError:
        return False
