"""Finds the traces that belong to one run.

A client with no span around it makes a trace of each model call, and a second layer of tracing may
report a call in a trace of its own. Each trace publishes *ties*: hashes and times, but no content.
Which ties pair up depends only on the ties that exist, never on the order in which they came.
"""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from hashlib import blake2b
from itertools import islice
from typing import Any, NamedTuple

from ..model.span import Span
from ..providers import normal_form
from . import dialects
from .assemble import is_ours
from .dialects.parsed_span import ParsedSpan, text_of
from .rebuilt import by_trace
from .tool_calls import argument_values, last_exchange, requested_calls

_WINDOW_NS = 3600 * 10**9
"""The longest pause within a conversation."""

_OFFERS, _WANTS, _ROOTED, _LOOSE = range(4)
_SLACK_NS = 2 * 10**6  # some clocks count whole milliseconds
_TOGETHER_NS = 5 * 10**9
_NEIGHBOURS = 64
_PROCESS = ("service.name", "service.instance.id", "host.name", "process.pid")
_PERSON = ("session.id", "gen_ai.conversation.id", "user.id", "enduser.id")

_canonical = json.JSONEncoder(sort_keys=True, default=str).encode


class TraceLink(NamedTuple):
    """A hash that is not known is 0."""

    key: int
    trace_id: str
    role: int
    start_ns: int
    end_ns: int
    first: int  # between calls: the conversation so far. Between layers: the layer
    second: int  # between calls: that without its instructions. Between layers: the newest input
    ids: int  # of the tool calls; negative if they are enough to go by


def are_passive(ties: Iterable[TraceLink]) -> bool:
    """Whether no two of them can pair, since each is of a trace with a span around it."""
    return all(tie.role == _ROOTED for tie in ties)


def ties_of(sightings: list[ParsedSpan]) -> list[TraceLink]:
    """For the sightings of one trace."""
    loose = any(seen.kind == "model" and seen.span.parent_id is None for seen in sightings)
    found: list[TraceLink] = []
    for seen in sightings:
        if seen.kind == "model":
            found += _between_layers(seen, loose)
            if loose and seen.input and seen.missing != "tail":
                found += _between_calls(seen)
            for call in requested_calls(seen) if loose else ():
                found.append(_to_a_tool(seen, _OFFERS, call["name"], call["arguments"], call["id"]))
        elif seen.kind == "tool" and seen.span.parent_id is None:
            found.append(_to_a_tool(seen, _WANTS, seen.name, seen.input, seen.call_id))
    return sorted(set(found))


def _hash(*values: Any) -> int:
    return int.from_bytes(blake2b(_canonical(values).encode(), digest_size=8).digest()) >> 1 or 1


def _between_layers(seen: ParsedSpan, loose: bool) -> list[TraceLink]:
    span = seen.span
    process = [span.resource.get(name) for name in _PROCESS]
    said = None
    if seen.input and not seen.losses:
        said = next((message["parts"] for message in reversed(seen.input) if message["role"] == "user"), None)
    newest = _hash([part.get("content") for part in said if part["type"] == "text"]) if said else 0
    keys = [_hash(process, seen.response_id)] if seen.response_id else []
    if newest and (loose or not keys):
        keys.append(_hash(process, newest, seen.error is None, seen.output_tokens))
    role, layer = _LOOSE if loose else _ROOTED, _hash(span.scope_name)
    response = _hash(seen.response_id) if seen.response_id else 0
    return [
        TraceLink(key, span.trace_id, role, span.start_ns, seen.end_ns, layer, newest, response)
        for key in keys
    ]


