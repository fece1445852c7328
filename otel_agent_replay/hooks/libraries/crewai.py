"""Hooks for CrewAI.

A model's native tool call goes through `BaseTool.run`, and one in plain text through
`CrewStructuredTool.invoke`. The tool cache, hooks and events lie outside both, and run in a replay too.
"""

import json
from contextlib import suppress
from importlib import import_module
from typing import Any

from ..patches import patch
from ..tools import dispatch
from ..tools.invocation import named_arguments, parameter_names
from . import shared_objects

# CrewAI's own tools that act on the crew: the two that hand a task to a coworker, and the skill loader.
_CREW_TOOLS = ("crewai.tools.agent_tools.base_agent_tools", "crewai.skills.tool")


def _name(tool: Any) -> str:
    """Return the name under which CrewAI offers a tool to the model."""
    sanitize = getattr(import_module("crewai.utilities.string_utils"), "sanitize_tool_name", str)
    return str(sanitize(str(getattr(tool, "name", ""))))


def _failure(result: Any) -> str | None:
    """Return the message of a `ToolFailure`, which a tool returns in place of raising."""
    return result.message if type(result).__module__ == "crewai.tools.tool_failure" else None


def _call(tool: Any, original: Any, function: Any, arguments: dict[str, Any]) -> dispatch.ToolCall:
    name = _name(tool)
    if any(base.__module__ in _CREW_TOOLS for base in type(original).__mro__):
        return dispatch.ToolCall(name, arguments, always_runs=True)
    return dispatch.ToolCall(
        name,
        arguments,
        function=function,
        reachable={"tool": tool},  # it counts its uses, for `max_usage_count`
        codec=dispatch.ResultCodec(lambda result: result, lambda data: data, _failure),
    )


def _describe_run(tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dispatch.ToolCall:
    function = vars(tool).get("func") or tool._run
    return _call(tool, tool, function, named_arguments(parameter_names(function), args, kwargs))


def _describe_arun(tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dispatch.ToolCall:
    function = vars(tool).get("func") or tool._arun
    return _call(tool, tool, function, named_arguments(parameter_names(function), args, kwargs))


def _describe_invoke(tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dispatch.ToolCall:
    named = named_arguments(("input", "config"), args, kwargs)
    named.pop("config", None)
    given = named.pop("input", {})
    if isinstance(given, str):
        with suppress(ValueError):
            given = json.loads(given)
    arguments = (given if isinstance(given, dict) else {"input": given}) | named
    arguments.pop("security_context", None)  # the random fingerprints of the agent and the task
    original = getattr(tool, "_original_tool", None)  # the `BaseTool` that this one was made from
    function = vars(original).get("func") if original is not None else None
    return _call(tool, original, function or tool.func, arguments)


def _declare_tool(wrapped: Any, tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    wrapped(*args, **kwargs)
    dispatch.declare(_name(tool))


def install_tools(module: Any) -> None:
    for method, describe in (("run", _describe_run), ("arun", _describe_arun)):
        if hasattr(module.BaseTool, method):
            dispatch.hook(module.BaseTool, method, describe)
            dispatch.hook_subclasses(module.BaseTool, method, describe)
    patch(module.BaseTool, "__init__", _declare_tool)


def install_structured_tools(module: Any) -> None:
    dispatch.hook(module.CrewStructuredTool, "invoke", _describe_invoke)
    dispatch.hook(module.CrewStructuredTool, "ainvoke", _describe_invoke)


def install_models(module: Any) -> None:
    """A model adds up its tokens for the crew's `usage_metrics`, those of calls inside a tool included."""
    shared_objects.watch(module.BaseLLM, "_track_token_usage_internal")
