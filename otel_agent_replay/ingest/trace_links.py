"""Finds the traces that belong to one run.

A model client with no span around it makes a separate trace of each call, and a second layer of tracing may
report a call in a trace of its own. So each trace publishes *links*, which hold hashes and times but no
content, and two traces whose links pair up (see `link_pairs`) are part of one run.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from hashlib import blake2b
from typing import Any

from ..model.message import PartType, Role
from ..model.span import Span
from ..providers import normal_form
from . import dialects
from .assemble import is_own_format
from .dialects.parsed_span import MissingEnd, ParsedSpan, SpanCategory, first_text
from .labels import Label, labels_of
from .link_pairs import (
    FAILED_SUCCESSOR,
    LABEL,
    PREDECESSOR,
    ROOTED_CALL,
    ROOTLESS_CALL,
    SUCCESSOR,
    LabelValues,
    LinkSearch,
    Pairing,
    TraceLink,
    label_values,
)
from .rebuilt import spans_by_trace
from .tool_calls import argument_values, last_exchange, requested_calls

_UNIQUE_ID_LENGTH = 12  # shorter ids of tool calls may repeat between conversations
_UNIQUE_RESPONSE_ID_LENGTH = 24  # shorter ones, such as Ollama's, may repeat between processes
_UUID_START = re.compile(r".{12}[47].{3}(?:[89ab]|$)")  # of version 4 or 7, whole or its first half
_PROCESS_ATTRIBUTES = ("service.name", "service.instance.id", "host.name", "process.pid")
_DEPLOYMENT_ATTRIBUTES = (
    "service.namespace",
    "deployment.environment.name",
    "deployment.environment",
    "container.id",
    "k8s.pod.name",
)
_USER_ATTRIBUTES = ("session.id", "gen_ai.conversation.id", "user.id", "enduser.id")

_canonical_json = json.JSONEncoder(sort_keys=True, default=str).encode


def links_of(spans: list[Span], parsed_spans: list[ParsedSpan]) -> list[TraceLink]:
    """Return the links of one trace, given its spans and those of them that were parsed."""
    is_rootless = any(
        parsed.kind == SpanCategory.MODEL and parsed.span.parent_id is None for parsed in parsed_spans
    )
    is_detached = _is_detached(spans)
    inherited = [label for span in spans if span.parent_id is None for label in labels_of(span)]
    links: list[TraceLink] = []
    for parsed in parsed_spans:
        if parsed.kind == SpanCategory.MODEL:
            labels = _call_labels(parsed, inherited)
            across_layers = _duplicate_links(parsed, is_rootless or is_detached)
            if is_rootless and parsed.input and parsed.missing != MissingEnd.TAIL:
                links += _conversation_links(parsed, labels)
            for call in requested_calls(parsed) if is_rootless else ():
                across_layers.append(
                    _tool_link(parsed, PREDECESSOR, call["name"], call["arguments"], call["id"])
                )
        elif parsed.kind == SpanCategory.TOOL and parsed.span.parent_id is None:
            labels = _call_labels(parsed, inherited)
            role = FAILED_SUCCESSOR if parsed.error else SUCCESSOR
            across_layers = [_tool_link(parsed, role, parsed.name, parsed.input, parsed.call_id)]
        else:
            continue
        links += across_layers + _label_links(across_layers, labels)
    return sorted(set(links))


def _is_detached(spans: list[Span]) -> bool:
    """True if the root of this trace will never come, because it is exported under another trace id.

    LangSmith gives other instrumentors a context that it makes from its runs' UUIDs, and exports those runs
    with new ids. Any other trace without a root is taken to be still going on.
    """
    if not (spans and _UUID_START.match(spans[0].trace_id)):
        return False
    absent_parents = {span.parent_id for span in spans} - {span.span_id for span in spans}
    return all(parent and _UUID_START.match(parent) for parent in absent_parents)


def _call_labels(parsed: ParsedSpan, inherited: list[Label]) -> list[Label]:
    """Return a call's own labels, and those of its trace's root that it does not set itself."""
    resource = parsed.span.resource
    labels = labels_of(parsed.span, parsed.settings)
    labels += [Label(name, str(resource[name]), name) for name in _DEPLOYMENT_ATTRIBUTES if name in resource]
    names = {label.name for label in labels}
    return sorted({*labels, *(label for label in inherited if label.name not in names)})


def _label_links(links: list[TraceLink], labels: list[Label]) -> list[TraceLink]:
    """Return links that carry a call's labels beside its other links.

    Another layer may know only some of the labels, so they cannot be part of the key. Those that identify
    nobody share one link, which keeps the catalog small.
    """
    hashes = [(_hash(identity), _hash(label.value)) for label in labels if (identity := label.identity)]
    if others := sorted({(label.name, label.value) for label in labels if not label.identity}):
        hashes.append((_hash(sorted({name for name, _ in others})), _hash(others)))
    return [
        link._replace(role=LABEL, primary_hash=name, secondary_hash=value, ids_hash=0)
        for link in links
        for name, value in hashes
    ]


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
    # A layer with a tracer provider of its own may describe the process differently.
    is_unique = len(parsed.response_id or "") >= _UNIQUE_RESPONSE_ID_LENGTH
    keys = [_hash(None if is_unique else process, parsed.response_id)] if parsed.response_id else []
    if newest_input and (is_rootless or not keys):
        keys.append(_hash(process, newest_input, parsed.error is None, parsed.output_tokens))
    role, layer = ROOTLESS_CALL if is_rootless else ROOTED_CALL, _hash(span.scope_name)
    response = _hash(parsed.response_id) if parsed.response_id else 0
    if is_unique:
        response = -response
    return [
        TraceLink(key, span.trace_id, role, span.start_ns, parsed.end_ns, layer, newest_input, response)
        for key in keys
    ]


def _conversation_links(parsed: ParsedSpan, labels: list[Label]) -> list[TraceLink]:
    """Return the links from a model call to the calls before and after it in its conversation."""
    span, turns = parsed.span, normal_form.turns(parsed.input)
    standard = span.attributes.keys() & _USER_ATTRIBUTES
    caller = (
        [span.resource.get(name) for name in _PROCESS_ATTRIBUTES],
        [span.attributes.get(name) for name in _USER_ATTRIBUTES],
        *(label for label in labels if label.attribute not in standard),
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
    follows = FAILED_SUCCESSOR if parsed.error else SUCCESSOR
    if last is not None:
        add(follows, _turn_summary(turns[last]), turns[:last], (call["id"] for call in calls))
    elif results:  # the provider keeps the history, so the request holds only tool results
        add(follows, "results", [], (result["id"] for result in results))
    elif previous := first_text(parsed.settings or {}, "previous_response_id"):
        add(follows, "response", [], [previous])
    if results:  # a retry of a failed call belongs to the same run
        add(PREDECESSOR if parsed.error else SUCCESSOR, "again", turns, (result["id"] for result in results))
        if parsed.error:
            add(SUCCESSOR, "again", turns, (result["id"] for result in results))
    if answer := normal_form.turns((parsed.output or [])[:1]):
        requested_ids = [call["id"] for call in requested_calls(parsed)]
        add(PREDECESSOR, _turn_summary(answer[0]), turns, requested_ids)
        if (parsed.response_id or "").startswith("resp_"):
            add(
                PREDECESSOR,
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


def group_traces(
    seeds: Iterable[str],
    links_in: Callable[[str], list[TraceLink]],
    links_with_key: LinkSearch,
    former_neighbours: Callable[[str], Iterable[str]] = lambda _: (),
) -> list[list[str]]:
    """Return the trace ids of each run that one of the `seeds` is in.

    `links_in` gives a trace's links. `former_neighbours` gives the traces that used to share a run with a
    trace. Their runs are returned too, since they may have changed.
    """
    pairing, labels = Pairing(links_with_key), dict[str, LabelValues]()
    waiting = list(seeds)

    def partners_of(trace_id: str) -> set[str]:
        waiting.extend(other for other in former_neighbours(trace_id) if other not in labels)
        links = links_in(trace_id)
        labels[trace_id] = label_values(links)
        for link in links:
            pairing.search_near(link)
        return pairing.partners.get(trace_id, set())

    def partners_labelled_alike(trace_id: str) -> set[str]:
        return {other for other in pairing.partners.get(trace_id, ()) if labels[other] == labels[trace_id]}

    runs: list[list[str]] = []
    for group in _connected(waiting, partners_of):
        # Traces without labels can form a chain between two people's. There is no telling where to cut it.
        is_mixed = len(group) > 1 and _contradict(labels[trace_id] for trace_id in group)
        runs += _connected(group, partners_labelled_alike) if is_mixed else [group]
    return runs


def _connected(seeds: list[str], neighbours: Callable[[str], set[str]]) -> Iterator[list[str]]:
    """Yield the connected parts of a graph that hold the seeds. The list of seeds may grow meanwhile."""
    placed: set[str] = set()
    for seed in seeds:
        if seed not in placed:
            placed.add(seed)
            group = [seed]
            for trace_id in group:
                new = sorted(neighbours(trace_id) - placed)
                group += new
                placed.update(new)
            yield group


def _contradict(traces: Iterable[LabelValues]) -> bool:
    """True if the traces that have some label have no value of it in common."""
    shared: LabelValues = {}
    for labels in traces:
        for name, values in labels.items():
            shared[name] = shared.get(name, values) & values
    return not all(shared.values())


def group_spans_by_run(spans: list[Span]) -> list[list[Span]]:
    """Group spans into runs as a store would. Each group has its earliest trace first."""
    # Of spans with the same id, the first is kept.
    traces = {
        key: list({span.span_id: span for span in trace[::-1]}.values())[::-1]
        for key, trace in spans_by_trace(spans).items()
    }
    links = {
        key: [] if is_own_format(trace) else links_of(trace, dialects.parse_spans(trace))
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
