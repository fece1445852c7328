"""Lets our connection and cursor take the place of SQLite's, whose methods cannot be patched.

They are subclasses with the same names, so the app's own subclasses and `isinstance` work as before.
"""

import _sqlite3
from abc import ABCMeta
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

from ...patches import hide_our_frames

RealConnection: Any = _sqlite3.Connection
RealCursor: Any = _sqlite3.Cursor
_Method = TypeVar("_Method", bound=Callable[..., Any])


def hook(method: _Method) -> _Method:
    """Keep our frames out of what a method raises."""

    @wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except BaseException as error:
            hide_our_frames(error)
            raise

    return cast(_Method, call)


class StandsForBase(ABCMeta):
    """Counts what was made before the hooks were installed as an instance too.

    It derives from `ABCMeta` so that an app's subclass can still have an abstract base.
    """

    def __instancecheck__(cls, instance: Any) -> bool:
        return cls.__subclasscheck__(type(instance)) or type.__instancecheck__(cls, instance)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return type.__subclasscheck__(cls.__mro__[1] if cls.__module__ == "sqlite3" else cls, subclass)


def with_hooks(factory: Any, hooked: type) -> Any:
    """Return a `factory` argument that makes a `hooked`, even if it is a class from before the hooks."""
    if not isinstance(factory, type) or hooked in factory.__mro__ or not issubclass(factory, hooked):
        return factory
    return hooked if factory is hooked.__mro__[1] else _combined(cast(Any, factory), hooked)


@cache
def _combined(factory: Any, hooked: Any) -> type:
    return StandsForBase(
        factory.__name__, (factory, hooked), {"__module__": factory.__module__, "__slots__": ()}
    )
