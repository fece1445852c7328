"""The child process in which a worker verifies one part.

It reads a pickled request from stdin, and writes the pickled results to stdout.
"""

import os
import pickle
import signal
import sys
import threading

from ..store.audit.user_actions import acting_as
from ..verify.suite import verify_all


def main() -> None:
    names, options, actor = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_worker, args=[os.dup(0)], daemon=True).start()
    with open(os.dup(1), "wb") as result_pipe, acting_as(actor):
        os.dup2(2, 1)  # anything printed goes to stderr, so that it cannot corrupt the results
        # A forked child that outlived this process would hold the pipe open and keep the worker waiting.
        os.register_at_fork(after_in_child=result_pipe.close)
        results = dict(verify_all(names, options, 1, None))  # None: nobody can approve a command here
        pickle.dump([results[index] for index in range(len(names))], result_pipe)


def _exit_with_worker(pipe: int) -> None:
    """Kill this process group once the worker's end of the pipe closes. Another worker repeats the part.

    It sends SIGKILL, because a gentler signal would be recorded as a failure of the agent.
    """
    os.read(pipe, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
