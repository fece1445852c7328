"""Builds a run from third-party tracing."""

from dataclasses import dataclass, replace
from typing import Any

from ..model.kinds import Kind
from ..model.message import FinishReason, PartType
from ..model.run import Failure, Fidelity, Run, RunSource, Status, Step, moment, replay_id
from ..model.span import Span, SpanKind
from ..wire.effects import rules_applied
from . import advice, billing, dialects
from .dialects.parsed_span import ContentLoss, MissingEnd, ParsedSpan, SpanCategory, failure_of, maybe_json
from .duplicate_calls import TOKEN_FIELDS, SpanTree, merge_duplicate_calls
from .labels import labels_of, user_and_session
from .recorded import RUN_LABELS
from .steps import CONTROL_FLOW_EXCEPTIONS, sum_known
from .tool_calls import ToolCallRequest, match_tool_calls, tool_call_requests

_RUN_LABELS = RUN_LABELS | {"prompt_version": ("gen_ai.prompt.version", "llm.prompt_template.version")}
_LABEL_KEYS = [key for keys in _RUN_LABELS.values() for key in keys]
_REMOTE_CALL_ATTRIBUTES = (
    "http.request.method",
    "http.method",
    "db.system",
    "db.system.name",
    "rpc.system",
    "mcp.method.name",
)
_AGENT_ACTIVITY = (SpanCategory.MODEL, SpanCategory.TOOL, SpanCategory.AGENT)

# Looking up an enum member is slow on Python 3.11, so those used in hot loops are bound once.
_MODEL = SpanCategory.MODEL
_TOOL = SpanCategory.TOOL
_AGENT = SpanCategory.AGENT


@dataclass(slots=True)
class RebuiltRun:
    """A run that was built from third-party tracing, with what is needed to replay it."""

    run: Run
    step_spans: list[ParsedSpan]  # one for each step
    requests: list[ToolCallRequest]
    raised: Failure | None  # the error of the outermost failed span, with its class's full name


def rebuild(spans: list[Span], parsed_spans: list[ParsedSpan] | None = None) -> RebuiltRun | None:
    """Build the run, or return None if the spans show no agent. `parsed_spans` saves parsing them again."""
    if parsed_spans is None:
        parsed_spans = [
            parsed for trace in spans_by_trace(spans).values() for parsed in dialects.parse_spans(trace)
        ]
    if not any(parsed.kind in _AGENT_ACTIVITY for parsed in parsed_spans):
        return None
    trace_id, trace_ids = spans[0].trace_id, {span.trace_id for span in spans}
    redactions = rules_applied(spans)
    spans = sorted((span for span in spans if span.kind != SpanKind.LOG), key=_start_order)
    parsed_spans = sorted(parsed_spans, key=lambda parsed: _start_order(parsed.span))
    for parsed in parsed_spans:
        if parsed.error and parsed.error.type.endswith(CONTROL_FLOW_EXCEPTIONS):
            parsed.error = None
    tree = SpanTree(spans)
    calls = merge_duplicate_calls(parsed_spans, tree)
    root, raised = _root_and_failure(spans, parsed_spans, tree)
    requests = tool_call_requests([parsed for parsed in calls if parsed.kind == _MODEL])
    inferred = match_tool_calls(requests, [parsed for parsed in calls if parsed.kind == _TOOL], raised)
    step_spans = _in_step_order(
        calls + inferred + [parsed for parsed in parsed_spans if parsed.kind == SpanCategory.RETRIEVAL],
        requests,
    )
    steps = _steps(step_spans, tree)
    models = [step for step in steps if step.kind == Kind.MODEL]
    started = min((span.start_ns for span in spans if span.start_ns), default=0)
    run = Run(
        trace_id=trace_id,
        id=replay_id(trace_id),
        agent=_agent_name(parsed_spans, spans),
        source=RunSource(
            next((parsed for parsed in step_spans if parsed.kind == _MODEL), parsed_spans[0]).dialect
        ),
        started_at=moment(started),
        status=Status.OK if root else Status.UNKNOWN,
        fidelity=Fidelity.REBUILT,
        duration_ms=(max(span.end_ns or 0 for span in spans) - started) / 1e6 if spans[-1].end_ns else None,
        aliases=sorted(trace_ids - {trace_id}),
        redactions=redactions,
        model_calls=len(models),
        tool_calls=sum(step.kind == Kind.TOOL for step in steps),
        input_tokens=sum_known([step.input_tokens for step in models]),
        cached_tokens=sum_known([step.cached_tokens for step in models]),
        output_tokens=sum_known([step.output_tokens for step in models]),
        steps=steps,
    )
    _set_labels(run, spans, parsed_spans)
    _set_status(run, raised)
    _set_fidelity(run, step_spans, requests)
    if root is None and any(parsed.span.parent_id for parsed in calls):
        run.gaps.append(
            "The span around these steps has not arrived: the run is still going on, its process was "
            "killed, or that span is exported elsewhere. Until it does, the run's ending is unknown."
        )
    _note_outside_calls(run, spans, parsed_spans, tree)
    return RebuiltRun(run, step_spans, requests, raised)


