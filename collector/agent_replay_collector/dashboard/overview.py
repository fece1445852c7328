"""The overview's figures, worked out in the query worker. `docs/dashboard.md` defines each.

They all come from a few columns of `runs`, so their cost does not depend on how large the runs are.
"""

import time
from collections import Counter, defaultdict
from typing import Any

from otel_agent_replay.config import limits
from otel_agent_replay.model.run import replay_id
from otel_agent_replay.store.query import engine, views
from otel_agent_replay.store.segments import tables
from otel_agent_replay.store.store import Store

from .periods import Period

_BEFORE = -1  # the bucket for all of the previous period


class _Tally:
    """Counts by bucket."""

    def __init__(self) -> None:
        self._counts: defaultdict[int, Counter[str]] = defaultdict(Counter)

    def add(self, bucket: int, counts: dict[str, int]) -> None:
        self._counts[max(bucket, _BEFORE)].update(counts)

    def total(self) -> Counter[str]:
        return sum((counts for bucket, counts in self._counts.items() if bucket != _BEFORE), Counter())

    def to_json(self, buckets: int) -> dict[str, Any]:
        return {
            "now": _figures(self.total()),
            "before": _figures(self._counts[_BEFORE]),
            "trend": [_figures(self._counts[bucket]) for bucket in range(buckets)],
        }


def overview(store: Store, connect: engine.Connect, period: str, offset: int) -> dict[str, Any]:
    oldest = store.catalog.oldest()
    span = Period.named(period, now := time.time(), offset, oldest.started_ns / 1e9 if oldest else now)
    [[counted, groups, fixes]] = engine.query(store, lambda source: _sql(source, span), None, connect).rows
    everyone, agents = _Tally(), defaultdict[str, _Tally](_Tally)
    for counts in (counted or []) + (fixes or []):
        agent, bucket = counts.pop("agent"), counts.pop("bucket")
        everyone.add(bucket, counts)
        agents[agent].add(bucket, counts)
    totals = {name: total for name, tally in agents.items() if (total := tally.total())}
    busiest = sorted(totals, key=lambda name: (-totals[name]["runs"], name))[: limits.DASHBOARD_ROWS]
    return {
        "is_empty": not oldest and not agents,
        "start": span.start,
        "width": span.width,
        "all": everyone.to_json(span.buckets),
        "agents": [{"name": name} | agents[name].to_json(span.buckets) for name in busiest],
        "agent_count": len(totals),
        "groups": [_group(group, span) for group in groups or []],
        "group_count": groups[0]["groups"] if groups else 0,
    }


def _figures(counts: Counter[str]) -> dict[str, float | None]:
    def share(part: str, whole: str) -> float | None:
        return counts[part] / counts[whole] if counts[whole] else None

    rates = {
        "capture_rate": share("replayable", "ended"),
        "pass_rate": share("passes", "verdicts"),
        "fix_ms": share("fixing_ms", "fixed"),
    }
    return rates | {name: count for name, count in counts.items() if count and name != "fixing_ms"}


def _group(group: dict[str, Any], span: Period) -> dict[str, Any]:
    trend = [0] * span.buckets
    for bucket, runs in group["buckets"]:
        trend[bucket] += runs
    kept = {name: group[name] for name in ("signature", "runs", "agents", "last_ms")}
    return kept | {"newest": replay_id(group["newest"]), "trend": trend}


def _sql(source: views.Source, span: Period) -> str:
    def bucket(milliseconds: str) -> str:
        number = f"floor(({milliseconds} - {span.start * 1000}) / {span.width * 1000})"
        return f"greatest(least({number}, {span.buckets - 1}), {-span.buckets - 1})::INTEGER"

    # One scan, since opening the files is much of the cost. Only runs that went wrong keep their ids.
    return f"""
        WITH kinds AS MATERIALIZED (
            SELECT agent, {bucket("started_ms")} AS bucket, status, fidelity, origin, origin IS NULL AS own,
                ending, signature,
                if(status = 'failed' OR signature IS NOT NULL, trace_id, NULL) AS named,
                count(*) AS runs, max(started_ms) AS started_ms,
                min(started_ms + coalesce(duration_ms, 0)) AS ended_ms
            FROM (SELECT *, epoch_ms(started_at) AS started_ms FROM {source("runs")}) GROUP BY ALL
        ), counted AS (
            SELECT agent, bucket,
                {_sum("own")} AS runs,
                {_sum("own AND status = 'failed'")} AS failed,
                {_sum(f"own AND status = '{tables.DISCARDED}'")} AS discarded,
                {_sum(f"own AND status NOT IN ('running', '{tables.DISCARDED}')")} AS ended,
                {_sum("own AND status <> 'running' AND fidelity <> 'view-only'")} AS replayable,
                {_sum("NOT own AND ending IS NOT NULL")} AS verdicts,
                {_sum("NOT own AND ending IN ('reproduced', 'passed')")} AS passes
            FROM kinds WHERE bucket >= {-span.buckets} GROUP BY ALL
        ), daily AS (
            SELECT signature, agent, bucket, count(*) AS runs,
                max(started_ms) AS last_ms, arg_max(named, started_ms) AS newest
            FROM kinds WHERE own AND signature IS NOT NULL AND bucket >= 0 GROUP BY ALL
        ), grouped AS (
            SELECT signature, sum(runs)::BIGINT AS runs, list_sort(list(DISTINCT agent)) AS agents,
                max(last_ms) AS last_ms, arg_max(newest, last_ms) AS newest, list([bucket, runs]) AS buckets,
                count(*) OVER () AS groups
            FROM daily GROUP BY signature ORDER BY runs DESC, last_ms DESC LIMIT {limits.DASHBOARD_ROWS}
        ), fixes AS (
            SELECT agent, {bucket("fixed_ms")} AS bucket, count(*) AS fixed,
                sum(greatest(fixed_ms - ended_ms, 0))::HUGEINT AS fixing_ms
            FROM kinds JOIN (
                SELECT origin AS named, min(ended_ms) AS fixed_ms FROM kinds
                WHERE ending = 'passed' GROUP BY 1
            ) USING (named)
            WHERE own AND status = 'failed' AND fixed_ms >= {span.previous_start * 1000} GROUP BY 1, 2
        )
        SELECT (SELECT list(counted) FROM counted),
            (SELECT list(grouped ORDER BY runs DESC, last_ms DESC) FROM grouped),
            (SELECT list(fixes) FROM fixes)"""


def _sum(condition: str) -> str:
    return f"coalesce(sum(runs) FILTER ({condition}), 0)::BIGINT"
