"""Shared handling for calls that reach outside the process and cannot be recorded.

Inside a tool such a call does no harm, since a replay does not run the tool. Anywhere else, the recording
gets a gap that names the call, and a replay stops there.
"""

from typing import Any

from . import callers
from .http import telemetry
from .lanes import call_site
from .patches import patch
from .session import Scope, current, replay_session

MOVE_INTO_TOOL_ADVICE = (
    "Move that call into a function marked with @otel_agent_replay.tool, and record again."
)
_DEFAULT_CONSEQUENCE = "so what it does is not recorded and a replay stops there"
_INFRASTRUCTURE_MODULES = ("multiprocessing", "debugpy", "pydevd")


def warn_if_outside_tool(scope: Scope, name: str, consequence: str = _DEFAULT_CONSEQUENCE) -> None:
    """Add a gap about a call of `name` to the run, unless a tool made the call."""
    if scope.tool is None:
        site = call_site(scope)
        place = f" at {site}" if site else ""
        scope.session.gap(f"{name}{place} is outside any tool, {consequence}. {MOVE_INTO_TOOL_ADVICE}")


def is_infrastructure_call() -> bool:
    """True if the current call comes from `multiprocessing`, a debugger or a telemetry exporter."""
    return callers.module_of(callers.caller()).startswith(_INFRASTRUCTURE_MODULES) or telemetry.is_uploading()


def refuse_in_replay(owner: Any, method: str, name: str) -> None:
    """Hook a method so that a recording warns about it and a replay stops at it.

    This is for libraries that connect in C, where the replay's guard cannot see them. Messages call the
    method `name`. Nothing happens if the installed release lacks the method, or if `owner` is None.
    """

    def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if session := replay_session():
            session.refuse(f"call {name}", MOVE_INTO_TOOL_ADVICE)
        elif (scope := current()) and not is_infrastructure_call():
            warn_if_outside_tool(scope, name)
        return wrapped(*args, **kwargs)

    # Every class seems to have `__call__`, which it gets from its metaclass.
    if hasattr(owner, method) and (method != "__call__" or method in vars(owner)):
        patch(owner, method, wrapper)
