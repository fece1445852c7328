"""Hooks for Pydantic AI: the decisions on tool calls that were deferred for approval."""

from typing import Any

from .. import approvals
from ..containment import contained
from ..patches import patch
from ..session import current


def _record_decisions(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record each decision in the `deferred_tool_results` that a run is resumed with."""
    if (scope := current()) and (results := kwargs.get("deferred_tool_results")):
        with contained(scope.session, "recording an approval"):
            for call_id, decision in results.approvals.items():
                # A decision is a bool, a `ToolApproved`, or a `ToolDenied` with a message.
                approved = decision is True or type(decision).__name__ == "ToolApproved"
                message = getattr(decision, "message", None)
                approvals.record_decision(scope, call_id, call_id, approved=approved, answer=message)
    return wrapped(*args, **kwargs)


def install(module: Any) -> None:
    # `run`, `run_sync` and `run_stream` all go through `iter`.
    patch(module.Agent, "iter", _record_decisions)
