"""Captures what a tool changes inside the process, so that a replay can make the same changes without it.

A snapshot holds a shallow copy of every container that the tool can reach: from its arguments, from its
closure, and from the globals that it or its helpers name. Comparing by identity afterwards shows what
changed.
"""

import dis
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum, auto
from functools import lru_cache
from operator import methodcaller
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from ...config.limits import STATE_NODES, VALUE_DEPTH
from ...model.terms import Term
from ...wire.values import Aliases, Decoder, Encoder, NotRebuildableError, fields_of, set_field
from .. import callers
from .trampoline import original_code

_ATOMS = frozenset({type(None), bool, int, float, str, bytes})
# The fields that a tool may change in a framework's context object.
_CONTEXT_FIELDS = ("deps", "context", "state", "usage")
# Objects whose changes can be noticed but not repeated, since someone may be waiting on them. Each class has
# a function that measures its state.
_UNREPEATABLE: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("queue", "Queue"): lambda queue: len(queue.queue),
    ("asyncio.queues", "Queue"): methodcaller("qsize"),
    ("threading", "Event"): methodcaller("is_set"),
    ("asyncio.locks", "Event"): methodcaller("is_set"),
    ("_io", "StringIO"): methodcaller("tell"),
    ("_io", "BytesIO"): methodcaller("tell"),
}
_CONSTRUCTORS = ("__init__", "__post_init__")  # what these set is tracked by the class's name
_ABSENT: Any = object()
_MAX_HELPERS = 200

StatePath = tuple[Any, ...]
"""Where a value is found: the label of a root, then a key, index or attribute name for each level."""


class LibraryCall(Term):
    """A change that is repeated by calling a library. A recorded change holds the value under `deed`."""

    LANGGRAPH_EVENT = "langgraph event"
    LANGGRAPH_PUT = "langgraph put"


library_call_handlers: dict[LibraryCall, Callable[..., None]] = {}
"""The function that repeats each kind of library call, given the recorded arguments."""


class _ContainerLayout(Enum):
    """How a container holds its contents, which decides how two copies of it are compared."""

    ATTRIBUTES = auto()
    ITEMS = auto()
    SEQUENCE = auto()
    SET = auto()
    RANDOM_STATE = auto()
    MEASURED = auto()  # one of `_UNREPEATABLE`


# A snapshot visits thousands of containers, and looking a member up on its enum is slow.
_ATTRIBUTES = _ContainerLayout.ATTRIBUTES
_ITEMS = _ContainerLayout.ITEMS
_SEQUENCE = _ContainerLayout.SEQUENCE

# These are plain tuples for the same reason.
_ShallowCopy = tuple[_ContainerLayout, Any]  # a container's layout, and a shallow copy of its contents
_SnapshotEntry = tuple[Any, StatePath, _ShallowCopy]  # a container, where it was found, and its copy


class PreparedChange(NamedTuple):
    """A recorded change that has been decoded, and is ready to apply."""

    target: Any  # the object to change, or the function that repeats a library call
    change: dict[str, Any]


def holds_state(cls: type) -> bool:
    """True if a snapshot follows the attributes of this class's objects."""
    return callers.is_user_class(cls) or hasattr(cls, "__pydantic_fields__") or cls is SimpleNamespace


def is_data(cls: type) -> bool:
    """True if a value of this class is stored field by field."""
    return holds_state(cls) or hasattr(cls, "__dataclass_fields__") or hasattr(cls, "_fields")


