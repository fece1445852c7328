"""Makes tool steps of the calls of a framework's dispatch method, through which it runs every tool.

A library's hook names the method, and describes each call of it as a `ToolCall`:

    def _describe(tool, args, kwargs):
        return ToolCall(tool.name, kwargs["args"], function=tool.func, reachable={"state": tool.state})

    def install(module):
        dispatch.hook(module.Tool, "run", _describe)

The method may be plain, a coroutine, or a generator of either kind. Prefer the innermost one that every tool
passes through: whatever lies outside it, such as callbacks and events, then runs in a replay as it did.

What a tool changes in the framework comes back in one of three ways. Use the first that fits:
`ToolCall.reachable`, `ToolCall.captured`, or running it again, through `run_again` or `run_again_on`.
"""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType
from typing import Any

from ...model.effect import Effect
from ...model.kinds import Kind
from .. import callers
from ..containment import contained
from ..patches import patch, wrap_function
from ..session import Scope, current
from ..wrapt_copy import wrapt
from . import containers, discovery
from .invocation import Captured as Captured
from .invocation import Invocation, is_framework_argument
from .invocation import ResultCodec as ResultCodec
from .tool_call import RunningTool, invoke, running_tools

_MAX_WRAPPERS = 20


@dataclass(slots=True)
class ToolCall:
    """What one call of a dispatch method does."""

    name: str
    """The tool's name, as the model knows it."""

    arguments: Mapping[str, Any]
    """What a replay must match. A framework's context among them is left out."""

    call_id: str | None = None
    """The model's id for the call. Without one, the call is found by its name and arguments."""

    function: Any = None
    """The function, method or callable object behind the tool.

    Its edits are noticed, and changes to its globals, its closure and its `self` are restored.
    """

    reachable: dict[str, Any] = field(default_factory=dict)
    """More objects whose changes are restored in place, each under a label that is the same in every run.

    Containers, pydantic models, the user's objects and those of a class given to `track` or `follow` are
    followed. For any other object, give `vars(it)` or `members(it, ...)`.
    """

    captured: dict[str, Captured] = field(default_factory=dict)
    """State that is read and written through the framework's own functions, by label."""

    codec: ResultCodec | None = None
    """For a result of the framework's own type. Without it, data classes and models are stored by field."""

    always_runs: bool = False
    """True for a tool that a replay runs too, under the guard, such as one that hands over to an agent."""

    uncaptured: tuple[object, ...] = ()
    """Objects that outlive the tool, and whose changes cannot be restored. See `run_again_on`."""


Describe = Callable[[Any, tuple[Any, ...], dict[str, Any]], ToolCall | None]
"""Is given a method's `self`, `args` and `kwargs`. It returns None for a call that is to be no step."""

declare = discovery.declare_dispatched
declare_without_code = discovery.declare_without_code


def track(*classes: type) -> None:
    """Treat a framework's plain classes as data: store their objects by field, and restore their changes."""
    containers.tracked_classes.update(classes)


def follow(cls: type, *names: str) -> None:
    """Restore changes to these attributes of a class's objects, wherever a tool reaches one."""
    containers.followed_fields[cls] = names


def members(owner: Any, *names: str) -> containers.NamedMembers:
    """Return some attributes of one object, for `ToolCall.reachable`."""
    view = containers.NamedMembers(owner)
    view.names = dict.fromkeys(names)
    return view


