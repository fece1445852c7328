"""Builds the JSON data that the viewer is given: redacted, and with each distinct text stored once.

The data always ships with the viewer that reads it, so it is not a stable format. Unknown values are left
out.
"""

from typing import Any

from ...compare import Comparison, compare
from ...compare.comparison import RowState
from ...model.run import Run, is_logged
from ...store.segments.derive import label
from ...view import blame, gist
from ...view.outline import RunOutline
from ...view.run_facts import run_facts
from ...view.step_tree import MAIN_AGENT, StepTree
from ...view.text import one_line
from ...wire.terminal import visible
from ..redaction import RedactedRuns, redacted
from .content_pool import ContentPool
from .steps import fact_rows, failure_data, query_groups, steps_of

Document = dict[str, Any]

_MAX_EXACT_JS_NUMBER = 2**53


def run_document(run: Run) -> Document:
    """Return the viewer's data for one run. The run is not changed, and need not be labelled."""
    clean, pool = redacted(run), ContentPool()
    shown = _run_data(clean.runs[0], pool)
    return with_shared_content({"title": f"{shown['agent']} · {run.id}", "run": shown}, clean, pool)


def diff_document(comparison: Comparison) -> Document:
    """Return the viewer's data for the comparison of two runs."""
    clean, pool = redacted(comparison.a, comparison.b), ContentPool()
    a, b = clean.runs
    if clean.changed:  # the existing word diff may hold fragments of secrets
        comparison = compare(a, b, exact=comparison.exact)
    return with_shared_content(diff_data(a, b, comparison, pool), clean, pool)


def diff_data(a: Run, b: Run, comparison: Comparison, pool: ContentPool) -> Document:
    """Return the data of two redacted runs and their comparison, with their texts added to the pool."""
    sides = {"a": _run_data(a, pool), "b": _run_data(b, pool)}
    rows = [
        {
            "a": row.a,
            "b": row.b,
            "state": row.state,
            "changes": [(each.path, each.words) for each in comparison.changes(row)]
            if row.state == RowState.CHANGED
            else None,
        }
        for row in comparison.rows
    ]
    shown = {
        "title": f"{a.id} against {b.id}",
        "headline": comparison.headline,
        "same": comparison.is_same,
        "first": comparison.first and comparison.rows.index(comparison.first) + 1,
        "totals": [(each.name, each.a, each.b, each.delta) for each in comparison.totals],
        "ending": [(each.path, each.words) for each in comparison.ending],
        "ending_title": comparison.ending_title,
        "rows": rows,
    }
    return shown | sides


def _run_data(run: Run, pool: ContentPool) -> Document:
    label(run)
    outline = RunOutline(run)
    causes = [run.root_cause.to_json() | {"is_cause": True}] if run.root_cause else []
    return {
        "id": run.id,
        "agent": one_line(run.agent, 120),
        "status": run.status,
        "request": run.request and one_line(run.request, 120),
        "started": run.started_at.isoformat(timespec="milliseconds"),
        "ms": run.duration_ms,
        "cost": run.cost_usd,
        "is_cost_partial": gist.is_cost_partial(run),
        "tokens": gist.tokens(run),
        "context": gist.context(run),
        "unanswered": [pool.message(message) for message in run.unanswered] or None,
        "is_log": is_logged(run),
        "goal": pool.text(run.goal) if run.goal else None,
        "facts": _run_facts(run),
        "gaps": run.gaps,
        "error": failure_data(run.error, pool),
        "findings": [finding.to_json() for finding in run.labels] + causes,
        "blame": _blame_data(run),
        "blame_hint": blame.hint(run.id) if blame.is_worth_blaming(run) else None,
        "landing": outline.opening_step,
        "problems": outline.problems,
        "steps": steps_of(outline, pool),
        "tree": _tree_data(outline.tree),
        "queries": None if run.steps else query_groups(outline, 0, pool),
    }


def _tree_data(tree: StepTree) -> Document | None:
    """Return how the steps nest, or None if they do not. The main agent has the number 0."""
    if not tree.is_nested:
        return None
    numbers = range(1, len(tree.order) + 1)
    names = {0: MAIN_AGENT} | tree.agent_names
    return {
        "order": tree.order,
        "sizes": [tree.size(number) for number in numbers],
        "agents": [tree.agent(number) or 0 for number in numbers],
        "names": {str(agent): one_line(name, 120) for agent, name in names.items()},
    }


def _blame_data(run: Run) -> Document | None:
    if not run.blame:
        return None
    text = blame.describe(run.blame, run)
    rates = [row._asdict() | {"sentence": row.sentence} for row in text.rates]
    return text._asdict() | {"rates": rates, "rates_title": blame.RATES_TITLE}


def _run_facts(run: Run) -> list[tuple[str, str]]:
    return fact_rows(
        {
            "Trace": run.trace_id,
            "Request": run.request,
            "Source": run.source,
            "Fidelity": run.fidelity,
            "Exit code": None if run.exit_code is None else str(run.exit_code),
            "Ending": run.ending,
            "Command": " ".join(run.command or ()),
            **run_facts(run),
            "Expected": "; ".join(run.expectations),
        }
    )


def with_shared_content(shown: Document, clean: RedactedRuns, pool: ContentPool) -> Document:
    """Add the pooled texts and messages and the redaction summary, and make the whole safe to show."""
    shown |= {"secrets": clean.secrets, "removed": clean.removed}
    return dict(_browser_safe(shown | pool.to_json()))


def _browser_safe(value: Any) -> Any:
    """Escape control characters, and drop None members and numbers that JavaScript cannot hold exactly."""
    if isinstance(value, str):
        return visible(value)
    if isinstance(value, list | tuple):
        return list(map(_browser_safe, value))
    if isinstance(value, dict):
        return {key: plain for key, item in value.items() if (plain := _browser_safe(item)) is not None}
    if isinstance(value, int | float) and not abs(value) < _MAX_EXACT_JS_NUMBER:
        return None
    return value
