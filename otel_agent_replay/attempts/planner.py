"""Works out what the replaying process needs to be told."""

import os
import signal
import tempfile
from dataclasses import dataclass, field

from ..edits.sources import changes_in, sources
from ..errors import AgentReplayError
from ..ingest.recorded import loss_around
from ..ingest.steps import make_steps
from ..model.span import Span
from ..record.ids import new_trace_id
from ..redact import highest_placeholder
from ..replay.plan import Plan
from ..wire import attributes as names
from ..wire.effects import of_kind, read_effects
from .target import ReplayTarget


@dataclass(slots=True)
class ReplayOptions:
    command: list[str] = field(default_factory=list)  # in place of the recorded one
    run_tools: list[str] = field(default_factory=list)
    with_earlier: bool = False
    break_at: int | None = None
    post_mortem: bool = False
    stdout_to_stderr: bool = False
    timeout: float | None = None


def make_plan(subject: ReplayTarget, options: ReplayOptions, *, compare: bool = True) -> Plan:
    """With `compare`, the plan names the definitions that differ on the disk."""
    loaded = subject.loaded
    hosted = [loaded.spans] if subject.is_hosted else loaded.hosted()
    if subject.is_hosted and (options.with_earlier or subject.entry.get("kind") == "block"):
        hosted[:0] = [
            spans for spans in loaded.hosted() if _came_before(of_kind(spans, "run")[0], subject.root)
        ]
    if loss := loss_around(loaded.spans, subject.host, hosted):
        raise AgentReplayError(f"{subject.run.id} cannot be replayed:\n  {loss}")
    traces = [subject.host, *hosted]
    steps: dict[str, int] = {}
    if subject.rebuilt:
        steps = {span.span_id: int(span.span_id, 16) for span in subject.host[2:]}
    for spans in () if subject.rebuilt else traces:
        steps |= make_steps(read_effects(spans), of_kind(spans, "interpreter"), content=False)[1]
    texts = (
        value
        for spans in ([loaded.spans] if subject.rebuilt else traces)
        for span in spans
        for value in span.attributes.values()
        if isinstance(value, str)
    )
    changed = changes_in(sources(subject.host, os.getcwd()), subject.recorded_tools()) if compare else {}
    return Plan(
        host=subject.host,
        hosted=hosted,
        target=loaded.trace_id,
        steps=steps,
        replay_ids={spans[0].trace_id: new_trace_id() for spans in traces},
        trusted=loaded.trusted,
        recorded_root=str(subject.context.get("root", os.getcwd())),
        temporary_folder=tempfile.gettempdir(),
        first_placeholder=max(map(highest_placeholder, texts), default=0) + 1,
        signal=_interruption(subject),
        run_tools=options.run_tools,
        changed=list(changed),
        break_at=options.break_at,
        post_mortem=options.post_mortem,
        rebuilt=subject.rebuilt is not None,
    )


def _came_before(other: Span, root: Span) -> bool:
    same_process = all(
        other.attributes.get(key) == root.attributes.get(key) for key in (names.HOST_SCOPE, "process.pid")
    )
    return same_process and other.start_ns < root.start_ns


def _interruption(subject: ReplayTarget) -> int | None:
    """The signal that cut the run short, if it came from outside. A crash in C has to happen by itself."""
    if subject.rebuilt or (subject.is_hosted and subject.root.end_ns is not None):
        return None
    root = next(iter(of_kind(subject.host, "run")), subject.root)
    number = root.attributes.get(names.SIGNAL, signal.SIGKILL if subject.root.end_ns is None else None)
    outside = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGKILL)
    return int(number) if number in outside else None
