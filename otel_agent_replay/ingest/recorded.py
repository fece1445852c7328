"""Builds a run from the spans that the recorder wrote."""

import shlex
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ..errors import AgentReplayError
from ..model.effect import EntryKind
from ..model.kinds import Kind
from ..model.requests import McpDetails, McpRequest, ToolRequest
from ..model.run import (
    Failure,
    Fidelity,
    McpCall,
    McpConnection,
    Run,
    RunSource,
    Status,
    Step,
    moment,
    replay_id,
)
from ..model.span import Span, SpanStatus
from ..wire import attributes as names
from ..wire import manifests
from ..wire.attributes import DataKind
from ..wire.effects import RecordedEffect, json_attribute, of_kind, read_effects
from ..wire.parts import joined
from ..wire.values import plain
from .outputs import output_of
from .queries import queries_of
from .steps import exception_of, make_steps, sum_known

# For each member of `Run`, the attributes that can supply it, in order of preference.
RUN_LABELS: dict[str, tuple[str, ...]] = {
    "session_id": ("session.id", "gen_ai.conversation.id"),
    "user_id": ("user.id", "enduser.id"),
    "release": ("service.version",),
    "environment": ("deployment.environment.name", "deployment.environment"),
    "prompt_version": (names.PROMPT_VERSION,),
    "git_commit": ("vcs.ref.head.revision",),
}
_SERVER_INFO = "io.modelcontextprotocol/serverInfo"


def assemble(spans: list[Span], *, live: bool = False, content: bool = True) -> Run | None:
    """Return the run that one recorded trace holds, or None if it holds none.

    `live` means that the trace is still being written. Without `content`, steps have no input or output.
    """
    spans = joined(spans)
    arrival = manifests.arrival(spans)
    root = next(iter(of_kind(spans, DataKind.RUN)), None)
    if root is None and manifests.was_shipped(spans):
        root = _placeholder_root(spans)
        arrival.lacks_manifest |= arrival.is_intact
    if root is None or root.attributes.get(names.DISCARDED) or root.attributes.get(names.CONTEXT_ONLY):
        return None
    if root.attributes.get(names.FORMAT, 1) > names.VERSION:
        raise AgentReplayError(
            f"Run {replay_id(root.trace_id)} was recorded by a newer release. Upgrade otel-agent-replay."
        )
    effects, notes = read_effects(spans), of_kind(spans, DataKind.NOTE)
    steps, step_numbers = make_steps(effects, of_kind(spans, DataKind.INTERPRETER), content=content)
    models = [step for step in steps if step.kind == Kind.MODEL]
    run = Run(
        trace_id=root.trace_id,
        id=replay_id(root.trace_id),
        agent=str(root.attributes.get("gen_ai.agent.name", "agent")),
        source=RunSource.RECORDER,
        started_at=moment(root.start_ns),
        status=Status.OK,
        fidelity=Fidelity.EXACT,
        origin=root.attributes.get(names.ORIGIN),
        host=root.attributes.get(names.HOST),
        duration_ms=None if root.end_ns is None else (root.end_ns - root.start_ns) / 1e6,
        command=list(root.attributes[names.COMMAND]) if names.COMMAND in root.attributes else None,
        exit_code=root.attributes.get("process.exit.code"),
        gaps=_distinct(note.attributes.get(names.GAP) for note in notes),
        redactions=_distinct(rule for note in notes for rule in note.attributes.get(names.REDACTED, ())),
        aliases=_distinct(note.attributes.get(names.ALIAS) for note in notes),
        model_calls=len(models),
        tool_calls=sum(step.kind == Kind.TOOL for step in steps),
        input_tokens=sum_known(step.input_tokens for step in models),
        cached_tokens=sum_known(step.cached_tokens for step in models),
        output_tokens=sum_known(step.output_tokens for step in models),
        steps=steps,
        request=_request_of(root),
        queries=queries_of(effects, steps, step_numbers) if content else [],
        mcp_servers=_mcp_servers(effects, step_numbers) if content else [],
        output=output_of(root, spans) if content else None,
        answered_steps=[
            step_numbers[span.span_id]
            for span in spans
            if span.attributes.get(names.ANSWERED) and span.span_id in step_numbers
        ],
    )
    _set_labels(run, root, notes, effects)
    _set_status(run, root, spans, step_numbers, live=live or not arrival.finished)
    if arrival.is_intact:
        _set_fidelity(run, root, spans, effects, step_numbers)
    else:
        run.fidelity = Fidelity.VIEW_ONLY
        run.gaps.append(_describe_loss("This recording", arrival))
    return run


