"""Reads LTF, loop-eng's Loop Trace Format, as inferred from the tools that write and read it."""

from collections.abc import Iterator
from typing import Any

from ...model.kinds import Kind
from ...model.run import Failure, LogEnding, RunSource, Status, Step, StepOutcome
from ...providers.loose_json import JsonObject, as_list, as_object, as_text
from .numbers import as_amount, as_count, as_exit_code
from .session import LogSession, short_failure
from .source import LogSource

NAME = "LTF"

_FAILURE_STATUSES = ("fail", "failed", "failure", "error", "killed")


def recognises(record: JsonObject) -> bool:
    return "ltf_version" in record or ("loop_id" in record and ("phase" in record or "type" in record))


def read(records: Iterator[JsonObject], source: LogSource) -> list[LogSession]:
    loops: dict[str, LogSession] = {}
    summaries: dict[str, JsonObject] = {}

    def read_record(record: JsonObject) -> None:
        is_summary = record.get("type") == "loop_summary"
        if not is_summary and "phase" not in record:
            return
        key = str(record.get("loop_id", ""))
        if key not in loops:
            loops[key] = LogSession(source, RunSource.LTF, "loop")
            loops[key].identity = [key, record.get("timestamp") or record.get("started_at") or record]
        session = loops[key]
        session.run.session_id = session.run.session_id or as_text(record.get("session_id")) or None
        _read_goal_and_budget(session, record)
        if is_summary:
            summaries[key] = record
            session.set_time(record.get("started_at"))
            session.set_time(record.get("ended_at"))
        else:
            session.set_time(record.get("timestamp"))
            _read_event(session, record)

    source.read_each(records, read_record)
    for key, session in loops.items():
        _apply_summary(session, summaries.get(key, {}))
    return list(loops.values())


def _read_goal_and_budget(session: LogSession, record: JsonObject) -> None:
    for fields in record, as_object(record.get("metadata")), as_object(record.get("config")):
        session.run.goal = session.run.goal or as_text(fields.get("goal") or fields.get("task")) or None
        session.run.budget_usd = (
            as_amount(fields.get("budget_usd", fields.get("max_cost_usd"))) or session.run.budget_usd
        )


def _read_event(session: LogSession, record: JsonObject) -> None:
    """Add the steps of one event: a model call if it has tokens, and then any action or error."""
    phase, run, thread = record["phase"], session.run, session.main
    action, result = _as_fields(record.get("action"), "detail"), _as_fields(record.get("result"), "status")
    agent, metadata = _as_fields(record.get("agent"), "name"), as_object(record.get("metadata"))
    tokens, detail = record.get("tokens"), as_text(result.get("detail"))
    cost = as_amount(record.get("cost_usd", as_object(tokens).get("cost")))
    steps: list[Step] = []
    if phase == "plan":
        run.goal = run.goal or as_text(action.get("detail")) or None
    if tokens is not None:
        steps.append(
            step := session.add_model_call(thread, agent.get("name"), as_text(agent.get("provider")) or None)
        )
        step.output += filter(None, [as_text(action.get("detail"))])
        usage = tokens if isinstance(tokens, dict) else {"input": tokens}
        step.input_tokens, step.output_tokens = as_count(usage.get("input")), as_count(usage.get("output"))
        step.cached_tokens = as_count(usage.get("cached"))
        step.cache_write_tokens = as_count(usage.get("cache_write"))
    if phase in ("act", "verify"):
        steps.append(_add_action(session, steps[0] if steps else None, record, action, result))
    elif phase == "error":
        message = detail or as_text(action.get("detail")) or as_text(result.get("status"))
        steps = steps or [session.add_step(None, Kind.PROCESS, as_text(action.get("type")) or "error")]
        steps[0].error = short_failure("LoopError", message)
    elif phase == "terminate":
        reason = as_text(record.get("termination_reason") or metadata.get("termination_reason")) or detail
        run.ending = LogEnding(reason) if reason else None
    if steps:
        steps[0].cost_usd = cost
        for step in steps:
            step.started_at, step.latency_ms = session.now, None
        if (duration := as_amount(record.get("duration_ms"))) is not None:
            steps[-1].latency_ms = duration
    if cost is not None:
        run.cost_usd = round((run.cost_usd or 0) + cost, 12)


def _add_action(
    session: LogSession, model_step: Step | None, record: JsonObject, action: JsonObject, result: JsonObject
) -> Step:
    check = as_object(record.get("verification"))
    arguments = {key: value for key, value in action.items() if key != "type"}
    if record["phase"] == "verify" and (command := check.get("command") or arguments.pop("target", None)):
        arguments = {"command": command}
    step = session.add_tool_call(
        session.main,
        model_step,
        f"call_{len(session.steps) + 1}",
        action.get("type") or record["phase"],
        arguments,
    )
    exit_code = as_exit_code(check.get("exit_code"))
    status = as_text(result.get("status"))
    output = as_text(check.get("output_summary") or result.get("detail")) or status
    error = short_failure("ToolError", output) if status in _FAILURE_STATUSES and not exit_code else None
    session.add_result(session.main if model_step else None, step, output, error=error, exit_code=exit_code)
    if record["phase"] == "verify":
        step.kind, step.outcome = Kind.VERIFICATION, None
        if step.error:
            step.outcome = StepOutcome.FAILED
        elif exit_code == 0 or status in ("success", "pass", "passed"):
            step.outcome = StepOutcome.PASSED
    changed = as_list(result.get("files_changed"))
    if not changed and step.name == "file_edit" and not step.error:
        changed = [action.get("target")]
    step.files = [name for name in changed if isinstance(name, str)] or None
    return step


def _apply_summary(session: LogSession, summary: JsonObject) -> None:
    """Set the run's ending and status. The summary's totals are used only where the events have none."""
    run = session.run
    if reason := as_text(summary.get("termination_reason")):
        run.ending = LogEnding(reason)
    if run.cost_usd is None:
        run.cost_usd = as_amount(summary.get("total_cost_usd"))
    if not run.model_calls:
        usage = _as_fields(summary.get("total_tokens"), "input")
        run.input_tokens, run.cached_tokens, run.output_tokens = (
            as_count(usage.get(key)) for key in ("input", "cached", "output")
        )
    if run.ending == LogEnding.GOAL_MET:
        run.status = Status.OK
    elif run.ending and run.ending != LogEnding.USER_CANCELLED:
        run.status = Status.FAILED
        run.error = Failure("LoopEnded", f"The loop ended with {run.ending}.", len(session.steps) or None)


def _as_fields(value: Any, name: str) -> JsonObject:
    """Return the value as an object. One tool writes a bare value where the others write `{name: value}`."""
    return value if isinstance(value, dict) else {} if value is None else {name: value}