class _NamedMembers:
    """The members of a module or class that a tool's code refers to by name."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.names: dict[str, None] = {}  # used as an ordered set


def _find_roots(function: Any, arguments: dict[str, Any], codes: set[CodeType]) -> dict[str, Any]:
    """Return, by label, the arguments, closure cells, modules and classes that a function can reach.

    The code of each of the user's functions that is visited on the way is added to `codes`.
    """
    roots = {f"argument {name}": value for name, value in arguments.items()}
    waiting: list[Any] = [function, *map(type, arguments.values())]
    seen: set[int] = set()
    while waiting and len(seen) < _MAX_HELPERS:
        item = waiting.pop()
        item = item.__func__ if type(item) in (MethodType, staticmethod, classmethod) else item
        if id(item) in seen:
            continue
        if type(item) is FunctionType:
            seen.add(id(item))
            waiting += _scan_function(item, roots)
            code = original_code(item)
            if callers.classify(code.co_filename) is callers.USER:
                codes.add(code)
        elif isinstance(item, type) and callers.is_user_class(item):
            seen.add(id(item))
            namespace = roots.setdefault(f"class {item.__module__}.{item.__qualname__}", _NamedMembers(item))
            namespace.names |= dict.fromkeys(
                name for name in vars(item) if not name.startswith(("__", "_abc_", "model_"))
            )
    return roots


def _scan_function(function: FunctionType, roots: dict[str, Any]) -> list[Any]:
    """Add what one function can reach to `roots`, and return the values that it refers to."""
    code = original_code(function)
    reached = []
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            reached.append(cell.cell_contents)
        if callers.classify(code.co_filename) is callers.USER:
            roots.setdefault(f"variable {code.co_qualname}.{name}", cell)
    module = sys.modules.get(function.__globals__.get("__name__", ""))
    if module is None or not callers.is_user_module(module):
        return [item for item in reached if type(item) is FunctionType]
    names = dict.fromkeys(_used_names(code))
    modules: list[Any] = [
        module,
        *(item for name in names if callers.is_user_module(item := vars(module).get(name))),
    ]
    for owner in modules:
        roots.setdefault(f"module {owner.__name__}", _NamedMembers(owner)).names |= names
        reached += [vars(owner)[name] for name in names if name in vars(owner)]
    owners = [*reached, *(value for label, value in roots.items() if label.startswith("argument "))]
    for cls in {item if isinstance(item, type) else type(item) for item in owners}:
        for base in filter(callers.is_user_class, cls.__mro__):
            reached += [base, *(vars(base)[name] for name in names if name in vars(base))]
    return reached


def _used_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names that code uses, including those in its nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _used_names(constant)


@lru_cache(maxsize=1024)
def _definitions(code: CodeType) -> list[str]:
    """Return the names whose edits affect a function.

    They are the function itself, what it refers to and imports, and the sources of its closure's values.
    """
    found = [f"{code.co_filename}:{code.co_qualname}", *_used_names(code), *_imports(code)]
    outer = code.co_qualname if code.co_freevars else ""
    while outer := outer.rpartition(".<locals>.")[0]:
        found.append(f"call {outer.rpartition('.')[2]}")
        found += [f"{code.co_filename}:{outer}.<locals>.{name}" for name in code.co_freevars]
    return found


def _imports(code: CodeType) -> list[str]:
    """Return the modules that a function imports as it runs.

    Those cannot be followed beforehand, so any edit to them counts.
    """
    found = [name for each in code.co_consts if isinstance(each, CodeType) for name in _imports(each)]
    # Every other byte of CPython's bytecode is an opcode, so this avoids disassembling most functions.
    if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
        for instruction in dis.get_instructions(code):
            if instruction.opname.startswith("IMPORT_"):
                found += [f"import {name}" for name in str(instruction.argval).split(".")]
    return found


def _shallow_copy(value: Any) -> _ShallowCopy | None:
    """Return a container's layout and a shallow copy of its contents, or None if it is not tracked."""
    cls = type(value)
    if cls is _NamedMembers:
        namespace = vars(value.owner)
        return _ATTRIBUTES, {name: namespace[name] for name in value.names if name in namespace}
    if cls is CellType:
        with suppress(ValueError):
            return _ATTRIBUTES, {"cell_contents": value.cell_contents}
        return _ATTRIBUTES, {}
    if issubclass(cls, dict):
        return _ITEMS, dict(dict.items(value))
    if issubclass(cls, list | tuple | deque | bytearray):
        return _SEQUENCE, list(value)
    if issubclass(cls, set):
        return _ContainerLayout.SET, set(value)
    if cls is random.Random:
        return _ContainerLayout.RANDOM_STATE, value.getstate()
    if measure := _UNREPEATABLE.get((cls.__module__, cls.__name__)):
        with suppress(ValueError):  # closed
            return _ContainerLayout.MEASURED, [measure(value)]
    if issubclass(cls, type | Enum | FunctionType | ModuleType):
        return None
    # Frameworks count tokens in objects such as Pydantic AI's `RunUsage`, which a sub-agent adds to.
    if holds_state(cls) or (cls.__name__.endswith("Usage") and is_data(cls)):
        return _ATTRIBUTES, fields_of(value)
    return None