def spans_by_trace(spans: list[Span]) -> dict[str, list[Span]]:
    traces: dict[str, list[Span]] = {}
    for span in spans:
        traces.setdefault(span.trace_id, []).append(span)
    return traces


def _start_order(span: Span) -> tuple[int, int, str]:
    """Return a sort key that orders spans by start, with an enclosing span before those inside it."""
    return span.start_ns, -(span.end_ns or 0), span.span_id


def _root_and_failure(
    spans: list[Span], parsed_spans: list[ParsedSpan], tree: SpanTree
) -> tuple[Span | None, Failure | None]:
    """Return the span that covers the whole run, and its error or that of the last outermost agent."""
    kinds = {id(parsed.span): parsed.kind for parsed in parsed_spans}
    agents = [parsed for parsed in parsed_spans if parsed.kind == _AGENT]
    enclosing = tree.ancestor_finder([parsed.span for parsed in parsed_spans])
    outer_agents = [parsed.span for parsed in agents if enclosing.nearest_above(parsed.span) is None]
    roots = [
        span
        for span in spans
        if kinds.get(id(span), _AGENT) == _AGENT
        and tree.parent(span) is None
        # A request's parent may be in a caller that sends its spans elsewhere.
        and (span.parent_id is None or span.kind in (SpanKind.SERVER, SpanKind.CONSUMER))
    ]
    # Only the last agent counts, since one that failed may have been started again.
    failures = [
        failure
        for span in roots + outer_agents[-1:]
        if (failure := failure_of(span)) and not failure.type.endswith(CONTROL_FLOW_EXCEPTIONS)
    ]
    raised = next((failure for failure in failures if failure.traceback), next(iter(failures), None))
    whole = roots or [span for span in outer_agents if span.start_ns <= spans[0].start_ns]
    return next(iter(whole), None), raised


def _in_step_order(step_spans: list[ParsedSpan], requests: list[ToolCallRequest]) -> list[ParsedSpan]:
    """Sort by start time.

    Some clocks count whole milliseconds, so ties are broken by the order of the conversation.
    """
    model_calls = [parsed for parsed in step_spans if parsed.kind == _MODEL]
    position = {call: (number, 0) for number, call in enumerate(model_calls)}
    for number, request in enumerate(requests, 1):
        if request.step:
            position[request.step] = position[request.model_call][0], number
    start = {parsed: parsed.span.start_ns for parsed in step_spans}
    for request in requests:
        if call := request.step:  # whatever its clock says, it ran between its request and its result
            if request.answered_in:
                start[call] = min(start[call], start[request.answered_in])
            start[call] = max(start[call], start[request.model_call])
    return sorted(
        step_spans,
        key=lambda parsed: (start[parsed], position.get(parsed, (0, 0)), _start_order(parsed.span)),
    )


