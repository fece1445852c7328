"""Makes shallow copies of the agent's containers, and finds those that have changed since.

A tool may reach thousands of containers, and they are copied and compared at each call. So those of one class
are handled together, with `map` and `itertools`, whose loops run in C.
"""

import random
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property
from itertools import accumulate, chain, compress, count, repeat
from operator import is_, is_not, methodcaller, not_, or_
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from ...wire.values import fields_of, slots_of
from .. import callers

ATOMS = frozenset({type(None), bool, int, float, str, bytes})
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
_SIZED: tuple[Any, ...] = (dict, list, tuple, deque, bytearray, set)
_COMPARED_AT_ONCE = 128

tracked_classes: set[type] = set()
"""The classes of frameworks whose objects are treated as the user's own are."""

followed_fields: dict[type, tuple[str, ...]] = {}
"""For a framework's class whose objects cannot be stored, the attributes whose changes are tracked."""


class Layout(Enum):
    """How a container holds its contents, which decides how two copies of it are compared."""

    ATTRIBUTES = auto()
    ITEMS = auto()
    SEQUENCE = auto()
    SET = auto()
    RANDOM_STATE = auto()
    MEASURED = auto()  # one of `_UNREPEATABLE`


class NamedMembers:
    """The members of a module or class that a tool's code refers to by name."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.names: dict[str, None] = {}  # used as an ordered set

    def copy(self) -> dict[str, Any]:
        namespace = vars(self.owner)
        return {name: namespace[name] for name in self.names if name in namespace}


def holds_state(cls: type) -> bool:
    """True if a snapshot follows the attributes of this class's objects."""
    if callers.is_user_class(cls) or hasattr(cls, "__pydantic_fields__") or cls is SimpleNamespace:
        return True
    return cls in tracked_classes


def is_data(cls: type) -> bool:
    """True if a value of this class is stored field by field."""
    return holds_state(cls) or hasattr(cls, "__dataclass_fields__") or hasattr(cls, "_fields")


def _followed_fields_of(cls: type) -> tuple[str, ...] | None:
    return next((followed_fields[base] for base in cls.__mro__ if base in followed_fields), None)


def layout_of(cls: type) -> Layout | None:
    """Return the layout of a class's objects, or None if their changes are not tracked."""
    if issubclass(cls, dict):
        return Layout.ITEMS
    if issubclass(cls, list | tuple | deque | bytearray):
        return Layout.SEQUENCE
    if issubclass(cls, set):
        return Layout.SET
    if cls is NamedMembers or cls is CellType:
        return Layout.ATTRIBUTES
    if cls is random.Random:
        return Layout.RANDOM_STATE
    if (cls.__module__, cls.__name__) in _UNREPEATABLE:
        return Layout.MEASURED
    if issubclass(cls, type | Enum | FunctionType | ModuleType):
        return None
    # Frameworks count tokens in objects such as Pydantic AI's `RunUsage`, which a sub-agent adds to.
    if holds_state(cls) or (cls.__name__.endswith("Usage") and is_data(cls)):
        return Layout.ATTRIBUTES
    return Layout.ATTRIBUTES if followed_fields and _followed_fields_of(cls) else None


def by_class(values: list[Any]) -> Iterator[tuple[type, list[Any]]]:
    """Yield each class among the values, with its objects."""
    classes = list(map(type, values))
    distinct = dict.fromkeys(classes)
    for cls in distinct:
        yield cls, values if len(distinct) == 1 else list(compress(values, map(is_, classes, repeat(cls))))


def known_size(cls: type, values: list[Any]) -> int:
    """Return how many members these objects of one class have, if that is known without copying them."""
    base = next((base for base in _SIZED if issubclass(cls, base)), None)
    return sum(map(len if cls is base else base.__len__, values)) if base else 0


