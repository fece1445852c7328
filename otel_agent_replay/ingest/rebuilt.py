"""Builds a run from other people's tracing."""

from dataclasses import dataclass, replace
from typing import Any

from ..model.run import Failure, Run, Step, moment, replay_id
from ..model.span import LOG, Span
from ..wire.effects import rules_applied
from . import advice, dialects
from .dialects.parsed_span import DROPPED, ParsedSpan, failure_of, structured
from .duplicate_calls import SpanTree, merged
from .tool_calls import ToolCallRequest, requests_in, tool_steps

_LABELS = {
    "session_id": (
        "session.id",
        "gen_ai.conversation.id",
        "traceloop.association.properties.session_id",
        "ai.telemetry.metadata.sessionId",
    ),
    "user_id": (
        "user.id",
        "enduser.id",
        "traceloop.association.properties.user_id",
        "ai.telemetry.metadata.userId",
    ),
    "release": ("service.version",),
    "environment": ("deployment.environment.name", "deployment.environment"),
    "prompt_version": ("gen_ai.prompt.version", "llm.prompt_template.version"),
    "git_commit": ("vcs.ref.head.revision",),
}
_LABEL_KEYS = frozenset(key for keys in _LABELS.values() for key in keys)
_TOKENS = ("input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens")
_OUTSIDE_CALLS = (
    "http.request.method",
    "http.method",
    "db.system",
    "db.system.name",
    "rpc.system",
    "mcp.method.name",
)
# Frameworks raise these through a span to pause it or to hand over, which is no failure.
_SIGNALS = ("GraphInterrupt", "ParentCommand", "ApprovalRequired", "CallDeferred")


@dataclass(slots=True)
class RebuiltRun:
    run: Run
    sightings: list[ParsedSpan]  # one for each step
    requests: list[ToolCallRequest]
    raised: Failure | None  # what the outermost failed span says, with its class's full name


def rebuild(spans: list[Span], sightings: list[ParsedSpan] | None = None) -> RebuiltRun | None:
    """None if the spans show no agent. `sightings` are those of the spans, if they have been read."""
    if sightings is None:
        sightings = [seen for trace in by_trace(spans).values() for seen in dialects.sightings(trace)]
    if not any(seen.kind in ("model", "tool", "agent") for seen in sightings):
        return None
    trace_id, trace_ids = spans[0].trace_id, {span.trace_id for span in spans}
    redactions = rules_applied(spans)
    spans = sorted((span for span in spans if span.kind != LOG), key=_order)
    sightings = sorted(sightings, key=lambda seen: _order(seen.span))
    for seen in sightings:
        if seen.error and seen.error.type.endswith(_SIGNALS):
            seen.error = None
    tree = SpanTree(spans)
    calls = merged(sightings, tree)
    root, raised = _ending(spans, sightings, tree)
    requests = requests_in([seen for seen in calls if seen.kind == "model"])
    inferred = tool_steps(requests, [seen for seen in calls if seen.kind == "tool"], raised)
    found = _in_order(calls + inferred + [seen for seen in sightings if seen.kind == "retrieval"], requests)
    steps = _steps(found, tree)
    models = [step for step in steps if step.kind == "model"]
    started = min(span.start_ns for span in spans)
    run = Run(
        trace_id=trace_id,
        id=replay_id(trace_id),
        agent=_agent(sightings, spans),
        source=next((seen for seen in found if seen.kind == "model"), sightings[0]).dialect,
        started_at=moment(started),
        status="ok" if root else "unknown",
        fidelity="rebuilt",
        duration_ms=(max(span.end_ns or 0 for span in spans) - started) / 1e6 if spans[-1].end_ns else None,
        aliases=sorted(trace_ids - {trace_id}),
        redactions=redactions,
        model_calls=len(models),
        tool_calls=sum(step.kind == "tool" for step in steps),
        input_tokens=_total([step.input_tokens for step in models]),
        cached_tokens=_total([step.cached_tokens for step in models]),
        output_tokens=_total([step.output_tokens for step in models]),
        steps=steps,
    )
    _label(run, spans)
    _judge(run, raised)
    _weigh(run, found, requests)
    if root is None and any(seen.span.parent_id for seen in calls):
        run.gaps.append(
            "The span around these steps has not arrived: the run is still going on, its process was "
            "killed, or that span is exported elsewhere. Until it does, the run's ending is unknown."
        )
    _note_outside_calls(run, spans, sightings, tree)
    return RebuiltRun(run, found, requests, raised)


