"""A tool's answer that the user gave on the command line. Only `verify` and `fork` load this."""

import json
from typing import Any

from ..hooks.session import ReturnType
from ..hooks.tools.state import is_data
from ..model.effect import Outcome
from ..wire.values import Encoder
from .answers import MatchedCall, RecordedAnswer
from .policy import raised_by
from .tool_values import as_annotated, tagged_exception


class GivenAnswer(RecordedAnswer):
    """A stub's result, or a fork's result or error, in the form that the tool would have given it."""

    is_final = True

    def __init__(self, call: MatchedCall, given: dict[str, Any], *, is_mcp: bool) -> None:
        """`given` has either `result` or `error`."""
        super().__init__(call)
        self._given = given
        if is_mcp:
            self.outcome = Outcome({"result": Encoder(is_data).encode(_mcp_result(given))})

    def adapt_to(self, returns: ReturnType) -> None:
        if "error" in self._given:
            self.outcome = Outcome({}, error=tagged_exception(*raised_by(self._given["error"])))
        else:
            result = as_annotated(self._given["result"], returns)
            self.outcome = Outcome({"result": Encoder(is_data).encode(result)})


def _mcp_result(given: dict[str, Any]) -> dict[str, Any]:
    """Wrap the value in an MCP `CallToolResult`. If it is one already, only fill in what it lacks."""
    value = given.get("error", given.get("result"))
    result = {
        "content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}],
        "isError": "error" in given,
        "resultType": "complete",
        "structuredContent": value if isinstance(value, dict) else {"result": value},
    }
    if isinstance(value, dict) and isinstance(value.get("content"), list):
        return result | value
    return result
