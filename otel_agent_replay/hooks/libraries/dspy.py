"""Hooks for DSPy's tools, which a model may call in plain text, and for its cache of models' answers."""

from functools import partial
from typing import Any

from ...model.effect import ReadKind
from ...wire.own_errors import raise_if_thrown_in
from ...wire.values import Decoder, Encoder, NotRebuildableError
from .. import callers
from ..containment import contained
from ..patches import argument, hidden_call, patch, with_argument
from ..session import MISSING, current, replay_session, within
from ..tools import dispatch
from ..tools.dispatch import ToolCall

# Tools.


def _describe(tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolCall | None:
    if str(getattr(tool.func, "__module__", "")).startswith("dspy.predict."):  # it only ends the agent's loop
        return None
    return ToolCall(tool.name, kwargs, function=tool.func)


def _execute(tool_class: Any, wrapped: Any, call: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap `ToolCall.execute`, which finds a function by name and calls it without its `Tool`."""
    functions = argument(args, kwargs, 0, "functions")
    if functions is None and (frame := callers.caller()):  # DSPy would look in this hook's frame
        functions = {call.name: frame.f_locals.get(call.name) or frame.f_globals.get(call.name)}
    elif isinstance(functions, list):
        functions = {tool.name: tool.func for tool in reversed(functions)}
    if not isinstance(functions, dict):
        return wrapped(*args, **kwargs)
    if callable(function := functions.get(call.name)) and not isinstance(function, tool_class):

        def run(**arguments: Any) -> Any:
            describe = partial(ToolCall, call.name, arguments, function=function)
            return dispatch.call_tool(describe, function, (), arguments)

        functions = {call.name: run}
    args, kwargs = with_argument(args, kwargs, 0, "functions", functions)
    return wrapped(*args, **kwargs)


def install_tools(module: Any) -> None:
    for name in "__call__", "acall":
        # The hook goes inside `with_callbacks`, so that the agent's callbacks run in a replay too.
        inner = getattr(vars(module.Tool)[name], "__wrapped__", None)
        if inner:
            setattr(module.Tool, name, inner)
        dispatch.hook(module.Tool, name, _describe)
        if inner:
            setattr(module.Tool, name, module.with_callbacks(getattr(module.Tool, name)))
    if hasattr(module.ToolCalls.ToolCall, "execute"):
        patch(module.ToolCalls.ToolCall, "execute", partial(_execute, module.Tool))


# The cache. What it gave is recorded as a read, so a replay does not depend on what the cache holds today.


def _new_cache(wrapped: Any, cache: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if replay_session():
        args, kwargs = with_argument(args, kwargs, 0, "enable_disk_cache", False)
    with within(None):
        wrapped(*args, **kwargs)


def _get(wrapped: Any, cache: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = current()
    with within(None):
        found = wrapped(*args, **kwargs)
        try:
            key = f"dspy {cache.cache_key(*args, **kwargs)}"
        except Exception as error:  # DSPy does not cache such a request
            raise_if_thrown_in(error)
            return found
    if scope is None:
        return found
    if (recorded := scope.session.recorded_read(scope, ReadKind.CACHE, key)) is not MISSING:
        try:
            found = Decoder(trusted=False).decode(recorded)
        except NotRebuildableError:
            found = None
    with contained(scope.session, "recording a cached answer"), within(None):
        scope.session.record_read(
            scope, ReadKind.CACHE, key, Encoder(lambda cls: hasattr(cls, "model_fields")).encode(found)
        )
    return found


def install_cache(module: Any) -> None:
    patch(module.Cache, "__init__", _new_cache)
    patch(module.Cache, "get", _get)
    patch(module.Cache, "put", hidden_call)
