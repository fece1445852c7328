"""Turns a trace into a priced run, whatever its spans hold."""

from typing import TYPE_CHECKING

from ... import config
from ...errors import AgentReplayError
from ...ingest.assemble import apply_verdict, assemble
from ...ingest.prices import price
from ...model.run import Run, moment, replay_id
from ...model.span import Span
from ...wire import attributes as names
from . import rows, tables

if TYPE_CHECKING:
    from ...ingest.dialects.parsed_span import ParsedSpan


def run_of(spans: list[Span], *, live: bool, sightings: "list[ParsedSpan] | None" = None) -> Run | None:
    """None for a trace that is not a run. One that cannot be assembled is a run with only a gap."""
    try:
        if run := assemble(spans, live=live, sightings=sightings):
            rows.conform(run)
    except Exception as error:
        if config.strict() and not isinstance(error, AgentReplayError):
            raise
        return _unreadable(spans, error)
    if run:
        price(run)
    return run


def label(run: Run) -> None:
    """Fill in what the rules say of a priced run. A fault in them must not cost the run."""
    from ... import classify

    run.labels, run.root_cause, run.signature = [], None, None
    thresholds = classify.Thresholds.configured()
    try:
        diagnosis = classify.diagnose(run, thresholds)
        run.signature = classify.signature(run, diagnosis) or None
    except Exception as error:
        if config.strict():
            raise
        run.gaps.append(f"This run could not be labelled ({type(error).__name__}: {str(error)[:300]}).")
    else:
        run.labels, run.root_cause = diagnosis.labels, diagnosis.root_cause


def rows_of(
    spans: list[Span], span_rows: list[rows.Row], *, live: bool, sightings: "list[ParsedSpan] | None" = None
) -> tuple[Run | None, dict[str, list[rows.Row]]]:
    """The trace's run, if it is one, and its rows in the derived tables."""
    run = run_of(spans, live=live, sightings=sightings)
    if run is None:
        count = _discarded(spans)
        return None, rows.derived_rows(count, span_rows) if count else {}
    label(run)
    try:
        return run, rows.derived_rows(run, span_rows)
    except Exception as error:
        if config.strict():
            raise
        run = _unreadable(spans, error)
        return run, rows.derived_rows(run, span_rows)


def _discarded(spans: list[Span]) -> Run | None:
    counted = next((span for span in spans if span.attributes.get(names.DISCARDED)), None)
    if counted is None:
        return None
    run = _outline([counted], tables.DISCARDED)
    run.origin = counted.attributes.get(names.ORIGIN)
    apply_verdict(run, spans)
    return run


def _unreadable(spans: list[Span], error: Exception) -> Run:
    run = _outline(spans, "unknown")
    run.gaps.append(
        f"This trace could not be read as a run ({type(error).__name__}: {str(error)[:300]}). Its spans are "
        "in the `spans` view. After upgrading otel-agent-replay, run `agent-replay compact --rebuild`."
    )
    return run


def _outline(spans: list[Span], status: str) -> Run:
    first = min(spans, key=lambda span: span.start_ns)
    return Run(
        trace_id=spans[0].trace_id,
        id=replay_id(spans[0].trace_id),
        agent=str(first.attributes.get("gen_ai.agent.name", "unknown")),
        source="recorder" if first.scope_name == names.SCOPE else "unknown",
        started_at=moment(first.start_ns),
        status=status,
        fidelity="view-only",
    )
