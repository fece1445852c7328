"""The API's OpenAPI document. The shapes of runs and steps come from the store's columns."""

from typing import Any

from otel_agent_replay import __version__
from otel_agent_replay.export.qa.formats import FORMATS
from otel_agent_replay.store.query import results
from otel_agent_replay.store.segments import tables

from .api_errors import STATUSES
from .api_requests import LARGEST_PAGE, PAGE

Schema = dict[str, Any]

_TEXT, _FLAG = {"type": "string"}, {"type": "boolean"}
_COLUMNS: dict[str, Schema] = {
    tables.TEXT: {"type": ["string", "null"]},
    tables.JSON: {},
    tables.INTEGER: {"type": ["integer", "null"]},
    tables.REAL: {"type": ["number", "null"]},
    tables.TIME: {"type": "string", "format": "date-time"},
    tables.TEXTS: {"type": ["array", "null"], "items": _TEXT},
    tables.FINDING: {"oneOf": [{"$ref": "#/components/schemas/Finding"}, {"type": "null"}]},
    tables.FINDINGS: {"type": "array", "items": {"$ref": "#/components/schemas/Finding"}},
    tables.FAILURE: {"oneOf": [{"$ref": "#/components/schemas/Failure"}, {"type": "null"}]},
}
_TIME = "An ISO time, a day (2026-03-01, today) or an age (2h). With no zone, it is the collector's"
_ZONE = "The zone that SQL takes for dates, such as Europe/Oslo. By default, the collector's"
_ID = "A trace id, a replay id, a trace id of the app's own, a unique prefix of one, or `last`"
_WARNINGS = "If a damaged file was left out, it also has `warnings`, a list of sentences."
_CELL = f'JSON, or `{{"$": TYPE, "value": ...}}` where TYPE is one of: {", ".join(results.TAGS)}'


