"""Tool calls that a model has asked for and the agent has not yet answered."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..model.message import Message

_MOST = 1000


@dataclass(slots=True, eq=False)
class PendingCall:
    id: str
    name: str
    arguments: Any
    within: object = None  # the frame of the tool that asked the model, if one did
    ran: bool = False  # a function has taken it up
    open: bool = True  # a function whose arguments differ from the model's may still take it up
    running: object = None  # the code that is answering it at this moment
    asked: bool = False  # someone has been asked to approve it


class PendingCalls:
    def __init__(self) -> None:
        self._calls: dict[str, PendingCall] = {}
        self.streams: dict[int, Callable[[], None]] = {}
        """For each answer that is still arriving, a way to add the calls that it holds so far."""

    def add(self, messages: list[Message], span_id: str, within: object) -> list[PendingCall]:
        added = []
        parts = (part for message in messages for part in message["parts"] if part.get("type") == "tool_call")
        for number, part in enumerate(parts):
            call = PendingCall(str(part.get("id") or f"{span_id}-{number}"), "", None)
            call = self._calls.setdefault(f"{span_id} {number}", call)
            call.name, call.arguments, call.within = str(part.get("name")), part.get("arguments"), within
            added.append(call)
        for key in list(self._calls)[:-_MOST]:
            self._calls.pop(key, None)
        return added

    def waiting(self, within: object) -> list[PendingCall]:
        """The calls made at this depth, those that have not run first.

        A replay skips what happens inside a tool, so nothing in there may take up a call from outside
        it, nor the other way round.
        """
        for catch_up in list(self.streams.values()):
            catch_up()
        calls = (call for call in list(self._calls.values()) if call.within is within)
        return sorted(calls, key=lambda call: call.ran)

    def answered(self, part: dict[str, Any], within: object) -> PendingCall | None:
        """Forget the call that a `tool_call_response` part answers."""
        calls = [item for item in list(self._calls.items()) if item[1].within is within]
        matching = [item for item in calls if item[1].id == part.get("id")]
        for key, call in matching or [item for item in calls if item[1].name == part.get("name")]:
            self._calls.pop(key, None)
            return call
        return None

    def __bool__(self) -> bool:
        return bool(self._calls or self.streams)
