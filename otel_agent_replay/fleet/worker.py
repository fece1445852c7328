"""What Dask calls on a worker.

A worker with another release may not have this module at all. So `client.py` finds a worker's version with
the standard library alone, and never relies on these names to do so.
"""

import asyncio
import logging
import os
from collections.abc import Callable

from ..config import settings
from ..errors import AgentReplayError
from ..redact import Redactor
from . import jobs


async def admit(job: jobs.FleetJob, check: bytes) -> str | None:
    """Why this worker cannot take part, if so. Dask calls it in the loop that must go on answering."""

    def checked() -> bytes:
        settings.check()
        with jobs.joined(job):
            if further := jobs.unpacked(job, check):
                further()
        return b""

    outcome = await asyncio.to_thread(_explained, checked)
    return outcome if isinstance(outcome, str) else None


def work(part: bytes, job: jobs.FleetJob, task: bytes) -> bytes | str:
    """The part's result, or why there is none."""
    from distributed import get_worker

    def done() -> bytes:
        with jobs.joined(job) as store:
            return jobs.packed(job, jobs.unpacked(job, task)(store, jobs.unpacked(job, part)))

    outcome = _explained(done)
    return f"On the worker at {get_worker().address}: {outcome}" if isinstance(outcome, str) else outcome


def without_secrets(text: str) -> str:
    redactor = Redactor()
    redactor.learn_environment(os.environ)
    return redactor.text(text)


def _explained(action: Callable[[], bytes]) -> bytes | str:
    """An exception would travel with its frames, and not all of ours can be pickled."""
    try:
        return action()
    except AgentReplayError as error:
        return without_secrets(str(error))
    except Exception as error:
        logging.getLogger("otel_agent_replay").exception("agent-replay: a part of a fleet job failed")
        return without_secrets(f"{type(error).__name__}: {error}. The worker's log has more.")
