"""Lists the runs that fit some conditions."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from ...errors import AgentReplayError
from ...model.run import Run
from ...wire.jsontext import printable
from ...wire.strict_json import json_text
from ..segments import tables
from ..segments.rows import run_from
from ..store import Store
from . import views

if TYPE_CHECKING:
    from .engine import Connect


@dataclass(frozen=True, slots=True)
class Conditions:
    since: datetime | None = None
    until: datetime | None = None
    failed: bool = False
    agent: str | None = None
    session: str | None = None
    user: str | None = None
    release: str | None = None
    label: str | None = None  # or root cause
    status: str | None = None
    signature: str | None = None
    grep: str | None = None
    where: str | None = None
    traces: list[str] | None = None
    replays: bool = False  # whether replays and forks are listed too
    limit: int | None = None
    after: tuple[datetime, str] | None = None  # the start and trace id of the run that ended the last page


def runs(store: Store, wanted: Conditions, connect: "Connect | None" = None) -> list[Run]:
    """Newest first, without their steps."""
    from . import engine

    compared = {
        "since": ("started_at >=", wanted.since),
        "until": ("started_at <", wanted.until),
        "agent": ("agent =", wanted.agent),
        "session": ("session_id =", wanted.session),
        "user": ("user_id =", wanted.user),
        "status": ("status =", wanted.status),
        "signature": ("signature =", wanted.signature),
        "release": ("release =", wanted.release),
    }
    parameters: dict[str, Any] = {name: value for name, (_, value) in compared.items() if value is not None}
    tests = [f"{compared[name][0]} ${name}" for name in parameters]
    if wanted.traces is not None:
        parameters["traces"] = wanted.traces
        tests.append("trace_id IN (SELECT unnest($traces::VARCHAR[]))")
    if wanted.after:
        parameters["after"], parameters["after_id"] = wanted.after
        tests.append("started_at <= $after AND (started_at < $after OR trace_id > $after_id)")
    if wanted.label is not None:
        parameters["label"] = wanted.label
        tests.append("trace_id IN (SELECT trace_id FROM labels WHERE label = $label)")
    if wanted.failed:
        tests.append("status = 'failed'")
    if not wanted.replays:
        tests.append("origin IS NULL")
    if wanted.where:
        tests.append(f"(\n{wanted.where}\n)")
    if wanted.grep:
        parameters |= {"text": wanted.grep, "escaped": json_text(wanted.grep)[1:-1]}

    def sql(source: views.Source) -> str:
        condition = " AND ".join([*tests, _mentions(source) if wanted.grep else "true"])
        limit = "" if wanted.limit is None else f" LIMIT {min(wanted.limit, 2**61):d}"
        return f"SELECT * FROM runs WHERE {condition} ORDER BY started_at DESC, trace_id{limit}"

    parameters = {
        name: printable(value) if isinstance(value, str) else value for name, value in parameters.items()
    }
    try:
        found = [run_from(row) for row in engine.query(store, sql, parameters, connect).dicts()]
    except engine.BadQuery as error:
        if not wanted.where:
            raise
        cause = str(error).partition("\n\nLINE ")[0]  # the rest quotes our query, not the user's condition
        raise AgentReplayError(
            f"The condition {wanted.where!r} is not valid. {cause}\nThe columns are {', '.join(tables.RUN)}."
        ) from None
    for run in found:
        run.started_at = run.started_at.astimezone(UTC)
    return found


def _mentions(source: views.Source) -> str:
    """Whether a run's messages, tool data or errors hold the text, in any case."""
    error = _holds("concat(error.type, ': ', error.message)", "text")
    said = [
        f"array_to_string(json_extract_string(body, '$.parts[*].{field}'), chr(10))"
        for field in ("content", "name", "arguments", "response")
    ]
    in_parts = " OR ".join(_holds(value, form) for value in said for form in ("text", "escaped"))
    in_data = f"{_holds('name', 'text')} OR {_holds('input', 'escaped')} OR {_holds('output', 'escaped')}"
    return f"""({error} OR trace_id IN (
        SELECT trace_id FROM {source("messages")} WHERE {in_parts}
        UNION ALL
        SELECT trace_id FROM {source("steps")} WHERE {error} OR (kind <> 'model' AND ({in_data}))))"""


def _holds(value: str, parameter: str) -> str:
    return f"contains(lower({value}), lower(${parameter}))"
