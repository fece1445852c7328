"""What `verify` and `fork` share: one attempt under a policy, recorded apart until it is worth keeping."""

import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .. import config
from ..backend.loader import remote_client
from ..errors import AgentReplayError
from ..errors import warn as log
from ..model.span import Span
from ..replay.plan import Plan
from ..shipper import address
from ..store import temporary
from ..wire import files, spool, store_key
from ..wire.spool import reader as spool_reader
from .launch import afresh, forget, launched
from .planner import ReplayOptions
from .result import AttemptResult, case_of
from .target import ReplayTarget

if TYPE_CHECKING:
    from .broker import Broker

T = TypeVar("T")

_HOME = "AGENT_REPLAY_HOME"


@dataclass(slots=True)
class JudgedAttempt(Generic[T]):
    plan: Plan
    result: T
    events: dict[str, list[Any]]


@dataclass(slots=True)
class AttemptRunner:
    """Attempts are recorded in a folder of their own, where no reader can take them away too soon."""

    subject: ReplayTarget
    options: ReplayOptions
    commands: list[list[str]]
    warn: Callable[[str], None]
    folder: str

    def attempt(
        self, plan: Plan, judge: Callable[[AttemptResult], T], broker: "Broker | None" = None
    ) -> JudgedAttempt[T]:
        """It is made again where the guard stopped a tool that need not have run."""
        while True:
            with self._as_the_store():
                made = self._guessing(afresh(plan), judge, broker)
                stopped = set(made.events.get("unrunnable", ()))
                if not (stopped and plan.policy) or self.subject.rebuilt or "allowed" in made.events:
                    return made
                forget(made.plan)
            self.warn(
                f"The tool {min(stopped)} cannot run offline, so it is answered from "
                "the recording. Starting again."
            )
            plan = replace(plan, policy=replace(plan.policy, served=plan.policy.served | stopped))

    def _guessing(
        self, plan: Plan, judge: Callable[[AttemptResult], T], broker: "Broker | None"
    ) -> JudgedAttempt[T]:
        def once(plan: Plan) -> tuple[JudgedAttempt[T], dict[str, list[Any]], float]:
            beside = broker.serving if broker else lambda _: nullcontext()
            with launched(self.subject, self.options, plan, self.commands, beside) as (report, exits):
                case = case_of(self.subject, plan, report, exits)
                settled = case.events.keys() & {"free", "allowed", "timeout"} or not case.left_over()
                return (
                    JudgedAttempt(plan, judge(case), case.events),
                    case.events,
                    math.inf if settled else report.claimed(),
                )

        if not self.subject.rebuilt:
            return once(plan)[0]
        from .result_guesses import best_attempt

        return best_attempt(plan, once, self.warn)

    def path_of(self, plan: Plan) -> str:
        return spool.path_for(self.folder, plan.replay_ids[plan.target], replay=True)

    def spans_of(self, plan: Plan) -> list[Span]:
        try:
            return spool_reader.read(self.path_of(plan))
        except FileNotFoundError:
            return []

    def keep(self, plan: Plan) -> None:
        """Move an attempt's run into the store, or to the collector."""
        try:
            for trace_id in plan.replay_ids.values():
                if os.path.exists(path := spool.path_for(self.folder, trace_id, replay=True)):
                    _hand_in(path, trace_id)
        except (OSError, AgentReplayError) as error:
            log(f"The attempt could not be kept. {error}")

    @contextmanager
    def _as_the_store(self) -> Iterator[None]:
        own = {_HOME: self.folder} | config.without_cluster()
        before = {name: os.environ.get(name) for name in own}
        os.environ.update(own)
        try:
            yield
        finally:
            for name, value in before.items():
                os.environ.pop(name) if value is None else os.environ.update({name: value})


@contextmanager
def bench(
    subject: ReplayTarget, options: ReplayOptions, commands: list[list[str]], warn: Callable[[str], None]
) -> Iterator[AttemptRunner]:
    """Also goes to the project's folder, and back."""
    here = os.getcwd()
    if config.disabled():
        raise AgentReplayError(
            "AGENT_REPLAY_DISABLED is set, so the agent would run for real. Unset it first."
        )
    store_key.key_of(config.home())  # a wrong key is refused before any attempt
    if os.environ.get(_HOME):
        os.environ[_HOME] = config.home()  # it may be a relative path
    os.environ.update(address.pinned())
    with temporary.folder() as folder:
        if not options.command:
            os.chdir(subject.folder())
        try:
            yield AttemptRunner(subject, options, commands, warn, folder)
        finally:
            os.chdir(here)


def _hand_in(path: str, trace_id: str) -> None:
    if client := remote_client():
        from ..backend.upload import upload

        upload(client, spool_reader.read(path))
        return
    store_key.key_of(config.home(), create=True)
    with (
        open(path, "rb") as source,
        files.replacing(spool.path_for(config.home(), trace_id, replay=True)) as kept,
    ):
        shutil.copyfileobj(source, kept)