def describe_related_loss(
    spans: list[Span], host: list[Span], others: Iterable[list[Span]] = ()
) -> str | None:
    """Describe any spans that were lost on the way to a collector from the traces that a replay also needs.

    `host` is the trace of the process that served this run, and `others` are the runs to be replayed with
    it.
    """
    arrival = manifests.arrival(host)
    # A collector on the recorder's machine may have read the host straight from the spool.
    if (needed := manifests.arrival(spans).host) and (not host or manifests.was_shipped(host)):
        is_whole = needed == manifests.END_OF_HOST and arrival.finished and bool(arrival.reached)
        arrival.lacks_manifest |= not is_whole and arrival.reached.get(needed.file, -1) < needed.offset
    if not arrival.is_intact:
        return _describe_loss("The recording of the process that it ran in", arrival)
    for other in others:
        if not (arrival := manifests.arrival(other)).is_intact:
            return _describe_loss(f"{replay_id(other[0].trace_id)}, which ran in the same process,", arrival)
    return None


def _describe_loss(what: str, arrival: manifests.Arrival) -> str:
    causes = [
        f"{arrival.missing:,} span(s) are missing" if arrival.missing else "",
        f"{arrival.altered:,} span(s) were cut or changed" if arrival.altered else "",
        "a list of the spans that were sent is missing or cut" if arrival.lacks_manifest else "",
    ]
    return (
        f"{what} has not arrived whole: {', and '.join(filter(None, causes))}. If the rest does not "
        "follow, a collector on the way lost it: exempt the scope otel_agent_replay from its sampling, "
        "filters and attribute limits, or point AGENT_REPLAY_SERVER straight at this one."
    )


def _placeholder_root(spans: list[Span]) -> Span:
    """Make up a root for a recording that lost its own.

    The run is then listed as damaged, and not mistaken for third-party tracing.
    """
    first = min(spans, key=lambda span: span.start_ns)
    attributes = {"gen_ai.agent.name": first.resource.get("service.name", "agent")}
    return Span(first.trace_id, "", None, "", first.start_ns, attributes=attributes, resource=first.resource)


def last_exception(root: Span, spans: list[Span]) -> Span | None:
    """Return the span that holds the exception which ended the run."""
    interpreters = [span for span in of_kind(spans, DataKind.INTERPRETER) if span.parent_id == root.span_id]
    return next((span for span in [root, *reversed(interpreters)] if exception_of(span)), None)


def _request_of(root: Span) -> str | None:
    """Return the method and path of the request that began the run, if one did."""
    with suppress(ValueError, TypeError, KeyError):
        entry = json_attribute(root, names.ENTRY)
        return str(entry["name"]) if EntryKind(entry["kind"]).is_request else None
    return None


def _set_labels(run: Run, root: Span, notes: list[Span], effects: list[RecordedEffect]) -> None:
    """Set the run's session, user, release and similar labels.

    The agent's latest note wins over the root span and its resource, and those win over a model call's
    attributes.
    """
    sources = [note.attributes for note in reversed(notes)] + [root.attributes, root.resource]
    sources += [recorded.span.attributes for recorded in effects if recorded.effect.kind == Kind.MODEL]
    for member, keys in RUN_LABELS.items():
        value = next((source[key] for source in sources for key in keys if key in source), None)
        setattr(run, member, None if value is None else str(value))
    if run.session_id is None:
        run.session_id = next(
            iter(_distinct(note.attributes.get(names.FRAMEWORK_SESSION) for note in notes)), None
        )


def _set_status(run: Run, root: Span, spans: list[Span], step_numbers: dict[str, int], *, live: bool) -> None:
    """Set the run's status and error from how it ended. The first rule that applies wins."""
    last_step = len(run.steps) or None
    crashed = last_exception(root, spans)
    declared = next(
        (note for note in of_kind(spans, DataKind.NOTE) if names.FAILURE in note.attributes), None
    )
    if root.end_ns is None and live:
        run.status = Status.RUNNING
    elif root.attributes.get(names.SIGNAL) in names.STOP_SIGNALS and any(
        names.SERVES in span.attributes for span in spans
    ):
        run.status = Status.OK  # a server is normally stopped by a signal
    elif crashed and run.exit_code != 0 and (error := exception_of(crashed)):
        error.step = step_numbers.get(crashed.attributes.get(names.FAILED_AT, ""), last_step)
        run.status, run.error = Status.FAILED, error
    elif declared:
        before = _steps_before(run.steps, declared.start_ns)
        run.status, run.error = Status.FAILED, Failure("Failure", declared.attributes[names.FAILURE], before)
    elif root.status == SpanStatus.ERROR:
        kind = str(root.attributes.get("error.type", "Error"))
        run.status, run.error = Status.FAILED, Failure(kind, root.status_message, last_step)
    elif root.end_ns is None or root.attributes.get(names.ENDING_UNKNOWN):
        run.status = Status.UNKNOWN