def _between_calls(seen: ParsedSpan) -> list[TraceLink]:
    span, turns = seen.span, normal_form.turns(seen.input)
    who = [span.resource.get(name) for name in _PROCESS], [span.attributes.get(name) for name in _PERSON]
    found = []

    def add(role: int, key: Any, before: list[normal_form.Turn], ids: Iterable[Any]) -> None:
        said = [_gist(turn) for turn in before]
        spoken = [gist for gist in said if gist[0] != "system"]
        ids = sorted(str(each) for each in ids if each and not str(each).startswith("fc_"))
        telling = ids and (seen.missing or not before or min(map(len, ids)) >= 12)
        mark = _hash(ids) * (-1 if telling else 1) if ids else 0
        hashed = _hash(who, span.scope_name, key, ids if isinstance(key, str) else None)
        found.append(
            TraceLink(
                hashed, span.trace_id, role, span.start_ns, seen.end_ns, _hash(said), _hash(spoken), mark
            )
        )

    calls, results = last_exchange(seen.input)
    last = next((at for at in reversed(range(len(turns))) if turns[at]["role"] == "assistant"), None)
    if last is not None:
        add(_WANTS, _gist(turns[last]), turns[:last], (call["id"] for call in calls))
    elif results:  # the provider keeps the conversation
        add(_WANTS, "results", [], (result["id"] for result in results))
    elif previous := text_of(seen.settings or {}, "previous_response_id"):
        add(_WANTS, "response", [], [previous])
    if results:  # an agent that tries a failed call again goes on with the same run
        add(_OFFERS if seen.error else _WANTS, "again", turns, (result["id"] for result in results))
        if seen.error:
            add(_WANTS, "again", turns, (result["id"] for result in results))
    if answer := normal_form.turns((seen.output or [])[:1]):
        asked = [call["id"] for call in requested_calls(seen)]
        add(_OFFERS, _gist(answer[0]), turns, asked)
        if (seen.response_id or "").startswith("resp_"):
            add(_OFFERS, "results" if asked else "response", [], asked or [seen.response_id])
    return found


def _to_a_tool(seen: ParsedSpan, role: int, name: str, arguments: Any, call_id: str | None) -> TraceLink:
    span, given = seen.span, _hash(argument_values(arguments))
    key = _hash([span.resource.get(part) for part in _PROCESS], "tool", name, given)
    return TraceLink(
        key, span.trace_id, role, span.start_ns, seen.end_ns, given, given, _hash(call_id) if call_id else 0
    )


def _gist(turn: normal_form.Turn) -> list[Any]:
    """Text beside a tool call is left out, since agents and instrumentors often drop it."""
    return [turn["role"], turn.get("calls") or turn.get("results") or "".join("".join(turn["texts"]).split())]


def _pairs(ties: list[TraceLink]) -> list[tuple[TraceLink, TraceLink]]:
    """Of ties with one key, earlier and later. A call has one successor, and one twin in each layer."""
    ties = sorted(ties, key=lambda tie: (tie.start_ns, tie))
    return _successors(ties) + _twins([tie for tie in ties if tie.role in (_ROOTED, _LOOSE)])


def _successors(ties: list[TraceLink]) -> list[tuple[TraceLink, TraceLink]]:
    offers = sorted((tie for tie in ties if tie.role == _OFFERS), key=lambda tie: (tie.end_ns, tie))[::-1]
    waiting: dict[int, dict[TraceLink, None]] = {}
    found = []
    for wants in (tie for tie in ties if tie.role == _WANTS):
        while offers and offers[-1].end_ns <= wants.start_ns + _SLACK_NS:
            offer = offers.pop()
            for mark in _marks(offer):
                waiting.setdefault(mark, {})[offer] = None
        near = [tie for mark in _marks(wants) for tie in islice(reversed(waiting.get(mark, {})), _NEIGHBOURS)]
        ranked = [(fit, tie) for tie in near if (fit := _fit(tie, wants))]
        if ranked:
            best = max(fit for fit, _ in ranked)
            equals = [tie for fit, tie in ranked if fit == best]
            # Of callers who cannot be told apart, those who asked first go on first.
            latest = max(tie.end_ns for tie in equals)
            chosen = min(
                (tie for tie in equals if tie.end_ns >= latest - _TOGETHER_NS),
                key=lambda tie: (tie.end_ns, tie),
            )
            for mark in _marks(chosen):
                del waiting[mark][chosen]
            found.append((chosen, wants))
    return found


def _marks(tie: TraceLink) -> set[int]:
    return {tie.second, abs(tie.ids)} - {0}


def _fit(offer: TraceLink, wants: TraceLink) -> int:
    """0 if the second call cannot be the one after the first."""
    if offer.trace_id == wants.trace_id or wants.start_ns - offer.end_ns > _WINDOW_NS:
        return 0
    if offer.ids and wants.ids and abs(offer.ids) != abs(wants.ids):
        return 0
    if offer.first == wants.first:
        return 3
    if offer.ids and wants.ids:  # there may be a clock in the instructions, or a sliding window
        return 2 if offer.second == wants.second else int(min(offer.ids, wants.ids) < 0)
    return 0


