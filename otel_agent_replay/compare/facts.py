"""Selects what counts in a comparison: the content of each step, and how a run ended."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from ..hooks.databases.secret_marks import readable
from ..model.kinds import Kind
from ..model.message import Message, Part, PartType
from ..model.run import EXPECTATION_FAILURE, Failure, Run, RunQuery, Status
from ..model.verdict import VerdictKind
from ..view.content import messages_in, parts_of
from ..view.outline import RunOutline
from .outputs import output_facts

Facts = dict[str, Any]

QUERIES, _MCP_CALLS = "queries", "MCP calls"
_PER_CALL_MEMBERS = ("id", "signature")  # members of a message part that differ in every call
_NO_PARTS: list[Any] = [{}]  # keeps the role of an empty message in the comparison


def step_facts(run: Run, *, same_source: bool) -> Iterator[Facts]:
    """Yield the content of each step.

    A model call gives only what is new in it, so that a difference is reported once. Sources keep different
    details, so settings, tools, dropped messages, edits and inner calls count only within the `same_source`.
    """
    outline, inner = RunOutline(run), _inner_calls(run)
    previous_setups: dict[int | None, Facts] = {}  # of each agent, by its parent step
    call_order: dict[str, int] = {}  # each tool call's place in the answer that asked for it
    for step in run.steps:
        facts: Facts = {"kind": step.kind, "name": step.name}
        if step.kind == Kind.MODEL:
            new, answer = outline.new_messages(step.step), messages_in(step.output)
            if same_source:
                setup = {"settings": step.settings, "tools": step.tools}
                previous = previous_setups.get(step.parent, {})
                facts |= {name: value or {} for name, value in setup.items() if value != previous.get(name)}
                facts["messages left out"] = new.dropped or None
                previous_setups[step.parent] = setup
            facts |= {"input": _compact(new.messages, call_order), "output": _compact(answer, call_order)}
        else:
            facts |= {"input": step.input, "output": step.output}
        facts |= {"error": _error_text(step.error), "outcome": step.outcome}
        if same_source:
            facts |= {"output ended by": step.finish_reason, "files": step.files, "edit": step.diff}
            facts |= inner.get(step.step, {})
        yield _known(facts)


def ending_facts(run: Run, other: Run) -> Facts:
    """Return how `run` ended and what it did outside its steps, as far as `other` can report the same."""
    same_source = run.source == other.source
    status, error = own_outcome(run)
    if not same_source and Status.UNKNOWN in (status, own_outcome(other)[0]):
        return {}
    if run.status != status and other.status == Status.UNKNOWN:
        status = other.status  # a broken expectation hides whether the status was `ok` or `unknown`
    facts: Facts = {
        "status": status,
        "error": _error_text(error),
        "exit code": None if other.exit_code is None else run.exit_code,
        # In a replay or a fork, `ending` holds the verdict on it.
        "ending": run.ending if same_source and not (run.origin or other.origin) else None,
    }
    if same_source:
        facts |= {"unanswered": _compact(run.unanswered, {}) or None, **_inner_calls(run).get(None, {})}
    facts |= output_facts(run, other, _answered_tools(run) | _answered_tools(other))
    return _known(facts)


def own_outcome(run: Run) -> tuple[Status, Failure | None]:
    """Return the run's status and error as they were before any expectation was checked."""
    if run.error and run.error.type == EXPECTATION_FAILURE:
        return Status.OK, None
    return run.status, run.error


def answered_steps(run: Run) -> set[int]:
    """Return the steps that a replay answered from its recording, so that nothing inside them ran."""
    if run.origin and not run.answered_steps and run.ending in (VerdictKind.REPRODUCED, VerdictKind.DIVERGED):
        return {step.step for step in run.steps} - {step.parent or 0 for step in run.steps}
    return set(run.answered_steps)


def _answered_tools(run: Run) -> set[str]:
    answered = answered_steps(run)
    return {step.name for step in run.steps if step.kind == Kind.TOOL and step.step in answered}


def drop_unrepeated_calls(replayed: Facts, other: Facts) -> None:
    """Remove from `other` the inner calls that a step answered from the recording lacks."""
    for name in {QUERIES, _MCP_CALLS} - replayed.keys():
        other.pop(name, None)


def _inner_calls(run: Run) -> dict[int | None, Facts]:
    """Return the queries and MCP calls inside each step. Those outside any step are under None."""
    calls: dict[int | None, Facts] = defaultdict(lambda: defaultdict(list))
    for query in run.queries:
        calls[query["step"]][QUERIES].append(_query_facts(query))
    for server in run.mcp_servers:
        for call in server["calls"]:
            if content := {name: value for name, value in call.items() if name != "step"}:
                calls[call["step"]][_MCP_CALLS].append(content)
    return calls


def _query_facts(query: RunQuery) -> Facts:
    facts = {"parameters": readable(query["parameters"]), "result": readable(query["result"])}
    return _known({"statement": query["statement"], **facts, "error": query["error"]})


def _known(facts: Facts) -> Facts:
    return {name: value for name, value in facts.items() if value is not None}


def _error_text(error: Failure | None) -> str | None:
    return f"{error.type}: {error.message}" if error else None


def _compact(messages: list[Message], call_order: dict[str, int]) -> list[Any]:
    """Rewrite each part as in `{"user": "Hello"}`, which keeps the paths of changes short.

    Adjacent results of tools are put in the order of their calls, since ids are dropped. The calls among
    these messages are added to `call_order`.
    """
    parts: list[tuple[str, Any]] = [
        (str(message.get("role")), part) for message in messages for part in parts_of(message) or _NO_PARTS
    ]
    compact = []
    for part_type, group in groupby(parts, lambda each: each[1].get("type")):
        adjacent = list(group)
        if part_type == PartType.TOOL_CALL:
            call_order |= {str(part.get("id")): place for place, (_, part) in enumerate(adjacent)}
        elif part_type == PartType.TOOL_RESPONSE:
            adjacent.sort(key=lambda each: call_order.get(str(each[1].get("id")), 0))
        compact += [{role: _part_content(part)} for role, part in adjacent]
    return compact


def _part_content(part: Part) -> Any:
    match part.get("type"):
        case PartType.TEXT:
            return part.get("content")
        case PartType.TOOL_CALL:
            return {"tool": part.get("name"), "arguments": part.get("arguments")}
        case PartType.TOOL_RESPONSE:
            return part.get("response")
        case _:
            return {key: value for key, value in part.items() if key not in _PER_CALL_MEMBERS}
