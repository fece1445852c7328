"""Stores the values that pass between an app and SQLite: parameters, cells, and calls of its own functions.

Cells are stored as SQLite gave them. The app's converters and text factory are applied afterwards, so that
today's code makes the values in a replay too.
"""

import _sqlite3
import math
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ....config.limits import BODY_BYTES, QUERY_ANSWER_BYTES, SQL_FUNCTION_CALLS
from ....wire.own_errors import raise_if_thrown_in
from ... import callers
from ..cells import raw_cell, stored_cell
from ..queries import TOO_LARGE

_PLAIN = frozenset({int, str, type(None)})
_PARAMETER_NAME = re.compile(r"[:@$?](\w+)")


class CallLog:
    """The calls of the app's functions in one query. Those past either limit are left out."""

    __slots__ = ("_size", "calls")

    def __init__(self) -> None:
        self.calls: list[Any] = []
        self._size = 0

    def add(self, name: str, steps: list[tuple[Any, ...]], results: list[Any]) -> None:
        """`results` holds what the function returned, or nothing if it raised."""
        if len(self.calls) + len(steps) <= SQL_FUNCTION_CALLS:
            self._size += sum(map(size_of, steps)) + size_of(results)
            if self._size <= QUERY_ANSWER_BYTES:
                result = stored(results[0]) if results else {"raised": True}
                self.calls.append([name, [list(map(stored, step)) for step in steps], result])


class Capture(threading.local):
    """What this thread's SQLite is being asked for at the moment."""

    is_raw = False  # converters and text factories hand over what they are given
    log: CallLog | None = None


capture = Capture()


class _Unconverted(NamedTuple):
    """The bytes that a converter, or with no name the text factory, is about to be given."""

    converter: str | None
    data: bytes


class Deferred:
    """Stands in for a converter or a text factory, and puts off the conversion while cells are recorded."""

    def __init__(self, function: Callable[[bytes], Any], name: str | None = None) -> None:
        self.__wrapped__, self._name = function, name

    def __call__(self, data: bytes) -> Any:
        return _Unconverted(self._name, data) if capture.is_raw else self.__wrapped__(data)


def defer_converters() -> None:
    """Wrap every converter. A cursor looks them up as it executes, by types that Python is never shown."""
    for name, function in list(_sqlite3.converters.items()):
        if type(function) is not Deferred:
            _sqlite3.converters[name] = Deferred(function, name)


def stored(value: Any) -> Any:
    """Return one of SQLite's values as JSON."""
    if type(value) in _PLAIN:
        return value
    if type(value) is _Unconverted:
        if value.converter is None:
            return value.data.decode(errors="surrogateescape")
        return {"converter": value.converter, "blob": stored_cell(value.data)}
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {"real": float.__repr__(value)}
    if isinstance(value, int | str):
        return int.__int__(value) if isinstance(value, int) else str.__str__(value)
    try:
        return {"blob": stored_cell(bytes(memoryview(value)))}
    except (TypeError, ValueError):  # SQLite refuses it too
        return {"unsupported": type(value).__name__}


def loaded(cell: Any) -> Any:
    """Return the value that `stored` was given."""
    if type(cell) is not dict:
        return cell
    if "real" in cell:
        return float(cell["real"])
    data = raw_cell(cell["blob"]) or b""
    return _Unconverted(cell["converter"], data) if "converter" in cell else data


def converted(value: Any, text_factory: Callable[[bytes], Any]) -> Any:
    """Return a cell as the app receives it."""
    if type(value) is _Unconverted:
        return (_sqlite3.converters[value.converter] if value.converter else text_factory)(value.data)
    if type(value) is str and text_factory is not str:
        return text_factory(value.encode(errors="surrogateescape"))
    return value


def size_of(values: Any) -> int:
    """Return about how many bytes a row, or a list of parameters, holds."""
    size = 0
    for value in values:
        data = value.data if type(value) is _Unconverted else value
        if isinstance(data, str | bytes | bytearray):
            size += len(data)
        else:
            size += data.nbytes if type(data) is memoryview else 8
    return size


class Bound(NamedTuple):
    """The parameters of one execution."""

    values: Any  # to give to SQLite
    stored: Any
    size: int


