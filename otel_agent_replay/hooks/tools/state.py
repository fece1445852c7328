"""Captures what a tool changes inside the process, so that a replay can make the same changes without it.

A snapshot holds a shallow copy of every container that the tool can reach: from its arguments, from its
closure, and from the globals that it or its helpers name. Comparing by identity afterwards shows what
changed.
"""

import dis
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, compress, count, islice
from operator import is_not
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from ...config.limits import STATE_NODES, VALUE_DEPTH
from ...model.terms import Term
from ...wire.values import Aliases, Decoder, Encoder, NotRebuildableError, fields_of, set_field
from .. import callers
from .containers import ATOMS, Batch, Layout, NamedMembers, by_class, holds_state, known_size, layout_of
from .containers import is_data as is_data
from .invocation import Captured
from .trampoline import running_code

# The fields that a tool may change in a framework's context object.
_CONTEXT_FIELDS = ("deps", "context", "state", "usage")
_CONSTRUCTORS = ("__init__", "__post_init__")  # what these set is tracked by the class's name
_ABSENT: Any = object()
_MAX_HELPERS = 200

StatePath = tuple[Any, ...]
"""Where a value is found: the label of a root, then a key, index or attribute name for each level."""


class LibraryCall(Term):
    """A change that is repeated by calling a library. A recorded change holds the value under `deed`."""

    LANGGRAPH_EVENT = "langgraph event"
    LANGGRAPH_PUT = "langgraph put"
    LANGGRAPH_WRITE = "langgraph write"
    CAPTURED_STATE = "captured state"  # its arguments are the label of a `Captured`, and the value to write


library_call_handlers: dict[LibraryCall, Callable[..., None]] = {}
"""The function that repeats each kind of library call, given the recorded arguments."""


class PreparedChange(NamedTuple):
    """A recorded change that has been decoded, and is ready to apply."""

    target: Any  # the object to change, or the function that repeats a library call
    change: dict[str, Any]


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
            code = running_code(item.__code__)
            if callers.classify(code.co_filename) is callers.USER:
                codes.add(code)
        elif isinstance(item, type) and callers.is_user_class(item):
            seen.add(id(item))
            namespace = roots.setdefault(f"class {item.__module__}.{item.__qualname__}", NamedMembers(item))
            namespace.names |= dict.fromkeys(
                name for name in vars(item) if not name.startswith(("__", "_abc_", "model_"))
            )
    return roots


def _scan_function(function: FunctionType, roots: dict[str, Any]) -> list[Any]:
    """Add what one function can reach to `roots`, and return the values that it refers to."""
    code = running_code(function.__code__)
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
        roots.setdefault(f"module {owner.__name__}", NamedMembers(owner)).names |= names
        reached += [vars(owner)[name] for name in names if name in vars(owner)]
    owners = [*reached, *(value for label, value in roots.items() if label.startswith("argument "))]
    for cls in {item if isinstance(item, type) else type(item) for item in owners}:
        for base in filter(callers.is_user_class, cls.__mro__):
            reached += [base, *(vars(base)[name] for name in names if name in vars(base))]
    return reached


