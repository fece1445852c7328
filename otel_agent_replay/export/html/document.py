"""What the viewer is given: redacted, ready for JSON, and with each text in it once.

It travels with the viewer that reads it, and is no format to build on. A member that is unknown is left out.
"""

from typing import Any

from ...compare import Comparison, compare
from ...model.run import Run, is_logged, replay_id
from ...store.segments.derive import label
from ...view import gist
from ...view.story import Story
from ...view.text import dollars, one_line, visible
from ..redaction import RedactedRuns, redacted
from .library import Library
from .steps import failure, named, steps_of

Document = dict[str, Any]

_EXACT_IN_JAVASCRIPT = 2**53


def run_document(run: Run) -> Document:
    """The run is left as it is, and need not be labelled."""
    clean, library = redacted(run), Library()
    shown = _run(clean.runs[0], library)
    return _finished({"title": f"{shown['agent']} · {run.id}", "run": shown}, clean, library)


def diff_document(comparison: Comparison) -> Document:
    clean, library = redacted(comparison.a, comparison.b), Library()
    a, b = clean.runs
    sides = {"a": _run(a, library), "b": _run(b, library)}
    if clean.changed:  # its words may be pieces of secrets
        comparison = compare(a, b, exact=comparison.exact)
    rows = [
        {
            "a": row.a,
            "b": row.b,
            "state": row.state,
            "changes": [(each.path, each.words) for each in comparison.changes(row)]
            if row.state == "changed"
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
        "rows": rows,
    }
    return _finished(shown | sides, clean, library)


def _run(run: Run, library: Library) -> Document:
    label(run)
    story = Story(run)
    causes = [run.root_cause.to_json() | {"is_cause": True}] if run.root_cause else []
    return {
        "id": run.id,
        "agent": one_line(run.agent, 120),
        "status": run.status,
        "started": run.started_at.isoformat(timespec="milliseconds"),
        "ms": run.duration_ms,
        "cost": run.cost_usd,
        "is_log": is_logged(run),
        "goal": library.text(run.goal) if run.goal else None,
        "facts": _facts(run),
        "gaps": run.gaps,
        "error": failure(run.error, library),
        "findings": [finding.to_json() for finding in run.labels] + causes,
        "landing": story.landing,
        "problems": story.problems,
        "steps": steps_of(story, library),
    }


def _facts(run: Run) -> list[tuple[str, str]]:
    return named(
        {
            "Trace": run.trace_id,
            "Source": run.source,
            "Fidelity": run.fidelity,
            "Exit code": None if run.exit_code is None else str(run.exit_code),
            "Ending": run.ending,
            "Command": " ".join(run.command or ()),
            "Replay of": run.origin and replay_id(run.origin),
            "Host": run.host and replay_id(run.host),
            "Session": run.session_id,
            "User": run.user_id,
            "Release": run.release,
            "Environment": run.environment,
            "Prompt": run.prompt_version,
            "Commit": run.git_commit,
            "Calls": f"{run.model_calls:,} to models, {run.tool_calls:,} to tools",
            "Tokens": gist.tokens(run),
            "Cost": gist.cost(run),
            "Budget": None if run.budget_usd is None else dollars(run.budget_usd),
            "Expected": "; ".join(run.expectations),
        }
    )


def _finished(shown: Document, clean: RedactedRuns, library: Library) -> Document:
    shown |= {"secrets": clean.secrets, "removed": clean.removed}
    return dict(_plain(shown | {"messages": library.messages, "texts": library.texts}))


def _plain(value: Any) -> Any:
    """Control characters are spelled out, and a number that JavaScript cannot hold is unknown."""
    if isinstance(value, str):
        return visible(value)
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: plain for key, item in value.items() if (plain := _plain(item)) is not None}
    if isinstance(value, int | float) and not abs(value) < _EXACT_IN_JAVASCRIPT:
        return None
    return value
