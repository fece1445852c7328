"""Hooks for the tools that Anthropic's SDK runs: those of its tool runner, its memory tool and toolsets."""

from functools import partial
from typing import Any

from ...providers.loose_json import as_object, as_text
from ..patches import argument, patch, with_argument
from ..tools import dispatch
from ..tools.dispatch import ToolCall

_Arguments = tuple[Any, ...]
_MCP_MODULE = "anthropic.lib.tools.mcp"
_RUNNER_CHANGES = (
    "set_messages_params",
    "append_messages",
    "add_tools",
    "remove_tools",
    "compact_before_next_turn",
)


def _describe(
    tool: Any, args: _Arguments, kwargs: dict[str, Any], call_id: str | None = None
) -> ToolCall | None:
    """Describe `tool.call(input)`."""
    arguments = as_object(argument(args, kwargs, 0, "input"))
    function = getattr(tool, "func", None)
    if getattr(function, "__module__", None) == _MCP_MODULE:  # the hook for MCP records its call
        return None
    if function is None and tool.name == "memory":  # it has a method for each command
        function = getattr(tool, as_text(arguments.get("command")), None)
    return ToolCall(tool.name, arguments, call_id, function=function or tool.call)


class _ToolInRunner:
    """Stands for a tool inside the runner's `_run_tool`, since any class may implement `call`."""

    def __init__(self, tool: Any, call_id: str) -> None:
        self._tool, self._call_id = tool, call_id

    def call(self, *args: Any, **kwargs: Any) -> Any:
        describe = partial(_describe, self._tool, args, kwargs, self._call_id)
        return dispatch.call_tool(describe, self._tool.call, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tool, name)


def _run_tool(wrapped: Any, _: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    """Wrap the private `_run_tool(tool, tool_use)`, which turns an exception into a result for the model."""
    tool = _ToolInRunner(argument(args, kwargs, 0, "tool"), argument(args, kwargs, 1, "tool_use").id)
    args, kwargs = with_argument(args, kwargs, 0, "tool", tool)
    return wrapped(*args, **kwargs)


def _change_runner(wrapped: Any, _: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    dispatch.run_again()
    return wrapped(*args, **kwargs)


def _describe_member(toolset: Any, args: _Arguments, kwargs: dict[str, Any]) -> ToolCall:
    """Describe `toolset.call(context, name, input)`. A toolset has a method for each of its members."""
    name, arguments = argument(args, kwargs, 1, "name"), argument(args, kwargs, 2, "input")
    return ToolCall(name, as_object(arguments), function=getattr(toolset, name, toolset.call))


def _classes_with(module: Any, method: str) -> list[type]:
    """Return the classes of a module that implement a method themselves."""
    classes = (each for each in vars(module).values() if isinstance(each, type))
    return [
        each
        for each in dict.fromkeys(classes)
        if each.__module__ == module.__name__
        and method in vars(each)
        and method not in getattr(each, "__abstractmethods__", ())
    ]


def install_tools(module: Any) -> None:
    """Hook the SDK's own tools, which a hand-written loop may also call."""
    for tool_class in _classes_with(module, "call"):
        dispatch.hook(tool_class, "call", _describe)


def install_toolsets(module: Any) -> None:
    for toolset_class in _classes_with(module, "call"):
        dispatch.hook(toolset_class, "call", _describe_member)


def install_runner(module: Any) -> None:
    for runner in _classes_with(module, "_run_tool"):
        patch(runner, "_run_tool", _run_tool)
    for method in _RUNNER_CHANGES:
        for runner in _classes_with(module, method):
            patch(runner, method, _change_runner)
