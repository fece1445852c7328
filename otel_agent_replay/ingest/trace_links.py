"""Finds the traces that belong to one run.

A model client with no span around it makes a separate trace of each call, and a second layer of tracing may
report a call in a trace of its own. So each trace publishes *links*, which hold hashes and times but no
content, and two traces whose links pair up are part of one run. Pairing depends only on which links exist,
never on the order in which they arrived.
"""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from hashlib import blake2b
from itertools import islice
from typing import Any, NamedTuple

from ..model.message import PartType, Role
from ..model.span import Span
from ..providers import normal_form
from . import dialects
from .assemble import is_own_format
from .dialects.parsed_span import MissingEnd, ParsedSpan, SpanCategory, first_text
from .rebuilt import spans_by_trace
from .tool_calls import argument_values, last_exchange, requested_calls

_MAX_PAUSE_NS = 3600 * 10**9
"""The longest pause within a conversation."""

# A link's role. These are plain integers because links go to and from the catalog's rows unconverted.
_PREDECESSOR = 0  # a call that a later trace may continue
_SUCCESSOR = 1  # a call that continues an earlier trace
_ROOTED_CALL = 2  # a model call that another layer may also report, in a trace with a span around its calls
_ROOTLESS_CALL = 3  # the same, in a trace whose root is a model call

_CLOCK_SLACK_NS = 2 * 10**6  # some clocks count whole milliseconds
_CONCURRENT_NS = 5 * 10**9  # calls that end this close together count as concurrent
_MAX_NEIGHBOURS = 64  # how many nearby links are tried as a partner
_UNIQUE_ID_LENGTH = 12  # shorter ids of tool calls may repeat between conversations
_PROCESS_ATTRIBUTES = ("service.name", "service.instance.id", "host.name", "process.pid")
_USER_ATTRIBUTES = ("session.id", "gen_ai.conversation.id", "user.id", "enduser.id")

_canonical_json = json.JSONEncoder(sort_keys=True, default=str).encode


class TraceLink(NamedTuple):
    """A trace's claim that one of its calls is related to a call in another trace.

    Only links with the same `key` can pair. A hash that is not known is 0.
    """

    key: int
    trace_id: str
    role: int
    start_ns: int
    end_ns: int
    # For a predecessor or successor, the conversation so far. For the other roles, the tracing layer.
    primary_hash: int
    # For a predecessor or successor, the conversation without its system prompt. Otherwise, the newest input.
    secondary_hash: int
    # The ids of the tool calls, or of the response. It is negative if the ids alone prove a match.
    ids_hash: int


def cannot_pair(links: Iterable[TraceLink]) -> bool:
    """True if no two of these links can pair, because all their traces have a span around their calls."""
    return all(link.role == _ROOTED_CALL for link in links)


def links_of(parsed_spans: list[ParsedSpan]) -> list[TraceLink]:
    """Return the links of one trace, given its parsed spans."""
    is_rootless = any(
        parsed.kind == SpanCategory.MODEL and parsed.span.parent_id is None for parsed in parsed_spans
    )
    links: list[TraceLink] = []
    for parsed in parsed_spans:
        if parsed.kind == SpanCategory.MODEL:
            links += _duplicate_links(parsed, is_rootless)
            if is_rootless and parsed.input and parsed.missing != MissingEnd.TAIL:
                links += _conversation_links(parsed)
            for call in requested_calls(parsed) if is_rootless else ():
                links.append(_tool_link(parsed, _PREDECESSOR, call["name"], call["arguments"], call["id"]))
        elif parsed.kind == SpanCategory.TOOL and parsed.span.parent_id is None:
            links.append(_tool_link(parsed, _SUCCESSOR, parsed.name, parsed.input, parsed.call_id))
    return sorted(set(links))


def _hash(*values: Any) -> int:
    """Return a positive 63-bit hash, which fits a database's signed integer and is never 0."""
    return int.from_bytes(blake2b(_canonical_json(values).encode(), digest_size=8).digest()) >> 1 or 1