def _set_fidelity(
    run: Run, root: Span, spans: list[Span], effects: list[RecordedEffect], step_numbers: dict[str, int]
) -> None:
    """Decide whether the run can be replayed, and add a gap for each part that the recording lacks."""
    blocked = any(note.attributes.get(names.BLOCKS_REPLAY) for note in of_kind(spans, DataKind.NOTE))
    if damaged := [recorded for recorded in effects if recorded.damaged]:
        number = step_numbers.get(damaged[0].span.span_id)
        run.gaps.append(
            f"Part of {f'step {number}' if number else 'an effect'} is missing from the trace: a span was "
            "lost or cut on its way here. Export the run again from where it was recorded."
        )
    if root.end_ns is None and run.status != Status.RUNNING:
        run.gaps.append(
            "The recording stops without an ending: the process was killed, or the store's disk was full. "
            "Under `agent-replay run`, a kill is recorded too."
        )
    interpreters = [span for span in of_kind(spans, DataKind.INTERPRETER) if span.parent_id == root.span_id]
    if (
        root.end_ns
        and names.SIGNAL not in root.attributes
        and len(interpreters) == 1
        and interpreters[0].end_ns is None
    ):
        run.gaps.append(
            "The agent's process stopped recording before it ended, so its last steps may be missing. "
            "Check the free space of the store's disk, and that the agent does not replace itself with exec."
        )
    if (
        blocked
        or damaged
        or not (run.host or of_kind(spans, DataKind.INTERPRETER) or run.status == Status.RUNNING)
    ):
        run.fidelity = Fidelity.VIEW_ONLY


def _steps_before(steps: list[Step], time_ns: int) -> int | None:
    """Return how many steps had started by this time, or None if none had."""
    return sum(step.started_at <= moment(time_ns) for step in steps) or None


def _distinct(values: Iterable[Any]) -> list[str]:
    return list(dict.fromkeys(str(value) for value in values if value is not None))


def _mcp_servers(effects: list[RecordedEffect], step_numbers: dict[str, int]) -> list[McpConnection]:
    """Describe each MCP connection for `Run.mcp_servers`, since handshakes and tool lists are not steps."""
    servers: dict[str, McpConnection] = {}
    latest_connect = ""
    for recorded in effects:
        effect = recorded.effect
        if recorded.damaged or not (effect.kind == Kind.MCP or effect.is_mcp_tool):
            continue
        if effect.details.get("is_reported"):
            continue
        if effect.kind == Kind.MCP and effect.name == "connect":
            latest_connect = recorded.span.span_id  # the fallback for an effect that names no connection
        server = servers.setdefault(
            str(effect.details_as(McpDetails).get("connection", latest_connect)),
            {"name": None, "address": None, "tools": [], "calls": []},
        )
        with suppress(AttributeError, KeyError, TypeError, ValueError, RecursionError):  # a malformed trace
            _add_mcp_effect(server, recorded, step_numbers.get(recorded.span.span_id))
    return [server for server in servers.values() if server["tools"] or server["calls"]]


def _add_mcp_effect(server: McpConnection, recorded: RecordedEffect, step: int | None) -> None:
    effect, outcome = recorded.effect, recorded.outcome
    result = outcome.value.get("result") if outcome and outcome.value else None
    if effect.kind == Kind.TOOL:
        call: McpCall = {"step": step}
        if effect.background:  # the step is the tool that wraps it, whose arguments and result may differ
            span = recorded.span
            call |= {
                "name": effect.name,
                "input": plain(effect.request_as(ToolRequest)["arguments"]),
                "output": plain(result),
                "error": (span.status_message or "Error") if span.status == SpanStatus.ERROR else None,
            }
        server["calls"].append(call)
    elif effect.name == "connect":
        address = plain(effect.request_as(McpRequest)["params"])["server"]
        # The arguments are joined so that redaction sees a flag such as `--token` next to its value.
        server["address"] = shlex.join(address) if isinstance(address, list) else address
    elif effect.name == "tools/list":
        server["tools"] += list(plain(result)["tools"])
    elif effect.name in ("initialize", "server/discover"):
        handshake = plain(result)
        server["name"] = (handshake.get("serverInfo") or handshake["_meta"][_SERVER_INFO])["name"]