def _steps(step_spans: list[ParsedSpan], tree: SpanTree) -> list[Step]:
    tool_numbers = {
        id(parsed.span): number
        for number, parsed in enumerate(step_spans, 1)
        if parsed.kind == _TOOL and not parsed.inferred
    }
    enclosing = tree.ancestor_finder(
        [parsed.span for parsed in step_spans if id(parsed.span) in tool_numbers]
    )
    steps = []
    for number, parsed in enumerate(step_spans, 1):
        span = parsed.span
        step = Step(
            number,
            Kind(parsed.kind),
            parsed.name or parsed.response_model or "unknown",
            span.span_id,
            moment(span.start_ns),
        )
        parent = tool_numbers.get(id(enclosing.nearest_above(span)))
        step.parent = parent if parent is not None and parent < number else None
        step.latency_ms = None if span.end_ns is None else (parsed.end_ns - span.start_ns) / 1e6
        step.input, step.output = parsed.input, parsed.output
        step.retries, step.call_id = parsed.retries, parsed.call_id
        step.error = _with_short_type(parsed.error, number)
        if parsed.kind == _MODEL:
            step.provider, step.response_model = (
                parsed.provider and parsed.provider.lower(),
                parsed.response_model,
            )
            step.settings, step.tools = parsed.settings, parsed.tools
            for member in TOKEN_FIELDS:
                setattr(step, member, getattr(parsed, member))
            billing.read_traced(step, span.attributes)
            if parsed.output:
                has_calls = any(part["type"] == PartType.TOOL_CALL for part in parsed.output[0]["parts"])
                reason = parsed.output[0]["finish_reason"] or FinishReason.STOP
                step.finish_reason = (
                    FinishReason.TOOL_CALL if has_calls and reason != FinishReason.LENGTH else reason
                )
        elif isinstance(step.output, str) and parsed.kind == _TOOL:
            step.output = maybe_json(step.output)
        steps.append(step)
    return steps


def _with_short_type(failure: Failure | None, step: int | None) -> Failure | None:
    """Return a copy of the failure that names this step, and its class without the module."""
    return failure and replace(failure, type=failure.type.rpartition(".")[2], step=step)


def _agent_name(parsed_spans: list[ParsedSpan], spans: list[Span]) -> str:
    named = next((parsed.name for parsed in parsed_spans if parsed.kind == _AGENT and parsed.name), None)
    service = str(parsed_spans[0].span.resource.get("service.name") or "unknown_service")
    return named or (spans[0].name if service.startswith("unknown_service") else service)


def _set_labels(run: Run, spans: list[Span], parsed_spans: list[ParsedSpan]) -> None:
    values: dict[str, Any] = {}
    for span in spans:
        for source in span.attributes, span.resource:
            for key in filter(source.__contains__, _LABEL_KEYS):
                values.setdefault(key, source[key])
    for member, keys in _RUN_LABELS.items():
        setattr(
            run, member, next((str(values[key]) for key in keys if values.get(key) not in (None, "")), None)
        )
    if not (run.user_id and run.session_id):
        settings = {id(parsed.span): parsed.settings for parsed in parsed_spans}
        user, session = user_and_session(
            label for span in spans for label in labels_of(span, settings.get(id(span)))
        )
        run.user_id, run.session_id = run.user_id or user, run.session_id or session


def _set_status(run: Run, raised: Failure | None) -> None:
    """Mark the run as failed if it raised an error, or if its last step is a model call that failed."""
    top_level = [step for step in run.steps if step.parent is None]
    if raised:
        error = _with_short_type(raised, len(run.steps) or None)
        assert error is not None
        for step in run.steps:
            if step.error and step.error.message == error.message:
                error.step = step.step
        run.status, run.error = Status.FAILED, error
    if (
        top_level
        and top_level[-1].kind == Kind.MODEL
        and top_level[-1].error
        and not (raised and raised.traceback)
    ):
        run.status, run.error = Status.FAILED, replace(top_level[-1].error)