def by_trace(spans: list[Span]) -> dict[str, list[Span]]:
    traces: dict[str, list[Span]] = {}
    for span in spans:
        traces.setdefault(span.trace_id, []).append(span)
    return traces


def _order(span: Span) -> tuple[int, int, str]:
    return span.start_ns, -(span.end_ns or 0), span.span_id


def _ending(
    spans: list[Span], sightings: list[ParsedSpan], tree: SpanTree
) -> tuple[Span | None, Failure | None]:
    """The span that stands for the whole run, and how it or an outermost agent inside it failed."""
    kinds = {id(seen.span): seen.kind for seen in sightings}
    agents = [seen for seen in sightings if seen.kind == "agent"]
    enclosing = tree.nearest([seen.span for seen in sightings])
    tops = [seen.span for seen in agents if enclosing.above(seen.span) is None]
    roots = [
        span
        for span in spans
        if kinds.get(id(span), "agent") == "agent"
        and tree.parent(span) is None
        # A request's parent may be in a caller that sends its spans elsewhere.
        and (span.parent_id is None or span.kind in ("server", "consumer"))
    ]
    # An agent that failed and was started again has not failed.
    failures = [
        failure
        for span in roots + tops[-1:]
        if (failure := failure_of(span)) and not failure.type.endswith(_SIGNALS)
    ]
    raised = next((failure for failure in failures if failure.traceback), next(iter(failures), None))
    whole = roots or [span for span in tops if span.start_ns <= spans[0].start_ns]
    return next(iter(whole), None), raised


def _in_order(found: list[ParsedSpan], requests: list[ToolCallRequest]) -> list[ParsedSpan]:
    """By start. Clocks that count whole milliseconds leave ties, which the conversation breaks."""
    place = {seen: (number, 0) for number, seen in enumerate(each for each in found if each.kind == "model")}
    for number, request in enumerate(requests, 1):
        if request.step:
            place[request.step] = place[request.asker][0], number
    start = {seen: seen.span.start_ns for seen in found}
    for request in requests:
        if request.step and request.step.inferred and request.answered_in:
            start[request.step] = min(start[request.step], start[request.answered_in])
    return sorted(found, key=lambda seen: (start[seen], place.get(seen, (0, 0)), _order(seen.span)))


def _steps(found: list[ParsedSpan], tree: SpanTree) -> list[Step]:
    tools = {
        id(seen.span): number
        for number, seen in enumerate(found, 1)
        if seen.kind == "tool" and not seen.inferred
    }
    enclosing = tree.nearest([seen.span for seen in found if id(seen.span) in tools])
    steps = []
    for number, seen in enumerate(found, 1):
        span = seen.span
        step = Step(
            number,
            seen.kind,
            seen.name or seen.response_model or "unknown",
            span.span_id,
            moment(span.start_ns),
        )
        step.parent = parent if (parent := tools.get(id(enclosing.above(span)), number)) < number else None
        step.latency_ms = None if span.end_ns is None else (seen.end_ns - span.start_ns) / 1e6
        step.input, step.output, step.retries, step.call_id = (
            seen.input,
            seen.output,
            seen.retries,
            seen.call_id,
        )
        step.error = _shown(seen.error, number)
        if seen.kind == "model":
            step.provider, step.response_model = seen.provider and seen.provider.lower(), seen.response_model
            step.settings, step.tools = seen.settings, seen.tools
            for member in _TOKENS:
                setattr(step, member, getattr(seen, member))
            if seen.output:
                calls = any(part["type"] == "tool_call" for part in seen.output[0]["parts"])
                reason = seen.output[0]["finish_reason"] or "stop"
                step.finish_reason = "tool_call" if calls and reason != "length" else reason
        elif isinstance(step.output, str) and seen.kind == "tool":
            step.output = structured(step.output)
        steps.append(step)
    return steps


def _shown(failure: Failure | None, step: int | None) -> Failure | None:
    return failure and replace(failure, type=failure.type.rpartition(".")[2], step=step)