class Batch:
    """Some containers of one class, each with a shallow copy of its contents."""

    def __init__(self, cls: type, layout: Layout, values: list[Any], parents: list["Batch"]) -> None:
        """Copy the containers. `parents` are the batches in whose members they were found."""
        self.cls, self.layout, self.values, self.parents = cls, layout, values, parents
        self._is_mapping = layout in (Layout.ITEMS, Layout.ATTRIBUTES)
        self.has_members = self._is_mapping or layout is Layout.SEQUENCE
        self.copies = self._copy(values)
        self._sizes = list(map(len, self.copies))
        self.size = len(values) + sum(self._sizes)
        self._members = list(self._members_of(self.copies)) if self.has_members else []

    def _copy(self, values: list[Any]) -> list[Any]:
        cls, layout = self.cls, self.layout
        copy: Callable[[Any], Any]
        if cls is dict or cls is NamedMembers:
            copy = cls.copy
        elif layout is Layout.ITEMS:
            return list(map(dict, map(dict.items, values)))
        elif cls is CellType:
            copy = _copy_cell
        elif layout is Layout.ATTRIBUTES:
            return _copy_fields(cls, values)
        elif layout is Layout.SEQUENCE:
            copy = list
        elif layout is Layout.SET:
            copy = set
        else:
            copy = random.Random.getstate if layout is Layout.RANDOM_STATE else _measure
        return list(map(copy, values))

    def _members_of(self, copies: list[Any]) -> Iterable[Any]:
        return chain.from_iterable(map(dict.values, copies) if self._is_mapping else copies)

    def inner_values(self) -> Iterable[Any]:
        """Return the members that may be containers themselves."""
        if ATOMS.issuperset(map(type, self._members)):
            return ()
        return compress(self._members, map(not_, map(ATOMS.__contains__, map(type, self._members))))

    @cached_property
    def _offsets(self) -> list[int]:
        """Where each container's members start in `_members`, and where the last one's end."""
        return list(accumulate(self._sizes, initial=0))

    @cached_property
    def _copies_by_id(self) -> dict[int, Any]:
        return dict(zip(map(id, self.values), self.copies, strict=True))

    def copy_of(self, value: Any) -> Any:
        return self._copies_by_id[id(value)]

    @cached_property
    def _positions(self) -> dict[int, int]:
        """By `id()`, where each member first occurs in `_members`."""
        return dict(zip(map(id, reversed(self._members)), count(len(self._members) - 1, -1)))

    @cached_property
    def _keys(self) -> list[Any]:
        return list(chain.from_iterable(self.copies))

    def holder_of(self, member: Any) -> tuple[Any, Any] | None:
        """Return a container that held `member` when it was copied, and the key or index that it had."""
        if (position := self._positions.get(id(member))) is None:
            return None
        number = bisect_right(self._offsets, position) - 1
        key = self._keys[position] if self._is_mapping else position - self._offsets[number]
        return self.values[number], key

    def maybe_changed(self) -> Iterator[tuple[Any, Any, Any]]:
        """Yield each container that may have changed, with its old copy and a new one."""
        if self.cls is tuple:
            return
        # A plain dictionary or list can be read as it is, in a call that no other thread interrupts.
        is_plain = self.cls is dict or self.cls is list
        current = self.values if is_plain else self._copy(self.values)
        if not self.has_members:
            yield from zip(self.values, self.copies, current, strict=True)
            return
        for start in range(0, len(current), _COMPARED_AT_ONCE):
            part = slice(start, start + _COMPARED_AT_ONCE)
            if not self._is_unchanged(part, current[part]):
                after = self._copy(current[part]) if is_plain else current[part]
                yield from zip(self.values[part], self.copies[part], after, strict=True)

    def _is_unchanged(self, part: slice, current: list[Any]) -> bool:
        """True if these containers hold the very same keys and members, in the same order."""
        before = self._members[self._offsets[part.start] : self._offsets[part.start + len(current)]]
        if list(map(len, current)) != self._sizes[part]:
            return False
        try:
            if any(map(is_not, before, self._members_of(current))):
                return False
            keys = chain.from_iterable(self.copies[part]), chain.from_iterable(current)
            return not (self._is_mapping and any(map(is_not, *keys)))
        except RuntimeError:  # a finalizer, or a thread that it let in, has resized a dictionary
            return False


def _copy_cell(cell: CellType) -> dict[str, Any]:
    with suppress(ValueError):  # empty
        return {"cell_contents": cell.cell_contents}
    return {}


def _measure(value: Any) -> list[Any]:
    with suppress(ValueError):  # closed
        return [_UNREPEATABLE[type(value).__module__, type(value).__name__](value)]
    return []


def _copy_fields(cls: type, values: list[Any]) -> list[dict[str, Any]]:
    """Return `fields_of` each of these objects."""
    if followed_fields and not holds_state(cls) and (names := _followed_fields_of(cls)):
        return [{name: each[name] for name in names if name in each} for each in map(vars, values)]
    # This fails where a slot is empty, or an object has been given another class.
    with suppress(AttributeError, TypeError):
        dicts = map(object.__getattribute__, values, repeat("__dict__")) if cls.__dictoffset__ else None
        if not (slots := slots_of(cls)):
            return list(map(dict, dicts or repeat((), len(values))))
        rows = zip(*(map(slot.__get__, values) for _, slot in slots), strict=True)
        slotted = map(dict, map(zip, repeat([name for name, _ in slots]), rows))
        return list(map(or_, dicts, slotted) if dicts else slotted)
    return list(map(fields_of, values))
