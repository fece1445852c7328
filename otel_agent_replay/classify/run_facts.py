"""A run as the rules see it: read once, so that each rule costs little."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..model.run import Failure, Run, Step
from .calls import CallFacts
from .text import parts, said
from .thresholds import Thresholds

_STOPS = ("KeyboardInterrupt", "CancelledError", "SystemExit")


@dataclass(slots=True)
class Turn:
    """What a person said, and the model step that was the first to hear it."""

    text: str
    step: Step
    after: Step | None  # the agent's answer that came before


class RunFacts:
    def __init__(self, run: Run, thresholds: Thresholds, history: Sequence[Run] = ()) -> None:
        self.run, self.thresholds, self.history = run, thresholds, history
        self.calls: list[CallFacts] = []
        self.models: list[Step] = []  # without those of sub-agents
        self.turns: list[Turn] = []
        self.approvals: list[Step] = []
        self.last: Step | None = None  # the main agent's last model step or call
        self._read()

    def _read(self) -> None:
        steps = self.run.steps
        infer = not any(step.outcome in ("passed", "failed") for step in steps)
        called: set[int] = set()
        heard: set[int] = set()
        for step in steps:
            lane = step.parent if step.parent in called else None
            if step.kind == "model":
                if lane is None:
                    self._listen(step, heard)
                    self.models.append(step)
                    self.last = step
            elif step.kind in ("tool", "verification", "process"):
                call = CallFacts(step, lane, len(self.turns), infer=infer)
                if step.kind != "process" or call.check:
                    called.add(step.step)
                    self.calls.append(call)
                    self.last = step if lane is None else self.last
            elif step.kind == "approval":
                self.approvals.append(step)

    def _listen(self, step: Step, heard: set[int]) -> None:
        spoken, has_results = [], False
        added, extends = _added(self.models[-1] if self.models else None, step)
        for message in reversed(added):
            role = message.get("role") if isinstance(message, dict) else None
            if role == "assistant":
                break
            if role == "tool":
                has_results = True
            elif role == "user" and (extends or id(message) not in heard):
                heard.add(id(message))
                spoken.append(message)
        if not spoken:
            return
        last = self.last
        # An agent without tool messages sends a call's result as the user's.
        if last is None or last.kind == "model" or last.call_id or has_results:
            answer = last if last is not None and last.kind == "model" else None
            self.turns.append(Turn(said(spoken[::-1]), step, answer))

    @cached_property
    def context(self) -> list[tuple[int, Any]]:
        """Each thing that a model could have read, once, with its step. None stands for unknown content."""
        told: list[tuple[int, Any]] = []
        seen: set[int] = set()
        latest: dict[int | None, Step] = {}
        for step in self.run.steps:
            if step.kind != "model":
                told += [(step.step, step.output or step.error)] if step.output or step.error else []
            elif not isinstance(step.input, list):
                told.append((step.step, None))
            else:
                for item in [*step.input[:1], *_added(latest.get(step.parent), step)[0], step.tools]:
                    if item and id(item) not in seen:
                        seen.add(id(item))
                        told.append((step.step, item))
                latest[step.parent] = step
        return told

    def step(self, number: int | None) -> Step | None:
        steps = self.run.steps
        return steps[number - 1] if number and 0 < number <= len(steps) else None

    @cached_property
    def by_step(self) -> dict[int | None, CallFacts]:
        return {call.step.step: call for call in self.calls}

    @property
    def last_number(self) -> int | None:
        return len(self.run.steps) or None

    @cached_property
    def answer(self) -> str | None:
        """What the agent said at the end, or None if it stopped in the middle of its work."""
        if not self.models or (model := self.models[-1]).error or parts(model.output, "tool_call"):
            return None
        return said(model.output) if self.last is model or (self.last and not self.last.call_id) else None

    @cached_property
    def instructions(self) -> str:
        first = self.models[0].input if self.models else None
        given = first if isinstance(first, list) else ()
        return said([m for m in given if isinstance(m, dict) and m.get("role") in ("system", "developer")])

    @cached_property
    def checks(self) -> list[CallFacts]:
        return [call for call in self.calls if call.check]

    @cached_property
    def crash(self) -> Failure | None:
        """The exception that ended the run."""
        error = self.run.error
        return error if error and error.traceback and error.type not in _STOPS else None

    @cached_property
    def ended_well(self) -> bool:
        """Whether something better than the agent's own word says that the work was done."""
        if self.run.status == "failed":
            return False
        if self.checks:
            return self.checks[-1].check == "passed" and self.checks[-1].turn == len(self.turns)
        return self.run.ending == "goal_met"

    @cached_property
    def unrecovered(self) -> list[CallFacts]:
        """The main agent's failed calls after which that tool never worked."""
        worked: set[str] = set()
        found, edited = [], False
        for call in reversed(self.calls):
            if call.error is None:
                if call.succeeded:
                    worked.add(call.step.name)
                    edited = edited or bool(call.files)
            elif call.check:
                worked.add(call.step.name)
            elif call.lane is None and call.step.name not in worked and not (edited and _has_path(call)):
                found.append(call)
        return found[::-1]


def _added(previous: Step | None, step: Step) -> tuple[list[Any], bool]:
    """A request's messages, less those of the request that it extends, and whether it does extend it.

    Reading only these keeps a long conversation linear.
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
    given = call.step.input
    return bool(call.files) or (isinstance(given, dict) and ("file_path" in given or "path" in given))
