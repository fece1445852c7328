"""Builds a run from the spans that the recorder wrote."""

from collections.abc import Iterable
from typing import Any

from ..errors import AgentReplayError
from ..model.run import Failure, Run, Step, moment, replay_id
from ..model.span import Span
from ..wire import attributes as names
from ..wire import manifests
from ..wire.effects import RecordedEffect, of_kind, read_effects
from ..wire.parts import joined
from .mcp import servers_in
from .steps import exception_of, make_steps

_REQUESTS_TO_STOP = (2, 15)  # SIGINT and SIGTERM
_LABELS = {
    "session_id": ("session.id", "gen_ai.conversation.id"),
    "user_id": ("user.id", "enduser.id"),
    "release": ("service.version",),
    "environment": ("deployment.environment.name", "deployment.environment"),
    "prompt_version": (names.PROMPT_VERSION,),
    "git_commit": ("vcs.ref.head.revision",),
}


def assemble(spans: list[Span], *, live: bool = False, content: bool = True) -> Run | None:
    """The run that one trace holds, if it holds one. Without `content`, steps have no input or output.

    `live` says that the trace is still being written.
    """
    spans = joined(spans)
    arrival = manifests.arrival(spans)
    root = next(iter(of_kind(spans, "run")), None)
    if root is None and manifests.was_shipped(spans):
        root = _stand_in_root(spans)
        arrival.unaccounted |= arrival.is_intact
    if root is None or root.attributes.get(names.DISCARDED) or root.attributes.get(names.CONTEXT_ONLY):
        return None
    if root.attributes.get(names.FORMAT, 1) > names.VERSION:
        raise AgentReplayError(
            f"Run {replay_id(root.trace_id)} was recorded by a newer release. Upgrade otel-agent-replay."
        )
    effects, notes = read_effects(spans), of_kind(spans, "note")
    steps, numbers = make_steps(effects, of_kind(spans, "interpreter"), content=content)
    models = [step for step in steps if step.kind == "model"]
    run = Run(
        trace_id=root.trace_id,
        id=replay_id(root.trace_id),
        agent=str(root.attributes.get("gen_ai.agent.name", "agent")),
        source="recorder",
        started_at=moment(root.start_ns),
        status="ok",
        fidelity="exact",
        origin=root.attributes.get(names.ORIGIN),
        host=root.attributes.get(names.HOST),
        duration_ms=None if root.end_ns is None else (root.end_ns - root.start_ns) / 1e6,
        command=list(root.attributes[names.COMMAND]) if names.COMMAND in root.attributes else None,
        exit_code=root.attributes.get("process.exit.code"),
        gaps=_distinct(note.attributes.get(names.GAP) for note in notes),
        redactions=_distinct(rule for note in notes for rule in note.attributes.get(names.REDACTED, ())),
        aliases=_distinct(note.attributes.get(names.ALIAS) for note in notes),
        model_calls=len(models),
        tool_calls=sum(step.kind == "tool" for step in steps),
        input_tokens=_total(step.input_tokens for step in models),
        cached_tokens=_total(step.cached_tokens for step in models),
        output_tokens=_total(step.output_tokens for step in models),
        steps=steps,
        mcp_servers=servers_in(effects, numbers) if content else [],
    )
    _label(run, root, notes, effects)
    _judge(run, root, spans, numbers, live or not arrival.finished)
    if arrival.is_intact:
        _weigh(run, root, spans, effects, numbers)
    else:
        run.fidelity = "view-only"
        run.gaps.append(_loss("This recording", arrival))
    return run


def loss_around(spans: list[Span], host: list[Span], others: Iterable[list[Span]] = ()) -> str | None:
    """What a run's host, or the runs to be replayed with it, lost on their way to a collector."""
    arrival = manifests.arrival(host)
    # A collector on the recorder's machine may have read the host straight from the spool.
    if (needed := manifests.arrival(spans).host) and (not host or manifests.was_shipped(host)):
        is_whole = needed == manifests.WHOLE and arrival.finished and bool(arrival.reached)
        arrival.unaccounted |= not is_whole and arrival.reached.get(needed.file, -1) < needed.offset
    if not arrival.is_intact:
        return _loss("The recording of the process that it ran in", arrival)
    for other in others:
        if not (arrival := manifests.arrival(other)).is_intact:
            return _loss(f"{replay_id(other[0].trace_id)}, which ran in the same process,", arrival)
    return None


