"""Decides which links between traces pair up. `trace_links` says what a link is made from.

A pair is made only where nothing else fits as well, since a wrong one would file one person's messages under
another's run. The result depends only on which links exist, never on the order in which they arrived.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, takewhile
from typing import NamedTuple

# A link's role. These are plain integers because links go to and from the catalog's rows unconverted.
PREDECESSOR = 0  # a call that a later trace may continue
SUCCESSOR = 1  # a call that continues an earlier trace
ROOTED_CALL = 2  # a model call that another layer may also report, in a trace with a span around its calls
ROOTLESS_CALL = 3  # the same, in a trace whose root is a model call or will never come
FAILED_SUCCESSOR = 4  # a successor that failed, and so leaves its predecessor free for a retry
LABEL = 5  # a label of the trace's link that has the same key and start

_HOUR_NS = 3600 * 10**9  # the longest pause within a conversation
_CLOCK_SLACK_NS = 2 * 10**6  # some clocks count whole milliseconds
_MAX_NEIGHBOURS = 64  # how many nearby links are tried as a partner
# The pairs of each clock hour are decided from the links of this many hours before it and after it.
_HOURS_BEFORE, _HOURS_AFTER = 2, 1


class TraceLink(NamedTuple):
    """A trace's claim that one of its calls is related to a call in another trace.

    Only links with the same `key` can pair. A hash that is not known is 0.
    """

    key: int
    trace_id: str
    role: int
    start_ns: int
    end_ns: int
    # For a predecessor or successor, the conversation so far. For a call, its layer. For a label, its name.
    primary_hash: int
    # Likewise: the conversation without its system prompt, the call's newest input, or the label's value.
    secondary_hash: int
    # The ids of the tool calls, or of the response. It is negative if the ids alone prove a match.
    ids_hash: int


LinkSearch = Callable[[int, int, int], list[TraceLink]]
"""Returns the links with a key that start between two times."""

LabelValues = dict[int, set[int]]
"""The hashes of each label's values, by the hash of its name."""

_Pair = tuple[TraceLink, TraceLink]
_Agreement = Callable[[TraceLink, TraceLink], bool]
_Index = tuple[str, int, int | None]


def cannot_pair(links: Iterable[TraceLink]) -> bool:
    """True if no two of these links can pair, which is so for most traces with a span around their calls."""
    calls = []
    for link in links:
        if link.role == ROOTED_CALL:
            calls.append(link)
        elif link.role != LABEL:
            return False
    return all(len(set(map(frozenset, layers.values()))) == 1 for layers in _reporting_layers(calls).values())


def _reporting_layers(calls: list[TraceLink]) -> dict[tuple[int, int], dict[str, set[int]]]:
    """Return the layers that report a response in each trace, by key and by the response's unique id."""
    layers: dict[tuple[int, int], dict[str, set[int]]] = {}
    for call in calls:
        if call.ids_hash < 0:
            traces = layers.setdefault((call.key, call.ids_hash), {})
            traces.setdefault(call.trace_id, set()).add(call.primary_hash)
    return layers


def pairing_window(link: TraceLink) -> tuple[int, int]:
    """Return the range of start times of the links that decide the pairs which this one can affect."""
    hour, reach = link.start_ns // _HOUR_NS, _HOURS_BEFORE + _HOURS_AFTER
    return (hour - reach) * _HOUR_NS, min((hour + reach + 1) * _HOUR_NS, 2**63 - 1)


def label_values(links: Iterable[TraceLink]) -> LabelValues:
    values: LabelValues = {}
    for link in links:
        if link.role == LABEL:
            values.setdefault(link.primary_hash, set()).add(link.secondary_hash)
    return values


