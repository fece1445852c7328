"""Hooks for functions that are written in C, which are quick to call and can themselves be patched from C."""

import ctypes
import gc
from collections.abc import Callable
from types import MethodType
from typing import Any

from .patches import reduce_function


class BuiltinHook(ctypes.Structure):
    """Takes the place of a built-in function, and looks like it from Python and from C.

    Libraries such as time-machine cast a function to `PyCFunctionObject` unchecked, and write through its
    first field, `m_ml`. In any ordinary wrapper that corrupts memory. A ctypes object keeps its address in
    that same field, so this one is placed at the original's `m_ml`, and such a patch reaches the original.
    """

    __slots__ = ("__call__", "__weakref__", "_original")  # as a slot, `__call__` costs no frame of its own

    @classmethod
    def of(cls, original: Any, call: Callable[..., Any]) -> Any:
        """Return an object that looks like `original`, and runs `call` when it is called."""
        hook = cls.from_address(ctypes.c_size_t.from_address(id(original) + object.__basicsize__).value)
        hook._original, hook.__call__ = original, call
        return hook

    __class__ = property(lambda self: type(self._original))
    __module__ = property(lambda self: self._original.__module__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __dir__(self) -> list[str]:
        return dir(self._original)

    def __repr__(self) -> str:
        return repr(self._original)

    def __eq__(self, other: object) -> Any:
        return self._original == (other._original if type(other) is BuiltinHook else other)

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return reduce_function(self, self._original, protocol)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: object) -> Any:
        return self


BuiltinHook.__doc__ = property(lambda self: self._original.__doc__)  # type: ignore[assignment]


class _ClassMethodHook:
    """A descriptor like `classmethod`, whose bound methods are `BuiltinHook`s."""

    def __init__(self, original: Any, call: Callable[..., Any]) -> None:
        self._original, self._call = original, call
        self._bound_to_owner = self._bind(original.__objclass__)

    def __get__(self, instance: object, cls: type | None = None) -> Any:
        if cls is self._original.__objclass__:
            return self._bound_to_owner
        return self._bind(cls or type(instance))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def _bind(self, cls: type) -> Any:
        return BuiltinHook.of(self._original.__get__(None, cls), MethodType(self._call, cls))


def patch_class_method(cls: type, name: str, call: Callable[..., Any]) -> None:
    """Replace a class method of a type written in C. A subclass would break `isinstance` and pydantic."""
    # CPython refuses `setattr` on such a type, and `vars` gives a read-only proxy. The garbage collector
    # reveals the real dictionary behind the proxy, and `PyType_Modified` clears the cached lookups.
    gc.get_referents(vars(cls))[0][name] = _ClassMethodHook(vars(cls)[name], call)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))
