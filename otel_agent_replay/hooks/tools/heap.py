"""Searches the heap for the functions that tool names stand for.

The search must not run the agent's code, so it reads `vars()` and compares exact types, where `getattr` or
`isinstance` could trigger a property or a proxy.
"""

import dis
import functools
import gc
from collections.abc import Iterable, Iterator
from itertools import chain, compress, tee
from types import CodeType, FunctionType, MethodType
from typing import Any

from ...wire.values import fields_of
from .. import callers
from .trampoline import original_code

# The fields and methods in which a tool object usually keeps its code. The `_LIBRARY` ones are LangChain's.
_LIBRARY_FIELDS = ("func", "function", "coroutine")
_FUNCTION_FIELDS = (*_LIBRARY_FIELDS, "fn", "handler", "callable", "callback", "impl", "run", "execute")
_LIBRARY_METHODS = ("_run", "_arun")
_METHODS = (*_LIBRARY_METHODS, "run", "execute", "call", "invoke", "__call__")
# The OpenAI Agents SDK reaches the user's function through these attributes and closure variables.
_FRAMEWORK_FIELDS = ("on_invoke_tool", "_invoke_tool_impl", "the_func")
# What a pydantic model, a data class and a `TypedDict` each have.
_SCHEMA_MARKS = ("__pydantic_fields__", "__dataclass_fields__", "__required_keys__")


def _objects_of_types(classes: set[type], generations: Iterable[int | None]) -> list[Any]:
    """Return the objects in these garbage collector generations that have exactly one of these types.

    The filtering runs wholly in C, so that no other thread runs meanwhile. A thread that is still building a
    tuple fails if we hold a reference to it, because CPython resizes a tuple only while it has a single one.
    """
    objects, objects_again = tee(chain.from_iterable(map(gc.get_objects, generations)))
    return list(compress(objects, map(classes.__contains__, map(type, objects_again))))


def _is_user_function(function: FunctionType) -> bool:
    """True if a function is the user's own, or a library's decorator around one."""
    for _ in range(20):
        file = function.__code__.co_filename
        if callers.classify(file) is callers.USER or (file, function.__module__) == ("<string>", "__main__"):
            return True
        inner = vars(function).get("__wrapped__")
        if type(inner) is not FunctionType:
            break
        function = inner
    return False


def schema_names(names: set[str]) -> set[str]:
    """Return the names that belong to a data class or a model, which a tool may only be the schema of."""
    classes: list[type] = [object] if names else []
    seen, found = set[int](), set[str]()
    while classes:
        cls = classes.pop()
        if id(cls) not in seen:
            seen.add(id(cls))
            classes += type.__subclasses__(cls)
            if cls.__name__ in names and any(_class_member(cls, mark) is not None for mark in _SCHEMA_MARKS):
                found.add(cls.__name__)
    return found


class HeapSearch:
    """One search for the functions behind some tool names. Making the object carries it out.

    It finds functions by their own name, in dictionaries and tuples beside the name, and in tool objects.
    With `young_only`, it looks only at the garbage collector's two young generations.
    """

    def __init__(self, names: set[str], *, young_only: bool = False) -> None:
        self.names = names
        self.found: list[tuple[FunctionType, str]] = []  # each function, with its tool's name
        self.without_code: set[str] = set()  # schemas that a framework offers as tools
        generations = (0, 1) if young_only else (None,)
        classes = set(map(type, chain.from_iterable(map(gc.get_objects, generations))))
        tool_classes = {cls for cls in classes if _may_be_tool_class(cls)}
        objects = _objects_of_types({FunctionType, dict, tuple} | tool_classes, generations)
        self.functions = [item for item in objects if type(item) is FunctionType]
        self.found += [
            (item, item.__name__)
            for item in self.functions
            if item.__name__ in names and _is_user_function(item)
        ]
        for item in objects:
            if type(item) is dict:
                self._search_dict(item)
            elif type(item) is tuple:
                if 1 < len(item) < 5 and type(item[0]) is str and item[0] in names:
                    self._add(item[0], _functions_behind(item))
            elif type(item) is not FunctionType:
                self._search_tool_object(item)
        self.without_code -= {name for _, name in self.found}

    def dispatchers(self, name: str) -> list[FunctionType]:
        """Return the functions that choose what to do by this name, as `match` and `if` chains do."""
        return [function for function in self.functions if _dispatches(original_code(function), name)]

    def _search_dict(self, table: dict[Any, Any]) -> None:
        """Search a dictionary that describes one tool, or that maps names to tools."""
        name = table.get("name")
        if type(name) is str and name in self.names:
            self._add(
                name,
                (function for field in _FUNCTION_FIELDS for function in _functions_behind(table.get(field))),
            )
        if not table.keys().isdisjoint(self.names):
            for name in self.names & table.keys():
                self._add(name, _functions_behind(table.get(name)))

    def _search_tool_object(self, tool: Any) -> None:
        """Search an object that may be a tool with a `name`."""
        cls = type(tool)
        fields = _fields(tool)
        name = fields.get("name", _class_member(cls, "name"))
        if type(name) is property:
            name = fields.get("_name")
        # Pydantic AI's `call_func` is a method of the object that holds the function, and its `tool_def` has
        # the name that the toolset gave the tool.
        if type(fields.get("call_func")) is MethodType:
            name, tool = _fields(fields.get("tool_def")).get("name"), fields["call_func"].__self__
        if type(name) is not str or name not in self.names:
            return
        user_functions = [function for function in _functions_behind(tool) if _is_user_function(function)]
        self.found += [
            (function, name) for function in user_functions or _library_tool_functions(cls, fields)
        ]
        # A LangChain tool with neither is only a schema.
        if all(field in fields and fields[field] is None for field in ("func", "coroutine")):
            self.without_code.add(name)

    def _add(self, name: str, functions: Iterable[FunctionType]) -> None:
        self.found += [(function, name) for function in functions if _is_user_function(function)]


