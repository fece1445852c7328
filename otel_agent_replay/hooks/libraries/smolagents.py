"""Hooks for smolagents, whose tools are called from code that the model writes.

No tool call appears in such a model's response, so every call of a `Tool` is recorded as a step.
"""

from typing import Any

from ..patches import patch
from ..tools import discovery, dispatch
from ..tools.invocation import named_arguments


def _describe(tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dispatch.ToolCall | None:
    if tool.name == "final_answer":  # that one only ends the agent's loop
        return None
    named = named_arguments(tuple(tool.inputs), args, kwargs)
    named.pop("sanitize_inputs_outputs", None)  # an option of `Tool.__call__` itself
    return dispatch.ToolCall(tool.name, named, function=tool.forward, reachable=named | {"self": tool})


def _declare_tool(wrapped: Any, tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    discovery.declare(str(getattr(tool, "name", "")))
    return wrapped(*args, **kwargs)


def install(module: Any) -> None:
    dispatch.hook(module.Tool, "__call__", _describe, in_every_recording=True)
    # smolagents calls this after the `__init__` of every subclass, by which time the tool has its name.
    patch(module.Tool, "validate_arguments", _declare_tool)
