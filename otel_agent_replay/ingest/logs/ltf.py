"""LTF, loop-eng's Loop Trace Format, as inferred from the tools that write and read it."""

from collections.abc import Iterator
from typing import Any

from ...model.run import Failure, Step
from ...providers.loose_json import Object, as_list, as_object, as_text
from .numbers import amount, as_count
from .session import LogSession, failure
from .source import LogSource

NAME = "LTF"

_FAILURES = ("fail", "failed", "failure", "error", "killed")


def recognises(record: Object) -> bool:
    return "ltf_version" in record or ("loop_id" in record and ("phase" in record or "type" in record))


def read(records: Iterator[Object], source: LogSource) -> list[LogSession]:
    loops: dict[str, LogSession] = {}
    summaries: dict[str, Object] = {}

    def take(record: Object) -> None:
        is_summary = record.get("type") == "loop_summary"
        if not is_summary and "phase" not in record:
            return
        key = str(record.get("loop_id", ""))
        if key not in loops:
            loops[key] = LogSession(source, "ltf", "loop")
            loops[key].identity = [key, record.get("timestamp") or record.get("started_at") or record]
        session = loops[key]
        session.run.session_id = session.run.session_id or as_text(record.get("session_id")) or None
        _note_aims(session, record)
        if is_summary:
            summaries[key] = record
            session.at(record.get("started_at"))
            session.at(record.get("ended_at"))
        else:
            session.at(record.get("timestamp"))
            _event(session, record)

    source.feed(records, take)
    for key, session in loops.items():
        _conclude(session, summaries.get(key, {}))
    return list(loops.values())


def _note_aims(session: LogSession, record: Object) -> None:
    for said in record, as_object(record.get("metadata")), as_object(record.get("config")):
        session.run.goal = session.run.goal or as_text(said.get("goal") or said.get("task")) or None
        session.run.budget_usd = (
            amount(said.get("budget_usd", said.get("max_cost_usd"))) or session.run.budget_usd
        )


def _event(session: LogSession, record: Object) -> None:
    phase, run, thread = record["phase"], session.run, session.main
    action, result = _fields(record.get("action"), "detail"), _fields(record.get("result"), "status")
    agent, metadata = _fields(record.get("agent"), "name"), as_object(record.get("metadata"))
    tokens, detail = record.get("tokens"), as_text(result.get("detail"))
    cost = amount(record.get("cost_usd", as_object(tokens).get("cost")))
    steps: list[Step] = []
    if phase == "plan":
        run.goal = run.goal or as_text(action.get("detail")) or None
    if tokens is not None:
        steps.append(step := session.model(thread, agent.get("name"), as_text(agent.get("provider")) or None))
        step.output += filter(None, [as_text(action.get("detail"))])
        used = tokens if isinstance(tokens, dict) else {"input": tokens}
        step.input_tokens, step.output_tokens = as_count(used.get("input")), as_count(used.get("output"))
        step.cached_tokens, step.cache_write_tokens = (
            as_count(used.get("cached")),
            as_count(used.get("cache_write")),
        )
    if phase in ("act", "verify"):
        steps.append(_action(session, steps[0] if steps else None, record, action, result))
    elif phase == "error":
        message = detail or as_text(action.get("detail")) or as_text(result.get("status"))
        steps = steps or [session.add(None, "process", as_text(action.get("type")) or "error")]
        steps[0].error = failure("LoopError", message)
    elif phase == "terminate":
        run.ending = (
            as_text(record.get("termination_reason") or metadata.get("termination_reason")) or detail or None
        )
    if steps:
        steps[0].cost_usd = cost
        for step in steps:
            step.started_at, step.latency_ms = session.now, None
        if (duration := amount(record.get("duration_ms"))) is not None:
            steps[-1].latency_ms = duration
    if cost is not None:
        run.cost_usd = round((run.cost_usd or 0) + cost, 12)


def _action(session: LogSession, asker: Step | None, record: Object, action: Object, result: Object) -> Step:
    check = as_object(record.get("verification"))
    arguments = {key: value for key, value in action.items() if key != "type"}
    if record["phase"] == "verify" and (command := check.get("command") or arguments.pop("target", None)):
        arguments = {"command": command}
    step = session.call(
        session.main,
        asker,
        f"call_{len(session.steps) + 1}",
        action.get("type") or record["phase"],
        arguments,
    )
    code = check.get("exit_code") if type(check.get("exit_code")) is int else None
    status = as_text(result.get("status"))
    output = as_text(check.get("output_summary") or result.get("detail")) or status
    error = failure("ToolError", output) if status in _FAILURES and not code else None
    session.result(session.main if asker else None, step, output, error=error, exit_code=code)
    if record["phase"] == "verify":
        passed = code == 0 or status in ("success", "pass", "passed")
        step.kind, step.outcome = "verification", "failed" if step.error else "passed" if passed else None
    changed = as_list(result.get("files_changed")) or [action.get("target")] * (
        step.name == "file_edit" and not step.error
    )
    step.files = [name for name in changed if isinstance(name, str)] or None
    return step


def _conclude(session: LogSession, summary: Object) -> None:
    """A summary's totals stand only where the events have none."""
    run = session.run
    run.ending = as_text(summary.get("termination_reason")) or run.ending
    if run.cost_usd is None:
        run.cost_usd = amount(summary.get("total_cost_usd"))
    if not run.model_calls:
        used = _fields(summary.get("total_tokens"), "input")
        run.input_tokens, run.cached_tokens, run.output_tokens = (
            as_count(used.get(key)) for key in ("input", "cached", "output")
        )
    if run.ending == "goal_met":
        run.status = "ok"
    elif run.ending and run.ending != "user_cancelled":
        run.status = "failed"
        run.error = Failure("LoopEnded", f"The loop ended with {run.ending}.", len(session.steps) or None)


def _fields(value: Any, name: str) -> Object:
    """One tool writes a bare value where the others write an object."""
    return value if isinstance(value, dict) else {} if value is None else {name: value}
