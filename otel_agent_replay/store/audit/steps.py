"""The rows that a run's steps make."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ...model.run import Failure, Run, Step, is_logged
from ...model.span import Span
from ...wire import annotations
from ...wire.strict_json import json_text
from .digests import keyed
from .rows import AuditEvent, AuditRow, cell, time_text

_EVENTS = {"model": "model_call", "tool": "tool_call", "approval": "approval"}
_NAME = re.compile(r"[\w.:/@-]{1,128}")
_VERDICTS = ("passed", "failed", "cleared", "diverged")
_sorted_json = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=repr).encode


def about(run: Run, retention: str) -> AuditRow:
    """What all the rows of a run say."""
    if run.redactions:
        redaction = "redacted"
    else:
        redaction = "nothing_found" if run.source == "recorder" or is_logged(run) else "unknown"
    return AuditRow(
        "",
        trace_id=run.trace_id,
        actor=cell(run.agent),
        agent=cell(run.agent),
        origin=cell(run.origin),
        prompt_version=cell(run.prompt_version),
        error_code=_code(run.error),
        retention_policy=retention,
        redaction_status=redaction,
    )


def step_rows(run: Run, shared: AuditRow, key: bytes) -> Iterator[tuple[Step, AuditRow]]:
    prefix = "replay_" if run.origin else ""
    approvals = [step for step in run.steps if step.kind == "approval"]
    # An approval lies within the call that it is for, or comes before it and names it.
    within = {step.parent: step for step in approvals}
    before: dict[str | None, Step] = {}
    for step in run.steps:
        kind = "tool" if step.kind == "verification" and is_logged(run) else step.kind
        if kind not in _EVENTS:
            continue
        actor, model, name, arguments, status = shared.actor, "", "", "", ""
        if kind == "model":
            model = cell(step.name)
        elif kind == "tool":
            name, arguments = cell(step.name), arguments_hash(key, step.input)
            asked = within.get(step.step) or before.pop(step.call_id or step.name, None)
            status = _decision(asked) if asked else "denied" if step.outcome == "denied" else "not_asked"
        else:
            before[step.call_id or step.name] = step
            actor, status = cell(str(_fields(step.output).get("actor") or "unknown")), _decision(step)
            # An action may be any sentence, with the customer's name in it.
            name = cell(step.name) if _NAME.fullmatch(step.name) else f"#{arguments_hash(key, step.name)}"
            arguments = arguments_hash(key, _approved(run, step))
        is_open = step.latency_ms is None and run.source == "recorder"
        error = _code(step.error) or (
            "unfinished" if is_open else "cancelled" * (step.outcome == "cancelled")
        )
        yield (
            step,
            AuditRow(
                *(prefix + _EVENTS[kind], time_text(step.started_at), run.trace_id, _id(step.span_id), actor),
                *(shared.agent, shared.origin, shared.prompt_version, model, name, arguments, status, error),
                *(shared.retention_policy, shared.redaction_status),
            ),
        )


def verification(run: Run, shared: AuditRow, spans: list[Span]) -> AuditRow | None:
    """The row of the `verify` that made this run, under the run that was verified."""
    with suppress(ValueError, RecursionError):
        for said in annotations.contents(spans, annotations.ATTEMPT)[:1] if run.origin else ():
            if said.get("verdict") in _VERDICTS:
                return shared._replace(
                    event=AuditEvent.VERIFICATION,
                    timestamp=time_text(run.started_at),
                    trace_id=shared.origin,
                    origin="",
                    actor=cell(str(said.get("actor") or "unknown")),
                    detail=f"{said['verdict']} in {run.trace_id}",
                )
    return None


def arguments_hash(key: bytes, arguments: Any) -> str:
    if arguments is None:
        return ""
    try:
        text = _sorted_json(arguments)
    except (TypeError, ValueError, RecursionError):
        text = json_text(arguments)
    return keyed(key, b"arguments", text.encode())


def _approved(run: Run, approval: Step) -> Any:
    """The call's arguments where they are known, so that its hash is the approval's."""
    if "arguments" in (asked := _fields(approval.input)):
        return asked["arguments"]
    call = (
        run.steps[approval.parent - 1]
        if 0 < (approval.parent or 0) <= len(run.steps) and approval.parent
        else None
    )
    return call.input if call and call.name == approval.name else approval.input


def _decision(approval: Step) -> str:
    decision = _fields(approval.output).get("decision")
    return decision if decision in ("approved", "denied") else "unanswered"


def _fields(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _code(error: Failure | None) -> str:
    """Some tracers put a whole message where the type belongs."""
    if error is None:
        return ""
    return cell(error.type) if re.fullmatch(r"[\w.]{1,200}|HTTP \d{3}", error.type) else "error"


def _id(span_id: str) -> str:
    return span_id if span_id.isalnum() and len(span_id) <= 32 else cell(span_id)
