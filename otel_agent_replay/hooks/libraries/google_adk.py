"""Hooks for Google's Agent Development Kit, in which every tool runs through its class's `run_async`.

ADK's callbacks and plug-ins lie outside that method, so they run in a replay as they did. A tool hands over,
ends a loop or asks for a confirmation by changing the `actions` of its context, which are restored.
"""

from typing import Any

from ..patches import patch
from ..tools import dispatch

# These run an agent or a node, whose events go into the session, or only check a structured output.
_ALWAYS_RUN = {"AgentTool", "NodeTool", "SetModelResponseTool", "FinishTaskTool"}
_MCP_TOOL = "McpTool"  # the hook for MCP makes its step


def _describe(tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dispatch.ToolCall | None:
    classes = {base.__name__ for base in type(tool).__mro__ if base.__module__.startswith("google.adk.")}
    arguments, context = kwargs.get("args"), kwargs.get("tool_context")
    if _MCP_TOOL in classes or not isinstance(arguments, dict):
        return None
    call = dispatch.ToolCall(
        str(tool.name),
        arguments,
        function=getattr(tool, "func", None) or tool.run_async,
        always_runs=not classes.isdisjoint(_ALWAYS_RUN),
    )
    if context and type(context).__module__.startswith("google.adk."):  # a direct call may pass a mock
        call.call_id = context.function_call_id
        _add_state(call, context)
    return call


def _add_state(call: dispatch.ToolCall, context: Any) -> None:
    """Add what a tool can change through its context. `_invocation_context` holds the runner's services."""
    invocation = context._invocation_context
    call.reachable = {
        "state": invocation.session.state,
        "actions": context.actions,
        "context": dispatch.members(context, "_output_value", "_route_value"),
        "invocation": dispatch.members(invocation, "end_invocation"),
        "metadata": getattr(invocation, "_custom_metadata", None),
    }
    # The agent inside an `AgentTool` gets a service that forwards to the context of that tool.
    artifacts = invocation.artifact_service
    while (outer := getattr(artifacts, "tool_context", None)) is not None:
        call.reachable[f"outer artifacts {len(call.reachable)}"] = outer.actions.artifact_delta
        artifacts = outer._invocation_context.artifact_service
    call.reachable["artifacts"] = getattr(artifacts, "artifacts", None)  # only the in-memory one has them

    def mark_changed(keys: list[str]) -> None:
        for key in filter(invocation.session.state.__contains__, keys):
            context.actions.state_delta.setdefault(key, invocation.session.state[key])

    # ADK notices a change inside a list or dictionary only if the tool has read it from `context.state`. It
    # adds such a key to the delta when `actions` is read.
    call.captured["changed keys"] = dispatch.Captured(lambda: list(context.actions.state_delta), mark_changed)
    services = "session_service", "memory_service", "credential_service"
    call.uncaptured = (context, *(getattr(invocation, name, None) for name in services))


def _declare(wrapped: Any, tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = wrapped(*args, **kwargs)
    dispatch.declare(str(tool.name))
    return result


def install_tools(module: Any) -> None:
    dispatch.hook_subclasses(module.BaseTool, "run_async", _describe)
    patch(module.BaseTool, "__init__", _declare)


def install_context(module: Any) -> None:
    dispatch.run_again_on(module.Context, "run_node", "_run_node_internal")


def install_runner(module: Any) -> None:
    dispatch.follow(module.Runner, "session_service", "artifact_service")


def install_sessions(module: Any) -> None:
    dispatch.follow(module.InMemorySessionService, "sessions", "user_state", "app_state")
    dispatch.run_again_on(module.InMemorySessionService, "append_event", "create_session", "delete_session")


def install_memory(module: Any) -> None:
    writes = "add_session_to_memory", "add_events_to_memory", "delete_memory"
    dispatch.run_again_on(module.InMemoryMemoryService, *writes)


def install_credentials(module: Any) -> None:
    dispatch.run_again_on(module.InMemoryCredentialService, "save_credential")
