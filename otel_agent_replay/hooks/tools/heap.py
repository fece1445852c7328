"""Looks through the heap for the functions that tool names stand for."""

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

_LIBRARY_FIELDS = ("func", "function", "coroutine")
_FUNCTION_FIELDS = (*_LIBRARY_FIELDS, "fn", "handler", "callable", "callback", "impl", "run", "execute")
_LIBRARY_METHODS = ("_run", "_arun")
_METHODS = (*_LIBRARY_METHODS, "run", "execute", "call", "invoke", "__call__")
_FRAMEWORK_FIELDS = ("on_invoke_tool", "_invoke_tool_impl", "the_func")


def objects_of(kinds: set[type], generations: Iterable[int | None]) -> list[Any]:
    """Done wholly in C: another thread that is building a tuple fails if we hold it while it runs."""
    objects, again = tee(chain.from_iterable(map(gc.get_objects, generations)))
    return list(compress(objects, map(kinds.__contains__, map(type, again))))


def is_users(function: FunctionType) -> bool:
    """Whether a function is the user's own, or a library's decorator around one."""
    for _ in range(20):
        file = function.__code__.co_filename
        if callers.classify(file) == callers.USER or (file, function.__module__) == ("<string>", "__main__"):
            return True
        inner = vars(function).get("__wrapped__")
        if type(inner) is not FunctionType:
            break
        function = inner
    return False


class HeapSearch:
    def __init__(self, names: set[str], *, young_only: bool = False) -> None:
        self.names = names
        self.found: list[tuple[FunctionType, str]] = []
        self.without_code: set[str] = set()  # schemas that a framework offers as tools
        generations = (0, 1) if young_only else (None,)
        kinds = set(map(type, chain.from_iterable(map(gc.get_objects, generations))))
        tool_kinds = {kind for kind in kinds if _may_be_tool_class(kind)}
        objects = objects_of({FunctionType, dict, tuple} | tool_kinds, generations)
        self._functions = [item for item in objects if type(item) is FunctionType]
        self.found += [(item, item.__name__) for item in self._functions if item.__name__ in names]
        self.found = [(function, name) for function, name in self.found if is_users(function)]
        for item in objects:
            if type(item) is dict:
                self._in_dict(item)
            elif type(item) is tuple:
                if 1 < len(item) < 5 and type(item[0]) is str and item[0] in names:
                    self._add(item[0], _behind(item))
            elif type(item) is not FunctionType:
                self._in_tool(item)
        self.without_code -= {name for _, name in self.found}

    def dispatchers(self, name: str) -> list[FunctionType]:
        """Functions that choose what to do by this name, as `match` and `if` chains do."""
        return [function for function in self._functions if _dispatches(original_code(function), name)]

    def _in_dict(self, table: dict[Any, Any]) -> None:
        name = table.get("name")
        if type(name) is str and name in self.names:
            self._add(
                name, (function for field in _FUNCTION_FIELDS for function in _behind(table.get(field)))
            )
        if not table.keys().isdisjoint(self.names):
            for name in self.names & table.keys():
                self._add(name, _behind(table.get(name)))

    def _in_tool(self, tool: Any) -> None:
        kind = type(tool)
        fields = _fields(tool)
        name = fields.get("name", _class_member(kind, "name"))
        if type(fields.get("call_func")) is MethodType:  # Pydantic AI's, under the name that its toolset gave
            name, tool = _fields(fields.get("tool_def")).get("name"), fields["call_func"].__self__
        if type(name) is not str or name not in self.names:
            return
        own = [function for function in _behind(tool) if is_users(function)]
        self.found += [(function, name) for function in own or _ready_made(kind, fields)]
        if all(field in fields and fields[field] is None for field in ("func", "coroutine")):
            self.without_code.add(name)

    def _add(self, name: str, functions: Iterable[FunctionType]) -> None:
        self.found += [(function, name) for function in functions if is_users(function)]


def _dispatches(code: CodeType, name: str) -> bool:
    if not code.co_argcount or callers.classify(code.co_filename) != callers.USER:
        return False
    if any(type(item) is CodeType and item.co_name == name for item in code.co_consts):
        return True  # it makes the tool's function anew for each call
    groups = (item if isinstance(item, tuple | frozenset) else (item,) for item in code.co_consts)
    if not any(type(item) is str and item == name for item in chain.from_iterable(groups)):
        return False
    steps = {instruction.opname for instruction in dis.get_instructions(code)}
    chooses = steps & {"COMPARE_OP", "CONTAINS_OP", "MATCH_KEYS", "MAKE_FUNCTION"}
    acts = any(step.startswith(("CALL", "FORMAT", "BINARY_OP", "STORE_SUBSCR")) for step in steps)
    return bool(chooses) and acts


def _ready_made(kind: type, fields: dict[str, Any]) -> list[FunctionType]:
    """The code of a tool that comes with a library, such as LangChain's retriever or shell."""
    if callers.is_user_class(kind):
        return []
    if fields.keys().isdisjoint(_LIBRARY_FIELDS):
        members = [vars(kind).get(name) for name in _LIBRARY_METHODS]
    else:
        members = [fields.get(name) for name in _LIBRARY_FIELDS]
    functions = (member.__func__ if type(member) is MethodType else member for member in members)
    return [function for function in functions if type(function) is FunctionType]


def _may_be_tool_class(kind: type) -> bool:
    if issubclass(kind, type):
        return False
    return callers.is_user_class(kind) or any("Tool" in base.__name__ for base in kind.__mro__)


def _fields(value: Any) -> dict[str, Any]:
    if issubclass(type(value), tuple):
        return dict(zip(_class_member(type(value), "_fields") or (), tuple.__iter__(value), strict=False))
    return fields_of(value)


def _class_member(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)


def _behind(value: Any, depth: int = 0) -> Iterator[FunctionType]:
    """The functions that calling, or running, a table's entry would reach first."""
    kind = type(value)
    if depth > 5 or value is None or kind in (str, int, float, bool):
        return
    inner: Iterable[Any]
    if issubclass(kind, type):  # the agent makes an object from the arguments, and runs that
        inner = [_class_member(value, name) for name in _METHODS] if callers.is_user_class(value) else []
    elif kind is FunctionType:
        if is_users(value):
            yield value
            return
        cells = dict(zip(value.__code__.co_freevars, value.__closure__ or (), strict=True))
        inner = [
            item for name in _FRAMEWORK_FIELDS if name in cells for item in gc.get_referents(cells[name])
        ]
    elif kind in (MethodType, staticmethod, classmethod):
        inner = [value.__func__]
    elif kind is functools.partial:
        inner = [value.func]
    elif kind in (tuple, list):
        inner = [item for item in value[:4] if callable(item)]
    else:
        fields = value if kind is dict else _fields(value)
        inner = [fields.get(name) for name in (*_FUNCTION_FIELDS, *_FRAMEWORK_FIELDS, "__wrapped__")]
        if callers.is_user_class(kind):
            inner += [_class_member(kind, name) for name in _METHODS]
    for item in inner:
        yield from _behind(item, depth + 1)
