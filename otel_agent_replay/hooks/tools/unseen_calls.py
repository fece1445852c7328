"""Names, as a run ends, the tool calls that a model asked for and that no hook saw.

A call whose result goes back to the model is checked at that request. The others are checked here: a tool may
end the conversation, or have its result passed on as plain text.
"""

from ...model.requests import HttpRequest
from ...providers.loose_json import as_object
from ..pending_calls import PendingCall
from ..session import Session
from . import discovery, heap


def forces_one_tool(request: HttpRequest, offered: int) -> bool:
    """True if a model request leaves one tool as the only answer, as a request for structured output does."""
    body = as_object(request["json"])
    config = as_object(body.get("toolConfig"))  # of Bedrock and Gemini
    choices = [body.get("tool_choice"), body.get("function_call"), config.get("toolChoice")]
    choice = next(filter(None, choices), config.get("functionCallingConfig"))
    fields = as_object(choice)
    if fields.keys() & {"name", "function", "tool"} or len(fields.get("allowedFunctionNames") or ()) == 1:
        return True
    mode = fields.get("type", fields.get("mode", choice))
    return offered == 1 and (mode in ("required", "any", "ANY") or "any" in fields)


def report(session: Session) -> None:
    """Add a gap for each such tool. Call it only for a run that ended without an error."""
    names = {call.name for call in session.state.pending.waiting(None) if _may_have_run(call)}
    # A hooked tool that was not seen did not run, unless a second function has its name.
    missed = {name for name in names if not discovery.is_known(name) or discovery.hook_namesake(name)}
    for name in sorted(missed - heap.schema_names(missed)):
        session.gap(
            f"The model asked for the tool {name!r}, and no function was seen to answer it. If one did, a "
            "replay runs that code again under the guard, with its HTTP calls and processes answered. "
            "Mark the function with @otel_agent_replay.tool to have it answered instead."
        )


def _may_have_run(call: PendingCall) -> bool:
    return not (call.has_run or call.is_denied or call.is_forced) and discovery.was_offered(call.name)
