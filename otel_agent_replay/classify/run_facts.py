"""Reads a run once into the lists and facts that the rules share, so that each rule is cheap."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..model.kinds import Kind
from ..model.message import PartType, Role
from ..model.run import Failure, LogEnding, Run, Status, Step, StepOutcome
from .calls import CallFacts
from .text import message_text, parts_of_type
from .thresholds import Thresholds

_INTERRUPTIONS = ("KeyboardInterrupt", "CancelledError", "SystemExit")

# These are compared for every step or message of a log, and looking up an enum member is slow.
_MODEL, _PROCESS, _APPROVAL = Kind.MODEL, Kind.PROCESS, Kind.APPROVAL
_CALL_KINDS = (Kind.TOOL, Kind.VERIFICATION, Kind.PROCESS)
_CHECK_OUTCOMES = (StepOutcome.PASSED, StepOutcome.FAILED)
_USER, _ASSISTANT, _TOOL = Role.USER, Role.ASSISTANT, Role.TOOL


@dataclass(slots=True)
class UserTurn:
    """What the user said, and the first model step that was sent it."""

    text: str
    step: Step
    previous_answer: Step | None  # the agent's answer that the user is replying to


class RunFacts:
    """A run as the rules see it: its calls, model calls, user turns and approvals, each in order."""

    def __init__(self, run: Run, thresholds: Thresholds, history: Sequence[Run] = ()) -> None:
        self.run, self.thresholds, self.history = run, thresholds, history
        self.calls: list[CallFacts] = []
        self.models: list[Step] = []  # the main agent's model calls
        self.turns: list[UserTurn] = []
        self.approvals: list[Step] = []
        self.last: Step | None = None  # the main agent's last model step or call
        self._index_steps()

    def _index_steps(self) -> None:
        steps = self.run.steps
        infer = not any(step.outcome in _CHECK_OUTCOMES for step in steps)
        call_steps: set[int] = set()
        seen_messages: set[int] = set()
        for step in steps:
            subagent = step.parent if step.parent in call_steps else None
            if step.kind == _MODEL:
                if subagent is None:
                    self._add_turn(step, seen_messages)
                    self.models.append(step)
                    self.last = step
            elif step.kind in _CALL_KINDS:
                call = CallFacts(step, subagent, len(self.turns), infer=infer)
                if step.kind != _PROCESS or call.check:
                    call_steps.add(step.step)
                    self.calls.append(call)
                    self.last = step if subagent is None else self.last
            elif step.kind == _APPROVAL:
                self.approvals.append(step)

    def _add_turn(self, step: Step, seen_messages: set[int]) -> None:
        """Add a turn if the model step was sent something new from the user."""
        user_messages, has_results = [], False
        added, extends = _added_messages(self.models[-1] if self.models else None, step)
        for message in reversed(added):
            role = message.get("role") if isinstance(message, dict) else None
            if role == _ASSISTANT:
                break
            if role == _TOOL:
                has_results = True
            elif role == _USER and (extends or id(message) not in seen_messages):
                seen_messages.add(id(message))
                user_messages.append(message)
        if not user_messages:
            return
        last = self.last
        # An agent without tool messages sends a call's result as a user message, which is not a turn.
        if last is None or last.kind == _MODEL or last.call_id or has_results:
            answer = last if last is not None and last.kind == _MODEL else None
            self.turns.append(UserTurn(message_text(user_messages[::-1]), step, answer))

    @cached_property
    def context(self) -> list[tuple[int, Any]]:
        """Everything that a model could have read, once each, with its step.

        None stands for unknown content.
        """
        items: list[tuple[int, Any]] = []
        seen: set[int] = set()
        latest: dict[int | None, Step] = {}
        for step in self.run.steps:
            if step.kind != _MODEL:
                if result := step.output or step.error:
                    items.append((step.step, result))
            elif not isinstance(step.input, list):
                items.append((step.step, None))
            else:
                for item in [*step.input[:1], *_added_messages(latest.get(step.parent), step)[0], step.tools]:
                    if item and id(item) not in seen:
                        seen.add(id(item))
                        items.append((step.step, item))
                latest[step.parent] = step
        return items

    def step(self, number: int | None) -> Step | None:
        """Return the step with this number, or None if there is none."""
        steps = self.run.steps
        return steps[number - 1] if number and 0 < number <= len(steps) else None

    @cached_property
    def calls_by_step(self) -> dict[int | None, CallFacts]:
        return {call.step.step: call for call in self.calls}

    @property
    def last_step_number(self) -> int | None:
        return len(self.run.steps) or None

    @cached_property
    def answer(self) -> str | None:
        """What the agent said at the end, or None if it stopped in the middle of its work."""
        if (
            not self.models
            or (model := self.models[-1]).error
            or parts_of_type(model.output, PartType.TOOL_CALL)
        ):
            return None
        return (
            message_text(model.output)
            if self.last is model or (self.last and not self.last.call_id)
            else None
        )

    @cached_property
    def instructions(self) -> str:
        """The system and developer messages of the first model call."""
        first = self.models[0].input if self.models else None
        value = first if isinstance(first, list) else ()
        return message_text(
            [
                message
                for message in value
                if isinstance(message, dict) and message.get("role") in (Role.SYSTEM, "developer")
            ]
        )

    @cached_property
    def checks(self) -> list[CallFacts]:
        return [call for call in self.calls if call.check]

    @cached_property
    def crash(self) -> Failure | None:
        """The exception that ended the run, unless it was only an interruption."""
        error = self.run.error
        return error if error and error.traceback and error.type not in _INTERRUPTIONS else None

    @cached_property
    def ended_well(self) -> bool:
        """True if a passing check or the log's own ending shows that the work was done."""
        if self.run.status == Status.FAILED:
            return False
        if self.checks:
            return self.checks[-1].check == StepOutcome.PASSED and self.checks[-1].turn == len(self.turns)
        return self.run.ending == LogEnding.GOAL_MET

    @cached_property
    def unrecovered(self) -> list[CallFacts]:
        """The main agent's failed calls whose tool never worked afterwards.

        A failed call on a file is taken as recovered if any later edit succeeded.
        """
        tools_that_worked: set[str] = set()
        found, edited = [], False
        for call in reversed(self.calls):
            if call.error is None:
                if call.succeeded:
                    tools_that_worked.add(call.step.name)
                    edited = edited or bool(call.files)
            elif call.check:
                tools_that_worked.add(call.step.name)
            elif (
                call.subagent is None
                and call.step.name not in tools_that_worked
                and not (edited and _has_path(call))
            ):
                found.append(call)
        return found[::-1]


def _added_messages(previous: Step | None, step: Step) -> tuple[list[Any], bool]:
    """Return the messages that a request adds to the previous one, and whether it extends that request.

    If it does not, all of its messages are returned. Reading only the added messages keeps the time linear in
    the length of the conversation.
    """
    messages, before = step.input, previous.input if previous else None
    if not isinstance(messages, list):
        return [], False
    if (
        isinstance(before, list)
        and 0 < len(before) <= len(messages)
        and messages[len(before) - 1] is before[-1]
    ):
        return messages[len(before) :], True
    return messages, False


def _has_path(call: CallFacts) -> bool:
    value = call.step.input
    return bool(call.files) or (isinstance(value, dict) and ("file_path" in value or "path" in value))
