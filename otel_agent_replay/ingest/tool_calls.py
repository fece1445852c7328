"""Infers a run's tool calls from its messages, and matches them to the spans that report them."""

import re
from dataclasses import dataclass, replace
from typing import Any

from ..model.message import Message, Part, PartType, Role
from ..model.run import Failure
from ..providers.normal_form import result_text
from .dialects.parsed_span import MissingEnd, ParsedSpan, SpanCategory, maybe_json

_MAX_CANDIDATES = 200  # how far back a match is looked for, which keeps a long run linear


@dataclass(slots=True, eq=False)
class ToolCallRequest:
    """A tool call that a model asked for."""

    part: Part
    model_call: ParsedSpan  # the model call whose answer holds it
    result: Part | None = None
    answered_in: ParsedSpan | None = None  # the model call that was sent the result
    step: ParsedSpan | None = None  # the tool call that carried it out, whether reported or inferred


def tool_call_requests(models: list[ParsedSpan]) -> list[ToolCallRequest]:
    """Return the tool calls that the models asked for, each with any result that a later call was sent."""
    requests: list[ToolCallRequest] = []
    waiting: list[list[ToolCallRequest]] = []  # the unanswered requests of each model call, newest last
    previous = None
    for model_call in models:
        calls, results = (
            last_exchange(model_call.input or []) if model_call.missing != MissingEnd.TAIL else ([], [])
        )
        if results:
            asked = _take_matching_requests(calls, results, waiting)
            if asked is None and previous is not None and previous.output is None and not previous.error:
                # The previous call's span lost its answer, but this call's history repeats it.
                asked = [ToolCallRequest(call, previous) for call in calls]
                requests += asked
            for request, result in _pair_results(asked or [], results):
                request.result, request.answered_in = result, model_call
        if new_requests := [ToolCallRequest(part, model_call) for part in requested_calls(model_call)]:
            requests += new_requests
            waiting = [*waiting[-_MAX_CANDIDATES:], new_requests]
        previous = model_call
    return requests


def requested_calls(parsed: ParsedSpan) -> list[Part]:
    """Return the tool calls in the first choice of a model's answer."""
    return [
        part
        for message in (parsed.output or [])[:1]
        for part in message["parts"]
        if part["type"] == PartType.TOOL_CALL
    ]


def last_exchange(messages: list[Message]) -> tuple[list[Part], list[Part]]:
    """Return the tool calls in the assistant's last turn, and the results that follow it."""
    calls: list[Part] = []
    results: list[Part] = []
    in_assistant_turn = False
    for message in reversed(messages):
        if message["role"] == Role.ASSISTANT:
            in_assistant_turn = True
            calls[:0] = (part for part in message["parts"] if part["type"] == PartType.TOOL_CALL)
        elif in_assistant_turn:
            break
        else:
            results[:0] = (part for part in message["parts"] if part["type"] == PartType.TOOL_RESPONSE)
    return calls, results


def _take_matching_requests(
    calls: list[Part], results: list[Part], waiting: list[list[ToolCallRequest]]
) -> list[ToolCallRequest] | None:
    """Remove and return the waiting requests that these results answer, matched by id or else by content."""
    ids = {part["id"] for part in calls + results} - {None}
    wanted = [(call["name"], call["arguments"]) for call in calls]

    def match_score(asked: list[ToolCallRequest]) -> int:
        by_id = any(request.part["id"] in ids for request in asked)
        by_content = wanted == [(request.part["name"], request.part["arguments"]) for request in asked]
        return 2 * by_id + by_content

    best = max(reversed(waiting), key=match_score, default=None)
    if best is None or not (match_score(best) or (not calls and len(waiting) == 1)):
        return None
    waiting[:] = [asked for asked in waiting if asked is not best]
    return best


def _pair_results(asked: list[ToolCallRequest], results: list[Part]) -> list[tuple[ToolCallRequest, Part]]:
    """Pair requests with results by id, or else by position."""
    by_id = {result["id"]: result for result in results if result["id"]}
    pairs = [(request, by_id[request.part["id"]]) for request in asked if request.part["id"] in by_id]
    # Position is needed because one instrumentor writes different ids on a call and on its result.
    return pairs or (list(zip(asked, results, strict=True)) if len(asked) == len(results) else [])


def match_tool_calls(
    requests: list[ToolCallRequest], reported: list[ParsedSpan], crash: Failure | None
) -> list[ParsedSpan]:
    """Match the reported tool calls to their requests, and return inferred calls for the other requests.

    A call is inferred only if its result was sent to the model, or if `crash` was raised inside it.
    """
    by_name: dict[str, list[ToolCallRequest]] = {}
    upcoming = sorted(requests, key=lambda request: request.model_call.span.start_ns)[::-1]
    for call in reported:
        while upcoming and upcoming[-1].model_call.span.start_ns <= call.span.start_ns:
            request = upcoming.pop()
            by_name.setdefault(request.part["name"], []).append(request)
        candidates = by_name.get(call.name, [])
        if matched := _matching_request(call, candidates[-_MAX_CANDIDATES:]):
            candidates.remove(matched)
            _apply_request(call, matched)
    inferred = []
    for request in requests:
        raised = _raised_by(request, crash) if request.step is None and request.result is None else None
        if request.step is None and (request.result or raised):
            model_call = request.model_call
            span = replace(model_call.span, start_ns=model_call.end_ns, end_ns=None, attributes={})
            call = ParsedSpan(
                SpanCategory.TOOL, span, model_call.dialect, request.part["name"], inferred=True
            )
            inferred.append(call)
            _apply_request(call, request)
            if raised:
                call.error, crash = replace(raised), None
            elif request.result and request.result.get("is_error"):
                call.error = Failure("ToolError", str(call.sent))
    return inferred


def _matching_request(parsed: ParsedSpan, candidates: list[ToolCallRequest]) -> ToolCallRequest | None:
    """Return the request behind a tool's span: the one with its id, or its arguments, or else the oldest."""
    in_time = [
        request
        for request in candidates
        if request.answered_in is None or request.answered_in.end_ns >= parsed.span.start_ns
    ]
    arguments = argument_values(parsed.input)
    return (
        next(
            (
                request
                for request in reversed(in_time)
                if parsed.call_id and request.part["id"] == parsed.call_id
            ),
            None,
        )
        or next(
            (request for request in in_time if argument_values(request.part["arguments"]) == arguments), None
        )
        or next(iter(in_time), None)
    )


def argument_values(arguments: Any) -> list[str]:
    """Return the values of a call's arguments, in a form that ignores their names, order and types."""
    return sorted(map(str, arguments.values())) if isinstance(arguments, dict) else [str(arguments)]


def _apply_request(parsed: ParsedSpan, request: ToolCallRequest) -> None:
    """Link a tool call to its request, and fill in from the messages whatever its span lacks."""
    request.step, parsed.call_id = parsed, request.part["id"] or parsed.call_id
    if not isinstance(parsed.input, dict):  # LangChain writes a single argument as a bare value
        parsed.input = request.part["arguments"]
    if request.result:
        parsed.sent, parsed.was_sent = result_text(request.result["response"]), True
        if not parsed.has_output and not parsed.error:
            parsed.output, parsed.has_output = maybe_json(parsed.sent), True


def _raised_by(request: ToolCallRequest, crash: Failure | None) -> Failure | None:
    """Return the error that ended the run, if its traceback passes through a function of the tool's name."""
    frame = rf", in {re.escape(request.part['name'])}$"
    return crash if crash and re.search(frame, crash.traceback or "", re.MULTILINE) else None
