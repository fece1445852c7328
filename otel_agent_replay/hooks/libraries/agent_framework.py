"""Hooks for Microsoft Agent Framework: its tools, the state of its sessions, approvals and hand-offs."""

from contextlib import suppress
from functools import partial
from typing import Any

from ...model.kinds import Kind
from .. import approvals
from ..containment import contained
from ..patches import argument, patch
from ..session import current
from ..tools import dispatch
from ..tools.invocation import Captured
from . import file_stores

# The tools that these modules define run other agents: `Agent.as_tool`, and the background agents.
_DELEGATING_MODULES = ("agent_framework._agents", "agent_framework._harness._background_agents")
_COUNTERS = ("invocation_count", "invocation_exception_count")  # a tool's limits are checked against these


def _describe(tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dispatch.ToolCall | None:
    function = tool.func
    while isinstance(function, type(tool)):  # a tool may be made from another
        function = function.func
    module = getattr(function, "__module__", None) or ""
    if module == "agent_framework._mcp":  # the hooks for MCP record its call
        return None
    arguments = dict(argument(args, kwargs, 0, "call_kwargs"))
    reachable = _closure(function) if module.startswith("agent_framework") else {}
    if tool._instance is not None:  # the object of a method that is marked with `@tool`
        reachable["self"] = tool._instance
    if context := arguments.pop(tool._context_parameter_name, None):
        reachable |= {
            name: getattr(context, name, None) for name in ("session", "kwargs", "metadata", "tools")
        }
    return dispatch.ToolCall(
        tool.name,
        arguments,
        function=function,
        reachable=reachable | {f"given {name}": value for name, value in arguments.items()},
        captured={
            name: Captured(partial(getattr, tool, name), partial(setattr, tool, name)) for name in _COUNTERS
        },
        always_runs=module in _DELEGATING_MODULES,
    )


def _closure(function: Any) -> dict[str, Any]:
    """Return the variables of a built-in tool's closure, which hold its provider and its session."""
    found = {}
    for position, cell in enumerate(getattr(function, "__closure__", None) or ()):
        with suppress(ValueError):  # an empty cell
            found[f"closure {function.__code__.co_freevars[position]}"] = cell.cell_contents
    return found


def _declare_tool(wrapped: Any, tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    wrapped(*args, **kwargs)
    # The app itself answers a tool that is only declared, perhaps with a function of that name.
    if tool.func is not None and getattr(tool.func, "__module__", None) != "agent_framework._mcp":
        dispatch.declare(str(tool.name))


def _record_decision(wrapped: Any, request: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    response = wrapped(*args, **kwargs)
    if scope := current():
        session = scope.session
        with contained(session, "recording an approval"):
            # A recording that was made without this hook has no such step.
            if session.is_live or session.next_recorded(scope, lambda effect: effect.kind == Kind.APPROVAL):
                call = request.function_call
                approvals.record_decision(scope, call.call_id, call.name, approved=bool(response.approved))
    return response


def _hand_off(wrapped: Any, middleware: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Make a step of a hand-off, which this middleware answers without calling the tool."""
    if scope := current():
        target = None
        with contained(scope.session, "describing a hand-off"):
            context = argument(args, kwargs, 0, "context")
            target = middleware._handoff_functions.get(context.function.name)
        if target:
            call = dispatch.ToolCall(context.function.name, {}, context.metadata.get("call_id"))
            dispatch.call_tool(lambda: call, lambda: target, (), {})
    return wrapped(*args, **kwargs)


def install_tools(module: Any) -> None:
    # `invoke` validates the arguments, calls this method, and converts its result. Middleware is outside it.
    dispatch.hook(module.FunctionTool, "_invoke_function", _describe)
    patch(module.FunctionTool, "__init__", _declare_tool)


def install_contents(module: Any) -> None:
    dispatch.track(module.Content)
    patch(module.Content, "to_function_approval_response", _record_decision)


def install_state(module: Any) -> None:
    """Track the classes in which a module keeps what tools change."""
    holders = (
        value for name, value in vars(module).items() if name.endswith(("Session", "Provider", "Store"))
    )
    dispatch.track(*(holder for holder in holders if isinstance(holder, type)))


def install_file_stores(module: Any) -> None:
    install_state(module)
    file_stores.install(module)


def install_handoffs(module: Any) -> None:
    patch(module._AutoHandoffMiddleware, "process", _hand_off)
