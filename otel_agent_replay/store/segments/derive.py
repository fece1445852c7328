"""Assembles a trace into a priced, labelled run. No content of its spans can make that fail."""

from typing import TYPE_CHECKING

from ... import config
from ...errors import AgentReplayError
from ...ingest.assemble import apply_verdict, assemble
from ...ingest.prices import price_run
from ...model.run import Fidelity, Run, RunSource, Status, moment, replay_id
from ...model.span import Span
from ...wire import attributes as names
from . import rows, tables

if TYPE_CHECKING:
    from ...ingest.dialects.parsed_span import ParsedSpan


def run_of(spans: list[Span], *, live: bool, parsed: "list[ParsedSpan] | None" = None) -> Run | None:
    """Return a trace's priced run, or None if the trace is not a run.

    If assembly fails, the result is an empty run with a gap that says why. `live` means that it is still
    being recorded. `parsed` saves parsing third-party spans again.
    """
    try:
        if run := assemble(spans, live=live, parsed_spans=parsed):
            rows.coerce_fields(run)
    except Exception as error:
        if config.strict() and not isinstance(error, AgentReplayError):
            raise
        return _unreadable_run(spans, error)
    if run:
        price_run(run)
    return run


def label(run: Run) -> None:
    """Set a priced run's labels, root cause and signature. If a rule fails, the run gets a gap instead."""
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
    spans: list[Span], span_rows: list[rows.Row], *, live: bool, parsed: "list[ParsedSpan] | None" = None
) -> tuple[Run | None, dict[str, list[rows.Row]]]:
    """Return the trace's run, if it is one, and its rows for the derived tables."""
    run = run_of(spans, live=live, parsed=parsed)
    if run is None:
        return None, _discarded_rows(spans, span_rows)
    label(run)
    try:
        return run, rows.derived_rows(run, span_rows)
    except Exception as error:
        if config.strict():
            raise
        run = _unreadable_run(spans, error)
        return run, rows.derived_rows(run, span_rows)


def _discarded_rows(spans: list[Span], span_rows: list[rows.Row]) -> dict[str, list[rows.Row]]:
    """If the trace only marks a run that was not kept, return the rows that count that run."""
    marker = next((span for span in spans if span.attributes.get(names.DISCARDED)), None)
    if marker is None:
        return {}
    run = _placeholder_run([marker])
    run.origin = marker.attributes.get(names.ORIGIN)
    apply_verdict(run, spans)
    derived = rows.derived_rows(run, span_rows)
    derived["runs"][0]["status"] = tables.DISCARDED  # only rows have this status, never a `Run`
    return derived


def _unreadable_run(spans: list[Span], error: Exception) -> Run:
    run = _placeholder_run(spans)
    run.gaps.append(
        f"This trace could not be read as a run ({type(error).__name__}: {str(error)[:300]}). Its spans are "
        "in the `spans` view. After upgrading otel-agent-replay, run `agent-replay compact --rebuild`."
    )
    return run


def _placeholder_run(spans: list[Span]) -> Run:
    """Return a run without steps, from what the trace's first span says."""
    first = min(spans, key=lambda span: span.start_ns)
    return Run(
        trace_id=spans[0].trace_id,
        id=replay_id(spans[0].trace_id),
        agent=str(first.attributes.get("gen_ai.agent.name", "unknown")),
        source=RunSource.RECORDER if first.scope_name == names.SCOPE else RunSource.UNKNOWN,
        started_at=moment(first.start_ns),
        status=Status.UNKNOWN,
        fidelity=Fidelity.VIEW_ONLY,
    )
