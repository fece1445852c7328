"""Annotations: facts that are added to a run after it has ended, such as a verdict.

Each is one more span in the run's trace, so it is stored and exported with the run.
"""

import json
import time
from collections.abc import Iterable
from typing import Any

from ..model.span import Span, SpanKind
from ..model.terms import Term
from . import attributes as names
from .lossless_json import dumps

VERSION = 1


class AnnotationKind(Term):
    """What an annotation holds. `docs/internals/span-format.md` lists the fields of each."""

    EXPECTATIONS = "expectations"  # what `expect` says should hold
    ACCEPTANCE = "acceptance"  # the outcome that `verify` holds the code to
    CONTINUATION = "continuation"  # the answers that an attempt got past the end of the recording
    ATTEMPT = "attempt"  # the verdict of `verify`
    REPLAY = "replay"  # the verdict of `replay`
    FORK = "fork"  # where a fork left its origin
    BLAME = "blame"  # the step that `blame` found to have decided a failure
    EXPERIMENT = "experiment"  # how one run fared in an experiment, in a trace of its own


KINDS = tuple(AnnotationKind)
NAMES = frozenset(f"agent_replay.{kind}" for kind in KINDS)
ACCEPTANCE_NAME = f"agent_replay.{AnnotationKind.ACCEPTANCE}"
EXPERIMENT_NAME = f"agent_replay.{AnnotationKind.EXPERIMENT}"


def is_annotation(span: Span) -> bool:
    return span.attributes.get(names.KIND) in KINDS


def of_kind(spans: Iterable[Span], kind: AnnotationKind) -> list[Span]:
    """Return the annotations of one kind, oldest first.

    A collector takes a span with an annotation's name only from an admin, so no other span counts as one.
    """
    name = f"agent_replay.{kind}"
    found = (
        span
        for span in spans
        if span.name == name and span.attributes.get(names.KIND) == kind and span.kind != SpanKind.LOG
    )
    return sorted(found, key=lambda span: (span.start_ns, span.span_id))


def acceptances(spans: Iterable[Span]) -> list[Span]:
    """Return the acceptances among the spans, oldest first."""
    return of_kind(spans, AnnotationKind.ACCEPTANCE)


def make(kind: AnnotationKind, trace_id: str, span_id: str, content: dict[str, Any]) -> Span:
    """Return the span for a new annotation, dated now."""
    now = time.time_ns()
    attributes = {names.KIND: str(kind), names.ANNOTATION: dumps({"version": VERSION} | content)}
    return Span(
        trace_id,
        span_id,
        parent_id=None,
        name=f"agent_replay.{kind}",
        start_ns=now,
        end_ns=now,
        attributes=attributes,
        scope_name=names.SCOPE,
    )


def contents(spans: list[Span], kind: AnnotationKind) -> list[dict[str, Any]]:
    """Return the JSON content of each annotation of this kind, newest first.

    Raises `ValueError` for one that cannot be read, because ignoring it could let `verify` pass a run that
    should fail.
    """
    parsed = []
    for span in reversed(of_kind(spans, kind)):
        content = json.loads(str(span.attributes.get(names.ANNOTATION)))
        if not isinstance(content, dict) or content.get("version") != VERSION:
            raise ValueError("it is damaged, or from a newer release")
        parsed.append(content)
    return parsed
