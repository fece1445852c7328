"""The attempts, replays and forks that were made from a run, worked out in the query worker."""

import json
from contextlib import suppress
from typing import Any

from otel_agent_replay.config import limits
from otel_agent_replay.model.run import Run
from otel_agent_replay.store.query import engine, search, views
from otel_agent_replay.store.store import Store
from otel_agent_replay.verify.history import verdicts
from otel_agent_replay.wire import annotations, attributes


def offspring(store: Store, connect: engine.Connect, trace_id: str, is_log: bool) -> dict[str, Any]:
    """Each list is oldest first. A log cannot be replayed, so whatever came from one is a fork."""
    wanted = search.Conditions(
        where=f"origin = {views.literal(trace_id)}", replays=True, limit=limits.DASHBOARD_OFFSPRING
    )
    runs = search.runs(store, wanted, connect)[::-1]
    said = _annotations(store, connect, [run for run in runs if run.ending != "reproduced"])
    found: dict[str, list[Any]] = {"attempts": [], "replays": [], "forks": []}
    for run in runs:
        shown = run.to_json(steps=False)
        if text := said.get((run.trace_id, annotations.ATTEMPT)):
            found["attempts"] += [verdict.to_json() | {"run": shown} for verdict in verdicts([text])]
        elif (text := said.get((run.trace_id, annotations.FORK))) or is_log:
            found["forks"].append({"run": shown, "at": _step(text)})
        elif run.ending:
            found["replays"].append({"run": shown})
    return found


def _annotations(store: Store, connect: engine.Connect, runs: list[Run]) -> dict[tuple[str, str], str]:
    if not runs:
        return {}
    # As equalities, which let whole row groups be skipped.
    traces = " OR ".join(f"trace_id = {views.literal(run.trace_id)}" for run in runs)
    sql = f"""
        SELECT trace_id, replace(name, 'agent_replay.', ''), attributes->>'$."{attributes.ANNOTATION}"'
        FROM spans WHERE ({traces}) AND name LIKE 'agent_replay.%'"""
    return {(run, kind): text for run, kind, text in engine.query(store, lambda _: sql, None, connect).rows}


def _step(fork: str | None) -> int | None:
    with suppress(ValueError, TypeError, LookupError, ArithmeticError):  # a forged one
        return int(json.loads(fork or "")["at"])
    return None
