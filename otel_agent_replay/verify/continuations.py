"""Stores and loads continuations.

A continuation is the recording of an attempt that went past the end of its run with live calls. Later
verifications reuse its answers, and so need no network.
"""

import hashlib
import os
from dataclasses import asdict
from typing import Any

from .. import config
from ..attempts.target import ReplayTarget
from ..backend.catch_up import catch_up
from ..errors import AgentReplayError
from ..model.span import Event, Span, SpanKind, SpanStatus
from ..model.verdict import VerdictKind
from ..replay.policy import Continuation
from ..store.store import Store
from ..wire import annotations
from ..wire import attributes as names
from ..wire.attributes import DataKind
from ..wire.effects import of_kind
from .code import CodeVersions
from .run_annotations import annotation_contents

_OMITTED_KINDS = (DataKind.SOURCE, DataKind.NOTE, *annotations.KINDS)


def load(target: ReplayTarget, *, look_in_store: bool) -> list[dict[str, Any]]:
    """Return the run's newest continuation and, if it is another one, the newest that passed.

    For a run in a bundle file, pass `look_in_store`: the local store may have a newer continuation.
    """
    spans = list(target.annotations)
    if look_in_store and os.path.isdir(config.home()):
        with Store(config.home()) as store:
            catch_up(store, quick=True)
            spans += [span for found in store.read([target.run.trace_id]).values() for span in found.spans]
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


def pack(spans: list[Span], verdict: VerdictKind, code: CodeVersions, *, hosted: bool) -> dict[str, Any]:
    """Return an attempt's spans as the content of a continuation annotation."""
    scope = of_kind(spans, DataKind.RUN if hosted else DataKind.INTERPRETER)[0].span_id
    kept: list[dict[str, Any]] = [
        asdict(span) | {"resource": {}}
        for span in spans
        if span.attributes.get(names.KIND) not in _OMITTED_KINDS
    ]
    return {"verdict": verdict, "scope": scope, "definitions": _definition_digests(code), "spans": kept}


def changed_since(content: dict[str, Any], code: CodeVersions) -> list[str]:
    """Return the definitions that the continuation ran in an edited form, and that have changed again."""
    today = _definition_digests(code)
    differing = [
        name for name, digest in dict(content.get("definitions", {})).items() if today.get(name) != digest
    ]
    return [os.path.normpath(os.path.join(code.folder, name)) if ":" in name else name for name in differing]


def _definition_digests(code: CodeVersions) -> dict[str, str]:
    """Return a digest of each changed definition, under a name that holds in any copy of the project."""
    digests = {}
    for name, text in code.definitions.items():
        portable_name = os.path.relpath(name, code.folder) if ":" in name else name
        # The digest is kept short, so that it cannot confirm a guess at a secret in the source.
        digests[portable_name] = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]
    return digests