def _used_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names that code uses, including those in its nested functions."""
    yield from code.co_names
    for nested in _nested_code(code):
        yield from _used_names(nested)


def _nested_code(code: CodeType) -> list[CodeType]:
    return [running_code(constant) for constant in code.co_consts if isinstance(constant, CodeType)]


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
    found = [name for each in _nested_code(code) for name in _imports(each)]
    # Every other byte of CPython's bytecode is an opcode, so this avoids disassembling most functions.
    if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
        for instruction in dis.get_instructions(code):
            if instruction.opname.startswith("IMPORT_"):
                found += [f"import {name}" for name in str(instruction.argval).split(".")]
    return found


class StateSnapshot:
    """A copy of the state that a tool can reach, taken before the tool runs."""

    def __init__(self, function: Any, arguments: dict[str, Any], too_large: set[str]) -> None:
        """Take the snapshot.

        Variables in `too_large` are skipped, and any others past the limit are added to it.
        """
        self._batches: list[Batch] = []
        self._batch_of: dict[int, Batch] = {}  # by the `id()` of each container
        self._variables: dict[StatePath, Any] = {}  # the values from which containers were followed
        self._variable_paths: dict[int, StatePath] = {}  # by `id()`
        self._codes: set[CodeType] = set()
        for label, root in _find_roots(function, arguments, self._codes).items():
            if type(root) is NamedMembers:
                batch = self._batch_of[id(root)] = Batch(NamedMembers, Layout.ATTRIBUTES, [root], [])
                self._keep({(label,): root}, [batch])
                for name, value in batch.copies[0].items():
                    self._copy_reachable({(label, name): value}, f"{label}.{name}", too_large)
            elif layout_of(type(root)) or type(root) in ATOMS or isinstance(root, type | ModuleType):
                self._copy_reachable({(label,): root}, label, too_large)
            else:  # it may be a framework's context
                fields = fields_of(root).items()
                variables = {(label, name): value for name, value in fields if name in _CONTEXT_FIELDS}
                self._copy_reachable(variables, label, too_large)

    def definitions(self) -> Iterator[str]:
        """Yield the names of the user's code that the tool can reach, or that made its objects."""
        value_classes = {batch.cls for batch in self._batches}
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

    def _keep(self, variables: dict[StatePath, Any], batches: list[Batch]) -> None:
        self._batches += batches
        self._variables |= variables
        for path, value in variables.items():
            if (batch := self._batch_of.get(id(value))) and batch in batches:
                self._variable_paths.setdefault(id(value), path)

    def _copy_reachable(self, variables: dict[StatePath, Any], label: str, too_large: set[str]) -> None:
        """Copy the containers that can be reached from some values, or none of them if there are too many."""
        waiting = [value for value in variables.values() if type(value) not in ATOMS]
        if not waiting or label in too_large:
            return
        batches: list[Batch] = []
        if self._copy_levels(waiting, max(map(len, variables)), batches):
            self._keep(variables, batches)
            return
        too_large.add(label)
        for value in chain.from_iterable(batch.values for batch in batches):
            del self._batch_of[id(value)]

    def _copy_levels(self, waiting: list[Any], depth: int, batches: list[Batch]) -> bool:
        """Copy containers breadth first, adding to `batches`. Return False if there are too many."""
        budget, parents = STATE_NODES, list[Batch]()
        while waiting:
            level = []
            for cls, values in by_class(waiting):
                if (layout := layout_of(cls)) is None:
                    continue
                new = dict(zip(map(id, values), values, strict=True))
                for known in new.keys() & self._batch_of.keys():
                    del new[known]
                if not (values := list(new.values())):
                    continue
                if depth > VALUE_DEPTH or len(values) + known_size(cls, values) > budget:
                    return False
                batch = Batch(cls, layout, values, parents)
                if (budget := budget - batch.size) < 0:
                    return False
                self._batch_of |= dict.fromkeys(new, batch)
                batches.append(batch)
                level.append(batch)
            waiting = list(chain.from_iterable(map(Batch.inner_values, level)))
            parents, depth = level, depth + 1
        return True

    def _path_of(self, value: Any) -> list[Any]:
        """Return the path of a container in the snapshot, as JSON."""
        keys: list[Any] = []
        while id(value) not in self._variable_paths:
            holders = (batch.holder_of(value) for batch in self._batch_of[id(value)].parents)
            value, key = next(filter(None, holders))
            keys.insert(0, key)
        path: list[Any] = Encoder(holds_state).encode([*self._variable_paths[id(value)], *keys])
        return path

    def _container_at(self, path: StatePath) -> Any:
        """Return the container that was at a path when the snapshot was taken."""
        start = 2 if path[:2] in self._variables else 1
        with suppress(LookupError, TypeError):
            value = self._variables[path[:start]]
            for key in path[start:]:
                value = self._batch_of[id(value)].copy_of(value)[key]
            if id(value) in self._batch_of:
                return value
        raise NotRebuildableError(".".join(map(str, path)))

    def changes(self, aliases: Aliases) -> tuple[list[dict[str, Any]], list[str]]:
        """Return the changes as JSON, and the classes of the values that could not be stored."""
        changes: list[dict[str, Any]] = []
        unrecordable: list[str] = []
        changed = ((batch.layout, *each) for batch in self._batches for each in batch.maybe_changed())
        for layout, value, before, after in changed:
            if layout is Layout.MEASURED:
                if before and after != before:
                    unrecordable.append(f"changed {type(value).__name__}")
                continue
            for change in _differences(layout, before, after):
                encoder = Encoder(is_data, self.reference, aliases)
                encoded = {name: encoder.encode(item) for name, item in change.items()}
                if encoder.opaque:
                    unrecordable += encoder.opaque
                else:
                    changes.append({"at": self._path_of(value)} | encoded)
        return changes, unrecordable

    def reference(self, value: Any) -> dict[str, Any] | None:
        """Return a `ref` to a value if it was in the snapshot, so that a replay keeps its identity."""
        if id(value) not in self._batch_of or type(value) is tuple:
            return None
        return {"$": "ref", "at": self._path_of(value)}

    def linked_decoder(self, decoder: Decoder) -> Decoder:
        """Return a decoder that resolves each `ref` to the object at that path in this snapshot."""
        return decoder.resolving(lambda data: self._container_at(tuple(decoder.decode(data["at"]))))


