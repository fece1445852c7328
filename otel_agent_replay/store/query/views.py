"""Builds the SQL that defines the views. `docs/reference/sql.md` describes their columns."""

import re
from collections.abc import Callable, Collection, Iterable

from ...model.kinds import Kind
from ...model.run import Status
from ...model.span import SpanKind
from ...wire import attributes as names
from ..catalog.catalog import CatalogSnapshot
from ..layout import EMPTY_SEGMENT, Layout
from ..segments import tables
from . import annotation_views

NAMES = (
    "runs",
    "steps",
    "model_calls",
    "tool_calls",
    "queries",
    "messages",
    "bundles",
    "spans",
    "logs",
    "run_counts",
    "attempts",
    "labels",
    "experiments",
    "experiment_runs",
    "blames",
)

Source = Callable[[str], str]
"""Returns a subquery for the current rows of a stored table, or of one of the three extended tables below."""

TIMED_SPANS = "timed_spans"
"""`spans` with `started_at`. The source provides the column, so that filters on it can skip files."""

STEPS_WITH_OUTPUT = "answered_steps"
"""`steps` with `output_body`. A tool's long result is stored only in the message that carried it."""

STEPS_WITH_MESSAGES = "whole_steps"
"""The same, with `input_bodies` too. A model step is stored with only the numbers of its input messages."""

# These expressions rebuild a step's input and output from the messages that they were stored in.
_RESTORED = {
    "input": "coalesce(to_json(input_bodies::JSON[]), input::JSON)",
    "output": "coalesce(output, (output_body::JSON->'$.parts[0].response')::VARCHAR)::JSON",
}

_STORED_SPAN_COLUMNS = {
    name: tables.TEXT if kind == tables.JSON else kind
    for name, kind in (tables.TABLES["spans"] | tables.PIECE_COLUMNS | {"segment": tables.TEXT}).items()
}
# This option gives files of version 1 the columns of pieces. Unlike `union_by_name`, it opens no file early.
_SPAN_SCHEMA = ", schema = MAP {{{}}}".format(
    ", ".join(
        f"'{name}': {{name: '{name}', type: '{kind}', default_value: NULL}}"
        for name, kind in _STORED_SPAN_COLUMNS.items()
    )
)

_MAX_MESSAGES_PER_PICK = 32

_MODEL_CALLS = (
    "trace_id step parent name provider response_model started_at latency_ms input output error retries "
    "finish_reason input_tokens cached_tokens cache_write_tokens output_tokens cost_usd settings tools "
    "call_site span_id"
)
_TOOL_CALLS = "trace_id step parent name started_at latency_ms input output error call_id call_site span_id"

# The ways in which SQL can list views, or use one whose name it does not spell out.
_REACHES_ANY_VIEW = re.compile(
    r"\b(show|describe|export|database|query|query_table|information_schema|(duckdb|pg|sqlite)_\w+)\b"
    r"|pragma|serialize",
    re.IGNORECASE,
)


def literal(text: str) -> str:
    """Quote text as a SQL string."""
    return "'" + text.replace("'", "''") + "'"


def needed_by(sql: str) -> list[str]:
    """Return the views that a query may use. Creating the others would cost more than most queries do."""
    named = [name for name in NAMES if re.search(rf"\b{name}\b", sql, re.IGNORECASE)]
    return named if named and not _REACHES_ANY_VIEW.search(sql) else list(NAMES)


