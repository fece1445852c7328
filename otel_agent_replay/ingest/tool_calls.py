"""Works out a run's tool calls from its messages, and ties them to the spans that report them."""

import re
from dataclasses import dataclass, replace
from typing import Any

from ..model.message import Message, Part
from ..model.run import Failure
from ..providers.normal_form import result_text
from .dialects.parsed_span import ParsedSpan, structured


@dataclass(slots=True, eq=False)
class ToolCallRequest:
    """A tool call that a model asked for."""

    part: Part
    asker: ParsedSpan
    result: Part | None = None
    answered_in: ParsedSpan | None = None
    step: ParsedSpan | None = None


def requests_in(models: list[ParsedSpan]) -> list[ToolCallRequest]:
    """Each with the result that a later call was given, if one was."""
    found: list[ToolCallRequest] = []
    waiting: list[list[ToolCallRequest]] = []  # by answer, newest last
    previous = None
    for seen in models:
        calls, results = last_exchange(seen.input or []) if seen.missing != "tail" else ([], [])
        if results:
            asked = _asked_for(calls, results, waiting)
            if asked is None and previous is not None and previous.output is None and not previous.error:
                found += (
                    asked := [ToolCallRequest(call, previous) for call in calls]
                )  # its own span lost them
            for request, result in _paired(asked or [], results):
                request.result, request.answered_in = result, seen
        if made := [ToolCallRequest(part, seen) for part in requested_calls(seen)]:
            found += made
            waiting = [*waiting[-200:], made]
        previous = seen
    return found


def requested_calls(seen: ParsedSpan) -> list[Part]:
    return [
        part
        for message in (seen.output or [])[:1]
        for part in message["parts"]
        if part["type"] == "tool_call"
    ]


def last_exchange(messages: list[Message]) -> tuple[list[Part], list[Part]]:
    """The calls in the assistant's last turn, and the results that follow it."""
    calls: list[Part] = []
    results: list[Part] = []
    answered = False
    for message in reversed(messages):
        if message["role"] == "assistant":
            answered = True
            calls[:0] = (part for part in message["parts"] if part["type"] == "tool_call")
        elif answered:
            break
        else:
            results[:0] = (part for part in message["parts"] if part["type"] == "tool_call_response")
    return calls, results


def _asked_for(
    calls: list[Part], results: list[Part], waiting: list[list[ToolCallRequest]]
) -> list[ToolCallRequest] | None:
    """The answer that these results are for: by its ids, or else by what it asked."""
    ids = {part["id"] for part in calls + results} - {None}
    wanted = [(call["name"], call["arguments"]) for call in calls]

    def fit(asked: list[ToolCallRequest]) -> int:
        by_id = any(request.part["id"] in ids for request in asked)
        by_content = wanted == [(request.part["name"], request.part["arguments"]) for request in asked]
        return 2 * by_id + by_content

    best = max(reversed(waiting), key=fit, default=None)
    if best is None or not (fit(best) or (not calls and len(waiting) == 1)):
        return None
    waiting[:] = [asked for asked in waiting if asked is not best]
    return best


def _paired(asked: list[ToolCallRequest], results: list[Part]) -> list[tuple[ToolCallRequest, Part]]:
    by_id = {result["id"]: result for result in results if result["id"]}
    pairs = [(request, by_id[request.part["id"]]) for request in asked if request.part["id"] in by_id]
    # One instrumentor writes an id on the call that is not the one on the result.
    return pairs or (list(zip(asked, results, strict=True)) if len(asked) == len(results) else [])


def tool_steps(
    requests: list[ToolCallRequest], reported: list[ParsedSpan], crash: Failure | None
) -> list[ParsedSpan]:
    """Completes the reported tool calls, and gives those that no span reports."""
    by_name: dict[str, list[ToolCallRequest]] = {}
    upcoming = sorted(requests, key=lambda request: request.asker.span.start_ns)[::-1]
    for seen in reported:
        while upcoming and upcoming[-1].asker.span.start_ns <= seen.span.start_ns:
            request = upcoming.pop()
            by_name.setdefault(request.part["name"], []).append(request)
        candidates = by_name.get(seen.name, [])
        if found := _request_behind(seen, candidates[-200:]):
            candidates.remove(found)
            _complete(seen, found)
    inferred = []
    for request in requests:
        raised = _raised_by(request, crash) if request.step is None and request.result is None else None
        if request.step is None and (request.result or raised):
            asker = request.asker
            span = replace(asker.span, start_ns=asker.end_ns, end_ns=None, attributes={})
            inferred.append(
                seen := ParsedSpan("tool", span, asker.dialect, request.part["name"], inferred=True)
            )
            _complete(seen, request)
            if raised:
                seen.error, crash = replace(raised), None
            elif request.result and request.result.get("is_error"):
                seen.error = Failure("ToolError", str(seen.sent))
    return inferred


def _request_behind(seen: ParsedSpan, candidates: list[ToolCallRequest]) -> ToolCallRequest | None:
    timely = [
        request
        for request in candidates
        if request.answered_in is None or request.answered_in.end_ns >= seen.span.start_ns
    ]
    given = argument_values(seen.input)
    return (
        next(
            (request for request in reversed(timely) if seen.call_id and request.part["id"] == seen.call_id),
            None,
        )
        or next((request for request in timely if argument_values(request.part["arguments"]) == given), None)
        or next(iter(timely), None)
    )


def argument_values(arguments: Any) -> list[str]:
    return sorted(map(str, arguments.values())) if isinstance(arguments, dict) else [str(arguments)]


def _complete(seen: ParsedSpan, request: ToolCallRequest) -> None:
    request.step, seen.call_id = seen, request.part["id"] or seen.call_id
    if not isinstance(seen.input, dict):  # of a single argument, LangChain writes the bare value
        seen.input = request.part["arguments"]
    if request.result:
        seen.sent, seen.was_sent = result_text(request.result["response"]), True
        if not seen.has_output and not seen.error:
            seen.output, seen.has_output = structured(seen.sent), True


def _raised_by(request: ToolCallRequest, crash: Failure | None) -> Failure | None:
    """The error that ended the run, if its traceback passes through a function of the tool's name."""
    frame = rf", in {re.escape(request.part['name'])}$"
    return crash if crash and re.search(frame, crash.traceback or "", re.MULTILINE) else None
