"""Describes an attempt: which runs it replays, how they are started, and where its output goes."""

import os
import signal
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import pairwise

from .. import config
from ..config import settings
from ..edits.sources import changed_definitions_in, sources
from ..errors import AgentReplayError
from ..ingest.recorded import describe_related_loss
from ..ingest.steps import make_steps
from ..model.span import Span
from ..redact import highest_placeholder
from ..replay.plan import Consent, Plan
from ..wire import attributes as names
from ..wire import encryption
from ..wire.attributes import DataKind
from ..wire.effects import of_kind, read_effects
from .checkouts import refuse_other_checkout
from .processes import Streams
from .target import ReplayTarget

HOME_VARIABLE = "AGENT_REPLAY_HOME"

_SIGNALS_FROM_OUTSIDE = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGKILL)


@dataclass(slots=True, kw_only=True)
class ReplayOptions:
    """What the user can choose about a replay."""

    command: list[str] = field(default_factory=list)  # in place of the recorded one
    run_tools: list[str] = field(default_factory=list)  # tools whose code runs, with its effects answered
    with_earlier: bool = False  # first replay every request or job that the process handled before
    break_at: int | None = None  # the step at which pdb opens
    post_mortem: bool = False  # pdb opens at a crash or a divergence
    timeout: float | None = None  # seconds for each process
    folder: str = field(default_factory=os.getcwd)  # the project's, unless the recording names a usable one
    streams: Streams = field(default_factory=Streams)
    detached: bool = False  # see `AttemptSpec.detached`
    unconfined: bool = False  # go on unasked where this machine cannot confine the agent

    @property
    def uses_debugger(self) -> bool:
        return bool(self.break_at or self.post_mortem)

    def project_folder(self, target: ReplayTarget) -> str:
        """Return the folder that the agent runs in. The user's own command runs where the user is."""
        here = os.path.realpath(self.folder)
        folder = here if self.command else os.path.realpath(target.folder(here))
        if folder != here:
            refuse_other_checkout(target, here, folder)
        return folder


@dataclass(frozen=True, slots=True, kw_only=True)
class AttemptSpec:
    """Everything that `run_attempt` needs. Make one with `make_spec`, and vary it with `replace`."""

    # Oldest first. The last gets the verdict, and any others are earlier requests or jobs of its process,
    # such as the earlier turns of a conversation.
    runs: Sequence[ReplayTarget]
    plan: Plan  # what the replaying processes are told
    commands: list[list[str]]  # started one after the other
    own_command: list[str]  # the user's, if they gave one
    folder: str  # the project's
    home: str  # of the store whose spool the attempt is recorded in
    environment: Mapping[str, str]  # to which the hooks' variables are added
    streams: Streams
    timeout: float | None
    # An attached attempt shares the caller's terminal and signals, so it needs the main thread, and only
    # one can run at a time. A detached attempt can run on any thread, beside others.
    detached: bool
    # Serves the processes while they run, as a `Broker` does. It is given the scratch folder.
    service: Callable[[str], AbstractContextManager[object]] | None = None
    cancelled: threading.Event | None = None  # once it is set, a detached attempt raises `AttemptCancelled`

    @property
    def target(self) -> ReplayTarget:
        return self.runs[-1]


def make_spec(runs: Sequence[ReplayTarget], options: ReplayOptions, commands: list[list[str]]) -> AttemptSpec:
    """Return the spec of a plain replay, with our own environment and store."""
    folder = options.project_folder(runs[-1])
    return AttemptSpec(
        runs=runs,
        plan=_make_plan(runs, options, folder),
        commands=commands,
        own_command=options.command,
        folder=folder,
        home=config.home(),
        environment=_inherited_environment(),
        streams=options.streams,
        timeout=options.timeout,
        detached=options.detached,
    )


def changed_definitions(spec: AttemptSpec) -> list[str]:
    """Return the names of the functions and constants that differ between the recording and the disk."""
    return list(changed_definitions_in(sources(spec.target.host, spec.folder), spec.target.recorded_tools()))


