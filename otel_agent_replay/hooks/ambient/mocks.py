"""Installs the hooks for the clock and random values around the agent's own mocks of those functions.

A mock that is set after the hooks simply replaces one for a while. This module is for those that came first.
"""

import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from ...wire.values.tracebacks import PACKAGE
from .. import callers
from ..patches import on_import, replaced

_hooks: dict[int, Any] = {}  # by the `id()` of the original function, which its hook keeps alive
_mocked: dict[tuple[ModuleType, str], Callable[[Any], Any]] = {}  # gives the hook for a value, or the value


def hook(module: ModuleType, name: str, make: Callable[[Any], Any], *, home: object = None) -> None:
    """Replace a module's function with `make(function)`. If it is mocked now, do that when the mock ends.

    `home` is the module or object that the real function belongs to, if that is not `module`.
    """

    def hooked(value: Any) -> Any:
        if not _is_real(value, name, home or module):
            return value
        if id(value) not in _hooks:
            _hooks[id(value)] = replaced[id(value)] = make(value)
        return _hooks[id(value)]

    present = getattr(module, name)
    if (replacement := hooked(present)) is not present:
        vars(module)[name] = replacement
        return
    _mocked[module, name] = hooked
    if type(module) is ModuleType:
        module.__class__ = _MockedModule
    for user_module in callers.user_modules():  # the mock may call the real function by another name
        for alias, value in list(vars(user_module).items()):
            vars(user_module)[alias] = hooked(value)


def _is_real(function: Any, name: str, home: Any) -> bool:
    if type(function) is BuiltinFunctionType:
        return function.__self__ is home and function.__name__ == name.lstrip("_")
    return type(function) is FunctionType and function.__globals__ is vars(home) and function.__name__ == name


class _MockedModule(ModuleType):
    """The class of a module while it has a mock, so that the real function is hooked when it is put back."""

    def __setattr__(self, name: str, value: Any) -> None:
        replacement = _mocked[self, name](value) if (self, name) in _mocked else value
        super().__setattr__(name, replacement)
        if replacement is not value:
            del _mocked[self, name]
            if all(module is not self for module, _ in _mocked):
                super().__setattr__("__class__", ModuleType)
            _rebind_imported_names()


def _rebind_imported_names(_: object = None) -> None:
    """Point names such as that of `from time import time` at the hooks.

    freezegun finds what to freeze by comparing every module's variables with its own references to the
    functions. So once it is loaded, libraries need the hooks too, and so does freezegun.
    """
    freezegun = sys.modules.get("freezegun.api")
    for module in list(sys.modules.values()) if freezegun else callers.user_modules():
        namespace = vars(module) if type(module) is ModuleType else {}
        if not str(namespace.get("__file__", PACKAGE)).startswith(PACKAGE) or callers.is_user_module(module):
            namespace.update(
                {name: _hooks[id(value)] for name, value in list(namespace.items()) if id(value) in _hooks}
            )
    # It privately keeps the ids that it looks for, and the variables that it found last time.
    wanted_ids: set[int] = getattr(freezegun, "_real_time_object_ids", set())
    wanted_ids.update(map(id, _hooks.values()))
    getattr(freezegun, "_GLOBAL_MODULES_CACHE", {}).clear()


def install() -> None:
    on_import("freezegun.api", _rebind_imported_names)
