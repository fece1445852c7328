"""Hooks for AutoGen: its tools, hand-offs, agents and teams that are used as tools, and code executors."""

from typing import Any

from ..patches import argument, patch
from ..session import current
from ..tools import dispatch


def _has_base(value: Any, name: str) -> bool:
    """Test a class by its name, since the package that defines it may not be installed."""
    return any(base.__name__ == name for base in type(value).__mro__)


def _describe(tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dispatch.ToolCall | None:
    if _has_base(tool, "McpToolAdapter"):  # the hooks for MCP record its call
        return None
    call_id = argument(args, kwargs, 2, "call_id")
    # A `FunctionTool` keeps its function in `_func`, and a `LangChainToolAdapter` in `_callable`.
    function = vars(tool).get("_func") or vars(tool).get("_callable")
    return dispatch.ToolCall(
        _requested_name(call_id) or tool.name,
        dict(argument(args, kwargs, 0, "args")),
        call_id,
        function=function or (tool.run_stream if hasattr(tool, "run_stream") else tool.run),
        reachable={} if function else {"fields": vars(tool)},
        always_runs=_has_base(tool, "TaskRunnerTool"),  # `AgentTool` and `TeamTool`
    )


def _requested_name(call_id: str | None) -> str | None:
    """Return the name by which the model called a tool. A workbench may offer a tool under another name."""
    waiting = scope.session.state.pending.waiting(scope.tool) if (scope := current()) else []
    return next((call.name for call in waiting if call.id == call_id), None)


def _describe_code(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dispatch.ToolCall | None:
    """Describe a run of the code blocks in a model's text, unless a tool's step covers it."""
    if (scope := current()) and scope.tool:
        return None
    blocks = [vars(block) for block in argument(args, kwargs, 0, "code_blocks")]
    return dispatch.ToolCall("execute_code_blocks", {"code_blocks": blocks})


def _declare_tool(wrapped: Any, tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    wrapped(*args, **kwargs)
    if not _has_base(tool, "McpToolAdapter"):
        dispatch.declare(str(tool._name))


def _track_class(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Track an agent or a model context, so that what a tool tells an agent is restored."""
    wrapped(*args, **kwargs)
    dispatch.track(type(instance))
    if client := vars(instance).get("_model_client"):  # it adds up the tokens that were used
        dispatch.track(type(client))


def _send(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What a message does in a runtime, such as a team's, cannot be captured."""
    dispatch.run_again()
    return wrapped(*args, **kwargs)


def install_tools(module: Any) -> None:
    dispatch.hook(module.BaseTool, "run_json", _describe)
    patch(module.BaseTool, "__init__", _declare_tool)
    if hasattr(module, "BaseStreamTool"):  # since release 0.6.2
        dispatch.hook(module.BaseStreamTool, "run_json_stream", _describe)


def install_executor(module: Any) -> None:
    for name in "LocalCommandLineCodeExecutor", "DockerCommandLineCodeExecutor":
        if name in vars(module):
            dispatch.hook(getattr(module, name), "execute_code_blocks", _describe_code)


def install_runtime(module: Any) -> None:
    for name in "send_message", "publish_message":
        patch(module.SingleThreadedAgentRuntime, name, _send)


def install_agents(module: Any) -> None:
    patch(module.AssistantAgent, "__init__", _track_class)


def install_model_contexts(module: Any) -> None:
    patch(module.ChatCompletionContext, "__init__", _track_class)


def install_memory(module: Any) -> None:
    dispatch.track(module.ListMemory)


def install_canvas(module: Any) -> None:
    dispatch.track(module.TextCanvas, module.FileRevision)
