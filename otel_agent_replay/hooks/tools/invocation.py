"""A function call that may be a tool call."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .. import callers
from ..pending_calls import PendingCall
from ..session import ReturnType, Scope


def parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """The names that positional arguments go by."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ()
    return tuple(p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))


def returns_of(function: Callable[..., Any]) -> ReturnType:
    inner, annotation = function, Any
    with suppress(Exception):  # since Python 3.14, reading annotations evaluates them
        inner = inspect.unwrap(function)
        annotation = inner.__annotations__.get("return", Any)
    code = getattr(inner, "__code__", None)
    place = (code.co_filename, code.co_firstlineno) if code else ("", 0)
    return ReturnType(annotation, getattr(inner, "__globals__", {}), *place)


@dataclass(slots=True)
class Invocation:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    reachable: dict[str, Any]  # every argument by name, `self` included
    arguments: dict[str, Any]  # those that a replay must match
    name: str = ""
    pending: PendingCall | None = None
    body: Callable[..., Any] | None = None  # the user's code, where `function` is a framework's
    always_runs: bool = False  # it only hands over to an agent, whose own steps are answered
    returns: ReturnType | None = None  # where `function` is a bare copy of the user's

    @classmethod
    def of(
        cls,
        function: Callable[..., Any],
        parameters: tuple[str, ...],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> "Invocation":
        named = dict(zip(parameters, args, strict=False)) | kwargs
        if len(args) > len(parameters):
            named["args"] = list(args[len(parameters) :])
        matched = {name: value for name, value in named.items() if not _is_plumbing(name, value)}
        return cls(function, args, kwargs, named, matched)

    def declared(self, scope: Scope, name: str) -> None:
        """A function that is marked as a tool is one whether or not a model has asked for it."""
        self.name = name
        waiting = [call for call in scope.session.state.pending.waiting(scope.tool) if call.name == name]
        same = (call for call in waiting if repr(call.arguments) == repr(self.arguments))
        if pending := next(same, None) or next((call for call in waiting if call.open), None):
            self.take(pending, for_good=True)

    def take(self, pending: PendingCall, *, for_good: bool) -> None:
        self.name, self.pending = pending.name, pending
        pending.ran, pending.open, pending.running = True, not for_good, self.code

    def release(self, *, failed: bool) -> None:
        if self.pending:
            self.pending.running = None
            self.pending.open |= failed  # the agent may try again

    @property
    def code(self) -> object:
        return getattr(self.function, "__code__", None)


def _is_plumbing(name: str, value: Any) -> bool:
    """What a framework passes along, which is full of its own ids and times."""
    if name in ("self", "cls") or (name in ("callbacks", "run_manager") and not isinstance(value, str)):
        return True
    if type(value) is dict:
        return "configurable" in value or "callbacks" in value
    return type(value).__name__.endswith(
        ("Context", "ContextWrapper", "Runtime")
    ) and not callers.is_user_class(type(value))
