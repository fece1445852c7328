"""Has the launcher call a model. The replaying process stays behind its guard, whichever client it uses."""

import json
import os
import pickle
import time
from typing import Any

from ..hooks.session import within

PIPE = "asks"

_sleep, _open, _urandom = time.sleep, os.open, os.urandom


def ask(scratch: str, question: dict[str, Any]) -> dict[str, Any]:
    path = os.path.join(scratch, "served", _urandom(8).hex())
    with within(None):
        with open(path, "wb") as file:
            pickle.dump(question, file)
        pipe = _open(os.path.join(scratch, PIPE), os.O_WRONLY)
        os.write(pipe, json.dumps(path).encode() + b"\n")
        os.close(pipe)
        while not os.access(path + ".answer", os.F_OK):
            _sleep(0.004)
        with open(path + ".answer", "rb") as file:
            answer: dict[str, Any] = pickle.load(file)  # our own launcher has just written it
    return answer
