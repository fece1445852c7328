"""Turns Python values into tagged JSON, without running the value's own code where possible."""

import math
import re
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, get_args, get_origin

from ...config.limits import BODY_BYTES, VALUE_DEPTH, VALUE_NODES
from ..own_errors import raise_if_thrown_in
from . import foreign, scalars
from .tracebacks import frames_of

# Matches between two lone surrogates that a JSON parser would join into one character.
_BETWEEN_SURROGATES = re.compile("(?<=[\ud800-\udbff])(?=[\udc00-\udfff])")
_BUILT_IN_BASES = (dict, list, tuple, set, frozenset, deque, str, int, float, bytes)
_NOT_STATE = ("__weakref__", "__dict__", "__suppress_context__")


class TooLargeError(Exception):
    """A value exceeds the limit on its size, its depth or its number of nodes."""


def class_name(cls: type) -> str:
    """Return `module:qualname`, by which the decoder finds the class again."""
    return f"{cls.__module__}:{cls.__qualname__}"


def fields_of(value: Any) -> dict[str, Any]:
    """Return an object's own attributes, from its `__dict__` and its slots, without running its code."""
    fields: dict[str, Any] = {}
    with suppress(AttributeError, TypeError):
        fields.update(object.__getattribute__(value, "__dict__"))
    for name, slot in slots_of(type(value)):
        with suppress(AttributeError):
            fields[name] = slot.__get__(value)
    return fields


def slots_of(cls: type) -> list[tuple[str, MemberDescriptorType]]:
    """Return the name and descriptor of each slot in which a class's objects keep their state."""
    return [
        (name, member)
        for base in cls.__mro__[:-1]
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType and name not in _NOT_STATE
    ]


def safe_text(value: Any, render: Callable[[Any], str] = str) -> str:
    """Return `render(value)`, or a placeholder if that raises."""
    try:
        return render(value)
    except Exception as error:
        raise_if_thrown_in(error)
        return f"<unprintable {type(value).__name__}>"


class Aliases:
    """Finds the mutable objects that occur more than once in some values.

    Encode the values once to find them. If there are any, call `end_first_pass` and encode again to have them
    tagged as `shared`.
    """

    def __init__(self) -> None:
        self._visited: dict[int, Any] = {}  # keeps each object alive, so that its id is not reused
        self._numbers: dict[int, int] = {}
        self._in_second_pass = False

    def end_first_pass(self) -> bool:
        """End the first pass. True if any object occurred more than once."""
        self._in_second_pass = True
        return bool(self._numbers)

    def number(self, value: Any) -> int | None:
        """In the first pass, note the object. In the second, return its number if it is shared."""
        if self._in_second_pass:
            return self._numbers.get(id(value))
        if id(value) in self._visited:
            self._numbers.setdefault(id(value), len(self._numbers))
        self._visited[id(value)] = value
        return None


