"""Puts hooks in place with wrapt, now or when their module is imported."""

import gc
import inspect
from collections.abc import Callable
from types import BuiltinFunctionType, MethodType, ModuleType
from typing import Any

import wrapt

from ..wire.values.tracebacks import without_our_frames
from .session import process_session

Wrapper = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]
"""Takes wrapt's `wrapped, instance, args, kwargs`."""

replaced: dict[int, Any] = {}
"""The identity of each replaced function, and what replaced it."""

failures: list[str] = []
"""Sentences about hooks that did not fit the installed release of a library."""


def hide(error: BaseException) -> None:
    """Take our frames out of a traceback. A bare `raise` then adds none back."""
    BaseException.with_traceback(error, without_our_frames(error.__traceback__))


def patch(owner: Any, name: str, wrapper: Wrapper) -> None:
    """Wrap a module's function or a class's method."""
    original = getattr(owner, name)

    def hidden(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return wrapper(wrapped, instance, args, kwargs)
        except BaseException as error:
            hide(error)
            raise

    async def async_hidden(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return await wrapper(wrapped, instance, args, kwargs)
        except BaseException as error:
            hide(error)
            raise

    chosen = async_hidden if inspect.iscoroutinefunction(wrapper) else hidden
    if isinstance(owner, type):
        wrapt.wrap_function_wrapper(owner, name, chosen)
        return
    unbound = isinstance(original, BuiltinFunctionType | MethodType)
    replacement = (_BuiltinWrapper if unbound else _FunctionWrapper)(original, chosen)
    replaced[id(original)] = replacement
    setattr(owner, name, replacement)


class _FunctionWrapper(wrapt.FunctionWrapper):  # type: ignore[type-arg]
    """Pickles and copies as a function does: by name."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        wrapped = self.__wrapped__
        while isinstance(wrapped, _FunctionWrapper):
            wrapped = wrapped.__wrapped__
        if isinstance(getattr(wrapped, "__self__", None), ModuleType | None):
            return _by_name, (wrapped.__module__, wrapped.__qualname__)
        return wrapped.__reduce_ex__(protocol)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: object) -> Any:
        return self

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class _BuiltinWrapper(_FunctionWrapper):
    """A built-in function kept in a class attribute does not become a method."""

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self


def _by_name(module: str, name: str) -> Any:
    return getattr(__import__({"posix": "os", "_io": "io"}.get(module, module), fromlist=[name]), name)


def patch_builtin_type(kind: type, name: str, member: Any) -> None:
    """Replace a member of a type written in C. A subclass would break `isinstance` and pydantic."""
    import ctypes

    gc.get_referents(vars(kind))[0][name] = member
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))


def on_import(module: str, install: Callable[[Any], None]) -> None:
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
    return args[at] if len(args) > at else kwargs.get(name, default)


def with_argument(
    args: tuple[Any, ...], kwargs: dict[str, Any], at: int, name: str, value: Any
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if len(args) > at:
        return (*args[:at], value, *args[at + 1 :]), kwargs
    return args, kwargs | {name: value}


def latest(function: Any) -> Any:
    """What stands in a function's place now."""
    while id(function) in replaced:
        function = replaced[id(function)]
    return function