def _duplicate_links(parsed: ParsedSpan, is_rootless: bool) -> list[TraceLink]:
    """Return the links by which another layer's report of this model call can be recognised."""
    span = parsed.span
    process = [span.resource.get(name) for name in _PROCESS_ATTRIBUTES]
    user_parts = None
    if parsed.input and not parsed.losses:
        user_parts = next(
            (message["parts"] for message in reversed(parsed.input) if message["role"] == Role.USER), None
        )
    newest_input = (
        _hash([part.get("content") for part in user_parts if part["type"] == PartType.TEXT])
        if user_parts
        else 0
    )
    keys = [_hash(process, parsed.response_id)] if parsed.response_id else []
    if newest_input and (is_rootless or not keys):
        keys.append(_hash(process, newest_input, parsed.error is None, parsed.output_tokens))
    role, layer = _ROOTLESS_CALL if is_rootless else _ROOTED_CALL, _hash(span.scope_name)
    response = _hash(parsed.response_id) if parsed.response_id else 0
    return [
        TraceLink(key, span.trace_id, role, span.start_ns, parsed.end_ns, layer, newest_input, response)
        for key in keys
    ]


def _conversation_links(parsed: ParsedSpan) -> list[TraceLink]:
    """Return the links from a model call to the calls before and after it in its conversation."""
    span, turns = parsed.span, normal_form.turns(parsed.input)
    caller = (
        [span.resource.get(name) for name in _PROCESS_ATTRIBUTES],
        [span.attributes.get(name) for name in _USER_ATTRIBUTES],
    )
    links = []

    def add(role: int, key: Any, history: list[normal_form.ConversationTurn], ids: Iterable[Any]) -> None:
        summaries = [_turn_summary(turn) for turn in history]
        without_system = [summary for summary in summaries if summary[0] != Role.SYSTEM]
        # An `fc_` id names an output item of the Responses API, and is not the id of the call.
        ids = sorted(str(each) for each in ids if each and not str(each).startswith("fc_"))
        ids_suffice = ids and (parsed.missing or not history or min(map(len, ids)) >= _UNIQUE_ID_LENGTH)
        ids_hash = _hash(ids) if ids else 0
        if ids_suffice:
            ids_hash = -ids_hash
        link_key = _hash(caller, span.scope_name, key, ids if isinstance(key, str) else None)
        links.append(
            TraceLink(
                link_key,
                span.trace_id,
                role,
                span.start_ns,
                parsed.end_ns,
                _hash(summaries),
                _hash(without_system),
                ids_hash,
            )
        )

    calls, results = last_exchange(parsed.input)
    last = next(
        (index for index in reversed(range(len(turns))) if turns[index]["role"] == Role.ASSISTANT), None
    )
    if last is not None:
        add(_SUCCESSOR, _turn_summary(turns[last]), turns[:last], (call["id"] for call in calls))
    elif results:  # the provider keeps the history, so the request holds only tool results
        add(_SUCCESSOR, "results", [], (result["id"] for result in results))
    elif previous := first_text(parsed.settings or {}, "previous_response_id"):
        add(_SUCCESSOR, "response", [], [previous])
    if results:  # a retry of a failed call belongs to the same run
        add(
            _PREDECESSOR if parsed.error else _SUCCESSOR, "again", turns, (result["id"] for result in results)
        )
        if parsed.error:
            add(_SUCCESSOR, "again", turns, (result["id"] for result in results))
    if answer := normal_form.turns((parsed.output or [])[:1]):
        requested_ids = [call["id"] for call in requested_calls(parsed)]
        add(_PREDECESSOR, _turn_summary(answer[0]), turns, requested_ids)
        if (parsed.response_id or "").startswith("resp_"):
            add(
                _PREDECESSOR,
                "results" if requested_ids else "response",
                [],
                requested_ids or [parsed.response_id],
            )
    return links


def _tool_link(parsed: ParsedSpan, role: int, name: str, arguments: Any, call_id: str | None) -> TraceLink:
    """Return a link between a model's request for a tool call and a trace that holds only that call."""
    span, arguments_hash = parsed.span, _hash(argument_values(arguments))
    key = _hash([span.resource.get(part) for part in _PROCESS_ATTRIBUTES], "tool", name, arguments_hash)
    return TraceLink(
        key,
        span.trace_id,
        role,
        span.start_ns,
        parsed.end_ns,
        arguments_hash,
        arguments_hash,
        _hash(call_id) if call_id else 0,
    )