def _members(value: Any, copy: _ShallowCopy | None, depth: int) -> Iterator[tuple[Any, Any]]:
    """Yield the keys and values to follow from a container, or from a framework's context argument."""
    if copy is None:
        if depth == 1 and not isinstance(value, type | ModuleType):
            yield from ((name, item) for name, item in fields_of(value).items() if name in _CONTEXT_FIELDS)
    elif copy[0] is _SEQUENCE:
        yield from enumerate(copy[1])
    elif copy[0] in (_ITEMS, _ATTRIBUTES):
        yield from copy[1].items()


class StateSnapshot:
    """A copy of the state that a tool can reach, taken before the tool runs."""

    def __init__(self, function: Any, arguments: dict[str, Any], too_large: set[str]) -> None:
        """Take the snapshot.

        Variables in `too_large` are skipped, and any others past the limit are added to it.
        """
        self._before: dict[int, _SnapshotEntry] = {}  # by `id()`
        self._by_path: dict[StatePath, Any] = {}
        self._codes: set[CodeType] = set()
        for label, root in _find_roots(function, arguments, self._codes).items():
            if type(root) is _NamedMembers and (copy := _shallow_copy(root)):
                self._add(root, (label,), copy)
                for name, value in copy[1].items():
                    self._copy_reachable(value, (label, name), f"{label}.{name}", too_large)
            else:
                self._copy_reachable(root, (label,), label, too_large)

    def definitions(self) -> Iterator[str]:
        """Yield the names of the user's code that the tool can reach, or that made its objects."""
        value_classes = {type(value) for value, _, _ in self._before.values()}
        classes = {base for cls in value_classes for base in cls.__mro__ if callers.is_user_class(base)}
        found = {name for base in classes for name in (base.__name__, f"call {base.__name__}")}
        members = [pair for base in classes for pair in vars(base).items() if pair[0] not in _CONSTRUCTORS]
        codes = set(self._codes)
        while True:
            # Follow each method that the code found so far names, and each special method, until none is new.
            found.update(*map(_definitions, codes))
            used = [member for name, member in members if name in found or name.startswith("__")]
            members = [pair for pair in members if pair[0] not in found and not pair[0].startswith("__")]
            if not used:
                # This is a generator, so a recording, which never iterates, does not pay for it.
                yield from found
                return
            for member in used:
                _find_roots(member.fget if type(member) is property else member, {}, codes)

    def _add(self, value: Any, path: StatePath, copy: _ShallowCopy) -> None:
        self._before[id(value)] = value, path, copy
        self._by_path[path] = value

    def _copy_reachable(self, start: Any, path: StatePath, label: str, too_large: set[str]) -> None:
        """Copy the containers that can be reached from `start`, or none of them if there are too many."""
        found: dict[int, _SnapshotEntry] = {}
        waiting, budget = deque([(start, path)]), STATE_NODES
        while waiting and label not in too_large:
            value, path = waiting.popleft()
            if type(value) in _ATOMS or id(value) in found or id(value) in self._before:
                continue
            copy = _shallow_copy(value)
            if copy is not None:
                found[id(value)] = value, path, copy
                budget -= 1 + len(copy[1])
            if budget < 0 or len(path) > VALUE_DEPTH:
                too_large.add(label)
                return
            members = _members(value, copy, len(path))
            waiting += ((item, (*path, key)) for key, item in members if type(item) not in _ATOMS)
        for value, path, copy in found.values():
            self._add(value, path, copy)

    def changes(self, aliases: Aliases) -> tuple[list[dict[str, Any]], list[str]]:
        """Return the changes as JSON, and the classes of the values that could not be stored."""
        changes: list[dict[str, Any]] = []
        unrecordable: list[str] = []
        measured = _ContainerLayout.MEASURED
        for value, path, (layout, before) in self._before.values():
            after = _shallow_copy(value)
            if layout is measured:
                if after != (layout, before):
                    unrecordable.append(f"changed {type(value).__name__}")
                continue
            for change in _differences(layout, before, after[1] if after else before):
                encoder = Encoder(is_data, self.reference, aliases)
                encoded = {name: encoder.encode(item) for name, item in change.items()}
                if encoder.opaque:
                    unrecordable += encoder.opaque
                else:
                    changes.append({"at": Encoder(holds_state).encode(list(path))} | encoded)
        return changes, unrecordable

    def reference(self, value: Any) -> dict[str, Any] | None:
        """Return a `ref` to a value if it was in the snapshot, so that a replay keeps its identity."""
        known = self._before.get(id(value))
        if known is None or type(value) is tuple:
            return None
        return {"$": "ref", "at": Encoder(holds_state).encode(list(known[1]))}

    def linked_decoder(self, decoder: Decoder) -> Decoder:
        """Return a decoder that resolves each `ref` to the object at that path in this snapshot."""

        def resolve(data: dict[str, Any]) -> Any:
            path = tuple(decoder.decode(data["at"]))
            if path not in self._by_path:
                raise NotRebuildableError(".".join(map(str, path)))
            return self._by_path[path]

        return decoder.resolving(resolve)


