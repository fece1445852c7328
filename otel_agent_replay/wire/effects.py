"""Reads effects and their outcomes back from the spans that hold them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, cast

from ..model.effect import Effect, End, Outcome, Site
from ..model.kinds import EFFECT_KINDS, Kind
from ..model.requests import EffectDetails, EffectRequest
from ..model.span import Span
from . import attributes as names
from .lossless_json import pack_bytes, unpack_bytes
from .pieces import MissingPieceError, PieceReader


@dataclass(slots=True, eq=False)
class RecordedEffect:
    """An effect as a recording holds it, with its outcome and its span."""

    span: Span
    effect: Effect
    outcome: Outcome | None  # None if the process ended first
    lane: str  # names the thread or task that made it
    damaged: bool = False  # its request, details or outcome could not be read


def of_kind(spans: list[Span], kind: str) -> list[Span]:
    """Return the spans with this `agent_replay.kind`, in start order."""
    return sorted((span for span in spans if span.attributes.get(names.KIND) == kind), key=_start_order)


def json_attribute(span: Span, name: str, default: Any = None) -> Any:
    """Parse an attribute that holds JSON text. Return `default` if the span lacks it."""
    text = span.attributes.get(name)
    return default if text is None else json.loads(text)


def read_rows(spans: list[Span]) -> Iterator[list[Any]]:
    """Yield what the agent read from its surroundings, as rows of scope, kind, key, lane and values."""
    for span in of_kind(spans, names.DataKind.READS):
        yield from json_attribute(span, names.READS, [])


def read_effects(spans: list[Span]) -> list[RecordedEffect]:
    """Return the effects of one trace, in start order. One that cannot be read is marked as damaged."""
    pieces = PieceReader()
    effects = []
    for span in sorted(spans, key=_start_order):
        attributes = span.attributes
        if attributes.get(names.KIND) not in EFFECT_KINDS:
            continue
        effect = Effect(
            Kind(attributes[names.KIND]),
            str(attributes.get(names.NAME, "")),
            request={},
            site=_call_site(attributes),
            background=bool(attributes.get(names.BACKGROUND)),
            retry_of=attributes.get(names.RETRY_OF),
        )
        recorded = RecordedEffect(span, effect, outcome=None, lane=str(attributes.get(names.LANE, "")))
        try:
            effect.details = cast(EffectDetails, dict(json_attribute(span, names.DETAILS, {})))
            if span.end_ns is not None:
                recorded.outcome = outcome_from_json(json.loads(attributes[names.OUTCOME]))
            request = dict(json.loads(attributes[names.REQUEST]))
            if "json" in request:
                shared = json_attribute(span, names.SHARED, {})
                request["json"] = pieces.join(span.span_id, request["json"], shared)
            effect.request = cast(EffectRequest, request)
        except (MissingPieceError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            recorded.damaged = True
        effects.append(recorded)
    return effects


def outcome_to_json(outcome: Outcome) -> dict[str, Any]:
    """Return the stored form of an outcome. Chunks of bytes become one body and a list of their sizes."""
    data: dict[str, Any] = {"value": outcome.value, "end": outcome.end}
    if outcome.error:
        data["error"] = outcome.error
    if outcome.times:
        data["times"] = outcome.times
    if outcome.chunks and isinstance(outcome.chunks[0], bytes):
        data["body"] = pack_bytes(b"".join(outcome.chunks), searchable=False)
        data["sizes"] = list(map(len, outcome.chunks))
    elif outcome.chunks:
        data["items"] = outcome.chunks
    return data


def outcome_from_json(data: dict[str, Any]) -> Outcome:
    """Rebuild an outcome from its stored form."""
    chunks = list(data.get("items", ()))
    if "body" in data:
        body, sizes = unpack_bytes(data["body"]), data["sizes"]
        chunks = [body[end - size : end] for size, end in zip(sizes, accumulate(sizes), strict=True)]
    times = [int(time) for time in data.get("times", ())]
    return Outcome(data["value"], error=data.get("error"), chunks=chunks, times=times, end=End(data["end"]))


def _call_site(attributes: dict[str, Any]) -> Site | None:
    if "code.file.path" not in attributes:
        return None
    line, function = attributes.get("code.line.number", 0), attributes.get("code.function.name", "")
    return Site(attributes["code.file.path"], line, function)


def _start_order(span: Span) -> tuple[int, str]:
    return span.start_ns, span.span_id


def rules_applied(spans: list[Span]) -> list[str]:
    """Return the redaction rules by which a collector or an import removed something from these spans."""
    rules: set[str] = set()
    for span in spans:
        for attributes in span.attributes, span.resource:
            if isinstance(listed := attributes.get(names.REDACTED), list):
                rules.update(map(str, listed))
    return sorted(rules)
