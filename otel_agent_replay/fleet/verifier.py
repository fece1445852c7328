"""The process in which a worker verifies one part. It is told on stdin, and answers on stdout."""

import os
import pickle
import signal
import sys
import threading

from ..store.audit.user_actions import acting_as
from ..verify.suite import verify_all


def main() -> None:
    names, options, actor = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_the_worker, args=[os.dup(0)], daemon=True).start()
    with open(os.dup(1), "wb") as answer, acting_as(actor):
        os.dup2(2, 1)
        # Or a process that outlived this one would keep the worker waiting.
        os.register_at_fork(after_in_child=answer.close)
        results = dict(verify_all(names, options, 1, None))  # with nobody to approve a command
        pickle.dump([results[at] for at in range(len(names))], answer)


def _end_with_the_worker(pipe: int) -> None:
    """Another worker repeats the part. A gentler signal would be kept as the agent's failure."""
    os.read(pipe, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
