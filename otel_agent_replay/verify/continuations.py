"""Keeps the rest of a run that went on live, so that the next check of it is offline."""

import hashlib
import os
from dataclasses import asdict
from typing import Any

from .. import config
from ..attempts.target import ReplayTarget
from ..backend.catch_up import catch_up
from ..errors import AgentReplayError
from ..model.span import Event, Span
from ..model.verdict import VerdictKind
from ..replay.policy import Continuation
from ..store.store import Store
from ..wire import annotations
from ..wire import attributes as names
from ..wire.attributes import DataKind
from ..wire.effects import of_kind
from .code import CodeVersions
from .run_annotations import said_of

_NOT_NEEDED = (DataKind.SOURCE, DataKind.NOTE, *annotations.KINDS)


def stored(target: ReplayTarget, *, look_in_store: bool) -> list[dict[str, Any]]:
    """The newest, and the newest that passed. For a bundle file, the store may have a newer one."""
    spans = list(target.annotations)
    if look_in_store and os.path.isdir(config.home()):
        with Store(config.home()) as store:
            catch_up(store, quick=True)
            spans += [span for found in store.read([target.run.trace_id]).values() for span in found.spans]
    found = said_of(spans, annotations.AnnotationKind.CONTINUATION)
    passed = next((each for each in found if each.get("verdict") == VerdictKind.PASSED), None)
    return found[:1] + ([passed] if passed and passed is not found[0] else [])


def unpacked(content: dict[str, Any]) -> Continuation:
    try:
        spans = [
            Span(**span | {"events": [Event(**event) for event in span["events"]]})
            for span in content["spans"]
        ]
        return Continuation(spans, str(content["scope"]))
    except (KeyError, TypeError) as error:
        raise AgentReplayError(
            f"The run's stored continuation is damaged ({error!r}). Use --live --samples 1 to make it again."
        ) from None


def packed(spans: list[Span], verdict: VerdictKind, code: CodeVersions, *, hosted: bool) -> dict[str, Any]:
    scope = of_kind(spans, DataKind.RUN if hosted else DataKind.INTERPRETER)[0].span_id
    kept: list[dict[str, Any]] = [
        asdict(span) | {"resource": {}}
        for span in spans
        if span.attributes.get(names.KIND) not in _NOT_NEEDED
    ]
    return {"verdict": verdict, "scope": scope, "definitions": _digests(code), "spans": kept}


def changed_since(content: dict[str, Any], code: CodeVersions) -> list[str]:
    """Definitions that were edited when this was stored, and are not the same now."""
    today = _digests(code)
    differing = [
        name for name, digest in dict(content.get("definitions", {})).items() if today.get(name) != digest
    ]
    return [os.path.normpath(os.path.join(code.folder, name)) if ":" in name else name for name in differing]


def _digests(code: CodeVersions) -> dict[str, str]:
    # Short, so that it cannot confirm a guess at a secret in the source.
    return {
        os.path.relpath(name, code.folder) if ":" in name else name: hashlib.sha256(
            text.encode(errors="replace")
        ).hexdigest()[:6]
        for name, text in code.definitions.items()
    }
