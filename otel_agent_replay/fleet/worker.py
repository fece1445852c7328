"""What Dask calls on a worker.

A worker with another release may not have this module at all. So `client.py` finds a worker's version with
the standard library alone, and never relies on these names to do so.
"""

import asyncio
import logging
import os
from collections.abc import Callable
from contextvars import ContextVar

from ..config import redaction_patterns, settings
from ..errors import AgentReplayError
from ..redact import Redactor
from . import jobs

current_job: ContextVar[jobs.FleetJob] = ContextVar("current_job")
"""The job whose part this thread is running."""


async def admit(job: jobs.FleetJob, check: bytes) -> str | None:
    """Return why this worker cannot take part in the job, or None if it can.

    Dask calls this on the worker's event loop, which must stay responsive, so the checks run in a thread.
    """

    def run_checks() -> bytes:
        settings.check()
        with jobs.join(job):
            if extra_check := jobs.unpack(job, check):
                extra_check()
        return b""

    outcome = await asyncio.to_thread(_result_or_message, run_checks)
    return outcome if isinstance(outcome, str) else None


def work(part: bytes, job: jobs.FleetJob, task: bytes) -> bytes | str:
    """Run one part, and return its packed result or an error message."""
    from distributed import get_worker

    def run_part() -> bytes:
        current_job.set(job)
        with jobs.join(job) as store:
            return jobs.pack(job, jobs.unpack(job, task)(store, jobs.unpack(job, part)))

    outcome = _result_or_message(run_part)
    return f"On the worker at {get_worker().address}: {outcome}" if isinstance(outcome, str) else outcome


def without_secrets(text: str) -> str:
    """Redact text, including the user's patterns and the secrets in this process's environment."""
    redactor = Redactor(redaction_patterns())
    redactor.learn_environment(os.environ)
    return redactor.text(text)


def _result_or_message(action: Callable[[], bytes]) -> bytes | str:
    """Return the action's result, or a redacted message if it raises.

    Dask would send an exception together with its frames, and not all of ours can be pickled.
    """
    try:
        return action()
    except AgentReplayError as error:
        return without_secrets(str(error))
    except Exception as error:
        logging.getLogger("otel_agent_replay").exception("agent-replay: a part of a fleet job failed")
        return without_secrets(f"{type(error).__name__}: {error}. The worker's log has more.")
