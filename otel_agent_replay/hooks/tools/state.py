"""What a tool changes inside the process, so that a replay can make the same changes without it.

A snapshot holds a shallow copy of every container that the tool can reach from its arguments, its
closure and the globals that it, or its helpers, name. Comparing by identity then shows what changed.
"""

import dis
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from operator import methodcaller
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from ...config.limits import STATE_NODES, VALUE_DEPTH
from ...wire.values import Aliases, Decoder, Encoder, NotRebuildableError, fields_of, set_field
from .. import callers
from .trampoline import original_code

_ATOMS = frozenset({type(None), bool, int, float, str, bytes})
_CARRIED = ("deps", "context", "state", "usage")  # what a tool may change in a framework's context object
# Objects whose changes can be noticed but not made again, since someone may be waiting on them.
_SEALED: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("queue", "Queue"): lambda queue: len(queue.queue),
    ("asyncio.queues", "Queue"): methodcaller("qsize"),
    ("threading", "Event"): methodcaller("is_set"),
    ("asyncio.locks", "Event"): methodcaller("is_set"),
    ("_io", "StringIO"): methodcaller("tell"),
    ("_io", "BytesIO"): methodcaller("tell"),
}
_CONSTRUCTORS = ("__init__", "__post_init__")  # what they set is followed by its name
_ABSENT: Any = object()
_MOST_HELPERS = 200

Path = tuple[Any, ...]

DEEDS: dict[str, Callable[..., None]] = {}
"""Changes that are made again by a call to a library, under the names that recordings give them."""


def holds_state(kind: type) -> bool:
    return callers.is_user_class(kind) or hasattr(kind, "__pydantic_fields__") or kind is SimpleNamespace


def is_data(kind: type) -> bool:
    """Whether a value of this class is stored field by field."""
    return holds_state(kind) or hasattr(kind, "__dataclass_fields__") or hasattr(kind, "_fields")


class _Names:
    """The part of a module or class that a tool's code names."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.names: dict[str, None] = {}


def _roots(function: Any, arguments: dict[str, Any], codes: set[CodeType]) -> dict[str, Any]:
    roots = {f"argument {name}": value for name, value in arguments.items()}
    waiting: list[Any] = [function, *map(type, arguments.values())]
    seen: set[int] = set()
    while waiting and len(seen) < _MOST_HELPERS:
        item = waiting.pop()
        item = item.__func__ if type(item) in (MethodType, staticmethod, classmethod) else item
        if id(item) in seen:
            continue
        if type(item) is FunctionType:
            seen.add(id(item))
            waiting += _scan(item, roots)
            code = original_code(item)
            if callers.classify(code.co_filename) == callers.USER:
                codes.add(code)
        elif isinstance(item, type) and callers.is_user_class(item):
            seen.add(id(item))
            space = roots.setdefault(f"class {item.__module__}.{item.__qualname__}", _Names(item))
            space.names |= dict.fromkeys(
                name for name in vars(item) if not name.startswith(("__", "_abc_", "model_"))
            )
    return roots


def _scan(function: FunctionType, roots: dict[str, Any]) -> list[Any]:
    """Add what one function can reach, and give the functions and classes that it names."""
    code = original_code(function)
    reached = []
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            reached.append(cell.cell_contents)
        if callers.classify(code.co_filename) == callers.USER:
            roots.setdefault(f"variable {code.co_qualname}.{name}", cell)
    module = sys.modules.get(function.__globals__.get("__name__", ""))
    if module is None or not callers.is_user_module(module):
        return [item for item in reached if type(item) is FunctionType]
    names = dict.fromkeys(_names(code))
    modules: list[Any] = [
        module,
        *(item for name in names if callers.is_user_module(item := vars(module).get(name))),
    ]
    for owner in modules:
        roots.setdefault(f"module {owner.__name__}", _Names(owner)).names |= names
        reached += [vars(owner)[name] for name in names if name in vars(owner)]
    owners = [*reached, *(value for label, value in roots.items() if label.startswith("argument "))]
    for kind in {item if isinstance(item, type) else type(item) for item in owners}:
        for base in filter(callers.is_user_class, kind.__mro__):
            reached += [base, *(vars(base)[name] for name in names if name in vars(base))]
    return reached


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


@lru_cache(maxsize=1024)
def _definitions(code: CodeType) -> list[str]:
    """A function, what it names and imports, and where its closure's values come from."""
    found = [f"{code.co_filename}:{code.co_qualname}", *_names(code), *_imports(code)]
    outer = code.co_qualname if code.co_freevars else ""
    while outer := outer.rpartition(".<locals>.")[0]:
        found.append(f"call {outer.rpartition('.')[2]}")
        found += [f"{code.co_filename}:{outer}.<locals>.{name}" for name in code.co_freevars]
    return found


