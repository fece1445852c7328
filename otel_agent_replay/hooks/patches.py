"""Replaces functions and methods with hooks, using wrapt, at once or when their module is imported."""

import inspect
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, MethodType, ModuleType
from typing import Any

from ..wire.values.tracebacks import without_our_frames
from .interruptions import is_interruption, raise_if_swallowed, raised
from .session import Scope, current, process_session, within
from .wrapt_copy import wrapt

Wrapper = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]
"""A hook, which wrapt calls with `wrapped, instance, args, kwargs`."""

replaced: dict[int, Any] = {}
"""Maps the `id()` of each replaced function to its replacement."""

failures: list[str] = []
"""A message for each hook that did not fit the installed release of its library."""


def hide_our_frames(error: BaseException) -> None:
    """Remove our frames from an exception's traceback. A bare `raise` afterwards adds none back."""
    # A subclass may override the method.
    BaseException.with_traceback(error, without_our_frames(error.__traceback__))


def restore_scope(scope: Scope | None) -> None:
    """Undo a `within(None)` that was interrupted as it began or ended, and would hide the rest of the run."""
    if scope is not None and current() is None:
        within(scope).__enter__()


def patch(owner: Any, name: str, wrapper: Wrapper) -> None:
    """Wrap a module's function or a class's method, and keep our frames out of what it raises."""
    original = getattr(owner, name)
    if isinstance(owner, type):
        wrapt.wrap_function_wrapper(owner, name, _at_boundary(wrapper))
    else:
        replaced[id(original)] = replacement = wrap_function(original, wrapper)
        setattr(owner, name, replacement)


def wrap_function(original: Any, wrapper: Wrapper) -> Any:
    """Return what `patch` puts in the place of a module's function."""
    never_binds = isinstance(original, BuiltinFunctionType | MethodType)
    return (_BuiltinWrapper if never_binds else _FunctionWrapper)(original, _at_boundary(wrapper))


def _at_boundary(wrapper: Wrapper) -> Wrapper:
    """Add what every hook does as it returns to the agent."""

    def call(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        scope = None
        try:
            scope = current()
            result = wrapper(wrapped, instance, args, kwargs)
            if raised:
                raise_if_swallowed(sys._getframe(), is_contained=False)
            return result
        except BaseException as error:
            restore_scope(scope)
            hide_our_frames(error)
            raise

    async def async_call(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return await wrapper(wrapped, instance, args, kwargs)
        except BaseException as error:
            hide_our_frames(error)
            raise

    return async_call if inspect.iscoroutinefunction(wrapper) else call


class _FunctionWrapper(wrapt.FunctionWrapper):  # type: ignore[type-arg]
    """A wrapper that pickles by name and copies as itself, as a function does. wrapt's own refuses both."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        wrapped = self.__wrapped__
        while isinstance(wrapped, _FunctionWrapper):
            wrapped = wrapped.__wrapped__
        return reduce_function(self, wrapped, protocol)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: object) -> Any:
        return self

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class _BuiltinWrapper(_FunctionWrapper):
    """A wrapper that, like a built-in function, does not become a method when it is a class attribute."""

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self


def reduce_function(hook: Any, original: Any, protocol: int) -> Any:
    """Tell pickle how to store a hooked function, in a way that also loads without this package."""
    if not isinstance(getattr(original, "__self__", None), ModuleType | None):
        return original.__reduce_ex__(protocol)
    module, name = original.__module__, original.__qualname__
    if getattr(sys.modules.get(module), name, None) is hook:
        return name
    from pkgutil import resolve_name

    # One from a C module is looked up in the public module that has the hook.
    public_module = {"posix": "os", "_io": "io"}.get(module, module)
    return resolve_name, (f"{public_module}:{name}",)


def on_import(module: str, install: Callable[[Any], None]) -> None:
    """Call `install` with a module when it is imported, or at once if it already has been.

    If `install` fails, the run gets a gap, and the agent's import still succeeds.
    """

    def guarded(imported: Any) -> None:
        try:
            install(imported)
        except Exception as error:
            if is_interruption(error):
                raise
            sentence = (
                f"The hook for {module} does not fit the installed release ({error!r}), so its calls were "
                "not recorded. Upgrade otel-agent-replay, or move those calls into a @tool function."
            )
            failures.append(sentence)
            if session := process_session():
                session.gap(sentence)
                session.fault(f"hooking {module}", error)

    wrapt.register_post_import_hook(guarded, module)


def hidden_call(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A hook that hides all that a function does from the other hooks."""
    with within(None):
        return wrapped(*args, **kwargs)


async def async_hidden_call(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with within(None):
        return await wrapped(*args, **kwargs)


def argument(args: tuple[Any, ...], kwargs: dict[str, Any], at: int, name: str, default: Any = None) -> Any:
    """Return an argument that may have been passed at the position `at` or by the keyword `name`."""
    return args[at] if len(args) > at else kwargs.get(name, default)


def with_argument(
    args: tuple[Any, ...], kwargs: dict[str, Any], at: int, name: str, value: Any
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return `args` and `kwargs` with one argument replaced, whichever way it was passed."""
    if len(args) > at:
        return (*args[:at], value, *args[at + 1 :]), kwargs
    return args, kwargs | {name: value}


def outermost_hook(function: Any) -> Any:
    """Return the outermost hook that has replaced a function, or the function itself if none has."""
    while id(function) in replaced:
        function = replaced[id(function)]
    return function
