"""Hooks for LlamaIndex's tools, and for the in-memory stores that a tool may write to.

Agents, `predict_and_call` and hand-written workflows each call a tool's `call` or `acall` themselves. Every
class of tool has its own, so each class is hooked as it is defined.
"""

import sys
from functools import partial
from typing import Any

from ..patches import patch
from ..tools import dispatch
from ..tools.invocation import named_arguments, parameter_names
from . import llama_workflows, shared_objects


def _describe(
    method: str, tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dispatch.ToolCall | None:
    # A `FunctionTool` has the user's function in `_real_fn`, unless it was given two.
    function = getattr(tool, "_real_fn", None)
    if function is not None and method == "__call__":
        return None  # that only adds to the arguments, and goes on to `call`
    if function is not None and method == "acall" and not _is_adapter(tool.async_fn):
        function = tool.async_fn
    arguments = named_arguments(parameter_names(function) if function else ("input",), args, kwargs)
    context = arguments.pop(getattr(tool, "ctx_param_name", None) or "", None)
    call = dispatch.ToolCall(
        str(tool.metadata.name),
        arguments,
        function=function or getattr(tool, method),
        reachable=getattr(tool, "partial_params", {}) | arguments,
        codec=_codec(tool, args, kwargs),
        always_runs=_runs_an_engine(tool)
        # LlamaIndex asks for structured output with a tool that builds the user's model, and so validates it.
        or str(getattr(function, "__module__", "")).startswith("llama_index.core.program."),
    )
    if context is not None:
        llama_workflows.capture_state(context, call)
    return call


def _codec(tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dispatch.ResultCodec:
    """Store a function's own return value where the `ToolOutput` can be made from it again."""
    output_class = sys.modules["llama_index.core.tools.types"].ToolOutput
    parse = getattr(tool, "_parse_tool_output", None)

    def store(output: Any) -> Any:
        is_plain = parse and type(tool).__name__ == "FunctionTool" and tool._callback is None
        return output.raw_output if is_plain and not isinstance(output.raw_output, output_class) else output

    def rebuild(data: Any) -> Any:
        if isinstance(data, output_class):
            return data
        # This follows `FunctionTool.call`.
        named = getattr(tool, "_field_defaults", {}) | getattr(tool, "partial_params", {}) | kwargs
        named.pop(getattr(tool, "ctx_param_name", None), None)
        content = {"blocks": parse(data)} if parse else {"content": str(data)}
        given = {"args": args, "kwargs": named}
        return output_class(tool_name=tool.metadata.name, raw_input=given, raw_output=data, **content)

    def failure(output: Any) -> str | None:
        return str(output) if getattr(output, "is_error", False) else None

    return dispatch.ResultCodec(store, rebuild, failure)


def _runs_an_engine(tool: Any) -> bool:
    """True for a tool that passes a query to an engine or a retriever.

    Those are built from the user's prompts, settings and documents, so only running them shows an edit.
    """
    return any(base.__name__ in ("QueryEngineTool", "RetrieverTool") for base in type(tool).__mro__)


def _is_adapter(function: Any) -> bool:
    """True for the coroutine function that LlamaIndex makes of a plain one."""
    return getattr(function, "__module__", None) == "llama_index.core.tools.function_tool"


def _declare_tool(wrapped: Any, metadata: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    wrapped(*args, **kwargs)
    dispatch.declare(str(metadata.name))


def install_tools(module: Any) -> None:
    passing_on = ("AsyncBaseTool", "BaseToolAsyncAdapter")
    for method in ("__call__", "call", "acall"):
        dispatch.hook_subclasses(module.BaseTool, method, partial(_describe, method), skip=passing_on)
    patch(module.ToolMetadata, "__init__", _declare_tool)


def install_key_value_store(module: Any) -> None:
    """Every in-memory index keeps its documents and its own structure in one of these."""
    shared_objects.watch(module.SimpleKVStore, "put", "delete")


def install_chat_store(module: Any) -> None:
    shared_objects.watch(
        module.SimpleChatStore,
        *("set_messages", "add_message", "delete_messages", "delete_message", "delete_last_message"),
    )
