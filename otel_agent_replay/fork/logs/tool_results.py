"""A log's tool results, and whether each still applies to a fork."""

import json
import re
from typing import Any

from ...llm.conversation import wire_name
from ...model.kinds import Kind
from ...model.message import Part, PartType
from ...model.run import Run, Step, StepOutcome
from ...providers.loose_json import as_object, objects
from ...providers.parts import tool_response

CALLS = (Kind.TOOL, Kind.VERIFICATION)

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_READING = re.compile(
    r"get|read|list|ls|search|find|grep|glob|view|lookup|look|fetch|show|describe|calculate|think"
)
_WRITING = re.compile(r"write|edit|create|update|delete|remove|replace|set|send|apply|cancel|book|modify")
_NOTEPADS = ("TodoWrite", "update_plan", "report_intent")  # they change only what the agent shows of its plan
_READING_COMMAND = re.compile(
    r"\s*(cd|ls|cat|head|tail|wc|grep|rg|pwd|nl|tree|which|echo|sed -n|git (status|diff|log|show))"
    r"(\s[^>`$]*)?"
)


class LoggedToolResults:
    """A result applies while the fork has made just the changes that the log had made by then."""

    def __init__(self, run: Run, at: int, parent: int | None) -> None:
        self._unused: dict[str, list[Step]] = {}
        self._turn: dict[int, int] = {}  # a call -> the first of those that were asked for with it
        self._to_make: list[int] = []  # the log's changes that the fork has not made, oldest first
        self._last_change, self._has_strayed = 0, False
        first = None
        for step in run.steps:
            if step.parent == parent and step.kind == Kind.MODEL:
                first = None
            elif step.parent == parent and step.kind in CALLS:
                first = first or (step.step if step.call_id else None)
                self._turn[step.step] = first or step.step
                if has_result(step):
                    self._unused.setdefault(call_key(step.name, step.input), []).append(step)
                if _has_changed(step) and step.step >= at:
                    self._to_make.append(step.step)
                elif _has_changed(step):
                    self._unused.pop(call_key(step.name, step.input), None)
                    self._last_change = self._turn[step.step]
        self._at = at

    def find(self, name: str, arguments: Any) -> Step | str:
        """The step that answers this call, or why none does."""
        same = self._unused.get(call_key(name, arguments), [])
        for step in sorted(same, key=lambda step: step.step < self._at):
            if self._applies(step):
                return step
        if same:
            return (
                f"step {same[-1].step} of the log has that call, but the fork has not made the same changes "
                "before it"
            )
        return "the log has no result left for those arguments"

    def use(self, step: Step) -> None:
        same = self._unused.get(call_key(step.name, step.input), [])
        same[:] = [each for each in same if each is not step]
        if step.step in self._to_make:
            self._to_make.remove(step.step)
            self._last_change = self._turn[step.step]

    def stubbed(self, name: str, arguments: Any) -> None:
        self._has_strayed |= _may_change(name, arguments)

    def _applies(self, step: Step) -> bool:
        turn = self._turn[step.step]
        is_early = bool(self._to_make) and self._to_make[0] < turn
        return not (self._has_strayed or is_early or turn < self._last_change)


def has_result(step: Step) -> bool:
    return step.outcome != StepOutcome.CANCELLED and (step.output, step.error, step.outcome) != (
        None,
        None,
        None,
    )


def told(run: Run, step: Step) -> Part:
    """A call's result as the model got it, which may be more or less than the step's output."""
    following = (run.steps[at] for at in range(step.step, len(run.steps)))
    reader = next(
        (each for each in following if each.kind == Kind.MODEL and each.parent == step.parent), None
    )
    parts = [part for message in objects(reader and reader.input) for part in objects(message.get("parts"))]
    said = step.error.message if step.error and step.output is None else step.output
    for part in parts if step.call_id else ():
        if part.get("type") == PartType.TOOL_RESPONSE and part.get("id") == step.call_id:
            said = part.get("response")
    if said is None:
        said = step.outcome or "The log holds no result for this call."
    return tool_response(step.call_id, said) | ({"is_error": True} if step.error else {})


def call_key(name: str, arguments: Any) -> str:
    if not isinstance(arguments, dict):
        arguments = {} if arguments is None else {"input": arguments}
    if "command" in arguments:  # what a command is said to be for does not change its result
        arguments = {key: value for key, value in arguments.items() if key != "description"}
    return json.dumps([wire_name(name), arguments], sort_keys=True, default=str)


def _has_changed(step: Step) -> bool:
    if step.outcome in (StepOutcome.DENIED, StepOutcome.CANCELLED) or step.kind == Kind.VERIFICATION:
        return False
    return bool(step.files or step.diff) or _may_change(step.name, step.input)


def _may_change(name: str, arguments: Any) -> bool:
    """Whatever is not known to only read."""
    command = as_object(arguments).get("command", as_object(arguments).get("cmd"))
    if isinstance(command, list) and command:
        command = command[-1] if command[1:2] in (["-c"], ["-lc"]) else " ".join(map(str, command))
    if isinstance(command, str):
        pieces = re.split(r"[;&|\n]+", command.strip())
        return command != "view" and not all(map(_READING_COMMAND.fullmatch, pieces))
    words = [word.lower() for word in _WORD.findall(name)]
    if name in _NOTEPADS:
        return False
    return any(map(_WRITING.fullmatch, words)) or not any(map(_READING.fullmatch, words))