def run_again_on(cls: type, *methods: str) -> None:
    """Have a replay run a tool that calls one of these methods on an object among its `uncaptured`.

    A method that the installed release lacks is passed over.
    """

    def call(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_needed = False
        for tool in running_tools():
            if is_needed := is_needed or any(each is instance for each in tool.invocation.uncaptured):
                tool.mark_for_rerun()
        return wrapped(*args, **kwargs)

    for method in methods:
        if hasattr(cls, method):
            patch(cls, method, call)


def run_again() -> None:
    """Have a replay run the current tool and those around it, under the guard, with inner effects answered.

    Call it when a tool does something to a framework that cannot be captured. Outside a tool it does nothing.
    """
    for tool in running_tools():
        tool.mark_for_rerun()


def hook(owner: Any, method: str, describe: Describe, *, in_every_recording: bool = False) -> None:
    """Make a tool step of each call of a class's method or a module's function.

    A recording that was made without this hook is replayed without it. Set `in_every_recording` if there is
    no such recording.
    """

    def call(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        described = partial(describe, instance, args, kwargs)
        return call_tool(described, wrapped, args, kwargs, in_every_recording=in_every_recording)

    async def async_call(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return await call(wrapped, instance, args, kwargs)  # the step begins in the task that awaits it

    patch(owner, method, async_call if inspect.iscoroutinefunction(getattr(owner, method)) else call)


def hook_subclasses(base: type, method: str, describe: Describe, *, skip: tuple[str, ...] = ()) -> None:
    """Hook a method in each subclass that defines it, now or later, but for those named in `skip`."""

    def hook_class(cls: type) -> None:
        # `isfunction` sees through a wrapt proxy, such as LlamaIndex puts around each of these methods.
        if cls.__name__ not in skip and inspect.isfunction(vars(cls).get(method)):
            hook(cls, method, describe)

    own = vars(base).get("__init_subclass__")

    def init_subclass(cls: type, /, **options: Any) -> None:
        (own.__get__(None, cls) if own else super(base, cls).__init_subclass__)(**options)  # type: ignore[arg-type]
        hook_class(cls)

    base.__init_subclass__ = classmethod(init_subclass)  # type: ignore[assignment]
    classes: list[type] = base.__subclasses__()
    for cls in classes:
        classes += cls.__subclasses__()
        hook_class(cls)


class _View(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Stands in for an object, with another value for one attribute."""

    def __init__(self, owner: Any, name: str, value: Any) -> None:
        super().__init__(owner)
        # wrapt keeps an attribute whose name starts with `_self_` on the proxy itself.
        self._self_name, self._self_value = name, value

    def __getattr__(self, name: str) -> Any:
        return self._self_value if name == self._self_name else getattr(self.__wrapped__, name)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __copy__(self) -> Any:
        return copy.copy(self.__wrapped__)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.__wrapped__, memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__wrapped__.__reduce_ex__(protocol)


def with_hooked_function(
    owner: Any, name: str, describe: Callable[[tuple[Any, ...], dict[str, Any]], ToolCall | None]
) -> Any:
    """Return a proxy for an object, in which each call of the function under `name` is a tool step.

    It is for a dispatch method that also runs the user's callbacks, which must stay outside the step.
    """
    function = getattr(owner, name)

    def call(_: Any, __: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return call_tool(partial(describe, args, kwargs), function, args, kwargs)

    return _View(owner, name, wrap_function(function, call))


def call_tool(
    describe: Callable[[], ToolCall | None],
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    in_every_recording: bool = False,
) -> Any:
    """Call a function as the tool that `describe` returns. It is for a place that `hook` cannot reach."""
    scope, invocation = current(), None
    if scope is not None:
        with contained(scope.session, "describing a tool call"):
            call = describe()
            if call and (in_every_recording or _is_step(scope, call)):
                invocation = _invocation(scope, call, function, args, kwargs)
                invocation.is_dispatched = not in_every_recording
    return invoke(scope, invocation) if scope and invocation else function(*args, **kwargs)


def _is_step(scope: Scope, call: ToolCall) -> bool:
    """False if the call is a step already, or if the recording was made without the hook."""
    if isinstance(scope.tool, RunningTool) and scope.tool.invocation.is_dispatched:
        # One dispatch method may call another, as an async one calls the sync one.
        outer = scope.tool.invocation
        has_same_id = call.call_id is not None and call.call_id == outer.framework_id
        if outer.name == call.name and (has_same_id or repr(outer.arguments) == repr(_matched(call))):
            return False
    session = scope.session
    if session.is_live or session.state.pending.are_dispatched:
        return True
    if call.always_runs and session.next_recorded(scope, partial(_is_traced_agent, call.name)):
        return True
    # In a recording without the hook, the search by name found the function, or the tool ran unseen.
    session.state.pending.are_dispatched = session.next_recorded(scope, _is_dispatched) is not None
    return session.state.pending.are_dispatched


def _is_dispatched(effect: Effect) -> bool:
    return effect.kind == Kind.TOOL and bool(effect.details.get("dispatched"))


def _is_traced_agent(name: str, effect: Effect) -> bool:
    """True for a tool of a rebuilt run that has model calls inside, and so may have no function to find."""
    return effect.name == name and bool(effect.details.get("has_model_calls"))


def _matched(call: ToolCall) -> dict[str, Any]:
    return {name: value for name, value in call.arguments.items() if not is_framework_argument(name, value)}


def _invocation(
    scope: Scope, call: ToolCall, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Invocation:
    body, owner = _code_and_owner(call.function)
    invocation = Invocation(
        function,
        args,
        kwargs,
        reachable=call.reachable if owner is None else {"self": owner} | call.reachable,
        arguments=_matched(call),
        body=body,
        always_runs=call.always_runs,
        captured={} if call.always_runs else call.captured,
        uncaptured=call.uncaptured,
        framework_id=call.call_id,
        codec=call.codec,
    )
    declare(call.name)
    invocation.declare_as_tool(scope, call.name, call.call_id)
    return invocation


def _is_librarys_wrapper(function: Any) -> bool:
    if type(function) is not FunctionType or "__wrapped__" not in vars(function):
        return False
    return callers.classify(function.__code__.co_filename) is not callers.USER


def _code_and_owner(function: Any) -> tuple[Any, Any]:
    """Return the function that calling an object reaches, and the object that is its `self`, if any."""
    for _ in range(_MAX_WRAPPERS):
        if isinstance(function, partial):
            function = function.func
        elif isinstance(function, wrapt.FunctionWrapper | wrapt.BoundFunctionWrapper) or _is_librarys_wrapper(
            function
        ):
            function = function.__wrapped__
        else:
            break
    if inspect.ismethod(function):
        return function, function.__self__
    if callable(function) and not inspect.isroutine(function) and not isinstance(function, type):
        return type(function).__call__, function
    return function, None
