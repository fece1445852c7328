"""Hooks for Haystack, whose `Agent` and `ToolInvoker` run every tool through `Tool.invoke`.

Haystack applies `inputs_from_state` and `outputs_to_state` outside that method, so a replay does too.
"""

from typing import Any

from .. import callers
from ..patches import patch
from ..tools import dispatch
from . import shared_objects

_STATE = "haystack.components.agents.state.state.State"
_AGENT = "haystack.components.agents.agent.Agent"
_SEARCH_MODULE = "haystack.tools.searchable_toolset"  # its tool adds the tools that it finds to the agent's


def _is_a(value: Any, name: str) -> bool:
    """Like `isinstance`, for a class whose module the agent may never import."""
    return any(f"{base.__module__}.{base.__name__}" == name for base in type(value).__mro__)


def _runs_agent_code(component: Any) -> bool:
    """True for an agent, and for a pipeline that holds an agent or a component of the user's."""
    if _is_a(component, _AGENT):
        return True
    pipeline: Any = getattr(component, "pipeline", None)  # that of a `SuperComponent`
    parts = [part for _, part in pipeline.walk()] if hasattr(pipeline, "walk") else []
    return any(callers.is_user_class(type(part)) or _runs_agent_code(part) for part in parts)


def _describe(tool: Any, kwargs: dict[str, Any], *, is_async: bool) -> dispatch.ToolCall:
    function = (tool.async_function if is_async else None) or tool.function
    if (component := getattr(tool, "_component", None)) is not None:  # a `ComponentTool` keeps it there
        function = (getattr(component, "run_async", None) if is_async else None) or component.run
    states = {name: value.data for name, value in kwargs.items() if _is_a(value, _STATE)}
    arguments = {name: value for name, value in kwargs.items() if name not in (*states, "streaming_callback")}
    return dispatch.ToolCall(
        tool.name,
        arguments,
        function=function,
        reachable=arguments | states,
        always_runs=_runs_agent_code(component)
        or callable(kwargs.get("streaming_callback"))
        or getattr(function, "__module__", None) == _SEARCH_MODULE,
    )


def _declare_tool(wrapped: Any, tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    dispatch.declare(str(getattr(tool, "name", "")))
    return wrapped(*args, **kwargs)


def install_tools(module: Any) -> None:
    dispatch.hook(module.Tool, "invoke", lambda tool, _, kwargs: _describe(tool, kwargs, is_async=False))
    if hasattr(module.Tool, "invoke_async"):  # since Haystack 3
        dispatch.hook(
            module.Tool, "invoke_async", lambda tool, _, kwargs: _describe(tool, kwargs, is_async=True)
        )
    patch(module.Tool, "__post_init__", _declare_tool)


def install_document_store(module: Any) -> None:
    shared_objects.watch(
        module.InMemoryDocumentStore,
        *("write_documents", "delete_documents", "delete_all_documents"),
        *("update_by_filter", "delete_by_filter"),
    )
