"""Hooks for the OpenAI Agents SDK: approvals, hand-offs, and agents that are used as tools.

The SDK's package is named `agents`, which may also be a package of the user's own. So each installer checks
for the SDK's names before it patches anything.
"""

import json
from typing import Any

from .. import approvals
from ..containment import contained
from ..patches import Wrapper, argument, patch
from ..session import current, process_session
from ..tools import discovery, dispatch, trampoline
from ..tools.invocation import Invocation
from ..tools.tool_call import invoke


def _decision_wrapper(*, approved: bool) -> Wrapper:
    """Return a wrapper for `RunState.approve` or `RunState.reject` that records the decision."""

    def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = wrapped(*args, **kwargs)
        if scope := current():
            with contained(scope.session, "recording an approval"):
                item = argument(args, kwargs, 0, "approval_item")
                # `raw_item` is the model's tool call, as a dictionary or as a pydantic model.
                tool_call = item.raw_item if isinstance(item.raw_item, dict) else vars(item.raw_item)
                name = str(item.tool_name or tool_call.get("name"))
                approvals.record_decision(scope, tool_call.get("call_id"), name, approved=approved)
        return result

    return wrapper


def _as_tool(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Hook the tool that `Agent.as_tool` makes, so that the sub-agent's steps go under one tool step.

    Unlike other tools it also runs in a replay, because the SDK keeps state about the sub-agent's run.
    """
    tool = wrapped(*args, **kwargs)

    def handle(function: Any, call_args: tuple[Any, ...], call_kwargs: dict[str, Any]) -> Any:
        scope, invocation = current(), None
        if scope is not None:
            with contained(scope.session, "describing a tool call"):
                arguments = _parse_arguments(call_args[1])  # the SDK passes its context, then the JSON
                invocation = Invocation(
                    function, call_args, call_kwargs, reachable={}, arguments=arguments, always_runs=True
                )
                invocation.declare_as_tool(scope, tool.name)
        return invoke(scope, invocation) if scope and invocation else function(*call_args, **call_kwargs)

    if session := process_session():
        with contained(session, "hooking an agent that is used as a tool"):
            # `on_invoke_tool` is the SDK's error handling around this private function, which runs the agent.
            function = tool.on_invoke_tool._invoke_tool_impl
            function.__code__ = trampoline.build(function.__code__, handle)
            discovery.declare(tool.name)
    return tool


def _parse_arguments(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return {"input": text}


def _init_handoff(wrapped: Any, handoff: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """A hand-off is offered to the model as a tool, so tell discovery that no function is behind it."""
    wrapped(*args, **kwargs)
    discovery.declare_without_code(handoff.tool_name)


def _describe_handoff(handoff: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dispatch.ToolCall:
    """Describe the method that makes a hand-off's result for the model, once the next agent is chosen."""
    return dispatch.ToolCall(handoff.tool_name, {"agent": argument(args, kwargs, 0, "agent").name})


def install_approvals(module: Any) -> None:
    if hasattr(module, "RunState"):
        patch(module.RunState, "approve", _decision_wrapper(approved=True))
        patch(module.RunState, "reject", _decision_wrapper(approved=False))


def install_handoffs(module: Any) -> None:
    if hasattr(module, "HandoffInputData"):
        patch(module.Handoff, "__init__", _init_handoff)
        dispatch.hook(module.Handoff, "get_transfer_message", _describe_handoff)


def install_agent_tools(module: Any) -> None:
    if hasattr(module, "AgentBase") and hasattr(getattr(module, "Agent", None), "as_tool"):
        patch(module.Agent, "as_tool", _as_tool)