class Pairing:
    """Finds the pairs among a fixed set of links, an hour of one key at a time."""

    def __init__(self, links_with_key: LinkSearch) -> None:
        self._links_with_key = links_with_key
        self._searched: set[tuple[int, int]] = set()
        self._decided: set[tuple[int, int]] = set()
        self.partners: dict[str, set[str]] = {}
        """For each trace, the traces that it has been found to pair with so far."""

    def search_near(self, link: TraceLink) -> None:
        """Add to `partners` every pair that this link is in, or that its presence can make or undo."""
        own_hour = link.start_ns // _HOUR_NS
        if (link.key, own_hour) in self._searched:
            return
        self._searched.add((link.key, own_hour))
        links = self._links_with_key(link.key, *pairing_window(link))
        if len(links) < 2 or cannot_pair(links):
            return
        for hour in {each.start_ns // _HOUR_NS for each in links}:
            if -_HOURS_AFTER <= hour - own_hour <= _HOURS_BEFORE and (link.key, hour) not in self._decided:
                self._decided.add((link.key, hour))
                for this, that in _pairs_of_hour(links, hour):
                    self.partners.setdefault(this.trace_id, set()).add(that.trace_id)
                    self.partners.setdefault(that.trace_id, set()).add(this.trace_id)


def traces_affected(changes: Iterable[TraceLink], before: LinkSearch, after: LinkSearch) -> list[str]:
    """Return the traces that gain or lose a partner when these links are added or removed."""
    old, new = Pairing(before), Pairing(after)
    for link in changes:
        old.search_near(link)
        new.search_near(link)
    traces = old.partners.keys() | new.partners.keys()
    return sorted(trace for trace in traces if old.partners.get(trace) != new.partners.get(trace))


def _pairs_of_hour(links: list[TraceLink], hour: int) -> list[_Pair]:
    """Return the pairs, among links that share a key, whose later link starts in a clock hour."""
    start, end = (hour - _HOURS_BEFORE) * _HOUR_NS, (hour + _HOURS_AFTER + 1) * _HOUR_NS
    links = sorted(
        (link for link in links if start <= link.start_ns < end), key=lambda link: (link.start_ns, link)
    )
    labels: dict[tuple[str, int], list[TraceLink]] = {}
    for link in links:
        if link.role == LABEL:
            labels.setdefault((link.trace_id, link.start_ns), []).append(link)
    values = {call: label_values(each) for call, each in labels.items()}

    def agree(this: TraceLink, that: TraceLink) -> bool:
        these, those = (values.get((link.trace_id, link.start_ns), {}) for link in (this, that))
        return this.trace_id != that.trace_id and all(
            these[name] & those[name] for name in these.keys() & those.keys()
        )

    pairs = _pair_successors(links, agree, known_from=start + _HOUR_NS)
    pairs += _pair_duplicates([link for link in links if link.role in (ROOTED_CALL, ROOTLESS_CALL)], agree)
    return [pair for pair in pairs if max(link.start_ns for link in pair) // _HOUR_NS == hour]


def _pair_successors(links: list[TraceLink], agree: _Agreement, known_from: int) -> list[_Pair]:
    """Pair each successor with the one call that it can be continuing, if there is just one.

    A call is continued once. So a successor that finds all its predecessors taken has as good a claim to them
    as those who took them, and their pairs are undone. One that starts before `known_from` may have
    predecessors that are not among `links`, and is left alone.
    """
    upcoming = sorted(
        (link for link in links if link.role == PREDECESSOR),
        key=lambda link: (link.end_ns, link),
        reverse=True,
    )
    ended: dict[_Index, list[TraceLink]] = {}  # these two hold predecessors in the order of their ends
    free: dict[_Index, dict[TraceLink, None]] = {}
    taken: dict[TraceLink, tuple[int, TraceLink]] = {}  # how loosely each was matched, and by which successor
    failures: list[_Pair] = []
    for successor in links:
        if successor.role not in (SUCCESSOR, FAILED_SUCCESSOR) or successor.start_ns < known_from:
            continue
        while upcoming and upcoming[-1].end_ns <= successor.start_ns + _CLOCK_SLACK_NS:
            predecessor = upcoming.pop()
            for index in _filed_under(predecessor):
                ended.setdefault(index, []).append(predecessor)
                free.setdefault(index, {})[predecessor] = None
        for looseness, indexes in enumerate(_sought_under(successor)):
            nearby = [link for index in indexes for link in _recent(reversed(free.get(index, {})), successor)]
            if fitting := [link for link in nearby if agree(link, successor)]:
                if len({link.trace_id for link in fitting}) > 1 or len(nearby) >= _MAX_NEIGHBOURS:
                    break
                if successor.role == FAILED_SUCCESSOR:
                    failures.append((fitting[0], successor))
                else:
                    taken[fitting[0]] = looseness, successor
                    for index in _filed_under(fitting[0]):
                        del free[index][fitting[0]]
                break
            nearby = [
                link for index in indexes for link in _recent(reversed(ended.get(index, [])), successor)
            ]
            if contested := [link for link in nearby if agree(link, successor)]:
                for link in contested:
                    if (
                        link in taken
                        and taken[link][0] >= looseness
                        and taken[link][1].trace_id != successor.trace_id
                    ):
                        del taken[link]
                break
    return failures + [(predecessor, successor) for predecessor, (_, successor) in taken.items()]


def _recent(newest_first: Iterable[TraceLink], successor: TraceLink) -> Iterator[TraceLink]:
    """Yield the nearest of the predecessors that ended within the longest pause before a successor."""
    earliest = successor.start_ns - _HOUR_NS
    return takewhile(lambda link: link.end_ns >= earliest, islice(newest_first, _MAX_NEIGHBOURS))


def _filed_under(predecessor: TraceLink) -> list[_Index]:
    """Return the indexes in which a predecessor can be found. None stands for any ids."""
    ids = abs(predecessor.ids_hash)
    indexes: list[_Index] = [("history", predecessor.primary_hash, each) for each in (ids, None)]
    if ids:
        indexes += [("no system", predecessor.secondary_hash, ids), ("ids", 0, ids)]
    if predecessor.ids_hash < 0:
        indexes.append(("unique ids", 0, ids))
    return indexes


def _sought_under(successor: TraceLink) -> list[list[_Index]]:
    """Return the indexes that hold a successor's predecessors, from the closest match to the loosest."""
    if not (ids := abs(successor.ids_hash)):
        return [[("history", successor.primary_hash, None)]]
    return [
        [("history", successor.primary_hash, each) for each in (ids, 0)],
        [("no system", successor.secondary_hash, ids)],  # the system prompt may hold the time
        [("ids" if successor.ids_hash < 0 else "unique ids", 0, ids)],  # the history may be a sliding window
    ]


def _pair_duplicates(links: list[TraceLink], agree: _Agreement) -> list[_Pair]:
    """Pair the reports that different layers made of one call, unless either has a choice of traces."""
    starts, candidates = [link.start_ns for link in links], set()
    layers = _reporting_layers(links)

    def is_same_response(this: TraceLink, that: TraceLink) -> bool:
        # Two rooted traces may each be a whole run, so only a unique response id joins them. If one layer
        # has it in both, they are two calls that a cache answered.
        traces = layers[this.key, this.ids_hash]
        return this.ids_hash == that.ids_hash and traces[this.trace_id].isdisjoint(traces[that.trace_id])

    for call in (link for link in links if link.role == ROOTLESS_CALL or link.ids_hash < 0):
        index = bisect_left(starts, call.start_ns)
        stop = min(index + _MAX_NEIGHBOURS, bisect_right(starts, call.end_ns))
        for other in links[max(index - _MAX_NEIGHBOURS, 0) : stop]:
            if other.primary_hash == call.primary_hash or other.end_ns < call.start_ns:
                continue
            if call.role == ROOTED_CALL and not (other.role == ROOTED_CALL and is_same_response(call, other)):
                continue
            facts = (call.secondary_hash, other.secondary_hash), (call.ids_hash, other.ids_hash)
            if not any(a and b and abs(a) != abs(b) for a, b in facts) and agree(call, other):
                candidates.add((min(call, other), max(call, other)))

    def claim(link: TraceLink, partner: TraceLink) -> tuple[TraceLink, int]:
        # A call can pair once with each rootless layer, but with only one rooted call in all. So two rooted
        # traces are never joined through it.
        return link, partner.primary_hash if partner.role == ROOTLESS_CALL else 0

    choices: dict[tuple[TraceLink, int], set[str]] = {}
    for pair in candidates:
        for link, partner in pair, pair[::-1]:
            choices.setdefault(claim(link, partner), set()).add(partner.trace_id)
    return [
        (this, that)
        for this, that in candidates
        if len(choices[claim(this, that)]) == len(choices[claim(that, this)]) == 1
    ]