def _agent(sightings: list[ParsedSpan], spans: list[Span]) -> str:
    named = next((seen.name for seen in sightings if seen.kind == "agent" and seen.name), None)
    service = str(sightings[0].span.resource.get("service.name") or "unknown_service")
    return named or (spans[0].name if service.startswith("unknown_service") else service)


def _label(run: Run, spans: list[Span]) -> None:
    said: dict[str, Any] = {}
    for span in spans:
        for source in span.attributes, span.resource:
            for key in _LABEL_KEYS.intersection(source):
                said.setdefault(key, source[key])
    for member, keys in _LABELS.items():
        setattr(run, member, next((str(said[key]) for key in keys if said.get(key) not in (None, "")), None))


def _judge(run: Run, raised: Failure | None) -> None:
    top = [step for step in run.steps if step.parent is None]
    if raised:
        shown = _shown(raised, len(run.steps) or None)
        assert shown is not None
        for step in run.steps:
            if step.error and step.error.message == shown.message:
                shown.step = step.step
        run.status, run.error = "failed", shown
    if top and top[-1].kind == "model" and top[-1].error and not (raised and raised.traceback):
        run.status, run.error = "failed", replace(top[-1].error)


def _weigh(run: Run, found: list[ParsedSpan], requests: list[ToolCallRequest]) -> None:
    """Decide whether the run can be replayed. What lies inside a tool is never asked for."""
    affected: dict[str, list[tuple[Step, ParsedSpan]]] = {}
    blocked = False
    for step, seen in zip(run.steps, found, strict=True):
        for loss in seen.losses | (
            {DROPPED} if seen.kind == "model" and seen.span.dropped_attributes else set()
        ):
            affected.setdefault(loss, []).append((step, seen))
        # The start of a long conversation can be taken on trust, but not what is new in a request.
        bearable = (
            seen.losses == {DROPPED} and seen.missing == "head" and seen.input and (seen.output or seen.error)
        )
        blocked |= bool(seen.losses and not bearable and step.parent is None)
    for loss, steps in sorted(affected.items()):
        run.gaps.append(advice.gap(loss, steps[0][1], _named([step for step, _ in steps])))
    if not run.model_calls:
        run.gaps.append("The trace has no model call. Add an instrumentor for the model's client library.")
    if blocked or not run.model_calls:
        run.fidelity = "view-only"
        return
    unknown = [request.part["name"] for request in requests if request.step is None]
    unknown += [seen.name for seen in found if seen.kind == "tool" and not (seen.has_output or seen.error)]
    if unknown := [name for name in unknown if not name.startswith(("final_", "transfer_to_"))]:
        run.gaps.append(
            "The trace has no result for "
            f"{', '.join(list(dict.fromkeys(unknown))[:5])}. A replay that gets to "
            "that call stops there. Trace tools as well, or record the agent with `agent-replay run`."
        )


def _note_outside_calls(run: Run, spans: list[Span], sightings: list[ParsedSpan], tree: SpanTree) -> None:
    """Where tools have spans, it shows what the agent fetched by itself, which a trace has no answer for."""
    if run.fidelity != "rebuilt" or any(
        step.kind == "tool" and step.latency_ms is None for step in run.steps
    ):
        return
    fetching = {id(seen.span) for seen in sightings if seen.kind in ("retrieval", "embedding")}
    covered = tree.nearest([seen.span for seen in sightings if seen.kind in ("model", "tool")])
    known = {id(seen.span) for seen in sightings} - fetching
    outside = [
        span.name
        for span in spans
        if id(span) not in known
        and (
            id(span) in fetching
            or (span.kind == "client" and any(key in span.attributes for key in _OUTSIDE_CALLS))
        )
        and covered.above(span) is None
    ]
    if outside:
        run.gaps.append(
            "The trace cannot answer what was fetched outside any tool "
            f"({', '.join(list(dict.fromkeys(outside))[:3])}). "
            "A replay stops where that leaves the process. Record the agent with "
            "`agent-replay run` to keep it."
        )


def _named(steps: list[Step]) -> str:
    numbers = [str(step.step) for step in steps]
    if len(numbers) > 6:
        return f"{len(numbers)} steps, from step {numbers[0]}"
    return f"step {numbers[0]}" if len(numbers) == 1 else f"steps {', '.join(numbers[:-1])} and {numbers[-1]}"


def _total(numbers: list[int | None]) -> int | None:
    known = [number for number in numbers if number is not None]
    return sum(known) if known else None