def _imports(code: CodeType) -> list[str]:
    """What a function imports as it runs cannot be followed beforehand, so any edit to it counts."""
    found = [name for each in code.co_consts if isinstance(each, CodeType) for name in _imports(each)]
    if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
        steps = (step for step in dis.get_instructions(code) if step.opname.startswith("IMPORT_"))
        found += [f"import {name}" for step in steps for name in str(step.argval).split(".")]
    return found


def _view(value: Any) -> tuple[str, Any] | None:
    """How a value holds others, and a shallow copy of them."""
    kind = type(value)
    if kind is _Names:
        space = vars(value.owner)
        return "attributes", {name: space[name] for name in value.names if name in space}
    if kind is CellType:
        with suppress(ValueError):
            return "attributes", {"cell_contents": value.cell_contents}
        return "attributes", {}
    if issubclass(kind, dict):
        return "items", dict(dict.items(value))
    if issubclass(kind, list | tuple | deque | bytearray):
        return "sequence", list(value)
    if issubclass(kind, set):
        return "set", set(value)
    if kind is random.Random:
        return "generator", value.getstate()
    if measure := _SEALED.get((kind.__module__, kind.__name__)):
        with suppress(ValueError):  # closed
            return "sealed", [measure(value)]
    if issubclass(kind, type | Enum | FunctionType | ModuleType):
        return None
    if holds_state(kind) or (kind.__name__.endswith("Usage") and is_data(kind)):
        return "attributes", fields_of(value)
    return None


def _members(value: Any, view: tuple[str, Any] | None, depth: int) -> Iterator[tuple[Any, Any]]:
    if view is None:
        if depth == 1 and not isinstance(value, type | ModuleType):
            yield from ((name, item) for name, item in fields_of(value).items() if name in _CARRIED)
    elif view[0] == "sequence":
        yield from enumerate(view[1])
    elif view[0] in ("items", "attributes"):
        yield from view[1].items()


