"""Asks the launcher to call a real model, so that the replaying process can stay behind its guard.

A request is a pickled file in the scratch folder, whose path is written to a named pipe. The launcher's
broker writes the result beside it. This works whichever HTTP client the agent uses.
"""

import json
import os
import pickle
import time
from typing import Any, TypedDict

from ..hooks.session import within
from .plan import load_pickle

PIPE = "asks"
_POLL_SECONDS = 0.004

_sleep, _open, _urandom = time.sleep, os.open, os.urandom


class LiveCallRequest(TypedDict):
    """A model call, as the agent sent it."""

    url: str
    headers: dict[str, str]
    body: bytes
    changes: dict[str, Any]  # what a fork changes in it
    protocol: str


class LiveCallResult(TypedDict, total=False):
    """The broker's reply: `head` and `chunks`, or `problem`, or `halt`."""

    head: dict[str, Any]
    chunks: list[bytes]
    problem: str  # why the call failed, which leaves the replay with no verdict
    halt: str  # why the call was not made: it could have gone over `--max-cost`


def call_model(scratch: str, request: LiveCallRequest) -> LiveCallResult:
    """Send the request to the broker, and block until it replies."""
    path = os.path.join(scratch, "served", _urandom(8).hex())
    with within(None):
        with open(path, "wb") as file:
            pickle.dump(request, file)
        pipe = _open(os.path.join(scratch, PIPE), os.O_WRONLY)
        os.write(pipe, json.dumps(path).encode() + b"\n")
        os.close(pipe)
        while not os.access(path + ".answer", os.F_OK):
            _sleep(_POLL_SECONDS)
        with open(path + ".answer", "rb") as file:
            result: LiveCallResult = load_pickle(file)
    return result