def _dispatches(code: CodeType, name: str) -> bool:
    """True if the user's code takes an argument, holds `name` as a constant, and both compares and acts."""
    if not code.co_argcount or callers.classify(code.co_filename) is not callers.USER:
        return False
    if any(type(item) is CodeType and item.co_name == name for item in code.co_consts):
        return True  # it makes the tool's function anew for each call
    groups = (item if isinstance(item, tuple | frozenset) else (item,) for item in code.co_consts)
    if not any(type(item) is str and item == name for item in chain.from_iterable(groups)):
        return False
    operations = {instruction.opname for instruction in dis.get_instructions(code)}
    chooses = operations & {"COMPARE_OP", "CONTAINS_OP", "MATCH_KEYS", "MAKE_FUNCTION"}
    acts = any(
        operation.startswith(("CALL", "FORMAT", "BINARY_OP", "STORE_SUBSCR")) for operation in operations
    )
    return bool(chooses) and acts


def _library_tool_functions(cls: type, fields: dict[str, Any]) -> list[FunctionType]:
    """Return the functions of a tool that comes with a library, such as LangChain's retriever or shell."""
    if callers.is_user_class(cls):
        return []
    if fields.keys().isdisjoint(_LIBRARY_FIELDS):
        members = [vars(cls).get(name) for name in _LIBRARY_METHODS]
    else:
        members = [fields.get(name) for name in _LIBRARY_FIELDS]
    functions = (member.__func__ if type(member) is MethodType else member for member in members)
    return [function for function in functions if type(function) is FunctionType]


def _may_be_tool_class(cls: type) -> bool:
    if issubclass(cls, type):
        return False
    return callers.is_user_class(cls) or any("Tool" in base.__name__ for base in cls.__mro__)


def _fields(value: Any) -> dict[str, Any]:
    """Return the fields of an object or of a named tuple."""
    if issubclass(type(value), tuple):
        return dict(zip(_class_member(type(value), "_fields") or (), tuple.__iter__(value), strict=False))
    return fields_of(value)


def _class_member(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


def _functions_behind(value: Any, depth: int = 0) -> Iterator[FunctionType]:
    """Yield the user's functions that calling or running `value` would reach first."""
    cls = type(value)
    if depth > 5 or value is None or cls in (str, int, float, bool):
        return
    inner: Iterable[Any]
    if issubclass(cls, type):  # the agent makes an object from the arguments, and runs that
        inner = [_class_member(value, name) for name in _METHODS] if callers.is_user_class(value) else []
    elif cls is FunctionType:
        if _is_user_function(value):
            yield value
            return
        cells = dict(zip(value.__code__.co_freevars, value.__closure__ or (), strict=True))
        inner = [
            item for name in _FRAMEWORK_FIELDS if name in cells for item in gc.get_referents(cells[name])
        ]
    elif cls in (MethodType, staticmethod, classmethod):
        inner = [value.__func__]
    elif cls is functools.partial:
        inner = [value.func]
    elif cls in (tuple, list):
        inner = [item for item in value[:4] if callable(item)]
    else:
        fields = value if cls is dict else _fields(value)
        inner = [fields.get(name) for name in (*_FUNCTION_FIELDS, *_FRAMEWORK_FIELDS, "__wrapped__")]
        if callers.is_user_class(cls):
            inner += [_class_member(cls, name) for name in _METHODS]
    for item in inner:
        yield from _functions_behind(item, depth + 1)
