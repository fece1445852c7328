"""Describes a function call that may be a tool call."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...wire.own_errors import suppress_own
from .. import callers
from ..pending_calls import PendingCall
from ..session import ReturnType, Scope


def parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """Return the names of the parameters that can be passed by position."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ()
    return tuple(p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))


def parameter_defaults(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the default of each parameter that has one."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return {}
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def returns_of(function: Callable[..., Any]) -> ReturnType:
    """Return the return annotation of a function, looking through its decorators."""
    inner, annotation = function, Any
    with suppress_own(Exception):  # since Python 3.14, reading annotations evaluates them
        inner = inspect.unwrap(function)
        annotation = inner.__annotations__.get("return", Any)
    code = getattr(inner, "__code__", None)
    place = (code.co_filename, code.co_firstlineno) if code else ("", 0)
    return ReturnType(annotation, getattr(inner, "__globals__", {}), *place)


def named_arguments(
    parameters: tuple[str, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Return a call's arguments by name, with the positional ones named after `parameters`."""
    named = dict(zip(parameters, args, strict=False)) | kwargs
    if len(args) > len(parameters):
        named["args"] = list(args[len(parameters) :])
    return named


class Captured(NamedTuple):
    """A part of a framework's state that is read before and after a tool, and written back in a replay."""

    read: Callable[[], Any]  # returns it as data
    write: Callable[[Any], None]  # is given what `read` returned after the tool, if that differs


class ResultCodec(NamedTuple):
    """Converts between a framework's result and the data that is stored. A generator's items go through it.

    Store the tool's own return value where that is possible. `rebuild` is also given the values of `--stub`.
    """

    store: Callable[[Any], Any] = lambda result: result
    rebuild: Callable[[Any], Any] = lambda data: data
    # Returns the message of a result that reports an error, for a framework that catches a tool's exceptions.
    failure: Callable[[Any], str | None] = lambda _: None
    # True for an item after which the framework abandons a generator. The step then ends with that item.
    is_last: Callable[[Any], bool] = lambda _: False


@dataclass(slots=True)
class Invocation:
    """One call of a function, with its arguments and the model's tool call that it answers, if any."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    reachable: dict[str, Any]  # every argument by name, `self` included
    arguments: dict[str, Any]  # those that a replay must match
    name: str = ""  # of the tool
    pending: PendingCall | None = None
    body: Callable[..., Any] | None = None  # the user's code, where `function` is a framework's
    always_runs: bool = False  # it only hands over to an agent, whose own steps a replay answers
    returns: ReturnType | None = None  # set where `function` is a copy that lacks the annotations
    is_dispatched: bool = False  # `function` is a framework's dispatch method; see `dispatch`
    captured: dict[str, Captured] = field(default_factory=dict)
    uncaptured: tuple[object, ...] = ()
    codec: ResultCodec | None = None
    framework_id: str | None = None  # the framework's id for the call, which may not be the model's
    defaults: dict[str, Any] = field(default_factory=dict)  # of the function's parameters

    def left_at_default(self) -> list[str]:
        """Return the names of the arguments that have their default values."""
        return [
            name
            for name, default in self.defaults.items()
            if name in self.arguments and _is_same_value(self.arguments[name], default)
        ]

    @classmethod
    def from_call(
        cls,
        function: Callable[..., Any],
        parameters: tuple[str, ...],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> "Invocation":
        """Describe a call, naming its positional arguments after `parameters`."""
        named = named_arguments(parameters, args, kwargs)
        matched = {name: value for name, value in named.items() if not is_framework_argument(name, value)}
        return cls(function, args, kwargs, named, matched)

    def declare_as_tool(self, scope: Scope, name: str, call_id: str | None = None) -> None:
        """Make this a call of the tool `name`, and claim the model's call for it if there is one.

        A function that is marked as a tool is one whether or not a model has asked for it.
        """
        self.name = name
        waiting = scope.session.state.pending.waiting(scope.tool)
        waiting = [call for call in waiting if call.name == name]
        waiting = [call for call in waiting if call.id == call_id] or waiting
        exact = (call for call in waiting if repr(call.arguments) == repr(self.arguments))
        if pending := next(exact, None) or next((call for call in waiting if call.is_claimable), None):
            self.claim(pending, is_certain=True)

    def claim(self, pending: PendingCall, *, is_certain: bool) -> None:
        """Become the answer to a pending call.

        Unless that `is_certain`, another function may still claim it.
        """
        self.name, self.pending = pending.name, pending
        pending.has_run, pending.is_claimable, pending.running_code = True, not is_certain, self.code

    def release(self, *, failed: bool) -> None:
        """Tell the pending call that this function has finished with it."""
        if self.pending:
            self.pending.running_code = None
            self.pending.is_claimable |= failed  # the agent may try again

    def is_last(self, item: Any) -> bool:
        """True if this item of a generator ends the step."""
        return self.codec is not None and self.codec.is_last(item)

    @property
    def code(self) -> object:
        return getattr(self.function, "__code__", None)


def _is_same_value(value: Any, default: Any) -> bool:
    """Only plain values are compared, since any other's `==` is the agent's own code."""
    is_plain = type(value) is type(default) and type(value) in (str, int, float)
    return value is default or (is_plain and value == default)


def is_framework_argument(name: str, value: Any) -> bool:
    """True for an argument that a framework passes along, whose ids and times differ in every run."""
    if name in ("self", "cls") or (name in ("callbacks", "run_manager") and not isinstance(value, str)):
        return True
    if type(value) is dict:
        return "configurable" in value or "callbacks" in value  # LangChain's `RunnableConfig`
    # Such as Pydantic AI's `RunContext`, the Agents SDK's `RunContextWrapper` and LangGraph's `ToolRuntime`.
    is_context = type(value).__name__.endswith(("Context", "ContextWrapper", "Runtime"))
    return is_context and not callers.is_user_class(type(value))
