"""Hooks for the OpenAI Agents SDK's tools that are not functions: shells, patch editors and computers."""

import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

from ..tools import dispatch
from ..tools.dispatch import ToolCall

_ACTIONS_MODULE = "agents.run_internal.tool_actions"  # the SDK's private module that runs these tools
_EDITS = ("create_file", "update_file", "delete_file")


class _Implementation:
    """Takes the place of the field in which a tool keeps the user's code.

    The SDK calls that code in the middle of a long method, between approvals and lifecycle hooks. So that
    method alone reads a hooked version of it, and any other code reads what was stored.
    """

    def __init__(
        self, tool_class: type, field: str, name: Callable[[Any], str], hooked: Callable[[str, Any], Any]
    ) -> None:
        self._field, self._name, self._hooked = field, name, hooked
        self._default = vars(tool_class).get(field)
        setattr(tool_class, field, self)

    def __set__(self, tool: Any, value: Any) -> None:
        vars(tool)[self._field] = value
        dispatch.declare(self._name(tool))

    def __get__(self, tool: Any, owner: object = None) -> Any:
        value = self._default if tool is None else vars(tool).get(self._field)
        if value is None or sys._getframe(1).f_globals.get("__name__") != _ACTIONS_MODULE:
            return value
        return self._hooked(self._name(tool), value)


def _as_step(describe: Callable[..., ToolCall], name: str, function: Any) -> Callable[..., Any]:
    return lambda *args: dispatch.call_tool(partial(describe, name, function, *args), function, args, {})


def _context(wrapper: Any) -> dict[str, Any]:
    """Return the user's own object in a `RunContextWrapper`, which a tool may change."""
    return {"context": getattr(wrapper, "context", None)}


def _describe_command(name: str, executor: Any, request: Any) -> ToolCall:
    action = request.data.action
    fields = action.model_dump() if hasattr(action, "model_dump") else asdict(action)
    arguments = {field: value for field, value in fields.items() if value is not None}
    return ToolCall(name, arguments, request.data.call_id, executor, _context(request.ctx_wrapper))


def _describe_custom(name: str, function: Any, context: Any, text: str) -> ToolCall:
    return ToolCall(name, {"input": text}, context.tool_call_id, function, _context(context))


def _describe_edit(name: str, method: Any, operation: Any) -> ToolCall:
    fields = {field: getattr(operation, field, None) for field in ("type", "path", "diff", "move_to")}
    arguments = {field: value for field, value in fields.items() if value is not None}
    call_id = getattr(operation, "call_id", None)
    return ToolCall(name, arguments, call_id, method, _context(operation.ctx_wrapper))


class _Editor:
    """Stands for the editor of an `ApplyPatchTool`, and makes a step of each operation."""

    def __init__(self, name: str, editor: Any) -> None:
        self._name, self._editor = name, editor

    def __getattr__(self, attribute: str) -> Any:
        value = getattr(self._editor, attribute)
        return _as_step(_describe_edit, self._name, value) if attribute in _EDITS else value


def _describe_actions(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolCall:
    """Describe the private method that performs a call's actions on a computer, and takes a screenshot."""
    computer, call = args
    actions = [action.model_dump(exclude_none=True) for action in call.actions or [call.action] if action]
    return ToolCall("computer", {"actions": actions}, call.call_id, computer.screenshot)


def install(actions: Any) -> None:
    if not hasattr(actions, "ComputerAction"):  # `agents` is a package of the user's own
        return
    tools = sys.modules["agents.tool"]
    command = partial(_as_step, _describe_command)
    _Implementation(tools.ShellTool, "executor", lambda _: "shell", command)
    _Implementation(tools.LocalShellTool, "executor", lambda _: "local_shell", command)
    _Implementation(tools.ApplyPatchTool, "editor", lambda _: "apply_patch", _Editor)
    if hasattr(tools, "CustomTool"):
        custom = partial(_as_step, _describe_custom)
        _Implementation(tools.CustomTool, "on_invoke_tool", lambda tool: tool.name, custom)
    dispatch.hook(actions.ComputerAction, "_execute_action_and_capture", _describe_actions)