def bind(statement: str, parameters: Any) -> Bound:
    """Adapt the parameters as SQLite would, so that each adapter runs once."""
    try:
        if isinstance(parameters, dict):  # SQLite reads only the names that it needs
            named = {}
            for name in dict.fromkeys(_PARAMETER_NAME.findall(statement)):
                if name in parameters or hasattr(parameters, "__missing__"):
                    named[name] = _adapted(parameters[name])
            size = size_of(named.values())
            kept = TOO_LARGE if size > BODY_BYTES else {name: stored(value) for name, value in named.items()}
            return Bound({**parameters, **named}, kept, size)
        if isinstance(parameters, tuple | list | _sqlite3.Row) or not hasattr(parameters, "keys"):
            listed = [_adapted(parameters[at]) for at in range(len(parameters))]
            size = size_of(listed)
            return Bound(listed, TOO_LARGE if size > BODY_BYTES else list(map(stored, listed)), size)
    except Exception as error:  # SQLite meets the same fault, and reports it in its own way
        raise_if_thrown_in(error)
    return Bound(parameters, {"unsupported": type(parameters).__name__}, 0)


def _adapted(value: Any) -> Any:
    if type(value) in _PLAIN or type(value) in (float, bytes):
        return value
    protocol = _sqlite3.PrepareProtocol
    adapted = _sqlite3.adapt(value, protocol, value)
    # SQLite adapts whatever it is given, which must not be a second time.
    return value if (type(adapted), protocol) in _sqlite3.adapters else adapted


class Batch:
    """The parameters of `executemany`, which are stored as they are read."""

    def __init__(self, statement: str, rows: Any) -> None:
        self._statement, self._rows = statement, iter(rows)
        self.stored: list[Any] = []
        self.count = self.size = 0
        self.is_exhausted = False

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        self.is_exhausted = True  # also if the app's generator raises
        row = next(self._rows)
        self.is_exhausted, self.count = False, self.count + 1
        if self.size > QUERY_ANSWER_BYTES:
            return row
        bound = bind(self._statement, row)
        self.size += bound.size
        self.stored.append(bound.stored)
        return bound.values


class Callback:
    """A function or aggregate of the app's that SQLite calls. A replay calls it with the same arguments."""

    def __init__(self, name: str, function: Any, *, is_aggregate: bool = False) -> None:
        self._name, self._function, self._is_aggregate = name, function, is_aggregate

    @staticmethod
    def is_for(function: Any) -> bool:
        """True for the user's own code. A library's functions are not edited, and Django adds dozens."""
        if isinstance(function, type):
            return callers.is_user_class(function)
        code = getattr(function, "__code__", None)
        return code is not None and callers.classify(code.co_filename) is callers.USER

    def __call__(self, *arguments: Any) -> Any:
        if self._is_aggregate:
            return _Aggregate(self, self._function())
        return self.noted([arguments], lambda: self._function(*arguments))

    def noted(self, steps: list[tuple[Any, ...]], run: Callable[[], Any]) -> Any:
        """Run a call, and keep its arguments and result."""
        log, was_raw, results = capture.log, capture.is_raw, []
        capture.is_raw = False
        try:
            results.append(run())
            return results[0]
        finally:
            capture.is_raw = was_raw
            if log:
                log.add(self._name, steps, results)

    def repeat(self, steps: list[list[Any]]) -> Any:
        """Make a recorded call again, and return its stored result."""
        try:
            if not self._is_aggregate:
                return stored(self._function(*map(loaded, steps[0])))
            aggregate = self._function()
            for step in steps:
                aggregate.step(*map(loaded, step))
            return stored(aggregate.finalize())
        except Exception:
            return {"raised": True}


class _Aggregate:
    """One group's instance of an aggregate, with the steps that it has taken."""

    def __init__(self, callback: Callback, instance: Any) -> None:
        self._callback, self._instance = callback, instance
        self._steps: list[tuple[Any, ...]] = []  # once these are past a limit, so is the call
        self._size = 0

    def step(self, *arguments: Any) -> None:
        if len(self._steps) <= SQL_FUNCTION_CALLS and self._size <= QUERY_ANSWER_BYTES:
            self._steps.append(arguments)
            self._size += size_of(arguments)
        self._instance.step(*arguments)

    def finalize(self) -> Any:
        return self._callback.noted(self._steps, lambda: self._instance.finalize())
