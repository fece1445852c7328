"""Rebuilds Python values from tagged JSON.

No validator or `__init__` runs, and no module of the agent is imported. From a trace that is not trusted,
the only objects rebuilt are data classes, pydantic models, named tuples, enums and exceptions.
"""

import builtins
import sys
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from . import foreign, scalars, tracebacks
from .encode import class_name, safe_text

_SEQUENCES = {"tuple": tuple, "set": set, "frozenset": frozenset}
_DEFAULTDICT_FACTORIES = ("int", "float", "str", "list", "dict", "set")
_HEAP_TYPE = 1 << 9  # the flag of a class that was made at run time


class NotRebuildableError(Exception):
    """A recorded value cannot be rebuilt. The message is the name of its class."""


class Unrecorded:
    """Takes the place of something in an exception that could not be stored, such as a socket."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        raise AttributeError(f"agent-replay could not record this {self._name}, so it has no {attribute!r}")

    def __repr__(self) -> str:
        return f"<unrecorded {self._name}>"


class Decoder:
    """Turns tagged JSON into Python values."""

    def __init__(
        self, *, trusted: bool, resolve: Callable[[dict[str, Any]], Any] | None = None, lenient: bool = False
    ) -> None:
        """Only a `trusted` decoder rebuilds objects of any class.

        A `lenient` one returns an `Unrecorded` for what it cannot rebuild. For `resolve`, see `resolving`.
        """
        self._trusted, self._resolve, self._lenient = trusted, resolve, lenient
        self._shared: dict[int, Any] | None = {} if resolve else None

    def resolving(self, resolve: Callable[[dict[str, Any]], Any]) -> "Decoder":
        """Return a decoder that passes each `ref` tag to `resolve`, and keeps one object per `shared` id."""
        return Decoder(trusted=self._trusted, resolve=resolve)

    def decode(self, data: Any) -> Any:
        """Return the value that `data` describes. Raises `NotRebuildableError`."""
        if isinstance(data, list):
            return [self.decode(item) for item in data]
        if not isinstance(data, dict):
            return data
        if "$" not in data:
            return {key: self.decode(item) for key, item in data.items()}
        try:
            return self._decode_tagged(data["$"], data)
        except Exception as error:
            is_from_nested_value = isinstance(error, NotRebuildableError)
            name = str(error) if is_from_nested_value else str(data.get("class", data["$"])).replace(":", ".")
            if self._lenient:
                return Unrecorded(name)
            raise NotRebuildableError(name) from None

    def _decode_tagged(self, tag: str, data: dict[str, Any]) -> Any:
        if tag == "str":
            return "".join(data["parts"])
        if tag == "dict":
            # An item is `{key: value}` for a string key, and `[key, value]` for any other.
            pairs = (next(iter(item.items())) if isinstance(item, dict) else item for item in data["items"])
            return {self.decode(key): self.decode(item) for key, item in pairs}
        if tag in _SEQUENCES:
            return _SEQUENCES[tag](self.decode(data["items"]))
        if tag in scalars.CODECS:
            return scalars.CODECS[tag].from_json(data["value"])
        if tag == "enum":
            return _find_class(data["class"], Enum)(self.decode(data["value"]))
        if tag == "object":
            return self._decode_object(data)
        if tag == "exception":
            return self._decode_exception(data)
        if tag == "shared":
            shared = {} if self._shared is None else self._shared
            if data["id"] not in shared:
                shared[data["id"]] = self.decode(data["value"])
            return shared[data["id"]]
        if tag == "ref" and self._resolve:
            return self._resolve(data)
        return foreign.rebuild(data)

    def _decode_object(self, data: dict[str, Any]) -> Any:
        cls = _object_class(data)
        if not (self._trusted or _is_plain_data(cls)):
            raise TypeError("not plain data")
        value: Any
        if "base" not in data:
            value = SimpleNamespace() if cls is SimpleNamespace else object.__new__(cls)
        elif issubclass(cls, deque):
            value = deque.__new__(cls)
            deque.__init__(value, self.decode(data["base"]), data["maxlen"])
        else:
            value = _new_from_built_in(cls, self.decode(data["base"]))
        if data.get("factory") in _DEFAULTDICT_FACTORIES and isinstance(value, defaultdict):
            value.default_factory = getattr(builtins, data["factory"])
        for name, item in data["fields"].items():
            field = self.decode(item)
            set_field(value, name, set(field) if name == "__pydantic_fields_set__" else field)
        return value

    def _decode_exception(self, data: dict[str, Any]) -> BaseException:
        lenient = Decoder(trusted=self._trusted, resolve=self._resolve, lenient=True)
        args, fields, cause, context, problems = (
            lenient.decode(data.get(name)) for name in ("args", "fields", "cause", "context", "problems")
        )
        cls = _exception_class(data)
        error: BaseException = _new_exception(cls, args, fields, problems)
        if (safe_text(error), safe_text(error, repr)) != (data["text"], data["repr"]):
            # Its text depends on something that was not recorded, so a subclass returns the recorded text.
            texts = {"__str__": lambda _: data["text"], "__repr__": lambda _: data["repr"]}
            error = _new_exception(_stand_in_class(data["class"], cls, texts), args, fields, problems)
        # Using the descriptors of `BaseException` bypasses any `__setattr__`, as of a frozen data class.
        for link, linked in ("__cause__", cause), ("__context__", cause or context):
            if isinstance(linked, BaseException):
                getattr(BaseException, link).__set__(error, linked)
        return BaseException.with_traceback(error, tracebacks.rebuild(data["frames"]))


def set_field(value: Any, name: str, item: Any) -> None:
    """Set an attribute directly, bypassing any `__setattr__`, property or frozen flag."""
    member = getattr(type(value), name, None)
    if type(member) is MemberDescriptorType:  # a slot
        member.__set__(value, item)
    else:
        object.__getattribute__(value, "__dict__")[name] = item


def _new_from_built_in(cls: Any, content: Any) -> Any:
    """Create an instance of a built-in type's subclass with this content, without running its own code."""
    base: Any = type(content)
    if base not in (dict, list, set):
        return base.__new__(cls, content)
    value = base.__new__(cls)
    if base is dict:
        # An `OrderedDict` keeps its own list of keys, which `dict.__setitem__` would not update.
        mapping_base = next(parent for parent in cls.__mro__ if parent.__name__ in ("OrderedDict", "dict"))
        for key, item in content.items():
            mapping_base.__setitem__(value, key, item)
    else:
        base.__init__(value, content)
    return value


