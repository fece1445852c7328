"""The SQL views, as text. `docs/sql.md` describes their columns."""

import re
from collections.abc import Callable, Collection, Iterable

from ...model.span import LOG
from ...wire import attributes as names
from ..catalog.catalog import CatalogSnapshot
from ..layout import Layout
from ..segments import tables

NAMES = (
    "runs",
    "steps",
    "model_calls",
    "tool_calls",
    "messages",
    "bundles",
    "spans",
    "logs",
    "run_counts",
    "attempts",
    "labels",
)

Source = Callable[[str], str]
"""Gives a subquery for the current rows of one of a segment's tables, or of those that follow."""

TIMED_SPANS = "timed_spans"
"""`spans` with `started_at`. A source that has this as a column of its own hears of filters on it."""

ANSWERED_STEPS = "answered_steps"
"""`steps` with `output_body`. A tool's text is stored once, in the message that took it to the model."""

WHOLE_STEPS = "whole_steps"
"""Those with `input_bodies` too. A model step is stored with only the numbers of its input messages."""

_REJOINED = {
    "input": "coalesce(to_json(input_bodies::JSON[]), input::JSON)",
    "output": "coalesce(output, (output_body::JSON->'$.parts[0].response')::VARCHAR)::JSON",
}

_MODEL_CALLS = (
    "trace_id step parent name provider response_model started_at latency_ms input output error retries "
    "finish_reason input_tokens cached_tokens cache_write_tokens output_tokens cost_usd settings tools "
    "call_site span_id"
)
_TOOL_CALLS = "trace_id step parent name started_at latency_ms input output error call_id call_site span_id"


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def statements(source: Source) -> list[str]:
    """One `CREATE VIEW` for each of `NAMES`."""
    steps = f"SELECT trace_id, {_step_columns(tables.STEP, _REJOINED)} FROM {source(WHOLE_STEPS)}"
    kept = f"{source('runs')} WHERE status <> '{tables.DISCARDED}'"
    first_hand = f"trace_id NOT IN (SELECT trace_id FROM {source('runs')} WHERE origin IS NOT NULL)"
    queries = {
        "runs": f"SELECT {_listed(tables.RUN)} FROM {kept}",
        "steps": steps,
        "model_calls": f"""
            SELECT {_listed(_MODEL_CALLS.split())} FROM ({steps}) WHERE kind = 'model' AND {first_hand}""",
        "tool_calls": f"""
            SELECT {_step_columns(_TOOL_CALLS.split(), ["output"])} FROM {source(ANSWERED_STEPS)}
            WHERE kind IN ('tool', 'verification') AND {first_hand}""",
        "messages": f"""
            SELECT trace_id, message, step, role,
                nullif(array_to_string(json_extract_string(body, '$.parts[*].content'), chr(10)), '') AS text,
                json_extract(body, '$.parts') AS parts
            FROM {source("messages")}""",
        "bundles": f"""
            SELECT trace_id, id, agent, started_at, status, fidelity, origin, host, steps, spans, bytes
            FROM {kept}""",
        "spans": f"""
            SELECT {_typed("spans", tables.TABLES["spans"])},
                started_at,
                (end_ns::HUGEINT - start_ns) / 1e6 AS duration_ms
            FROM {source(TIMED_SPANS)} WHERE kind <> '{LOG}'""",
        "logs": f"""
            SELECT trace_id, parent_id AS span_id, name, started_at AS "time",
                attributes::JSON->>'$."{names.LOG_SEVERITY}"' AS severity,
                attributes::JSON->'$."{names.LOG_BODY}"' AS body,
                {_typed("spans", ["attributes", "resource", "scope_name"])}
            FROM {source(TIMED_SPANS)} WHERE kind = '{LOG}'""",
        "attempts": f"""
            SELECT said->>'trace_id' AS trace_id,
                row_number() OVER (PARTITION BY said->>'trace_id' ORDER BY start_ns) AS attempt,
                trace_id AS replay_trace_id, try_cast(said->>'time' AS TIMESTAMPTZ) AS "time",
                said->>'verdict' AS verdict, said->>'red' AS red, said->>'summary' AS summary,
                said->>'diff' AS diff, try_cast(said->>'duration_ms' AS DOUBLE) AS duration_ms,
                try_cast(said->>'cost_usd' AS DOUBLE) AS cost_usd
            FROM (
                SELECT trace_id, start_ns,
                    try_cast(attributes::JSON->>'$."{names.ANNOTATION}"' AS JSON) AS said
                FROM {source("spans")} WHERE name = 'agent_replay.attempt')""",
        "labels": f"""
            SELECT trace_id, kind, "rank", unnest(finding) FROM (
                SELECT trace_id, 'label' AS kind, generate_subscripts(labels, 1) AS "rank",
                    unnest(labels) AS finding
                FROM {kept}
                UNION ALL
                SELECT trace_id, 'root_cause', 1, root_cause FROM {kept} AND root_cause IS NOT NULL)""",
        "run_counts": f"""
            SELECT agent, to_timestamp(floor(epoch(started_at) / 3600) * 3600) AS hour, count(*) AS runs,
                count(*) FILTER (status = 'failed') AS failed,
                count(*) FILTER (status = '{tables.DISCARDED}') AS discarded
            FROM {source("runs")} WHERE origin IS NULL GROUP BY 1, 2""",
    }
    return [f"CREATE VIEW {name} AS {queries[name]}" for name in NAMES]