def prepare(
    changes: list[dict[str, Any]], decoder: Decoder, captured: dict[str, Captured]
) -> list[PreparedChange]:
    """Decode recorded changes against this process's objects, without making any yet."""

    def target(change: dict[str, Any]) -> Any:
        if change.get("deed") == LibraryCall.CAPTURED_STATE:
            if (label := change["arguments"][0]) not in captured:
                raise NotRebuildableError(label)
            return lambda _, value: captured[label].write(value)
        if "deed" in change:
            return library_call_handlers[LibraryCall(change["deed"])]
        return decoder.decode({"$": "ref", "at": change["at"]})

    return [PreparedChange(target(change), decoder.decode(change)) for change in changes]


def _same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and type(old) in ATOMS and old == new)


def _is_reordered(before: dict[Any, Any], after: dict[Any, Any]) -> bool:
    return [key for key in before if key in after] != [key for key in after if key in before]


def _differences(layout: Layout, before: Any, after: Any) -> Iterator[dict[str, Any]]:
    """Yield the changes that turn one shallow copy of a container into another."""
    if layout in (Layout.ITEMS, Layout.ATTRIBUTES):
        items: Iterator[tuple[Any, Any]] = iter(after.items())
        if len(before) <= len(after) and not any(map(is_not, before, after)):
            # No key has gone or moved, so only the new ones and those with another value need a look.
            replaced = compress(after.items(), map(is_not, before.values(), after.values()))
            items = chain(replaced, islice(items, len(before), None))
        elif layout is Layout.ITEMS and _is_reordered(before, after):
            yield {"all": after}
            return
        else:
            yield from ({"delete": key} for key in before if key not in after)
        yield from ({"set": {key: item}} for key, item in items if not _same(before.get(key, _ABSENT), item))
    elif layout is Layout.SEQUENCE:
        # Everything from the first item that differs is replaced.
        places = compress(count(), map(is_not, before, after))
        start = next((at for at in places if not _same(before[at], after[at])), min(len(before), len(after)))
        if start < max(len(before), len(after)):
            yield {"from": start, "items": after[start:]}
    elif before == after:
        return
    elif layout is Layout.SET:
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
    is_plain = type(target) in (NamedMembers, CellType)
    owner = target.owner if type(target) is NamedMembers else target
    if "delete" in change:
        with suppress(AttributeError):
            (delattr if is_plain else object.__delattr__)(owner, change["delete"])
    for name, item in change.get("set", {}).items():
        (setattr if is_plain else set_field)(owner, name, item)
