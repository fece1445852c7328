"""Infers a run's tool calls from its messages, and matches them to the spans that report them."""

import re
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from ..model.message import Message, Part, PartType, Role
from ..model.run import Failure
from ..providers.normal_form import result_text
from .dialects.parsed_span import MissingEnd, ParsedSpan, SpanCategory, maybe_json

_MAX_CANDIDATES = 200  # how far back a match without an id is looked for, which keeps a long run linear

_CallKey = Callable[[str, str | None, Any], Hashable]  # takes a tool call's name, id and arguments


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
    waiting = _WaitingRequests()
    previous = None
    for model_call in models:
        calls, results = (
            last_exchange(model_call.input or []) if model_call.missing != MissingEnd.TAIL else ([], [])
        )
        if results:
            asked = waiting.take(calls, results)
            if asked is None and previous is not None and previous.output is None and not previous.error:
                # The previous call's span lost its answer, but this call's history repeats it.
                asked = [ToolCallRequest(call, previous) for call in calls]
                requests += asked
            for request, result in _pair_results(asked or [], results):
                request.result, request.answered_in = result, model_call
        if new_requests := [ToolCallRequest(part, model_call) for part in requested_calls(model_call)]:
            requests += new_requests
            waiting.add(model_call, new_requests)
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
            calls += (part for part in reversed(message["parts"]) if part["type"] == PartType.TOOL_CALL)
        elif in_assistant_turn:
            break
        else:
            results += (part for part in reversed(message["parts"]) if part["type"] == PartType.TOOL_RESPONSE)
    return calls[::-1], results[::-1]


class _WaitingRequests:
    """The requests whose results no model call has been sent yet."""

    def __init__(self) -> None:
        self._by_model_call: OrderedDict[ParsedSpan, list[ToolCallRequest]] = OrderedDict()  # newest last
        self._by_id: dict[str | None, ParsedSpan] = {}  # the newest model call that used each id

    def add(self, model_call: ParsedSpan, requests: list[ToolCallRequest]) -> None:
        self._by_model_call[model_call] = requests
        self._by_id.update((request.part["id"], model_call) for request in requests)

    def take(self, calls: list[Part], results: list[Part]) -> list[ToolCallRequest] | None:
        """Remove and return the requests that these results answer, matched by id or else by content."""
        waiting = self._by_model_call
        ids = dict.fromkeys(part["id"] for part in calls + results if part["id"])
        wanted = [(call["name"], call["arguments"]) for call in calls]

        def match_score(model_call: ParsedSpan) -> int:
            asked = [request.part for request in waiting[model_call]]
            by_id = any(part["id"] in ids for part in asked)
            return 2 * by_id + (wanted == [(part["name"], part["arguments"]) for part in asked])

        with_id = [self._by_id[key] for key in ids if self._by_id.get(key) in waiting]
        candidates = dict.fromkeys([*islice(reversed(waiting), _MAX_CANDIDATES), *with_id])
        scores = {each: match_score(each) for each in candidates}
        best = max(scores, key=scores.__getitem__, default=None)
        if best is None or not (scores[best] or (not calls and len(waiting) == 1)):
            return None
        return waiting.pop(best)


def _pair_results(asked: list[ToolCallRequest], results: list[Part]) -> list[tuple[ToolCallRequest, Part]]:
    """Pair requests with results by id, or else by position."""
    by_id: defaultdict[str | None, deque[Part]] = defaultdict(deque)
    for result in results:
        by_id[result["id"]].append(result)
    if by_id.keys() <= {None, ""}:
        by_id.clear()
    pairs = [(request, same_id.popleft()) for request in asked if (same_id := by_id.get(request.part["id"]))]
    # Position is needed because one instrumentor writes different ids on a call and on its result.
    return pairs or (list(zip(asked, results, strict=True)) if len(asked) == len(results) else [])


def match_tool_calls(
    requests: list[ToolCallRequest], reported: list[ParsedSpan], crash: Failure | None
) -> list[ParsedSpan]:
    """Match the reported tool calls to their requests, and return inferred calls for the other requests.

    A call is inferred only if its result was sent to the model, or if `crash` was raised inside it.
    """
    _pair_calls(requests, reported)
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


def _pair_calls(requests: list[ToolCallRequest], reported: list[ParsedSpan]) -> None:
    """Pair tool spans with requests by id, then by arguments, and only then by time.

    A tool may run on another host, so its span's time may be wrong by any amount.
    """
    requests = sorted(requests, key=lambda request: request.model_call.span.start_ns)
    calls = sorted(reported, key=lambda call: call.span.start_ns)
    known_ids = {(request.part["name"], request.part["id"]) for request in requests if request.part["id"]}
    # A span with a known id belongs to no other request, even if it is a retry and so stays unpaired.
    with_id = [call for call in calls if (call.name, call.call_id) in known_ids]
    without_id = [call for call in calls if (call.name, call.call_id) not in known_ids]
    with_id = _pair_alike(
        requests, with_id, lambda name, call_id, arguments: (name, call_id, *argument_values(arguments))
    )
    _pair_alike(requests, with_id, lambda name, call_id, _: (name, call_id))
    without_id = _pair_alike(
        requests, without_id, lambda name, _, arguments: (name, *argument_values(arguments))
    )
    for asked, made in _groups(requests, without_id, lambda name, *_: name):
        _pair_in_time(asked, made)


def _groups(
    requests: list[ToolCallRequest], calls: list[ParsedSpan], key: _CallKey
) -> list[tuple[list[ToolCallRequest], list[ParsedSpan]]]:
    """Return the open requests and the calls of each key that a call has, in their given order."""
    groups: dict[Hashable, tuple[list[ToolCallRequest], list[ParsedSpan]]] = {}
    for call in calls:
        groups.setdefault(key(call.name, call.call_id, call.input), ([], []))[1].append(call)
    for request in requests if groups else ():
        part = request.part
        if request.step is None and (group := groups.get(key(part["name"], part["id"], part["arguments"]))):
            group[0].append(request)
    return list(groups.values())


def _pair_alike(requests: list[ToolCallRequest], calls: list[ParsedSpan], key: _CallKey) -> list[ParsedSpan]:
    """Pair calls with the open requests of the same key, whatever their times, and return the calls left."""
    paired: set[ParsedSpan] = set()
    for asked, made in _groups(requests, calls, key):
        if len(asked) != len(made):  # only time can tell which are missing
            paired |= _pair_in_time(asked, made)
        open_requests = [request for request in asked if request.step is None]
        for request, call in zip(open_requests, [call for call in made if call not in paired], strict=False):
            _apply_request(call, request)
            paired.add(call)
    return [call for call in calls if call not in paired]


def _pair_in_time(requests: list[ToolCallRequest], calls: list[ParsedSpan]) -> set[ParsedSpan]:
    """Give each call the oldest request that was open when it started, and return the paired calls."""
    waiting, paired = deque(requests), set()
    for call in calls:
        start = call.span.start_ns
        while waiting and (answer := waiting[0].answered_in) and answer.end_ns < start:
            waiting.popleft()
        if waiting and waiting[0].model_call.span.start_ns <= start:
            _apply_request(call, waiting.popleft())
            paired.add(call)
    return paired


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
