"""Builds a run from spans, whether the recorder, a log's reader or third-party tracing wrote them."""

from contextlib import suppress
from typing import TYPE_CHECKING

from ..model.blame import Blame
from ..model.run import EXPECTATION_FAILURE, Failure, LogEnding, Run, Status
from ..model.span import Span, SpanKind
from ..wire import annotations
from ..wire import attributes as names
from . import recorded

if TYPE_CHECKING:
    from .dialects.parsed_span import ParsedSpan

# Any trace can have spans of these kinds, so they do not show who wrote it.
_SOURCE_NEUTRAL_KINDS = (SpanKind.LOG, *annotations.KINDS)
_SESSION_LOG_KINDS = ("session", "session.step", "session.reading")


def assemble(
    spans: list[Span],
    *,
    live: bool = False,
    content: bool = True,
    parsed_spans: "list[ParsedSpan] | None" = None,
) -> Run | None:
    """Return the run that the spans hold, or None if they hold none.

    The spans are one trace, or several that were linked into one run, with the run's own first. `live`
    means that they are still being written. Without `content`, steps may lack input and output. If
    third-party spans have already been parsed, pass the result to avoid parsing them again.
    """
    annotation_spans = [span for span in spans if annotations.is_annotation(span)]
    if annotation_spans and not (spans := [span for span in spans if not annotations.is_annotation(span)]):
        return None
    if is_log(spans):
        from .logs import spans as logged

        run = logged.assemble(spans, priced=content)
    elif is_own_format(spans):
        run = recorded.assemble(spans, live=live, content=content)
    else:
        from . import unread_spans
        from .rebuilt import rebuild

        rebuilt = rebuild(spans, parsed_spans)
        run = rebuilt.run if rebuilt else None
        if run is None:
            unread_spans.log_once(spans)
    if run and annotation_spans:
        _apply_expectations(run, annotation_spans)
        _apply_blame(run, annotation_spans)
        apply_verdict(run, annotation_spans)
    return run


def is_log(spans: list[Span]) -> bool:
    """True if these spans were made from a session log."""
    return any(span.attributes.get(names.KIND) in _SESSION_LOG_KINDS for span in spans)


def is_own_format(spans: list[Span]) -> bool:
    """True if the recorder or a log's reader wrote these spans, and False for third-party tracing."""
    return any(span.attributes.get(names.KIND, SpanKind.LOG) not in _SOURCE_NEUTRAL_KINDS for span in spans)


def apply_verdict(run: Run, annotation_spans: list[Span]) -> None:
    """Copy a replay's verdict to `run.ending`, so that verdicts can be counted without reading spans."""
    if not run.origin:
        return
    for kind in (annotations.AnnotationKind.REPLAY, annotations.AnnotationKind.ATTEMPT):
        with suppress(ValueError, KeyError, RecursionError):
            for content in annotations.contents(annotation_spans, kind)[:1]:
                run.ending = LogEnding(str(content["verdict"]))


def _apply_blame(run: Run, annotation_spans: list[Span]) -> None:
    """Attach the newest finding of `blame`. An unreadable one is left out, as no verdict rests on it."""
    kind = annotations.AnnotationKind.BLAME
    if not (newest := _newest(annotation_spans, kind)):
        return
    with suppress(ValueError, RecursionError):
        blame = Blame.from_json(annotations.contents([newest], kind)[0])
        cited = [blame.step, *(estimate.step for estimate in blame.estimates)]
        if all(step is None or 1 <= step <= len(run.steps) for step in cited):
            run.blame = blame
    expectations = _newest(annotation_spans, annotations.AnnotationKind.EXPECTATIONS)
    if run.blame and expectations and expectations.start_ns > newest.start_ns:
        run.blame.notes.append("The run's expectations were changed after this was found. Blame it again.")


def _newest(spans: list[Span], kind: annotations.AnnotationKind) -> Span | None:
    return next(reversed(annotations.of_kind(spans, kind)), None)


def _apply_expectations(run: Run, annotation_spans: list[Span]) -> None:
    """Attach the run's expectations, and mark it as failed if it breaks one."""
    try:
        for content in annotations.contents(annotation_spans, annotations.AnnotationKind.EXPECTATIONS)[:1]:
            run.expectations = list(map(str, content["sentences"]))
            if (broken := content["broken"]) and run.status != Status.FAILED:
                run.status = Status.FAILED
                run.error = Failure(EXPECTATION_FAILURE, broken["message"], broken["step"])
    except (ValueError, KeyError, TypeError, RecursionError):
        run.gaps.append(
            "The run's expectations cannot be read. Upgrade otel-agent-replay, or `expect --clear`."
        )