def _loss(subject: str, arrival: manifests.Arrival) -> str:
    causes = [
        f"{arrival.missing:,} span(s) are missing" if arrival.missing else "",
        f"{arrival.altered:,} span(s) were cut or changed" if arrival.altered else "",
        "a list of the spans that were sent is missing or cut" if arrival.unaccounted else "",
    ]
    return (
        f"{subject} has not arrived whole: {', and '.join(filter(None, causes))}. If the rest does not "
        "follow, a collector on the way lost it: exempt the scope otel_agent_replay from its sampling, "
        "filters and attribute limits, or point AGENT_REPLAY_SERVER straight at this one."
    )


def _stand_in_root(spans: list[Span]) -> Span:
    """So that a recording whose root is lost is listed as damaged, and not taken for other tracing."""
    first = min(spans, key=lambda span: span.start_ns)
    attributes = {"gen_ai.agent.name": first.resource.get("service.name", "agent")}
    return Span(first.trace_id, "", None, "", first.start_ns, attributes=attributes, resource=first.resource)


def last_exception(root: Span, spans: list[Span]) -> Span | None:
    """The span that holds the exception which ended the run."""
    tops = [span for span in of_kind(spans, "interpreter") if span.parent_id == root.span_id]
    return next((span for span in [root, *reversed(tops)] if exception_of(span)), None)


def _label(run: Run, root: Span, notes: list[Span], effects: list[RecordedEffect]) -> None:
    """What the agent said last wins over what it was started with, and that over a guess."""
    sources = [note.attributes for note in reversed(notes)] + [root.attributes, root.resource]
    sources += [recorded.span.attributes for recorded in effects if recorded.effect.kind == "model"]
    for member, keys in _LABELS.items():
        value = next((source[key] for source in sources for key in keys if key in source), None)
        setattr(run, member, None if value is None else str(value))


def _judge(run: Run, root: Span, spans: list[Span], numbers: dict[str, int], live: bool) -> None:
    last_step = len(run.steps) or None
    crashed = last_exception(root, spans)
    declared = next((n for n in of_kind(spans, "note") if names.FAILURE in n.attributes), None)
    if root.end_ns is None and live:
        run.status = "running"
    elif root.attributes.get(names.SIGNAL) in _REQUESTS_TO_STOP and any(
        names.SERVES in s.attributes for s in spans
    ):
        run.status = "ok"  # that is how a server ends
    elif crashed and run.exit_code != 0 and (error := exception_of(crashed)):
        error.step = numbers.get(crashed.attributes.get(names.FAILED_AT, ""), last_step)
        run.status, run.error = "failed", error
    elif declared:
        before = _steps_before(run.steps, declared.start_ns)
        run.status, run.error = "failed", Failure("Failure", declared.attributes[names.FAILURE], before)
    elif root.status == "error":
        kind = str(root.attributes.get("error.type", "Error"))
        run.status, run.error = "failed", Failure(kind, root.status_message, last_step)
    elif root.end_ns is None or root.attributes.get(names.ENDING_UNKNOWN):
        run.status = "unknown"


def _weigh(
    run: Run, root: Span, spans: list[Span], effects: list[RecordedEffect], numbers: dict[str, int]
) -> None:
    """Decide whether the run can be replayed."""
    blocked = any(note.attributes.get(names.BLOCKS_REPLAY) for note in of_kind(spans, "note"))
    if damaged := [recorded for recorded in effects if recorded.damaged]:
        number = numbers.get(damaged[0].span.span_id)
        run.gaps.append(
            f"Part of {f'step {number}' if number else 'an effect'} is missing from the trace: a span was "
            "lost or cut on its way here. Export the run again from where it was recorded."
        )
    if root.end_ns is None and run.status != "running":
        run.gaps.append(
            "The recording stops without an ending: the process was killed, or the store's disk was full. "
            "Under `agent-replay run`, a kill is recorded too."
        )
    tops = [span for span in of_kind(spans, "interpreter") if span.parent_id == root.span_id]
    if root.end_ns and names.SIGNAL not in root.attributes and len(tops) == 1 and tops[0].end_ns is None:
        run.gaps.append(
            "The agent's process stopped recording before it ended, so its last steps may be missing. "
            "Check the free space of the store's disk, and that the agent does not replace itself with exec."
        )
    if blocked or damaged or not (run.host or of_kind(spans, "interpreter") or run.status == "running"):
        run.fidelity = "view-only"


def _steps_before(steps: list[Step], time_ns: int) -> int | None:
    return sum(step.started_at <= moment(time_ns) for step in steps) or None


def _distinct(values: Iterable[Any]) -> list[str]:
    return list(dict.fromkeys(str(value) for value in values if value is not None))


def _total(numbers: Iterable[int | None]) -> int | None:
    known = [number for number in numbers if number is not None]
    return sum(known) if known else None