def statements(source: Source, wanted: Iterable[str] = NAMES) -> list[str]:
    """Return a `CREATE VIEW` statement for each of the wanted views. No view depends on another."""
    steps = f"SELECT trace_id, {_step_columns(tables.STEP, _RESTORED)} FROM {source(STEPS_WITH_MESSAGES)}"
    kept_runs = f"{source('runs')} WHERE status <> '{tables.DISCARDED}'"
    not_replay = f"trace_id NOT IN (SELECT trace_id FROM {source('runs')} WHERE origin IS NOT NULL)"
    folded_kinds = ", ".join(literal(kind) for kind in Kind if kind.traits.is_folded)
    model_columns = _quoted_columns(_MODEL_CALLS.split())
    # Any sender can give a log record the name of an annotation, which only an admin may send.
    real_spans = f"(SELECT * FROM {source('spans')} WHERE kind <> '{SpanKind.LOG}')"
    queries = {
        "runs": f"SELECT {_quoted_columns(tables.RUN)} FROM {kept_runs}",
        "steps": steps,
        "model_calls": f"""
            SELECT {model_columns} FROM ({steps}) WHERE kind = '{Kind.MODEL}' AND {not_replay}""",
        "tool_calls": f"""
            SELECT {_step_columns(_TOOL_CALLS.split(), ["output"])} FROM {source(STEPS_WITH_OUTPUT)}
            WHERE kind IN ('{Kind.TOOL}', '{Kind.VERIFICATION}') AND {not_replay}""",
        "queries": f"""
            SELECT own.trace_id,
                row_number() OVER (PARTITION BY own.trace_id ORDER BY start_ns, own.span_id) AS query,
                tool.step, said->>'$."db.system.name"' AS "system",
                said->>'$."db.operation.name"' AS operation, request->>'statement' AS statement,
                request->'parameters' AS parameters, answer->'$.value.columns' AS "columns",
                answer->'$.value.rows' AS "rows", answer->'$.value.reply' AS reply,
                try_cast(answer->>'$.value.count' AS BIGINT) AS changed_rows,
                try_cast(try_cast(said->>'$."{names.DETAILS}"' AS JSON)->>'writes' AS BOOLEAN) AS writes,
                said->>'$."error.type"' AS error_type, nullif(status_message, '') AS error_message,
                own.started_at, (end_ns::HUGEINT - start_ns) / 1e6 AS latency_ms, own.span_id
            FROM (
                SELECT *, attributes::JSON AS said,
                    try_cast(said->>'$."{names.REQUEST}"' AS JSON) AS request,
                    try_cast(said->>'$."{names.OUTCOME}"' AS JSON) AS answer
                FROM {source(TIMED_SPANS)}
                WHERE scope_name = '{names.SCOPE}' AND split_part(name, ' ', 1) IN ({folded_kinds})
                    AND {not_replay}
            ) AS own
            LEFT JOIN {source("steps")} AS tool
                ON tool.trace_id = own.trace_id AND tool.span_id = own.parent_id
            WHERE (said->'$."{names.BACKGROUND}"') IS NULL
            QUALIFY starts_with(own.name, '{Kind.QUERY}')""",
        "messages": f"""
            SELECT trace_id, message, step, role,
                nullif(array_to_string(json_extract_string(body, '$.parts[*].content'), chr(10)), '') AS text,
                json_extract(body, '$.parts') AS parts
            FROM {source("messages")}""",
        "bundles": f"""
            SELECT trace_id, id, agent, started_at, status, fidelity, origin, host, steps, spans, bytes
            FROM {kept_runs}""",
        "spans": f"""
            SELECT {_typed_columns("spans", tables.TABLES["spans"])},
                started_at,
                (end_ns::HUGEINT - start_ns) / 1e6 AS duration_ms
            FROM {source(TIMED_SPANS)} WHERE kind <> '{SpanKind.LOG}'""",
        "logs": f"""
            SELECT trace_id, parent_id AS span_id, name, started_at AS "time",
                attributes::JSON->>'$."{names.LOG_SEVERITY}"' AS severity,
                attributes::JSON->'$."{names.LOG_BODY}"' AS body,
                {_typed_columns("spans", ["attributes", "resource", "scope_name"])}
            FROM {source(TIMED_SPANS)} WHERE kind = '{SpanKind.LOG}'""",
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
                FROM {real_spans} WHERE name = 'agent_replay.attempt')""",
        "labels": f"""
            SELECT trace_id, kind, "rank", unnest(finding) FROM (
                SELECT trace_id, 'label' AS kind, generate_subscripts(labels, 1) AS "rank",
                    unnest(labels) AS finding
                FROM {kept_runs}
                UNION ALL
                SELECT trace_id, 'root_cause', 1, root_cause FROM {kept_runs} AND root_cause IS NOT NULL)""",
        "run_counts": f"""
            SELECT agent, to_timestamp(floor(epoch(started_at) / 3600) * 3600) AS hour, count(*) AS runs,
                count(*) FILTER (status = '{Status.FAILED}') AS failed,
                count(*) FILTER (status = '{tables.DISCARDED}') AS discarded
            FROM {source("runs")} WHERE origin IS NULL GROUP BY 1, 2""",
        "experiments": annotation_views.experiments(real_spans),
        "experiment_runs": annotation_views.experiment_runs(real_spans),
        "blames": annotation_views.blames(real_spans),
    }
    return [f"CREATE VIEW {name} AS {queries[name]}" for name in wanted]


def for_views_file(layout: Layout) -> list[str]:
    """Return the statements that make the views of `traces.duckdb`.

    The views read the folders and the manifest afresh for every query. While they are being made, a
    variable points them at the empty segment alone, so that no damaged file can get in the way.
    """
    manifest = (
        f"read_json({literal(_escape_glob(layout.manifest))}, format = 'newline_delimited', "
        "columns = {segment: 'VARCHAR', superseded: 'VARCHAR'}, hive_partitioning = false)"
    )

    def source(table: str) -> str:
        folder = literal(_escape_glob(layout.folder(table)) + "/")
        pattern = f"{folder} || coalesce(getvariable('agent_replay_segments'), '[!.]*') || '.parquet'"
        # Spans of version 1 lack the columns of pieces, which the empty segment always has.
        all_files = _read_parquet([pattern], ", union_by_name = true" if table == "spans" else "")
        # The manifest is read only once, so that a query never sees two versions of a trace.
        return f"""(
            SELECT stored.* FROM {all_files} AS stored
            JOIN (
                SELECT segment, list(coalesce(superseded, '')) AS superseded FROM {manifest} GROUP BY segment
            ) AS live ON live.segment = stored.segment
            WHERE NOT list_contains(live.superseded, stored.trace_id))"""

    only_empty = f"SET VARIABLE agent_replay_segments = {literal(EMPTY_SEGMENT)}"
    return [only_empty, *statements(with_extended_tables(_with_whole_spans(source)))]


def source_at(layout: Layout, snapshot: CatalogSnapshot) -> Source:
    """Return a source that reads the Parquet files of exactly one snapshot."""
    superseded = ", ".join(literal(segment + trace_id) for segment, trace_id in snapshot.superseded)
    current = f" WHERE segment || trace_id NOT IN ({superseded})" if superseded else ""

    def source(table: str) -> str:
        if not snapshot.segments:
            columns = _STORED_SPAN_COLUMNS if table == "spans" else tables.TABLES[table]
            nulls = ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in columns.items())
            return f"(SELECT {nulls} WHERE false)"
        paths = [literal(_escape_glob(layout.file(table, segment))) for segment in snapshot.segments]
        return f"(SELECT * FROM {_read_parquet(paths, _SPAN_SCHEMA if table == 'spans' else '')}{current})"

    return with_extended_tables(_with_whole_spans(source))


def _with_whole_spans(stored: Source) -> Source:
    """Return a source in which the cells of `spans` that are stored as pieces are joined again."""
    joined = ", ".join(
        f"coalesce({name}, array_to_string(list_select(pieces, {numbers}), '')) AS {name}"
        for name, numbers in tables.PIECED.items()
    )
    # A row's new pieces have the highest numbers so far, which puts the rows of a pool in order.
    last_piece = f"greatest({', '.join(f'list_max({numbers})' for numbers in tables.PIECED.values())})"
    spans = f"""(
        SELECT own.* REPLACE ({joined}) FROM {stored("spans")} AS own
        LEFT JOIN (
            SELECT segment, trace_id, piece_pool, flatten(list(new_pieces ORDER BY {last_piece})) AS pieces
            FROM {stored("spans")} WHERE piece_pool IS NOT NULL GROUP BY segment, trace_id, piece_pool
        ) AS pools USING (segment, trace_id, piece_pool))"""
    return lambda table: spans if table == "spans" else stored(table)


def with_extended_tables(stored: Source) -> Source:
    """Extend a source of the stored tables with the three extended tables, computed in SQL."""

    def source(table: str) -> str:
        if table == TIMED_SPANS:
            return f"(SELECT *, to_timestamp(start_ns // 1000 / 1e6) AS started_at FROM {stored('spans')})"
        if table == STEPS_WITH_OUTPUT:
            return f"""(
                SELECT own.*, sent.body AS output_body FROM {stored("steps")} AS own
                LEFT JOIN {stored("messages")} AS sent
                    ON sent.trace_id = own.trace_id AND sent.message = own.output_message)"""
        if table == STEPS_WITH_MESSAGES:
            return _with_input_bodies(source(STEPS_WITH_OUTPUT), stored("steps"), stored("messages"))
        return stored(table)

    return source


def _with_input_bodies(with_output: str, steps: str, messages: str) -> str:
    """Return a subquery that adds `input_bodies` to steps, at a cost that follows the size of the result.

    A step that repeats much of its run picks from a list of all the run's messages, so that no history is
    held in memory. That list is copied for each such step, so the others look their messages up one by one.
    """
    repeats_much = f"len(input_messages) * {_MAX_MESSAGES_PER_PICK} >= coalesce(list_max(input_messages), 0)"
    return f"""(
        SELECT own.*, coalesce(looked_up.bodies, list_select(whole.bodies, input_messages)) AS input_bodies
        FROM {with_output} AS own
        LEFT JOIN (
            SELECT trace_id, message > 0 AS is_picked_from, list(body::JSON ORDER BY message) AS bodies
            FROM {messages} GROUP BY trace_id, is_picked_from
        ) AS whole ON whole.trace_id = own.trace_id AND whole.is_picked_from = ({repeats_much})
        LEFT JOIN (
            SELECT trace_id, step, list(body::JSON ORDER BY place) AS bodies
            FROM (
                SELECT trace_id, step, unnest(input_messages) AS message,
                    generate_subscripts(input_messages, 1) AS place
                FROM {steps} WHERE NOT ({repeats_much}))
            JOIN (SELECT trace_id, message, body FROM {messages}) USING (trace_id, message)
            GROUP BY trace_id, step
        ) AS looked_up ON looked_up.trace_id = own.trace_id AND looked_up.step = own.step)"""


def _step_columns(names: Iterable[str], restored: Collection[str]) -> str:
    return ", ".join(
        f"{_RESTORED[name]} AS {name}" if name in restored else _typed_columns("steps", [name])
        for name in names
    )


def _quoted_columns(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _typed_columns(table: str, names: Iterable[str]) -> str:
    """Return a select list that casts a table's JSON columns, which are stored as text."""
    kinds = tables.TABLES[table]
    return ", ".join(
        f'"{name}"::JSON AS "{name}"' if kinds[name] == tables.JSON else f'"{name}"' for name in names
    )


def _read_parquet(patterns: list[str], options: str = "") -> str:
    """Return a call that reads files. Each pattern is a SQL expression."""
    return f"read_parquet([{', '.join(patterns)}], hive_partitioning = false{options})"


def _escape_glob(path: str) -> str:
    """Escape the characters that DuckDB would treat as a glob."""
    return re.sub(r"[*?\[]", r"[\g<0>]", path)
