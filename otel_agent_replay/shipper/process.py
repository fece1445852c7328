"""The process that ships the spool. Its standard input is a socket to the recorders that it serves.

A line there asks for everything to be sent now, and is answered with the outcome. When the socket
closes, it sends what they left and ends.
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
_LONGEST_PAUSE_SECONDS = 16
_LINGER_SECONDS = 60


def main() -> None:
    os.chdir("/")
    sender, pause = SpoolSender(sys.argv[2]), _PAUSE_SECONDS
    sender.warm_up()
    gave_up = False
    while True:
        if not select.select([0], [], [], pause)[0]:
            problem, gave_up = sender.send(eager=False), False
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS) if problem else _PAUSE_SECONDS
        elif _is_asked():
            problem = sender.send(eager=True)
            gave_up = problem is not None
            with suppress(OSError):
                os.write(0, json.dumps(asdict(sender.outcome(problem))).encode() + b"\n")
        else:
            break
    if gave_up:
        os._exit(0)
    time.sleep(0.1)  # a process that is ending closes its socket and its spool file in any order
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_LINGER_SECONDS)
    sender.send(eager=True)
    os._exit(0)


def _is_asked() -> bool:
    try:
        return bool(os.read(0, 1))
    except OSError:
        return False