def _turn_summary(turn: normal_form.ConversationTurn) -> list[Any]:
    """Return what identifies a turn. Text beside a tool call is left out, since it is often dropped."""
    return [turn["role"], turn.get("calls") or turn.get("results") or "".join("".join(turn["texts"]).split())]


def _pairs(links: list[TraceLink]) -> list[tuple[TraceLink, TraceLink]]:
    """Pair up links that share a key, with the earlier of each pair first.

    A call has at most one successor, and one duplicate in each other layer.
    """
    links = sorted(links, key=lambda link: (link.start_ns, link))
    return _pair_successors(links) + _pair_duplicates(
        [link for link in links if link.role in (_ROOTED_CALL, _ROOTLESS_CALL)]
    )


def _pair_successors(links: list[TraceLink]) -> list[tuple[TraceLink, TraceLink]]:
    """Pair each successor with the best-matching predecessor that ended before it started."""
    predecessors = sorted(
        (link for link in links if link.role == _PREDECESSOR), key=lambda link: (link.end_ns, link)
    )[::-1]
    waiting: dict[int, dict[TraceLink, None]] = {}
    pairs = []
    for successor in (link for link in links if link.role == _SUCCESSOR):
        while predecessors and predecessors[-1].end_ns <= successor.start_ns + _CLOCK_SLACK_NS:
            predecessor = predecessors.pop()
            for key in _index_keys(predecessor):
                waiting.setdefault(key, {})[predecessor] = None
        nearby = [
            link
            for key in _index_keys(successor)
            for link in islice(reversed(waiting.get(key, {})), _MAX_NEIGHBOURS)
        ]
        ranked = [(score, link) for link in nearby if (score := _match_score(link, successor))]
        if ranked:
            best = max(score for score, _ in ranked)
            equals = [link for score, link in ranked if score == best]
            # Concurrent callers that look alike are assumed to continue in the order of their answers.
            latest = max(link.end_ns for link in equals)
            chosen = min(
                (link for link in equals if link.end_ns >= latest - _CONCURRENT_NS),
                key=lambda link: (link.end_ns, link),
            )
            for key in _index_keys(chosen):
                del waiting[key][chosen]
            pairs.append((chosen, successor))
    return pairs


def _index_keys(link: TraceLink) -> set[int]:
    """Return the hashes under which a predecessor is indexed, and by which a successor looks for one."""
    return {link.secondary_hash, abs(link.ids_hash)} - {0}


def _match_score(predecessor: TraceLink, successor: TraceLink) -> int:
    """Score from 1 to 3 how well the second call follows the first, or return 0 if it cannot."""
    if predecessor.trace_id == successor.trace_id or successor.start_ns - predecessor.end_ns > _MAX_PAUSE_NS:
        return 0
    if predecessor.ids_hash and successor.ids_hash and abs(predecessor.ids_hash) != abs(successor.ids_hash):
        return 0
    if predecessor.primary_hash == successor.primary_hash:
        return 3
    if predecessor.ids_hash and successor.ids_hash:
        if predecessor.secondary_hash == successor.secondary_hash:
            return 2  # only the system prompt differs, perhaps because it holds the time
        if min(predecessor.ids_hash, successor.ids_hash) < 0:
            return 1  # the history differs, perhaps because it is a sliding window
    return 0