def document() -> dict[str, Any]:
    run_id = {"name": "id", "in": "path", "required": True, "description": _ID, "schema": _TEXT}
    filters = [
        _parameter("since", f"Started then or later. {_TIME}"),
        _parameter("until", f"Started before then, or on that day at the latest. {_TIME}"),
        _parameter("failed", "Failed runs only", _FLAG),
        *(_parameter(name, f"Of this {name}") for name in ("agent", "session", "user", "release")),
        _parameter("label", "With this label or root cause"),
        _parameter("grep", "With this text, in any case, in a message, tool data or error"),
        _parameter("where", "An SQL condition on the columns of the `runs` view"),
        _parameter("time_zone", _ZONE),
        _parameter("all", "List replays and forks too", _FLAG),
        _parameter(
            "limit",
            f"The most runs on a page. More than {LARGEST_PAGE} counts as {LARGEST_PAGE}",
            {"type": "integer", "minimum": 1, "default": PAGE},
        ),
        _parameter("cursor", "The `next` of the page before, which had the same filters"),
    ]
    related = [
        _parameter("with_earlier", "For a request or job, add those that its process began before it", _FLAG),
        _parameter("with_hosted", "For a process, add its requests and jobs", _FLAG | {"default": True}),
    ]
    file = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
    form = _parameter("format", "What to make of the run", {"enum": list(FORMATS)}) | {"required": True}
    texts = {each.media_type: {"schema": _TEXT} for each in FORMATS.values()}
    sql = _operation("query", "Run DuckDB SQL over the views", [], _json(_named("Rows")))
    paths = {
        "runs": {"get": _operation("listRuns", "List runs, newest first", filters, _json(_named("Page")))},
        "runs/{id}": {
            "get": _operation("getRun", "A run with its steps", [run_id], _json(_named("RunWithSteps")))
        },
        "runs/{id}/bundle": {
            "get": _operation("getBundle", "A run as a bundle file", [run_id, *related], file)
        },
        "runs/{id}/export": {
            "get": _operation("exportRun", "A run as a note, test cases or checks", [run_id, form], texts)
        },
        "sql": {"post": sql | {"requestBody": {"required": True, "content": _json(_named("Query"))}}},
        "openapi.json": {"get": _operation("describe", "This document", [], _json({"type": "object"}))},
    }
    for path, operations in (_retention(run_id) | _audit()).items():
        paths[path] = paths.get(path, {}) | operations
    return {
        "openapi": "3.1.0",
        "info": {"title": "agent-replay collector", "version": __version__},
        "paths": {f"/api/v1/{path}": operations for path, operations in paths.items()},
        "security": [{"token": []}, {}],  # the second is a collector with no tokens
        "components": {
            "schemas": _schemas(),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _retention(run_id: Schema) -> dict[str, dict[str, Schema]]:
    text, number = _COLUMNS[tables.TEXT], {"type": "integer"}
    hold = _object({"trace_id": _TEXT, "id": _TEXT, "since": _COLUMNS[tables.TIME], "reason": text})
    run = {"trace_id": _TEXT, "id": _TEXT, "agent": text, "origin": text, "started_at": _COLUMNS[tables.TIME]}
    erased = {"runs": _list(_object(run)), "other_traces": number}
    kept = _object(dict.fromkeys(("held", "recording", "needed"), number))
    traces = _parameter("traces", "Trace ids, separated by commas")

    def answering(name: str, summary: str, parameters: list[Schema], **fields: Schema) -> Schema:
        return _operation(name, summary, parameters, _json(_object(fields)))

    def taking(**fields: Schema) -> Schema:
        return {"requestBody": {"content": _json(_object(fields) | {"required": []})}}

    pruned = erased | {"kept": kept, "dry_run": _FLAG, "has_window": _FLAG}
    age = text | {"description": "Such as 12h, 30d or 8w. By default, the collector's windows"}
    return {
        "holds": {"get": answering("listHolds", "List holds, oldest first", [], holds=_list(hold))},
        "runs/{id}/hold": {
            "put": _operation("hold", "Keep a run from being erased", [run_id], _json(hold))
            | taking(reason=text),
            "delete": _operation("release", "End a hold", [run_id], _json(hold)),
        },
        "runs/{id}": {
            "delete": answering(
                "deleteRun", "Erase a run for good", [run_id], **erased, hosts_kept=_list(_TEXT)
            )
        },
        "prune": {
            "post": answering("prune", "Erase the runs that have expired", [], **pruned)
            | taking(older_than=age, agent=text, dry_run=_FLAG)
        },
        "erased": {
            "get": answering("listErased", "Which of these were erased", [traces], erased=_list(_TEXT))
        },
    }


def _audit() -> dict[str, dict[str, Schema]]:
    text, number, texts = _COLUMNS[tables.TEXT], {"type": "integer"}, _list(_TEXT)
    place = {"after": number, "until": number}
    row = "Number, cells between tabs, hash, previous hash, public key and signature"
    page = {
        "rows": _list({"type": "array", "description": row}),
        "next": {"oneOf": [_object(place), {"type": "null"}]},
    }
    report = {"intact": _FLAG, "public_key": _TEXT, "traces": _COLUMNS[tables.INTEGER]}
    report |= {"problems": texts, "notes": texts} | dict.fromkeys(
        ("first_row", "last_row", "more_problems"), number
    )

    def post(name: str, summary: str, given: Schema, answer: Schema) -> dict[str, Schema]:
        body = {"requestBody": {"content": _json(_object(given) | {"required": []})}}
        return {"post": _operation(name, summary, [], _json(_object(answer))) | body}

    return {
        "audit/export": post("exportAudit", "A page of the audit log", place, page),
        "audit/verify": post(
            "verifyAudit", "Check the log and the runs", {"public_key": text, "checkpoint": text}, report
        ),
        "audit/checkpoint": post("getCheckpoint", "The log's signed end", {}, {"checkpoint": _TEXT}),
        "audit/exports": post(
            "noteExport",
            "Log that a run is being written to a file",
            {"trace_id": _TEXT, "format": _TEXT},
            {"logged": _FLAG},
        ),
    }


def _schemas() -> dict[str, Schema]:
    run = {name: _COLUMNS[kind] for name, kind in tables.RUN.items()}
    text, number = _COLUMNS[tables.TEXT], _COLUMNS[tables.INTEGER]
    parameters = {"type": ["array", "object", "null"], "description": f"For `?` or `$name`. Each is {_CELL}"}
    query: dict[str, Schema] = {
        "query": _TEXT,
        "parameters": parameters,
        "time_zone": text | {"description": _ZONE},
    }
    return {
        "Run": _object(run),
        "RunWithSteps": _object(run | {"steps": _list(_named("Step"))}),
        "Step": _object({name: _COLUMNS[kind] for name, kind in tables.STEP.items()}),
        "Failure": _object({"type": text, "message": text, "step": number, "traceback": text}),
        "Finding": _object(
            {"label": _TEXT, "step": number, "confidence": {"type": "number"}}
            | dict.fromkeys(("evidence", "action", "source"), _TEXT)
        ),
        "Page": _object({"runs": _list(_named("Run")), "next": text}) | {"description": _WARNINGS},
        "Query": _object(query) | {"required": ["query"]},
        "Rows": _object({"columns": _list(_TEXT), "rows": _list(_list({"description": _CELL}))})
        | {"description": _WARNINGS},
        "Error": _object({"error": _object({"code": {"enum": list(STATUSES)}, "message": _TEXT})}),
    }


def _operation(name: str, summary: str, parameters: list[Schema], content: Schema) -> Schema:
    statuses = ", ".join(f"{status} `{code}`" for code, status in STATUSES.items())
    responses = {
        "200": {"description": "Done", "content": content},
        "default": {"description": f"An error: {statuses}", "content": _json(_named("Error"))},
    }
    return {"operationId": name, "summary": summary, "parameters": parameters, "responses": responses}


def _parameter(name: str, description: str, schema: Schema = _TEXT) -> Schema:
    return {"name": name, "in": "query", "description": description, "schema": schema}


def _object(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _json(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}
