"""Replaces functions and methods with hooks, using wrapt, at once or when their module is imported."""

import gc
import inspect
from collections.abc import Callable
from types import BuiltinFunctionType, MethodType, ModuleType
from typing import Any

from ..wire.values.tracebacks import without_our_frames
from .session import process_session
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


def patch(owner: Any, name: str, wrapper: Wrapper) -> None:
    """Wrap a module's function or a class's method, and keep our frames out of what it raises."""
    original = getattr(owner, name)

    def call(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return wrapper(wrapped, instance, args, kwargs)
        except BaseException as error:
            hide_our_frames(error)
            raise

    async def async_call(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return await wrapper(wrapped, instance, args, kwargs)
        except BaseException as error:
            hide_our_frames(error)
            raise

    outer_wrapper = async_call if inspect.iscoroutinefunction(wrapper) else call
    if isinstance(owner, type):
        wrapt.wrap_function_wrapper(owner, name, outer_wrapper)
        return
    never_binds = isinstance(original, BuiltinFunctionType | MethodType)
    replacement = (_BuiltinWrapper if never_binds else _FunctionWrapper)(original, outer_wrapper)
    replaced[id(original)] = replacement
    setattr(owner, name, replacement)


class _FunctionWrapper(wrapt.FunctionWrapper):  # type: ignore[type-arg]
    """A wrapper that pickles by name and copies as itself, as a function does. wrapt's own refuses both."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        wrapped = self.__wrapped__
        while isinstance(wrapped, _FunctionWrapper):
            wrapped = wrapped.__wrapped__
        if isinstance(getattr(wrapped, "__self__", None), ModuleType | None):
            return _import_function, (wrapped.__module__, wrapped.__qualname__)
        return wrapped.__reduce_ex__(protocol)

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


def _import_function(module: str, name: str) -> Any:
    """Unpickle a wrapped function.

    One from a C module is looked up in the public module that has the hook.
    """
    return getattr(__import__({"posix": "os", "_io": "io"}.get(module, module), fromlist=[name]), name)


def patch_builtin_type(cls: type, name: str, member: Any) -> None:
    """Replace a member of a type that is written in C. A subclass would break `isinstance` and pydantic."""
    import ctypes

    # CPython refuses `setattr` on such a type, and `vars` gives a read-only proxy. The garbage collector
    # reveals the real dictionary behind the proxy, and `PyType_Modified` clears the cached lookups.
    gc.get_referents(vars(cls))[0][name] = member
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))


def on_import(module: str, install: Callable[[Any], None]) -> None:
    """Call `install` with a module when it is imported, or at once if it already has been.

    If `install` fails, the run gets a gap, and the agent's import still succeeds.
    """

    def guarded(imported: Any) -> None:
        try:
            install(imported)
        except Exception as error:
            sentence = (
                f"The hook for {module} does not fit the installed release ({error!r}), so its calls were "
                "not recorded. Upgrade otel-agent-replay, or move those calls into a @tool function."
            )
            failures.append(sentence)
            if session := process_session():
                session.gap(sentence)
                session.fault(f"hooking {module}", error)

    wrapt.register_post_import_hook(guarded, module)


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