def _pair_duplicates(links: list[TraceLink]) -> list[tuple[TraceLink, TraceLink]]:
    """Pair the reports that different layers made of one call, the closest in time first."""
    starts, candidates = [link.start_ns for link in links], set()
    for rootless in (link for link in links if link.role == _ROOTLESS_CALL):
        index = bisect_left(starts, rootless.start_ns)
        stop = min(index + _MAX_NEIGHBOURS, bisect_right(starts, rootless.end_ns))
        for other in links[max(index - _MAX_NEIGHBOURS, 0) : stop]:
            contradicts = any(
                a and b and a != b
                for a, b in (
                    (rootless.secondary_hash, other.secondary_hash),
                    (rootless.ids_hash, other.ids_hash),
                )
            )
            if (
                other.primary_hash != rootless.primary_hash
                and other.trace_id != rootless.trace_id
                and other.end_ns >= rootless.start_ns
                and not contradicts
            ):
                distance = abs(other.start_ns - rootless.start_ns) + abs(other.end_ns - rootless.end_ns)
                candidates.add((distance, min(rootless, other), max(rootless, other)))
    taken: set[tuple[TraceLink, int]] = set()
    pairs = []
    for _, this, that in sorted(candidates):
        # A call can pair once with each rootless layer, but with only one rooted call in all. So two rooted
        # traces are never joined through it.
        claims = {
            (this, that.primary_hash if that.role == _ROOTLESS_CALL else 0),
            (that, this.primary_hash if this.role == _ROOTLESS_CALL else 0),
        }
        if taken.isdisjoint(claims):
            taken |= claims
            pairs.append((this, that) if this.start_ns <= that.start_ns else (that, this))
    return pairs


def pairing_window(link: TraceLink) -> tuple[int, int]:
    """Return the range of start times of the links that can affect how this one pairs."""
    hour = link.start_ns // _MAX_PAUSE_NS
    return (hour - 3) * _MAX_PAUSE_NS, min((hour + 3) * _MAX_PAUSE_NS, 2**63 - 1)


def group_traces(
    seeds: Iterable[str],
    links_in: Callable[[str], list[TraceLink]],
    links_with_key: Callable[[int, int, int], list[TraceLink]],
    former_neighbours: Callable[[str], Iterable[str]] = lambda _: (),
) -> list[list[str]]:
    """Return the trace ids of each run that one of the `seeds` is in.

    `links_in` gives a trace's links, and `links_with_key` the links with a key that start between two
    times. `former_neighbours` gives the traces that used to share a run with a trace. Their runs are
    returned too, since they may have changed.
    """
    partners: dict[str, set[str]] = {}
    searched: set[tuple[int, int]] = set()
    runs: list[list[str]] = []
    placed: set[str] = set()
    waiting = list(seeds)
    for seed in waiting:
        if seed in placed:
            continue
        placed.add(seed)
        runs.append(group := [seed])
        for trace_id in group:
            waiting += (other for other in former_neighbours(trace_id) if other not in placed)
            for link in links_in(trace_id):
                hour = link.start_ns // _MAX_PAUSE_NS
                if (link.key, hour) not in searched:
                    searched.add((link.key, hour))
                    same_key = links_with_key(link.key, *pairing_window(link))
                    for this, that in _pairs(same_key) if len(same_key) > 1 else ():
                        if hour in (this.start_ns // _MAX_PAUSE_NS, that.start_ns // _MAX_PAUSE_NS):
                            partners.setdefault(this.trace_id, set()).add(that.trace_id)
                            partners.setdefault(that.trace_id, set()).add(this.trace_id)
            new = sorted(partners.get(trace_id, set()) - placed)
            group += new
            placed.update(new)
    return runs


def group_spans_by_run(spans: list[Span]) -> list[list[Span]]:
    """Group spans into runs as a store would. Each group has its earliest trace first."""
    # Of spans with the same id, the first is kept.
    traces = {
        key: list({span.span_id: span for span in trace[::-1]}.values())[::-1]
        for key, trace in spans_by_trace(spans).items()
    }
    links = {
        key: [] if is_own_format(trace) else links_of(dialects.parse_spans(trace))
        for key, trace in traces.items()
    }
    by_key: dict[int, list[TraceLink]] = {}
    for link in (link for each in links.values() for link in each):
        by_key.setdefault(link.key, []).append(link)
    return [
        [
            span
            for key in sorted(group, key=lambda key: (min(span.start_ns for span in traces[key]), key))
            for span in traces[key]
        ]
        for group in group_traces(
            traces,
            links.__getitem__,
            lambda key, start, end: [link for link in by_key[key] if start <= link.start_ns < end],
        )
    ]
