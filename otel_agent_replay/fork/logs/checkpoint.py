"""Where a log stood just before a step. `docs/fork.md` specifies its JSON."""

from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, cast

from ...errors import AgentReplayError
from ...model.conversation import conversation
from ...model.kinds import Kind
from ...model.message import Message, Part, PartType, Role, ToolDefinition
from ...model.run import Run, Step
from ...providers import parts
from ...providers.loose_json import JsonObject, objects
from ...replay.policy import Fork
from ...verify.options import LiveOptions
from .tool_results import CALLS, told

FORMAT, VERSION = "agent-replay.checkpoint", 1

_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}


@dataclass(slots=True)
class LogCheckpoint:
    run: Run
    at: int
    steps: list[Step]  # those before it, where a model's input is only what was new to it
    parent: int | None  # the call that started the sub-agent whose conversation this is
    messages: list[Message]  # as recorded
    unsent: list[Message]  # the last of those, which no model step before `at` holds
    pending: list[Step]  # calls that the model has asked for, from `at` on
    model: Step | None  # the nearest model step
    tools: list[ToolDefinition]
    notes: list[str]

    def to_json(self, change: Fork, live: LiveOptions) -> dict[str, Any]:
        overrides = change.request | {f"tool_{name}": value for name, value in change.outcome.items()}
        limits = {"stub_tools": live.stubs or None, "max_cost": live.max_cost}
        return {
            "format": FORMAT,
            "version": VERSION,
            "origin": self.run.trace_id,
            "at": self.at,
            "goal": self.run.goal,
            "model": self.model and self.model.name,
            "tools": self.tools,
            "steps": [step.to_json() for step in self.steps],
            "messages": self.messages,
            "pending_calls": [_call(step) for step in self.pending],
            "overrides": overrides | {name: value for name, value in limits.items() if value is not None},
        }


def checkpoint(run: Run, at: int) -> LogCheckpoint:
    step = run.steps[at - 1]
    if step.kind not in (Kind.MODEL, *CALLS):
        near = [each.step for each in run.steps if each.kind in (Kind.MODEL, *CALLS)]
        nearest = sorted(sorted(near, key=lambda number: abs(number - at))[:2])
        raise AgentReplayError(
            f"Step {at} of {run.id} is of the kind {step.kind}, and a log forks at a model or tool call. "
            f"The nearest: {', '.join(map(str, nearest)) or 'none'}."
        )
    own = [each for each in run.steps if each.parent == step.parent]
    models = [each for each in own if each.kind == Kind.MODEL]
    model = next((each for each in reversed(models) if each.step <= at), None)
    messages = conversation(run, model) if model else []
    notes, pending, steps = [], [], _with_news_only(run.steps[:at])
    if step.kind == Kind.MODEL:
        unsent = _messages(steps[-1].input)
    else:
        turn = takewhile(lambda each: each.kind != Kind.MODEL, (each for each in own if each.step >= at))
        pending = [each for each in turn if each.kind in CALLS]
        done = [each for each in own if model and model.step < each.step < at and each.kind in CALLS]
        unsent = [{"role": Role.TOOL, "parts": [told(run, each)]} for each in done]
        messages += [*_messages(model and model.output), *unsent]
    if not any(_asks(message) for each in models for message in _messages(each.output)) and (
        calls := [each for each in own if each.kind in CALLS and each.step <= at]
    ):
        pending = pending[:1]
        messages = unsent = _retold(run, calls, at)
        notes.append("The log holds no conversation, so one was made up of its goal and its calls.")
    if not any(message.get("role") == Role.USER for message in messages):
        opening = list(takewhile(lambda message: message.get("role") == Role.SYSTEM, messages))
        goal: Message = {"role": Role.USER, "parts": parts.text(run.goal or "Go on.")}
        messages = [*opening, goal, *messages[len(opening) :]]
    tools = cast("list[ToolDefinition]", objects(model and model.tools)) or _guessed_tools(own)
    if tools and not (model and model.tools):
        notes.append("The log holds no tool definitions, so they were inferred from its calls.")
    if step.parent:
        notes.append(f"Only the sub-agent that step {step.parent} started goes on.")
    return LogCheckpoint(run, at, steps[:-1], step.parent, messages, unsent, pending, model, tools, notes)


def _messages(value: object) -> list[Message]:
    """Return the messages in a step's input or output, which in a log may hold anything."""
    return cast("list[Message]", objects(value))


def _with_news_only(steps: list[Step]) -> list[Step]:
    seen: set[int] = set()
    copies = [replace(step) for step in steps]
    for step in copies:
        if step.kind == Kind.MODEL:
            step.input = [message for message in objects(step.input) if id(message) not in seen]
            seen.update(map(id, [*step.input, *objects(step.output)]))
    return copies


def _asks(message: Message) -> bool:
    return any(part.get("type") == PartType.TOOL_CALL for part in objects(message.get("parts")))


def _call(step: Step) -> Part:
    return parts.tool_call(step.call_id, step.name, step.input)


def _retold(run: Run, calls: list[Step], at: int) -> list[Message]:
    messages: list[Message] = []
    for step in calls:
        messages.append({"role": Role.ASSISTANT, "parts": [_call(step)]})
        if step.step < at:
            messages.append({"role": Role.TOOL, "parts": [told(run, step)]})
    return messages


def _guessed_tools(steps: list[Step]) -> list[ToolDefinition]:
    arguments: dict[str, JsonObject] = {}
    for step in steps:
        if step.kind in CALLS:
            given = step.input if isinstance(step.input, dict) else {"input": step.input}
            known = arguments.setdefault(step.name, {})
            known |= {name: _schema(value) for name, value in given.items() if value is not None}
    return [
        parts.tool("function", name, None, {"type": "object", "properties": properties})
        for name, properties in arguments.items()
    ]


def _schema(value: Any) -> JsonObject:
    """OpenAI refuses an array whose items have no schema."""
    return {"type": _TYPES.get(type(value), "string")} | ({"items": {}} if isinstance(value, list) else {})