def _set_fidelity(run: Run, step_spans: list[ParsedSpan], requests: list[ToolCallRequest]) -> None:
    """Decide whether the run can be replayed, and add a gap for each thing that the trace lacks.

    A loss inside a tool does not prevent a replay, which never asks for those steps.
    """
    affected: dict[ContentLoss, list[tuple[Step, ParsedSpan]]] = {}
    blocked = False
    for step, parsed in zip(run.steps, step_spans, strict=True):
        losses = set(parsed.losses)
        if parsed.kind == _MODEL and parsed.span.dropped_attributes:
            losses.add(ContentLoss.DROPPED)
        for loss in losses:
            affected.setdefault(loss, []).append((step, parsed))
        # A replay can do without the start of a long conversation, but must compare what is new in a request.
        is_tolerable = (
            parsed.losses == {ContentLoss.DROPPED}
            and parsed.missing == MissingEnd.HEAD
            and parsed.input
            and (parsed.output or parsed.error)
        )
        blocked |= bool(parsed.losses and not is_tolerable and step.parent is None)
    for loss, steps in sorted(affected.items()):
        run.gaps.append(advice.describe_loss(loss, steps[0][1], _describe_steps([step for step, _ in steps])))
    if not run.model_calls:
        run.gaps.append("The trace has no model call. Add an instrumentor for the model's client library.")
    if blocked or not run.model_calls:
        run.fidelity = Fidelity.VIEW_ONLY
        return
    without_result = [request.part["name"] for request in requests if request.step is None]
    without_result += [
        parsed.name
        for parsed in step_spans
        if parsed.kind == _TOOL and not (parsed.has_output or parsed.error)
    ]
    # Frameworks name their final-answer and hand-off tools like this, and those have no result.
    if without_result := [name for name in without_result if not name.startswith(("final_", "transfer_to_"))]:
        run.gaps.append(
            "The trace has no result for "
            f"{', '.join(list(dict.fromkeys(without_result))[:5])}. A replay that gets to "
            "that call stops there. Trace tools as well, or record the agent with `agent-replay run`."
        )


def _note_outside_calls(run: Run, spans: list[Span], parsed_spans: list[ParsedSpan], tree: SpanTree) -> None:
    """Add a gap for what the agent fetched outside any tool, since a trace has no answers for that.

    This can be told only if every tool call has a span.
    """
    if run.fidelity != Fidelity.REBUILT or any(
        step.kind == Kind.TOOL and step.latency_ms is None for step in run.steps
    ):
        return
    fetching = {
        id(parsed.span)
        for parsed in parsed_spans
        if parsed.kind in (SpanCategory.RETRIEVAL, SpanCategory.EMBEDDING)
    }
    covered = tree.ancestor_finder([parsed.span for parsed in parsed_spans if parsed.kind in (_MODEL, _TOOL)])
    known = {id(parsed.span) for parsed in parsed_spans} - fetching
    outside = [
        span.name
        for span in spans
        if id(span) not in known
        and (
            id(span) in fetching
            or (
                span.kind == SpanKind.CLIENT
                and any(key in span.attributes for key in _REMOTE_CALL_ATTRIBUTES)
            )
        )
        and covered.nearest_above(span) is None
    ]
    if outside:
        run.gaps.append(
            "The trace cannot answer what was fetched outside any tool "
            f"({', '.join(list(dict.fromkeys(outside))[:3])}). "
            "A replay stops where that leaves the process. Record the agent with "
            "`agent-replay run` to keep it."
        )


def _describe_steps(steps: list[Step]) -> str:
    """Return a phrase such as "step 3" or "steps 1, 2 and 4"."""
    numbers = [str(step.step) for step in steps]
    if len(numbers) > 6:
        return f"{len(numbers)} steps, from step {numbers[0]}"
    return f"step {numbers[0]}" if len(numbers) == 1 else f"steps {', '.join(numbers[:-1])} and {numbers[-1]}"
