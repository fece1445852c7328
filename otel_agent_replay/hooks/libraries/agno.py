"""Hooks for Agno, in which `FunctionCall.execute` and `aexecute` call the `entrypoint` of every tool.

Only that call is the step. Agno's own hooks, its cache and its handling of errors lie around it, and run in a
replay as they did.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from ..patches import patch
from ..session import current
from ..tools import dispatch

# What a tool may change in an agent or a team, whether it is handed one or names one.
_AGENT_FIELDS = (
    *("session_state", "dependencies", "metadata", "session_id", "user_id", "db", "members", "tools"),
    *("model", "instructions", "description", "additional_context", "system_message", "expected_output"),
)
_CONTEXT_FIELDS = ("session_state", "dependencies", "metadata", "knowledge_filters")
_DATABASE_WRITES = ("upsert_", "delete_", "rename_", "clear_", "create_")


def _describe(
    call: Any, entrypoint: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dispatch.ToolCall | None:
    function, inner = call.function, inspect.unwrap(entrypoint)
    module = str(getattr(inner, "__module__", ""))
    if module.startswith("agno.") and "mcp" in module.split("."):  # the hook for MCP makes its step
        return None
    described = dispatch.ToolCall(function.name, call.arguments or {}, call.call_id, entrypoint)
    closure = _closure_of(inner)
    if module == "agno.tools.toolkit" and "instance" in closure:  # it binds a toolkit's `@tool` method
        described.function, described.reachable["self"] = closure["func"], closure["instance"]
    if (context := getattr(function, "_run_context", None)) is not None:
        described.reachable["context"] = dispatch.members(context, *_CONTEXT_FIELDS)
    owners = {"agent": function._agent, "team": function._team}
    given = set(map(id, kwargs.values()))
    described.reachable |= {label: owner for label, owner in owners.items() if id(owner) in given}
    described.uncaptured = tuple(getattr(owner, "db", None) for owner in owners.values())
    # The tools that Agno gives an agent or a team by itself are closures over the run, which they change. A
    # search of the knowledge base only adds its references, and may use a database that cannot be replayed.
    if module.startswith("agno.") and not module.startswith("agno.tools."):
        described.always_runs = "knowledge" not in function.name
        if closure.get("run_response") is not None:
            described.reachable["run"] = dispatch.members(closure["run_response"], "references")
    return described


def _closure_of(function: Any) -> dict[str, Any]:
    """Return the variables of a function's closure, with those of the functions among them."""
    found: dict[str, Any] = {}
    waiting = [function]
    while waiting:
        if inspect.isfunction(function := waiting.pop()):
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                with suppress(ValueError):  # it is empty
                    if name not in found:
                        found[name] = cell.cell_contents
                        waiting.append(found[name])
    return found


@contextmanager
def _entrypoint_hooked(call: Any) -> Iterator[None]:
    """Give one call its own view of the `Function`, which the calls that run beside it share."""
    function = call.function
    if current() and function.entrypoint is not None:
        describe = partial(_describe, call, function.entrypoint)
        vars(call)["function"] = dispatch.with_hooked_function(function, "entrypoint", describe)
    view = call.function
    try:
        yield
    finally:
        if call.function is view:
            vars(call)["function"] = function


def _execute(wrapped: Any, call: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with _entrypoint_hooked(call):
        return wrapped(*args, **kwargs)


async def _aexecute(wrapped: Any, call: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with _entrypoint_hooked(call):
        return await wrapped(*args, **kwargs)


def _declare(wrapped: Any, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not function.external_execution:  # the agent's own code runs such a tool, if anything does
        dispatch.declare(function.name)
    return wrapped(*args, **kwargs)


def install_tools(module: Any) -> None:
    patch(module.FunctionCall, "execute", _execute)
    patch(module.FunctionCall, "aexecute", _aexecute)
    patch(module.Function, "to_dict", _declare)  # this describes the tool to the model


def install_agent(module: Any) -> None:
    dispatch.follow(module.Agent, *_AGENT_FIELDS)


def install_team(module: Any) -> None:
    dispatch.follow(module.Team, *_AGENT_FIELDS)


def install_database(module: Any) -> None:
    database = module.InMemoryDb
    dispatch.follow(database, "_sessions", "_memories", "_knowledge")
    dispatch.run_again_on(database, *(name for name in vars(database) if name.startswith(_DATABASE_WRITES)))
