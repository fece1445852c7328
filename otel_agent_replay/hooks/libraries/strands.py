"""Hooks for Strands Agents, in which every tool runs through its class's `stream`.

For a tool that is a function or a module, the step is the call of its `_tool_func` inside that method.
Strands' hooks, events and session managers lie outside the step, and run in a replay as they did.
"""

import sys
from functools import partial
from typing import Any

from ..patches import argument, patch
from ..session import current
from ..tools import dispatch

# What a tool may change in an agent, whether it is handed one or names one.
_AGENT_FIELDS = (
    *("messages", "state", "name", "description", "model", "callback_handler"),
    *("_system_prompt", "_system_prompt_content"),
)
# Strands keeps these in the invocation state for itself, and replaces them while tools run.
_OWN_KEYS = ("agent", "model", "messages", "system_prompt", "tool_config")
_OWN_PREFIXES = ("event_loop_", "_")
# The step of these is made further in: at the function, or by the hook for MCP.
_WITH_INNER_STEP = ("DecoratedFunctionTool", "PythonAgentTool", "MCPAgentTool")


def _describe(tool: Any, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dispatch.ToolCall:
    """Describe a call of `stream`. `function` holds the tool's code."""
    use, state = argument(args, kwargs, 0, "tool_use"), argument(args, kwargs, 1, "invocation_state") or {}
    arguments = use.get("input", {})
    module = str(getattr(function, "__module__", ""))
    call = dispatch.ToolCall(
        tool.tool_name,
        arguments if isinstance(arguments, dict) else {"input": arguments},
        use.get("toolUseId"),
        function,
        # The core's own tools hand over to an agent, or keep the books of a swarm or of a plug-in.
        always_runs=module.startswith("strands.") and not module.startswith("strands.vended_tools."),
    )
    before = _users_part(state)
    call.reachable = {f"invocation {key}": value for key, value in before.items()}

    def replaced() -> dict[str, Any]:
        return {key: value for key, value in _users_part(state).items() if value is not before.get(key)}

    call.captured["invocation state"] = dispatch.Captured(replaced, state.update)
    if (agent := state.get("agent")) is not None:
        call.reachable |= {
            "agent": agent,
            "model settings": getattr(getattr(agent, "model", None), "config", None),
            "interrupts": getattr(getattr(agent, "_interrupt_state", None), "interrupts", None),
        }
        call.uncaptured = (agent, getattr(agent, "tool_registry", None))
    return call


def _users_part(state: dict[str, Any]) -> dict[str, Any]:
    items = list(state.items())
    return {
        key: value for key, value in items if not (key in _OWN_KEYS or str(key).startswith(_OWN_PREFIXES))
    }


def _stream_function(wrapped: Any, tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if current() is None:
        return wrapped(*args, **kwargs)
    describe = partial(_describe, tool, tool._tool_func, args, kwargs)
    view = dispatch.with_hooked_function(tool, "_tool_func", lambda *_: describe())
    return wrapped.__func__(view, *args, **kwargs)


def _describe_class(tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dispatch.ToolCall:
    """Describe a call of a tool that has a `stream` of its own."""
    call = _describe(tool, tool.stream, args, kwargs)
    events = sys.modules["strands.types._events"]
    # Strands reads no further than one of these, and leaves the generator to be collected.
    endings = events.ToolResultEvent, events.ToolInterruptEvent
    call.codec = dispatch.ResultCodec(is_last=lambda item: isinstance(item, endings))
    return call


def _declare(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    dispatch.declare(str(getattr(argument(args, kwargs, 0, "tool"), "tool_name", "")))
    return wrapped(*args, **kwargs)


def install(module: Any) -> None:
    """Hook the package, which has imported all of these modules by now."""
    tools, registry = module.tools, module.tools.registry.ToolRegistry
    events = module.types._events
    dispatch.track(events.ToolResultEvent, events.ToolStreamEvent, events.ToolInterruptEvent)
    for cls in tools.decorator.DecoratedFunctionTool, tools.tools.PythonAgentTool:
        patch(cls, "stream", _stream_function)
    dispatch.hook_subclasses(module.types.tools.AgentTool, "stream", _describe_class, skip=_WITH_INNER_STEP)
    for name in "register_tool", "register_dynamic_tool":
        patch(registry, name, _declare)
    dispatch.follow(module.Agent, *_AGENT_FIELDS)
    dispatch.follow(module.agent.state.AgentState, "_data", "_version")  # a session manager reads the version
    dispatch.follow(module.handlers.callback_handler.PrintingCallbackHandler, "tool_count")
    dispatch.run_again_on(module.Agent, "cancel", "_append_messages")
    dispatch.run_again_on(
        registry, "register_tool", "register_dynamic_tool", "replace", "remove", "reload_tool"
    )