def _inherited_environment() -> dict[str, str]:
    """Return our environment, with the paths in our settings made absolute for a child in another folder."""
    environment = {**os.environ, **settings.pinned(), **encryption.child_variables()}
    if environment.get(HOME_VARIABLE):
        environment[HOME_VARIABLE] = config.home()
    if environment.get(config.tls_ca.variable):
        environment[config.tls_ca.variable] = os.path.abspath(config.tls_ca())
    return environment


def _make_plan(runs: Sequence[ReplayTarget], options: ReplayOptions, folder: str) -> Plan:
    target = runs[-1]
    hosted = _hosted_traces(runs, with_earlier=options.with_earlier)
    if loss := describe_related_loss(target.loaded.spans, target.loaded.host or target.host, hosted):
        raise AgentReplayError(f"{target.run.id} cannot be replayed:\n  {loss}")
    traces = [target.host, *hosted]
    steps: dict[str, int] = {}
    if target.rebuilt:
        from .rebuilt_script import step_numbers

        steps = step_numbers(target.host)
    else:
        for spans in traces:
            steps |= make_steps(read_effects(spans), of_kind(spans, DataKind.INTERPRETER), content=False)[1]
    texts = (
        value
        for spans in ([target.loaded.spans] if target.rebuilt else traces)
        for span in spans
        for value in span.attributes.values()
        if isinstance(value, str)
    )
    return Plan(
        host=target.host,
        hosted=hosted,
        target=target.loaded.trace_id,
        steps=steps,
        replay_ids={spans[0].trace_id: "" for spans in traces},  # each attempt gets its own
        trusted=all(run.loaded.trusted for run in runs),
        recorded_root=str(target.context.get("root", folder)),
        temporary_folder=tempfile.gettempdir(),
        first_placeholder=max(map(highest_placeholder, texts), default=0) + 1,
        signal=_interrupting_signal(target),
        run_tools=options.run_tools,
        break_at=options.break_at,
        post_mortem=options.post_mortem,
        rebuilt=target.rebuilt is not None,
        unconfined=Consent(options.unconfined),
    )


def _hosted_traces(runs: Sequence[ReplayTarget], *, with_earlier: bool) -> list[list[Span]]:
    """Return the traces of the requests and jobs that the attempt replays, in order."""
    target = runs[-1]
    for earlier, later in pairwise(runs):
        shares_host = later.is_hosted and earlier.run.host == later.run.host
        if not (shares_host and _came_before(earlier.root, later.root)):
            raise AgentReplayError(
                f"{earlier.run.id} did not come before {later.run.id} in the same process, so one attempt "
                "cannot replay both. Name the requests or jobs of one process, oldest first."
            )
    if not target.is_hosted:
        return target.loaded.hosted()
    if with_earlier or target.is_capture_block:
        others = target.loaded.hosted()
        before = [spans for spans in others if _came_before(of_kind(spans, DataKind.RUN)[0], target.root)]
        return [*before, target.loaded.spans]
    return [run.loaded.spans for run in runs]


def _came_before(first: Span, second: Span) -> bool:
    """True if two root spans are of the same process, and `first` began earlier."""
    same_process = all(
        first.attributes.get(key) == second.attributes.get(key) for key in (names.HOST_SCOPE, "process.pid")
    )
    return same_process and first.start_ns < second.start_ns


def _interrupting_signal(target: ReplayTarget) -> int | None:
    """Return the signal from outside that cut the run short, which the replay then sends again.

    A signal that the process brought on itself, as by a crash in C, has to recur by itself.
    """
    has_ended = target.root.end_ns is not None
    if target.rebuilt or (target.is_hosted and has_ended):
        return None
    root = next(iter(of_kind(target.host, DataKind.RUN)), target.root)
    number = root.attributes.get(names.SIGNAL, None if has_ended else signal.SIGKILL)
    return int(number) if number in _SIGNALS_FROM_OUTSIDE else None