def for_any_client(layout: Layout) -> list[str]:
    """The views of `traces.duckdb`. They look at the folders and the manifest at every query."""
    manifest = (
        f"read_json({literal(_unglobbed(layout.manifest))}, format = 'newline_delimited', "
        "columns = {segment: 'VARCHAR', superseded: 'VARCHAR'}, hive_partitioning = false)"
    )

    def source(table: str) -> str:
        # The manifest is read once, so that a trace is never seen in two of its states.
        return f"""(
            SELECT stored.* FROM {_parquet([_unglobbed(layout.folder(table)) + "/[!.]*.parquet"])} AS stored
            JOIN (
                SELECT segment, list(coalesce(superseded, '')) AS superseded FROM {manifest} GROUP BY segment
            ) AS live ON live.segment = stored.segment
            WHERE NOT list_contains(live.superseded, stored.trace_id))"""

    return statements(joining(source))


def source_at(layout: Layout, snapshot: CatalogSnapshot) -> Source:
    """The rows of exactly one state of the catalog."""
    replaced = ", ".join(literal(segment + trace_id) for segment, trace_id in snapshot.superseded)
    current = f" WHERE segment || trace_id NOT IN ({replaced})" if replaced else ""

    def source(table: str) -> str:
        if not snapshot.segments:
            nulls = ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in tables.TABLES[table].items())
            return f"(SELECT {nulls} WHERE false)"
        paths = [_unglobbed(layout.file(table, segment)) for segment in snapshot.segments]
        return f"(SELECT * FROM {_parquet(paths)}{current})"

    return joining(source)


def joining(stored: Source) -> Source:
    """Adds the tables that follow from those that are stored."""

    def source(table: str) -> str:
        if table == TIMED_SPANS:
            return f"(SELECT *, to_timestamp(start_ns // 1000 / 1e6) AS started_at FROM {stored('spans')})"
        if table == ANSWERED_STEPS:
            return f"""(
                SELECT own.*, sent.body AS output_body FROM {stored("steps")} AS own
                LEFT JOIN {stored("messages")} AS sent
                    ON sent.trace_id = own.trace_id AND sent.message = own.output_message)"""
        if table == WHOLE_STEPS:
            return f"""(
                SELECT own.*, list_select(bodies, input_messages) AS input_bodies
                FROM {source(ANSWERED_STEPS)} AS own
                LEFT JOIN (
                    SELECT trace_id, list(body::JSON ORDER BY message) AS bodies
                    FROM {stored("messages")} GROUP BY trace_id
                ) AS conversations USING (trace_id))"""
        return stored(table)

    return source


def _step_columns(names: Iterable[str], rejoined: Collection[str]) -> str:
    return ", ".join(
        f"{_REJOINED[name]} AS {name}" if name in rejoined else _typed("steps", [name]) for name in names
    )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _typed(table: str, names: Iterable[str]) -> str:
    kinds = tables.TABLES[table]
    return ", ".join(
        f'"{name}"::JSON AS "{name}"' if kinds[name] == tables.JSON else f'"{name}"' for name in names
    )


def _parquet(patterns: list[str]) -> str:
    return f"read_parquet([{', '.join(map(literal, patterns))}], hive_partitioning = false)"


def _unglobbed(path: str) -> str:
    return re.sub(r"[*?\[]", r"[\g<0>]", path)
