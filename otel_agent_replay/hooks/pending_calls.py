"""Tool calls that a model has asked for and the agent has not yet answered."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..model.message import Message, Part, PartType

_MAX_CALLS = 1000


@dataclass(slots=True, eq=False)
class PendingCall:
    """One tool call in a model's response."""

    id: str
    name: str
    arguments: Any
    tool_frame: object = None  # the `ToolFrame` of the tool that called the model, if a tool did
    has_run: bool = False  # a function has claimed it
    is_claimable: bool = True  # a function whose arguments differ from the model's may still claim it
    running_code: object = None  # the code object of the function that is answering it at this moment
    approval_asked: bool = False  # someone has been asked to approve it
    is_denied: bool = False  # and has not done so
    is_forced: bool = False  # the request allowed no other answer, as one for structured output does


class PendingCalls:
    """The pending tool calls of one run. Only the most recent ones are kept."""

    def __init__(self) -> None:
        self._calls: dict[str, PendingCall] = {}
        self.streams: dict[int, Callable[[], object]] = {}
        """For each response that is still streaming, a function that adds the calls that it holds so far."""
        self.are_dispatched = False
        """Set in a replay once its recording is known to hold the steps of `tools.dispatch`."""

    def add(self, messages: list[Message], span_id: str, tool_frame: object) -> list[PendingCall]:
        """Add the tool calls in a model's response, and return them.

        A streamed response is added again as it grows, which updates the calls that are already known.
        """
        added = []
        parts = (
            part
            for message in messages
            for part in message["parts"]
            if part.get("type") == PartType.TOOL_CALL
        )
        for number, part in enumerate(parts):
            call = PendingCall(str(part.get("id") or f"{span_id}-{number}"), "", None)
            call = self._calls.setdefault(f"{span_id} {number}", call)
            call.name, call.arguments, call.tool_frame = (
                str(part.get("name")),
                part.get("arguments"),
                tool_frame,
            )
            added.append(call)
        for key in list(self._calls)[:-_MAX_CALLS]:
            self._calls.pop(key, None)
        return added

    def waiting(self, tool_frame: object) -> list[PendingCall]:
        """Return the calls requested in this tool, or outside any, with those that have not run first.

        A replay skips what happens inside a tool, so code inside one must not claim a call from outside it,
        nor the other way round.
        """
        for catch_up in list(self.streams.values()):
            catch_up()
        calls = (call for call in list(self._calls.values()) if call.tool_frame is tool_frame)
        return sorted(calls, key=lambda call: call.has_run)

    def pop_answered(self, part: Part, tool_frame: object) -> PendingCall | None:
        """Remove and return the call that a tool response answers, matching by id or else by name."""
        calls = {key: call for key, call in list(self._calls.items()) if call.tool_frame is tool_frame}
        by_id = [key for key, call in calls.items() if call.id == part.get("id")]
        keys = by_id or [key for key, call in calls.items() if call.name == part.get("name")]
        if not keys:
            return None
        self._calls.pop(keys[0], None)
        return calls[keys[0]]

    def __bool__(self) -> bool:
        return bool(self._calls or self.streams)
