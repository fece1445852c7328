"""Makes the attempts of `verify` and `fork`, and stores those that are worth keeping."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from .. import config
from ..backend.selection import open_backend
from ..errors import AgentReplayError
from ..errors import warn as log
from ..replay.plan import Plan
from ..store import temporary
from ..wire import store_key
from .processes import rewinding
from .result import AttemptResult
from .result_guesses import run_with_best_guess
from .spec import AttemptSpec
from .target import ReplayTarget

if TYPE_CHECKING:
    from .broker import Broker


@dataclass(slots=True)
class AttemptRunner:
    """Runs attempts that differ only in their plans. Get one from `attempt_runner`."""

    spec: AttemptSpec
    warn: Callable[[str], None]

    @property
    def target(self) -> ReplayTarget:
        return self.spec.target

    def attempt(self, plan: Plan, broker: "Broker | None" = None) -> AttemptResult:
        """Run an attempt. If the guard stops a tool that need not have run, answer it and start again."""
        while True:
            spec = replace(self.spec, plan=plan, service=broker.serving if broker else None)
            result = run_with_best_guess(spec, _is_settled, self.warn)
            stopped = result.report.unrunnable
            # A tool that has run for real must not run twice.
            can_retry = self.target.capabilities.has_exact_tools and not result.report.allowed
            if not (stopped and plan.policy and can_retry):
                return result
            result.discard()
            self.warn(
                f"The tool {min(stopped)} cannot run offline, so it is answered from the recording. "
                "Starting again."
            )
            plan = replace(plan, policy=replace(plan.policy, served=plan.policy.served | stopped))

    def attempt_quietly(self, plan: Plan) -> AttemptResult:
        """Run an attempt that the user does not see. It leaves stdin for the next, if that is a file."""
        with temporary.file() as unread, rewinding(self.spec.streams, detached=self.spec.detached):
            streams = self.spec.streams._replace(stdout=unread.fileno(), stderr=unread.fileno())
            return AttemptRunner(replace(self.spec, streams=streams), lambda _: None).attempt(plan)


@contextmanager
def attempt_runner(spec: AttemptSpec, warn: Callable[[str], None]) -> Iterator[AttemptRunner]:
    """Give a runner whose attempts are recorded in a temporary store, until `keep_attempt` copies them.

    In the real store, another command could take an attempt from the spool before it has been judged.
    """
    if config.disabled():
        raise AgentReplayError(
            "AGENT_REPLAY_DISABLED is set, so the agent would run for real. Unset it first."
        )
    store_key.key_of(config.home())  # a wrong key is refused before any attempt
    with temporary.folder() as home:
        yield AttemptRunner(replace(spec, home=home), warn)


def keep_attempt(result: AttemptResult) -> None:
    """Copy the runs of an attempt into the real store, or send them to the collector."""
    try:
        for trace_id in result.plan.replay_ids.values():
            if os.path.exists(path := result.spool_path(trace_id)):
                open_backend().add_attempt(path, trace_id)
    except (OSError, AgentReplayError) as error:
        log(f"The attempt could not be kept. {error}")


def _is_settled(result: AttemptResult) -> bool:
    """True if another reading of the tools' results would not help, or would repeat something real."""
    report = result.report
    return bool(report.has_left_recording or report.allowed or report.timeout or not result.skipped_effect())