def _twins(ties: list[TraceLink]) -> list[tuple[TraceLink, TraceLink]]:
    starts, candidates = [tie.start_ns for tie in ties], set()
    for loose in (tie for tie in ties if tie.role == _LOOSE):
        at = bisect_left(starts, loose.start_ns)
        for other in ties[
            max(at - _NEIGHBOURS, 0) : min(at + _NEIGHBOURS, bisect_right(starts, loose.end_ns))
        ]:
            contradicts = any(
                a and b and a != b for a, b in ((loose.second, other.second), (loose.ids, other.ids))
            )
            if (
                other.first != loose.first
                and other.trace_id != loose.trace_id
                and other.end_ns >= loose.start_ns
                and not contradicts
            ):
                apart = abs(other.start_ns - loose.start_ns) + abs(other.end_ns - loose.end_ns)
                candidates.add((apart, min(loose, other), max(loose, other)))
    taken: set[tuple[TraceLink, int]] = set()
    found = []
    for _, this, that in sorted(candidates):
        # A trace with a span around it may take in others, but is never joined to another like it.
        claims = {
            (this, that.first if that.role == _LOOSE else 0),
            (that, this.first if this.role == _LOOSE else 0),
        }
        if taken.isdisjoint(claims):
            taken |= claims
            found.append((this, that) if this.start_ns <= that.start_ns else (that, this))
    return found


def around(tie: TraceLink) -> tuple[int, int]:
    """The times between which the ties start that can decide how this one pairs."""
    hour = tie.start_ns // _WINDOW_NS
    return (hour - 3) * _WINDOW_NS, min((hour + 3) * _WINDOW_NS, 2**63 - 1)


def groups(
    seeds: Iterable[str],
    ties_in: Callable[[str], list[TraceLink]],
    sharing: Callable[[int, int, int], list[TraceLink]],
    formerly: Callable[[str], Iterable[str]] = lambda _: (),
) -> list[list[str]]:
    """The runs that these traces are in, and any that the traces `formerly` beside them are in now.

    `sharing` gives the ties with a key that start between two times.
    """
    joined: dict[str, set[str]] = {}
    paired: set[tuple[int, int]] = set()
    found: list[list[str]] = []
    placed: set[str] = set()
    waiting = list(seeds)
    for seed in waiting:
        if seed in placed:
            continue
        placed.add(seed)
        found.append(group := [seed])
        for trace_id in group:
            waiting += (other for other in formerly(trace_id) if other not in placed)
            for tie in ties_in(trace_id):
                hour = tie.start_ns // _WINDOW_NS
                if (tie.key, hour) not in paired:
                    paired.add((tie.key, hour))
                    same = sharing(tie.key, *around(tie))
                    for this, that in _pairs(same) if len(same) > 1 else ():
                        if hour in (this.start_ns // _WINDOW_NS, that.start_ns // _WINDOW_NS):
                            joined.setdefault(this.trace_id, set()).add(that.trace_id)
                            joined.setdefault(that.trace_id, set()).add(this.trace_id)
            group += (new := sorted(joined.get(trace_id, set()) - placed))
            placed.update(new)
    return found


def runs_among(spans: list[Span]) -> list[list[Span]]:
    """Loose spans, grouped as they would be in a store. Each group has its earliest trace first."""
    traces = {
        key: list({span.span_id: span for span in trace[::-1]}.values())[::-1]
        for key, trace in by_trace(spans).items()
    }
    ties = {
        key: [] if is_ours(trace) else ties_of(dialects.sightings(trace)) for key, trace in traces.items()
    }
    by_key: dict[int, list[TraceLink]] = {}
    for tie in (tie for each in ties.values() for tie in each):
        by_key.setdefault(tie.key, []).append(tie)
    return [
        [
            span
            for key in sorted(group, key=lambda key: (min(span.start_ns for span in traces[key]), key))
            for span in traces[key]
        ]
        for group in groups(
            traces,
            ties.__getitem__,
            lambda key, start, end: [t for t in by_key[key] if start <= t.start_ns < end],
        )
    ]
