"""Lists a recording's queries and socket exchanges, each with its place among the steps."""

from bisect import bisect_right
from typing import Any

from ..model.kinds import Kind
from ..model.requests import QueryRequest, SocketRequest
from ..model.run import RunQuery, Step, moment
from ..model.span import SpanStatus
from ..wire.effects import RecordedEffect


def queries_of(
    effects: list[RecordedEffect], steps: list[Step], step_numbers: dict[str, int]
) -> list[RunQuery]:
    """Return the folded effects in start order, without those that only set a connection up."""
    starts = [step.started_at for step in steps]
    folded = (
        each
        for each in effects
        if each.effect.kind.traits.is_folded and not (each.effect.background or each.damaged)
    )
    queries: list[RunQuery] = []
    for number, recorded in enumerate(folded, 1):
        span, effect = recorded.span, recorded.effect
        if effect.kind == Kind.QUERY:
            request = effect.request_as(QueryRequest)
            system, statement, parameters = (
                request.get("system"),
                request.get("statement"),
                request.get("parameters"),
            )
        else:
            turn = effect.request_as(SocketRequest)
            system, statement, parameters = turn.get("protocol"), turn.get("address"), turn.get("sent")
        error = f"{span.attributes.get('error.type', 'Error')}: {span.status_message}".removesuffix(": ")
        queries.append(
            RunQuery(
                query=number,
                kind=effect.kind,
                system=str(system),
                operation=effect.name,
                statement=str(statement),
                parameters=parameters,
                result=_result(recorded),
                error=error if span.status == SpanStatus.ERROR else None,
                step=step_numbers.get(span.span_id),
                after=bisect_right(starts, moment(span.start_ns)),
                latency_ms=None if span.end_ns is None else (span.end_ns - span.start_ns) / 1e6,
                call_site=str(effect.site) if effect.site else None,
            )
        )
    return queries


def _result(recorded: RecordedEffect) -> Any:
    """Return what the server answered, without what only its driver needs."""
    if (outcome := recorded.outcome) is None:
        return None
    if recorded.effect.kind == Kind.QUERY and isinstance(outcome.value, dict):
        return {name: member for name, member in outcome.value.items() if name not in ("native", "error")}
    if outcome.chunks and isinstance(outcome.chunks[0], bytes):
        return {"reply": b"".join(outcome.chunks).decode(errors="backslashreplace")}
    reply = outcome.chunks or outcome.value
    return None if reply is None else {"reply": reply}
