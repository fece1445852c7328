"""Builds a run from spans, whoever wrote them."""

from contextlib import suppress
from typing import TYPE_CHECKING

from ..model.run import Failure, Run
from ..model.span import LOG, Span
from ..wire import annotations
from ..wire import attributes as names
from . import recorded

if TYPE_CHECKING:
    from .dialects.parsed_span import ParsedSpan

_ON_ANY_TRACE = (LOG, *annotations.KINDS)
_OF_A_LOG = ("session", "session.step", "session.reading")


def assemble(
    spans: list[Span],
    *,
    live: bool = False,
    content: bool = True,
    sightings: "list[ParsedSpan] | None" = None,
) -> Run | None:
    """The run that the spans hold, if they hold one. Without `content`, steps may lack input and output.

    The spans are one trace, or the traces that were stitched into one run, its own first.
    `live` says that they are still being written, and `sightings` spares reading other tracing again.
    """
    said = [span for span in spans if annotations.is_annotation(span)]
    if said and not (spans := [span for span in spans if not annotations.is_annotation(span)]):
        return None
    if is_log(spans):
        from .logs import spans as logged

        run = logged.assemble(spans, priced=content)
    elif is_ours(spans):
        run = recorded.assemble(spans, live=live, content=content)
    else:
        from .rebuilt import rebuild

        rebuilt = rebuild(spans, sightings)
        run = rebuilt.run if rebuilt else None
    if run and said:
        _apply_expectations(run, said)
        apply_verdict(run, said)
    return run


def is_log(spans: list[Span]) -> bool:
    """Whether these were made from a session log."""
    return any(span.attributes.get(names.KIND) in _OF_A_LOG for span in spans)


def is_ours(spans: list[Span]) -> bool:
    """Whether the recorder or a log's reader wrote these, as opposed to other tracing."""
    return any(span.attributes.get(names.KIND, LOG) not in _ON_ANY_TRACE for span in spans)


def apply_verdict(run: Run, said: list[Span]) -> None:
    """On the run itself, so that counting verdicts reads no spans."""
    for kind in (annotations.REPLAY, annotations.ATTEMPT) if run.origin else ():
        with suppress(ValueError, KeyError, RecursionError):
            for content in annotations.contents(said, kind)[:1]:
                run.ending = str(content["verdict"])


def _apply_expectations(run: Run, said: list[Span]) -> None:
    try:
        for content in annotations.contents(said, annotations.EXPECTATIONS)[:1]:
            run.expectations = list(map(str, content["sentences"]))
            if (broken := content["broken"]) and run.status != "failed":
                run.status, run.error = "failed", Failure("Expectation", broken["message"], broken["step"])
    except (ValueError, KeyError, TypeError, RecursionError):
        run.gaps.append(
            "The run's expectations cannot be read. Upgrade otel-agent-replay, or `expect --clear`."
        )
