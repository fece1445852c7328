"""Hooks for deepagents, whose tools are LangChain's and are found as those are.

Its default backend keeps files in the graph's state, and writes them there without a `Command`.
"""

from typing import Any

from ..patches import argument, patch
from ..tools import dispatch
from . import langgraph


def _send_files_update(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = wrapped(*args, **kwargs)
    langgraph.record_write("files", argument(args, kwargs, 0, "update"))
    return result


def _refuse(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Make a step of a call that is refused, with no tool run, because another one changes the same file."""
    if refusal := wrapped(*args, **kwargs):

        def describe() -> dispatch.ToolCall:
            asked = argument(args, kwargs, 0, "request").tool_call
            return dispatch.ToolCall(asked["name"], asked["args"], asked["id"])

        dispatch.call_tool(describe, lambda: refusal.content, (), {})
    return refusal


def install_file_tools(module: Any) -> None:
    if hasattr(module, "_parallel_file_mutation_error"):
        patch(module, "_parallel_file_mutation_error", _refuse)


def install(module: Any) -> None:
    if hasattr(module.StateBackend, "_get_config"):  # earlier releases return each change in a `Command`
        patch(module.StateBackend, "_send_files_update", _send_files_update)
