"""Notices when a tool's function is made anew, as a closure of each request is, without searching the heap.

Each function that is not yet hooked holds a reference to its original code, so CPython's reference count
shows that there is a new one. Once the functions that are made from some code have kept standing for the same
tools, the code that makes them is given the trampoline, and later ones are hooked from the start.
"""

import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from weakref import WeakSet

from .. import callers
from . import trampoline

_SIGHTINGS_BEFORE_PREHOOK = 3


class ToolCode:
    """The original code of a function that has been hooked, and what is known of the others made from it."""

    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.prehook: CodeType | None = None  # the trampoline that new functions are made from
        self.sightings = 0  # searches that have found a new function
        self._trampolines: dict[int, CodeType] = {}  # by `id()`, each one that its functions have been given
        self._is_shared = False  # it is also the code of functions that are not tools, as a decorator's is
        self._others: WeakSet[FunctionType] = WeakSet()  # those functions
        self._makers: list[CodeType] = []  # the code of functions that may make it
        self._expected_references = 0

    def _references(self) -> int:
        return sys.getrefcount(self.code) - len(self._others)

    def has_new_function(self) -> bool:
        """True if a function may have been made from this code that no search has seen."""
        references = self._references()
        self._expected_references = min(self._expected_references, references)
        return references > self._expected_references

    def note_function(self, function: FunctionType) -> None:
        """Note what a search has made of one function with this code."""
        if function.__code__ is self.code:
            self._is_shared = True
            self._others.add(function)
        elif function.__code__ is not self.prehook:
            self._trampolines[id(function.__code__)] = function.__code__

    def note_hooked(self, function: FunctionType) -> None:
        self._others.discard(function)

    def note_full_search(self, functions_in_file: list[FunctionType]) -> None:
        """Take it that every function with this code has been seen."""
        name = self.code.co_qualname
        codes = map(trampoline.original_code, functions_in_file)
        makers = {id(code): code for code in codes if name.startswith(f"{code.co_qualname}.<locals>.")}
        self._makers = list(makers.values()) or self._makers
        self._expected_references = self._references()

    def update_prehook(self) -> None:
        """Have new functions made from the trampoline, for as long as they all stand for the same tools."""
        if self._is_shared or len(self._trampolines) != 1:
            if self.prehook:
                self._replace(self.prehook, self.code)
                self.prehook = None
        elif self.prehook is None and self.sightings >= _SIGHTINGS_BEFORE_PREHOOK:
            # A copy, so that a function that was never found by a search can be told from one that was.
            prehook = next(iter(self._trampolines.values())).replace()
            # A loop at the top of a module has no function, but is on the stack.
            self._makers += [frame.f_code for frame in callers.stack() if frame.f_code.co_name == "<module>"]
            self._replace(self.code, prehook)
            self.prehook = prehook

    def _replace(self, old: CodeType, new: CodeType) -> None:
        for maker in _with_nested(self._makers):
            for index, constant in enumerate(maker.co_consts):
                if constant is old:
                    _set_constant(maker, index, new)


def _with_nested(codes: Iterable[CodeType]) -> Iterator[CodeType]:
    for code in codes:
        yield code
        yield from _with_nested(constant for constant in code.co_consts if type(constant) is CodeType)


def _set_constant(code: CodeType, index: int, value: CodeType) -> None:
    """Change one of a code object's constants in place, so that a loop that is already running sees it too.

    CPython keeps a tuple's items as pointers at its end. Where that does not hold, nothing is changed, and
    new functions are still found by searching. The old constant keeps its reference, so it is never freed.
    """
    import ctypes

    constants = code.co_consts
    slot = ctypes.c_void_p.from_address(id(constants) + tuple.__basicsize__ + index * tuple.__itemsize__)
    if slot.value == id(constants[index]):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
        slot.value = id(value)
