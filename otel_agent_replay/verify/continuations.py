"""Stores and loads continuations.

A continuation holds what an attempt got past the end of its run: answers, stubs, clock readings and random
values. Later verifications reuse them, and so need no network. Each acceptance holds one too.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from .. import config
from ..attempts.result import AttemptResult
from ..attempts.target import ReplayTarget
from ..backend.catch_up import catch_up
from ..errors import AgentReplayError
from ..model.kinds import Kind
from ..model.requests import AnswerSource
from ..model.span import Event, Span, SpanKind, SpanStatus
from ..model.verdict import VerdictKind
from ..record.ids import new_span_id
from ..redact import Redactor
from ..replay.policy import Continuation
from ..replay.reads import FILE_READS
from ..store.store import Store
from ..wire import annotations
from ..wire import attributes as names
from ..wire.attributes import DataKind
from ..wire.effects import json_attribute, of_kind, read_effects
from ..wire.lossless_json import dumps
from ..wire.values import plain
from .outcome import files_named_in
from .run_annotations import annotation_contents

_OMITTED_KINDS = (DataKind.SOURCE, DataKind.NOTE, *annotations.KINDS)
# The answers that a later attempt cannot come by unless they are kept.
_LASTING_SOURCES = (
    *(AnswerSource.MODEL, AnswerSource.ASKED, AnswerSource.ALLOWED),
    *(AnswerSource.STORED, AnswerSource.BORROWED, AnswerSource.READ),
)
_MAX_DEPTH = 32  # of calls inside calls, so that a forged circle ends


def load(target: ReplayTarget, *, look_in_store: bool) -> list[dict[str, Any]]:
    """Return the run's newest continuation and, if it is another one, the newest that passed.

    Only those made since the run's acceptance count.
    For a run in a bundle file, pass `look_in_store`: the local store may have a newer continuation.
    """
    spans = list(target.annotations)
    if look_in_store and os.path.isdir(config.home()):
        with Store(config.home()) as store:
            catch_up(store, quick=True)
            spans += [span for found in store.read([target.run.trace_id]).values() for span in found.spans]
    for accepted in annotations.acceptances(target.annotations)[-1:]:
        spans = [span for span in spans if span.start_ns > accepted.start_ns]
    found = annotation_contents(spans, annotations.AnnotationKind.CONTINUATION)
    passed = next((each for each in found if each.get("verdict") == VerdictKind.PASSED), None)
    return found[:1] + ([passed] if passed and passed is not found[0] else [])


def unpack(content: dict[str, Any]) -> Continuation:
    """Build a continuation from the annotation content that `pack` returned."""
    try:
        return Continuation([_span_from_json(span) for span in content["spans"]], str(content["scope"]))
    except (KeyError, TypeError, ValueError) as error:
        raise AgentReplayError(
            f"The run's stored continuation is damaged ({error!r}). Use --live --samples 1 to replace it."
        ) from None


def _span_from_json(data: dict[str, Any]) -> Span:
    span = Span(**data)
    span.events = [Event(**event) for event in data["events"]]
    span.kind, span.status = SpanKind(span.kind), SpanStatus(span.status)
    return span


def pack(result: AttemptResult, verdict: VerdictKind) -> dict[str, Any]:
    """Return what an attempt got, as the content of a continuation."""
    spans, rules = result.spans(), result.plan.policy
    assert rules is not None
    scope = of_kind(spans, DataKind.RUN if result.spec.target.is_hosted else DataKind.INTERPRETER)[0].span_id
    kept = [
        span for span in spans if span.attributes.get(names.KIND) not in (*_OMITTED_KINDS, DataKind.READS)
    ]
    if any(map(is_past_recording, spans)):
        if result.report.divergences:  # the effects at which it was stopped got no answer
            kept = [
                _as_no_answer(span) if names.REQUEST in span.attributes and span.end_ns is None else span
                for span in kept
            ]
        sources = [result.spec.target.own_spans, *(each.spans for each in rules.continuations)]
        kept += _effects_inside_served_calls(spans, sources)
    else:
        kept = []
    redactor = Redactor(config.redaction_patterns(), result.plan.first_placeholder)
    redactor.learn_environment(os.environ)
    return {
        "verdict": verdict,
        "scope": scope,
        "stubs": redactor.value(rules.stubs),
        "spans": [asdict(span) | {"resource": {}} for span in [*kept, *_reusable_reads(result)]],
    }


def is_past_recording(span: Span) -> bool:
    """True for an effect of an attempt that the recording did not answer."""
    return "live" in json_attribute(span, names.DETAILS, {})


def has_answers_beyond(spans: list[Span], known: Continuation) -> bool:
    """True if an attempt got an answer that neither the recording nor `known` has."""
    known_ids = {span.span_id for span in known.spans}
    return any(
        is_past_recording(span)
        and span.attributes.get(names.MATCHED) not in known_ids
        and json_attribute(span, names.DETAILS)["live"] in _LASTING_SOURCES
        for span in spans
    )


def without_model_answers(continuation: Continuation) -> Continuation:
    """Return a copy whose model calls answer nothing."""
    spans = [
        _as_no_answer(span) if span.attributes.get(names.KIND) == Kind.MODEL else span
        for span in continuation.spans
    ]
    return Continuation(spans, continuation.scope)


def _as_no_answer(effect: Span) -> Span:
    """Return an effect that is never served. It is not dropped, since other effects may share its body."""
    return replace(effect, parent_id=None, attributes=effect.attributes | {names.DETAILS: "{}"})


def stubs_in(content: dict[str, Any]) -> dict[str, Any]:
    """Return the stubs that an attempt was given. If its content lists none, take those that it used."""
    if isinstance(content.get("stubs"), dict):
        return dict(content["stubs"])
    return {
        each.effect.name: plain(each.outcome.value.get("result"))
        for each in read_effects(unpack(content).spans)
        if each.effect.details.get("live") == AnswerSource.STUB and each.outcome
    }


def _children_in(traces: list[list[Span]]) -> dict[str | None, list[Span]]:
    children = defaultdict(list)
    for span in sorted((span for spans in traces for span in spans), key=lambda span: span.start_ns):
        children[span.parent_id].append(span)
    return children


def _effects_inside_served_calls(spans: list[Span], sources: list[list[Span]]) -> Iterator[Span]:
    """Yield copies of what was done inside each call that was answered whole, as part of its outcome."""
    children = _children_in(sources)

    def copies(source_id: str, parent_id: str, depth: int) -> Iterator[Span]:
        for child in children.get(source_id, ()) if depth < _MAX_DEPTH else ():
            if child.attributes.get(names.KIND) not in (*_OMITTED_KINDS, DataKind.READS):
                yield (copy := replace(child, span_id=new_span_id(), parent_id=parent_id))
                yield from copies(child.span_id, copy.span_id, depth + 1)

    for span in spans:
        if span.attributes.get(names.ANSWERED) and is_past_recording(span):
            yield from copies(str(span.attributes.get(names.MATCHED)), span.span_id, 0)


def _reusable_reads(result: AttemptResult) -> Iterator[Span]:
    """Yield the attempt's reads, each under the recorded span in which a later attempt will look for it.

    Reads of the project's files are left out, so that an edit to one is seen, unless the attempt wrote it.
    """
    spans = result.spans()
    scopes, written = _recorded_scopes(result), {change["path"] for change in files_named_in([spans])}
    for span in of_kind(spans, DataKind.READS):
        rows = [
            [scopes.get(scope, scope), kind, key, lane, values]
            for scope, kind, key, lane, values in json_attribute(span, names.READS, [])
            if kind not in FILE_READS or key in written or os.path.isabs(key)
        ]
        yield replace(span, attributes=span.attributes | {names.READS: dumps(rows)})


def _recorded_scopes(result: AttemptResult) -> dict[str, str]:
    """Return the recorded span of each tool call and child of the attempt that follows the recording."""
    spans, recorded = result.spans(), result.spec.target.own_spans
    scopes = {
        span.span_id: str(span.attributes[names.MATCHED])
        for span in spans
        if names.MATCHED in span.attributes and not is_past_recording(span)
    }
    ours, theirs = (_children_in([of_kind(each, DataKind.INTERPRETER)]) for each in (spans, recorded))
    for parent_id, interpreters in ours.items():
        if parent_id in scopes:
            pairs = zip(interpreters, theirs.get(scopes[parent_id], ()), strict=False)
            scopes |= {own.span_id: other.span_id for own, other in pairs}
    return scopes