def _is_plain_data(cls: type) -> bool:
    """True for a class that is safe to rebuild from an untrusted trace: a record with no finalizer."""
    is_record = any(hasattr(cls, mark) for mark in ("__dataclass_fields__", "__pydantic_fields__", "_fields"))
    is_standard = cls is SimpleNamespace or cls.__module__ == "collections"
    return (is_record or is_standard) and not hasattr(cls, "__del__")


def _find_class(name: str, base: type) -> Any:
    """Return the subclass of `base` named `module:qualname`, from imported modules only.

    Raises `LookupError` if there is none.
    """
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if isinstance(found, type) and issubclass(found, base):
        return found
    # A class that a function defines or a generic creates is not in its module, so search all
    # subclasses. The newest one with that name is the one in use.
    subclasses: dict[type, None] = {}
    unvisited = [base]
    while unvisited and (module in sys.modules or module == "builtins"):
        children: list[type] = type.__subclasses__(unvisited.pop())
        children = [child for child in children if child not in subclasses]
        subclasses |= dict.fromkeys(children)
        unvisited += children
    for cls in reversed(subclasses):
        if cls.__qualname__ == path and class_name(cls) == name:
            return cls
    raise LookupError(name)


def _object_class(data: dict[str, Any]) -> Any:
    if "generic" in data:
        with suppress(LookupError, TypeError, AttributeError):
            return _evaluate_type(data["generic"])
    return _find_class(data["class"], object)


def _evaluate_type(expression: Any) -> Any:
    """Return the type that a class name, or a nested `[origin, *arguments]`, stands for."""
    if not isinstance(expression, list):
        return _find_class(expression, object)
    origin, *arguments = map(_evaluate_type, expression)
    if origin not in (list, dict, set, tuple) and not hasattr(origin, "__pydantic_generic_metadata__"):
        raise TypeError("not a generic model or container")
    return origin[tuple(arguments)]


def _exception_class(data: dict[str, Any]) -> Any:
    """Return the recorded class, or else a stand-in that derives from its nearest imported base."""
    for name in data["class"], *data["bases"]:
        with suppress(LookupError):
            cls = _find_class(name, BaseException)
            return cls if name == data["class"] else _stand_in_class(data["class"], cls, {})
    return _stand_in_class(data["class"], Exception, {})


def _stand_in_class(name: str, base: type, members: dict[str, Any]) -> type:
    """Create a subclass of `base` that has the recorded module and name."""
    module, _, path = name.partition(":")
    return type(path.rpartition(".")[2], (base,), members | {"__module__": module, "__qualname__": path})


def _new_exception(cls: Any, args: list[Any], fields: dict[str, Any], problems: Any) -> Any:
    """Create an exception without running its `__init__`. `problems` is set for a pydantic error."""
    error: Any
    # The nearest class that is written in C: a built-in one, or an extension's, such as psycopg2's.
    built_in_base = next(base for base in cls.__mro__ if not base.__flags__ & _HEAP_TYPE)
    if problems is not None:
        error = foreign.validation_error(cls, problems)
    elif issubclass(cls, BaseExceptionGroup):
        error = BaseExceptionGroup.__new__(cls, fields["message"], fields["exceptions"])
    else:
        error = built_in_base.__new__(cls)
    BaseException.__dict__["args"].__set__(error, tuple(args))
    for name, item in fields.items():
        with suppress(AttributeError, TypeError):  # it is read-only, or refuses an `Unrecorded`
            set_field(error, name, item)
    return error