class Encoder:
    """Encodes one value. Afterwards, `opaque` names the classes whose content it could not store.

    `opens` says which classes to store field by field. `refer` may return a tag of the caller's own to
    store in place of a value.
    """

    def __init__(
        self,
        opens: Callable[[type], bool],
        refer: Callable[[Any], dict[str, Any] | None] | None = None,
        aliases: Aliases | None = None,
    ) -> None:
        self.opaque: list[str] = []
        self._opens, self._refer, self._aliases = opens, refer, aliases
        self._nodes_left, self._characters_left = VALUE_NODES, BODY_BYTES
        self._ancestors: set[int] = set()  # the ids of the containers around the current value

    def encode(self, value: Any) -> Any:
        """Return the value as tagged JSON. Raises `TooLargeError`."""
        cls = type(value)
        self._nodes_left -= 1
        if cls in (str, bytes, bytearray):
            self._characters_left -= len(value)
        if self._nodes_left < 0 or self._characters_left < 0 or len(self._ancestors) > VALUE_DEPTH:
            raise TooLargeError
        if cls is str:
            if value.isascii() or not _BETWEEN_SURROGATES.search(value):
                return value
            return {"$": "str", "parts": _BETWEEN_SURROGATES.split(value)}
        if value is None or cls is bool:
            return value
        if (cls is int and value.bit_length() < 1024) or (cls is float and math.isfinite(value)):
            return value
        if self._refer and (reference := self._refer(value)):
            return reference
        if id(value) in self._ancestors:  # it contains itself
            return self._encode_opaque(cls)
        self._ancestors.add(id(value))
        try:
            data = self._encode_compound(value, cls)
        finally:
            self._ancestors.discard(id(value))
        is_mutable = cls in (list, dict, set, bytearray) or data.get("$") == "object"
        number = self._aliases.number(value) if self._aliases and is_mutable else None
        return data if number is None else {"$": "shared", "id": number, "value": data}

    def _encode_compound(self, value: Any, cls: type) -> Any:
        if cls is list:
            return self._encode_all(value)
        if cls is dict:
            items = list(value.items())
            if all(_is_plain_key(key) for key, _ in items):
                return {key: self.encode(item) for key, item in items}
            return {"$": "dict", "items": [self._encode_pair(key, item) for key, item in items]}
        if cls in (tuple, set, frozenset):
            return {"$": cls.__name__, "items": self._encode_all(value)}
        if tag := scalars.tag_of(cls):
            return {"$": tag, "value": scalars.CODECS[tag].to_json(value)}
        if issubclass(cls, Enum):
            return {"$": "enum", "class": class_name(cls), "value": self.encode(value._value_)}
        if issubclass(cls, BaseException):
            return self._encode_exception(value)
        if described := foreign.describe(value):
            return described
        is_standard = cls.__module__ == "collections" or cls is SimpleNamespace
        if issubclass(cls, type | FunctionType | ModuleType) or not (is_standard or self._opens(cls)):
            return self._encode_opaque(cls)
        return self._encode_object(value, cls)

    def _encode_object(self, value: Any, cls: type) -> Any:
        fields = fields_of(value)
        data: dict[str, Any] = {"$": "object", "class": class_name(cls)}
        if isinstance(value, defaultdict):
            factory = fields.pop("default_factory")
            if factory in (None, int, float, str, list, dict, set):
                data["factory"] = factory and factory.__name__
            else:
                return self._encode_opaque(cls)
        base = next((base for base in _BUILT_IN_BASES if issubclass(cls, base)), None)
        if base is deque:
            data["base"], data["maxlen"] = self._encode_all(value), value.maxlen
        elif base is str:
            data["base"] = self.encode(str.__str__(value)[:])  # bypasses any `__str__` of its own
        elif base is not None:
            data["base"] = self.encode(base(value))
        elif cls is not SimpleNamespace and _has_native_state(cls):
            return self._encode_opaque(cls)
        if getattr(cls, "__pydantic_generic_metadata__", {}).get("origin"):
            data["generic"] = _type_expression(cls)
        if "__pydantic_fields_set__" in fields:  # a set's order depends on the hash seed
            fields["__pydantic_fields_set__"] = sorted(fields["__pydantic_fields_set__"])
        return data | {"fields": {name: self.encode(item) for name, item in fields.items()}}

    def _encode_exception(self, error: BaseException) -> Any:
        own = vars(error)
        fields = {name: item for name, item in fields_of(error).items() if item is not None or name in own}
        if isinstance(error, AttributeError):
            fields.pop("obj", None)  # the object that lacked the attribute, which could be anything
        data = {
            "$": "exception",
            "class": class_name(type(error)),
            "bases": [class_name(base) for base in type(error).__mro__[1:-1]],
            "text": safe_text(error),
            "repr": safe_text(error, repr),
            "args": self._encode_all(error.args),
            "fields": {name: self.encode(item) for name, item in fields.items()},
            "frames": frames_of(error.__traceback__),
        }
        if (problems := foreign.validation_problems(error)) is not None:
            data["problems"] = self.encode(problems)
        if error.__cause__ is not None:
            data["cause"] = self.encode(error.__cause__)
        elif error.__context__ is not None and not error.__suppress_context__:
            data["context"] = self.encode(error.__context__)
        return data

    def _encode_pair(self, key: Any, item: Any) -> Any:
        """Encode a dictionary item. A string key stays a key, so redaction can tell a secret by its name."""
        if _is_plain_key(key):
            return {key: self.encode(item)}
        return self._encode_all((key, item))

    def _encode_all(self, items: Any) -> list[Any]:
        return [self.encode(item) for item in list(items)]

    def _encode_opaque(self, cls: type) -> dict[str, Any]:
        """Return the tag for a value whose content is not stored, and note its class."""
        self.opaque.append(f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins."))
        return {"$": "opaque", "class": class_name(cls)}


def _is_plain_key(key: Any) -> bool:
    """True if a dictionary's key can be the name of a member in JSON."""
    return type(key) is str and key != "$" and not _BETWEEN_SURROGATES.search(key)


def _type_expression(cls: Any) -> Any:
    """Return a class's name, or `[origin, *arguments]` for a generic.

    The name of `Page[Item]` is not enough: the only code that creates that class may be a tool, which a
    replay does not run.
    """
    generic = getattr(cls, "__pydantic_generic_metadata__", {})
    origin, arguments = generic.get("origin") or get_origin(cls), generic.get("args") or get_args(cls)
    if origin:
        return list(map(_type_expression, (origin, *arguments)))
    return class_name(cls) if isinstance(cls, type) else None


def _has_native_state(cls: type) -> bool:
    """True if a base class written in C keeps data that its attributes do not show."""
    return any(
        base.__basicsize__ > object.__basicsize__
        and type(vars(base).get("__new__")) is BuiltinFunctionType
        and "__slots__" not in vars(base)
        for base in cls.__mro__
    )
