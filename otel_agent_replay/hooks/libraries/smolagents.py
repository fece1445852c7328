"""Hooks for smolagents, whose tools are called from code that the model writes.

No tool call appears in such a model's response, so every call of a `Tool` is recorded as a step.
"""

from typing import Any

from ..containment import contained
from ..patches import patch
from ..session import current
from ..tools import discovery
from ..tools.invocation import Invocation
from ..tools.tool_call import invoke


def _call_tool(wrapped: Any, tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = current()
    if scope is None or tool.name == "final_answer":  # that one only ends the agent's loop
        return wrapped(*args, **kwargs)
    invocation = None
    with contained(scope.session, "describing a tool call"):
        invocation = Invocation.from_call(wrapped, tuple(tool.inputs), args, kwargs)
        invocation.arguments.pop("sanitize_inputs_outputs", None)  # an option of `Tool.__call__` itself
        invocation.reachable["self"] = tool
        invocation.body = tool.forward
        invocation.declare_as_tool(scope, tool.name)
    return invoke(scope, invocation) if invocation else wrapped(*args, **kwargs)


def _declare_tool(wrapped: Any, tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    discovery.declare(str(getattr(tool, "name", "")))
    return wrapped(*args, **kwargs)


def install(module: Any) -> None:
    patch(module.Tool, "__call__", _call_tool)
    # smolagents calls this after the `__init__` of every subclass, by which time the tool has its name.
    patch(module.Tool, "validate_arguments", _declare_tool)
