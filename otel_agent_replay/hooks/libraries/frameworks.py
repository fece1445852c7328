"""What cannot be seen below a framework: its approvals, hand-offs and tools called from generated code."""

import json
from typing import Any

from ...wire.values import Encoder, plain
from .. import approvals, callers
from ..patches import Wrapper, argument, on_import, patch
from ..session import contained, current, process_session
from ..tools import discovery, trampoline
from ..tools.invocation import Invocation
from ..tools.tool_call import invoke

_REFUSALS = ("n", "no", "false", "deny", "denied", "reject", "rejected", "ignore", "cancel")


def _is_consent(answer: Any) -> bool:
    if isinstance(answer, list):
        return bool(answer) and all(map(_is_consent, answer))
    if isinstance(answer, dict):
        return all(
            _is_consent(answer[key]) for key in ("type", "action", "approved", "approve") if key in answer
        )
    return bool(answer) and str(answer).strip().lower() not in _REFUSALS


def _interrupt(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """LangGraph's `interrupt` raises at first, and gives the answer when the graph is resumed."""
    answer = wrapped(*args, **kwargs)
    if scope := current():
        with contained(scope.session, "recording an interrupt"):
            asked = argument(args, kwargs, 0, "value")
            questions = [(asked, answer)]
            if isinstance(asked, dict) and isinstance(answer, dict) and {"action_requests"} <= asked.keys():
                questions = list(zip(asked["action_requests"], answer.get("decisions", ()), strict=False))
            for question, decision in questions:
                text = plain(Encoder(callers.is_user_class).encode(question))
                text = text if isinstance(text, str) else json.dumps(text, ensure_ascii=False)
                approvals.observe(scope, None, text, _is_consent(decision), decision)
    return answer


def _agents_decision(*, approved: bool) -> Wrapper:
    def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = wrapped(*args, **kwargs)
        if scope := current():
            with contained(scope.session, "recording an approval"):
                item = argument(args, kwargs, 0, "approval_item")
                raw = item.raw_item if isinstance(item.raw_item, dict) else vars(item.raw_item)
                approvals.observe(scope, raw.get("call_id"), str(item.tool_name or raw.get("name")), approved)
        return result

    return wrapper


def _agent_as_tool(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The sub-agent's steps go under one tool step. It runs in a replay, as the SDK keeps state about it."""
    tool = wrapped(*args, **kwargs)

    def handle(function: Any, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        scope, invocation = current(), None
        if scope is not None:
            with contained(scope.session, "describing a tool call"):
                arguments = _parsed(given[1])
                invocation = Invocation(function, given, named, {}, arguments, always_runs=True)
                invocation.declared(scope, tool.name)
        return invoke(scope, invocation) if scope and invocation else function(*given, **named)

    if session := process_session():
        with contained(session, "hooking an agent that is used as a tool"):
            function = tool.on_invoke_tool._invoke_tool_impl
            function.__code__ = trampoline.build(function.__code__, handle)
            discovery.declare(tool.name)
    return tool


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except ValueError:
        return {"input": arguments}


def _deferred_results(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (scope := current()) and (results := kwargs.get("deferred_tool_results")):
        with contained(scope.session, "recording an approval"):
            for call_id, decision in results.approvals.items():
                approved = decision is True or type(decision).__name__ == "ToolApproved"
                approvals.observe(scope, call_id, call_id, approved, getattr(decision, "message", None))
    return wrapped(*args, **kwargs)


def _smolagents_tool(wrapped: Any, tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = current()
    if scope is None or tool.name == "final_answer":
        return wrapped(*args, **kwargs)
    invocation = None
    with contained(scope.session, "describing a tool call"):
        invocation = Invocation.of(wrapped, tuple(tool.inputs), args, kwargs)
        invocation.arguments.pop("sanitize_inputs_outputs", None)
        invocation.reachable["self"] = tool
        invocation.body = tool.forward
        invocation.declared(scope, tool.name)
    return invoke(scope, invocation) if invocation else wrapped(*args, **kwargs)


def _smolagents_created(wrapped: Any, tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    discovery.declare(str(getattr(tool, "name", "")))
    return wrapped(*args, **kwargs)


def _install_smolagents(module: Any) -> None:
    patch(module.Tool, "__call__", _smolagents_tool)
    patch(module.Tool, "validate_arguments", _smolagents_created)


def _install_agents(module: Any) -> None:
    if not hasattr(module, "RunState"):
        return
    patch(module.RunState, "approve", _agents_decision(approved=True))
    patch(module.RunState, "reject", _agents_decision(approved=False))


def _handoff_created(wrapped: Any, handoff: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    wrapped(*args, **kwargs)
    discovery.has_no_code(handoff.tool_name)


def _install_handoffs(module: Any) -> None:
    if hasattr(module, "HandoffInputData"):
        patch(module.Handoff, "__init__", _handoff_created)


def _install_agent(module: Any) -> None:
    if hasattr(module, "AgentBase") and hasattr(getattr(module, "Agent", None), "as_tool"):
        patch(module.Agent, "as_tool", _agent_as_tool)


def install() -> None:
    """A package named `agents` may be the user's own, so its installers look before they patch."""
    on_import("agents.handoffs", _install_handoffs)
    on_import("agents.agent", _install_agent)
    on_import("langgraph.types", lambda module: patch(module, "interrupt", _interrupt))
    on_import("agents.run_state", _install_agents)
    on_import("pydantic_ai.agent", lambda module: patch(module.Agent, "iter", _deferred_results))
    on_import("smolagents.tools", _install_smolagents)
