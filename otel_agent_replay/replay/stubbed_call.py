"""The call of a stubbed tool, which runs until an effect that nothing can answer, such as its first write."""

from typing import Any

from ..hooks.session import Call, ServedOutcome
from ..hooks.tools.stubbed_tool import HasStub
from ..model.effect import Outcome
from ..wire.effects import RecordedEffect
from ..wire.values import Decoder
from .answers import CallOwner, MatchedCall, RecordedAnswer
from .given_answer import GivenAnswer
from .tool_values import tagged_exception

_MESSAGE = "The tool is stubbed, so it ends here."


class ToolStopped(BaseException):
    """Unwinds a stubbed tool. It is no `Exception`, so that the tool's handlers and retries let it pass."""


class StubbedCall(MatchedCall, HasStub):
    def __init__(
        self,
        run: CallOwner,
        recorded: RecordedEffect,
        own_call: Call,
        *,
        stub: dict[str, Any] | RecordedEffect,
        is_certain: bool,
    ) -> None:
        """`stub` has the user's `result`, or is an earlier attempt's call that was given one.

        Unless the stub `is_certain`, it is used only if the tool has to be stopped.
        """
        super().__init__(run, recorded, own_call)
        self._stub, self.is_certain, self.stubbed_tool = stub, is_certain, self
        self.stops = 0  # how many of its effects were refused

    def stub_answer(self, *, has_failed: bool) -> ServedOutcome | None:
        if not (self.stops or (self.is_certain and not has_failed)):
            return None
        self.run.context.note(stub_note(self.recorded.effect.name))
        if isinstance(self._stub, RecordedEffect):
            return RecordedAnswer(MatchedCall(self.run, self._stub, Call()))
        return GivenAnswer(self, self._stub, is_mcp=False)


def stub_note(tool: str) -> str:
    return f"The tool {tool} was stubbed, so this run does not show that the real tool works."


class StoppingAnswer(RecordedAnswer):
    """Raises in place of an answer. Node gets a plain error, since its `catch` lets none pass."""

    def __init__(self, call: MatchedCall) -> None:
        super().__init__(call)
        self.outcome = Outcome(error=tagged_exception("RuntimeError", _MESSAGE))
        self.decoder = _StoppingDecoder(trusted=False)


class _StoppingDecoder(Decoder):
    def decode(self, value: Any) -> Any:
        return None if value is None else ToolStopped(_MESSAGE)
