"""Hooks for CrewAI.

A model's native tool call goes through `BaseTool.run`, and one in plain text through
`CrewStructuredTool.invoke`. The tool cache, hooks and events lie outside both, and run in a replay too.
"""

import json
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

from .. import callers
from ..patches import Wrapper, argument, patch, with_argument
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


def _has_validators(schema: Any) -> bool:
    """True if the user's code checks a tool's arguments. Only running the tool shows an edit to it."""
    decorators = getattr(schema, "__pydantic_decorators__", None)
    if decorators is None or not callers.is_user_class(schema):
        return False
    return bool(decorators.field_validators or decorators.model_validators or decorators.validators)


def _call(tool: Any, original: Any, function: Any, arguments: dict[str, Any]) -> dispatch.ToolCall:
    name = _name(tool)
    if any(base.__module__ in _CREW_TOOLS for base in type(original).__mro__):
        return dispatch.ToolCall(name, arguments, always_runs=True)
    return dispatch.ToolCall(
        name,
        arguments,
        function=function,
        reachable={"tool": tool},  # it counts its uses, for `max_usage_count`
        always_runs=_has_validators(tool.args_schema),
        codec=dispatch.ResultCodec(failure=_failure),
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


def _call_function(name: str, function: Any, /, **arguments: Any) -> Any:
    def describe() -> dispatch.ToolCall | None:
        if hasattr(getattr(function, "__self__", None), "to_structured_tool"):
            return None  # the `run` of a tool, which is hooked itself
        # CrewAI's own functions, such as the planner's, only pass the model's answer on.
        is_own = str(getattr(function, "__module__", "")).startswith("crewai.")
        return dispatch.ToolCall(name, arguments, function=function, always_runs=is_own)

    return dispatch.call_tool(describe, function, (), arguments)


def _functions_wrapper(position: int) -> Wrapper:
    """Return a hook for a method in which a model object itself calls one of its `available_functions`."""

    def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if type(functions := argument(args, kwargs, position, "available_functions")) is dict:
            hooked = {name: partial(_call_function, name, function) for name, function in functions.items()}
            args, kwargs = with_argument(args, kwargs, position, "available_functions", hooked)
        return wrapped(*args, **kwargs)

    return wrapper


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


def install_litellm(module: Any) -> None:
    patch(module.LLM, "_handle_tool_call", _functions_wrapper(1))


def install_models(module: Any) -> None:
    if hasattr(module.BaseLLM, "_handle_tool_execution"):  # since CrewAI 1
        patch(module.BaseLLM, "_handle_tool_execution", _functions_wrapper(2))
    dispatch.declare_without_code("structured_output")  # how it asks some providers for a typed answer
    # A model adds up its tokens for the crew's `usage_metrics`, those of calls inside a tool included.
    shared_objects.watch(module.BaseLLM, "_track_token_usage_internal")