def prepare(changes: list[dict[str, Any]], decoder: Decoder) -> list[PreparedChange]:
    """Decode recorded changes against this process's objects, without making any yet."""

    def target(change: dict[str, Any]) -> Any:
        if "deed" in change:
            return library_call_handlers[LibraryCall(change["deed"])]
        return decoder.decode({"$": "ref", "at": change["at"]})

    return [PreparedChange(target(change), decoder.decode(change)) for change in changes]


def _same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and type(old) in _ATOMS and old == new)


def _is_reordered(before: dict[Any, Any], after: dict[Any, Any]) -> bool:
    return [key for key in before if key in after] != [key for key in after if key in before]


def _differences(layout: _ContainerLayout, before: Any, after: Any) -> Iterator[dict[str, Any]]:
    """Yield the changes that turn one shallow copy of a container into another."""
    if layout in (_ITEMS, _ATTRIBUTES):
        if layout is _ITEMS and _is_reordered(before, after):
            yield {"all": after}
            return
        yield from ({"delete": key} for key in before if key not in after)
        yield from (
            {"set": {key: item}} for key, item in after.items() if not _same(before.get(key, _ABSENT), item)
        )
    elif layout is _SEQUENCE:
        # Everything from the first item that differs is replaced.
        pairs = enumerate(zip(before, after, strict=False))
        start = next((at for at, pair in pairs if not _same(*pair)), min(len(before), len(after)))
        if start < max(len(before), len(after)):
            yield {"from": start, "items": after[start:]}
    elif before == after:
        return
    elif layout is _ContainerLayout.SET:
        yield {"add": after - before, "remove": before - after}
    else:
        yield {"state": after}


def apply(prepared: list[PreparedChange]) -> None:
    """Make the changes.

    Each gives the final contents, so tools that ran at once do not add anything twice.
    """
    for target, change in prepared:
        if "deed" in change:
            target(*change["arguments"])
        elif "state" in change:
            target.setstate(change["state"])
        elif "add" in change:
            target.difference_update(change["remove"])
            target.update(change["add"])
        elif "from" in change:
            while len(target) > change["from"]:
                target.pop()
            target.extend(change["items"])
        elif isinstance(target, dict):
            _change_items(target, change)
        else:
            _change_attributes(target, change)


def _change_items(target: dict[Any, Any], change: dict[str, Any]) -> None:
    """Change a dictionary through its base class, so that no method of a subclass runs."""
    base: Any = next(cls for cls in type(target).__mro__ if cls.__name__ in ("OrderedDict", "dict"))
    if "all" in change:
        base.clear(target)
    if "delete" in change:
        base.pop(target, change["delete"], None)
    for key, item in change.get("all", change.get("set", {})).items():
        base.__setitem__(target, key, item)


def _change_attributes(target: Any, change: dict[str, Any]) -> None:
    is_plain = type(target) in (_NamedMembers, CellType)
    owner = target.owner if type(target) is _NamedMembers else target
    if "delete" in change:
        with suppress(AttributeError):
            (delattr if is_plain else object.__delattr__)(owner, change["delete"])
    for name, item in change.get("set", {}).items():
        (setattr if is_plain else set_field)(owner, name, item)