class StateSnapshot:
    def __init__(self, function: Any, arguments: dict[str, Any], too_large: set[str]) -> None:
        """`too_large` gains the variables that are past the limit, and those already in it are skipped."""
        self._before: dict[int, tuple[Any, Path, tuple[str, Any]]] = {}
        self._by_path: dict[Path, Any] = {}
        self._codes: set[CodeType] = set()
        for label, root in _roots(function, arguments, self._codes).items():
            if type(root) is _Names and (view := _view(root)):
                self._keep(root, (label,), view)
                for name, value in view[1].items():
                    self._take(value, (label, name), f"{label}.{name}", too_large)
            else:
                self._take(root, (label,), label, too_large)

    def definitions(self) -> Iterator[str]:
        """The user's code that the tool can reach, also through its objects, and what made those."""
        kinds = {type(value) for value, _, _ in self._before.values()}
        classes = {base for kind in kinds for base in kind.__mro__ if callers.is_user_class(base)}
        found = {name for base in classes for name in (base.__name__, f"call {base.__name__}")}
        members = [pair for base in classes for pair in vars(base).items() if pair[0] not in _CONSTRUCTORS]
        codes = set(self._codes)
        while True:
            found.update(*map(_definitions, codes))
            used = [member for name, member in members if name in found or name.startswith("__")]
            members = [pair for pair in members if pair[0] not in found and not pair[0].startswith("__")]
            if not used:
                yield from found  # lazily, so that recording does not pay for it
                return
            for member in used:
                _roots(member.fget if type(member) is property else member, {}, codes)

    def _keep(self, value: Any, path: Path, view: tuple[str, Any]) -> None:
        self._before[id(value)] = value, path, view
        self._by_path[path] = value

    def _take(self, start: Any, path: Path, label: str, too_large: set[str]) -> None:
        found: dict[int, tuple[Any, Path, tuple[str, Any]]] = {}
        waiting, budget = deque([(start, path)]), STATE_NODES
        while waiting and label not in too_large:
            value, path = waiting.popleft()
            if type(value) in _ATOMS or id(value) in found or id(value) in self._before:
                continue
            view = _view(value)
            if view is not None:
                found[id(value)] = value, path, view
                budget -= 1 + len(view[1])
            if budget < 0 or len(path) > VALUE_DEPTH:
                too_large.add(label)
                return
            members = _members(value, view, len(path))
            waiting += ((item, (*path, key)) for key, item in members if type(item) not in _ATOMS)
        for value, path, view in found.values():
            self._keep(value, path, view)

    def changes(self, aliases: Aliases) -> tuple[list[dict[str, Any]], list[str]]:
        """What has changed since, as JSON, and the classes of new values that could not be stored."""
        changes, lost = [], []
        for value, path, (how, before) in self._before.values():
            now = _view(value)
            if how == "sealed":
                lost += [f"changed {type(value).__name__}"] if now != (how, before) else []
                continue
            for change in _differences(how, before, now[1] if now else before):
                encoder = Encoder(is_data, self.reference, aliases)
                encoded = {name: encoder.encode(item) for name, item in change.items()}
                if encoder.opaque:
                    lost += encoder.opaque
                else:
                    changes.append({"at": Encoder(holds_state).encode(list(path))} | encoded)
        return changes, lost

    def reference(self, value: Any) -> dict[str, Any] | None:
        """A value that was there before keeps its identity."""
        known = self._before.get(id(value))
        if known is None or type(value) is tuple:
            return None
        return {"$": "ref", "at": Encoder(holds_state).encode(list(known[1]))}

    def linked(self, decoder: Decoder) -> Decoder:
        """A decoder for which each `ref` is today's object at that path."""

        def resolve(data: dict[str, Any]) -> Any:
            path = tuple(decoder.decode(data["at"]))
            if path not in self._by_path:
                raise NotRebuildableError(".".join(map(str, path)))
            return self._by_path[path]

        return decoder.resolving(resolve)


def prepare(changes: list[dict[str, Any]], linked: Decoder) -> list[tuple[Any, dict[str, Any]]]:
    """Rebuild recorded changes against today's objects, without making any yet."""

    def target(change: dict[str, Any]) -> Any:
        return DEEDS[change["deed"]] if "deed" in change else linked.decode({"$": "ref", "at": change["at"]})

    return [(target(change), linked.decode(change)) for change in changes]


def _same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and type(old) in _ATOMS and old == new)


def _differences(how: str, before: Any, now: Any) -> Iterator[dict[str, Any]]:
    if how in ("items", "attributes"):
        if how == "items" and [key for key in before if key in now] != [key for key in now if key in before]:
            yield {"all": now}
            return
        yield from ({"delete": key} for key in before if key not in now)
        yield from (
            {"set": {key: item}} for key, item in now.items() if not _same(before.get(key, _ABSENT), item)
        )
    elif how == "sequence":
        start = next((at for at, pair in enumerate(zip(before, now, strict=False)) if not _same(*pair)), None)
        if start is not None or len(before) != len(now):
            start = min(len(before), len(now)) if start is None else start
            yield {"from": start, "items": now[start:]}
    elif before != now:
        yield {"add": now - before, "remove": before - now} if how == "set" else {"state": now}


def apply(prepared: list[tuple[Any, dict[str, Any]]]) -> None:
    """Make the changes. Each says what is there afterwards, so tools that overlapped do not double up."""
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
    base: Any = next(kind for kind in type(target).__mro__ if kind.__name__ in ("OrderedDict", "dict"))
    if "all" in change:
        base.clear(target)
    if "delete" in change:
        base.pop(target, change["delete"], None)
    for key, item in change.get("all", change.get("set", {})).items():
        base.__setitem__(target, key, item)


def _change_attributes(target: Any, change: dict[str, Any]) -> None:
    plain = type(target) in (_Names, CellType)
    owner = target.owner if type(target) is _Names else target
    if "delete" in change:
        with suppress(AttributeError):
            (delattr if plain else object.__delattr__)(owner, change["delete"])
    for name, item in change.get("set", {}).items():
        (setattr if plain else set_field)(owner, name, item)
