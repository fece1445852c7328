"""Gives a set literal the same order in every process that has the same hash seed.

CPython compiles such a literal to a `frozenset` constant. Whenever it rebuilds that constant it inserts the
members again, and where two collide, that changes their order. It does so when code comes from a `.pyc` file,
and when one of the set's strings was interned earlier. So a recording and its replay could iterate
differently, unless both are made to take the same route.
"""

import marshal
import os
import sys
import warnings
from contextlib import suppress
from importlib import _bootstrap_external
from types import CodeType
from typing import Any

from ...wire.own_errors import suppress_own
from ..patches import hide_our_frames, on_import

_interned: dict[bytes, CodeType] = {}  # keeping the code keeps its strings interned


def install() -> None:
    def compile_module(*args: Any, **kwargs: Any) -> Any:
        try:
            return as_cached(compile(*args, **kwargs))
        except BaseException as error:
            hide_our_frames(error)
            raise

    # This shadows the built-in `compile` in importlib's private module that loads source files. A wrapper
    # around `source_to_code` would make a syntax error show importlib's frames.
    vars(_bootstrap_external)["compile"] = compile_module
    for name in "runpy", "_pytest.assertion.rewrite":  # they compile files themselves
        on_import(name, lambda module: vars(module).update(compile=compile_module))
    with suppress_own(OSError, IndexError):
        if sys.argv[0] == "-c":
            # The word after `-c`.
            intern_constants(sys.orig_argv[-len(sys.argv)].encode(errors="surrogateescape"))
        elif os.path.isfile(sys.argv[0]):
            with open(sys.argv[0], "rb") as script:
                intern_constants(script.read())


def as_cached(code: CodeType) -> CodeType:
    """Return a module's code as any later import will get it from the `.pyc` file."""
    with suppress(ValueError):  # marshal refuses a syntax tree, and constants that no source can hold
        for _ in range(2):  # the first order depends on whether a syntax tree still holds the members
            code = marshal.loads(marshal.dumps(code))
    return code


def intern_constants(script: bytes) -> None:
    """Intern a script's strings, so that compiling it rebuilds its sets whatever has been imported."""
    if b"{" in script and script not in _interned:
        with (
            warnings.catch_warnings(action="ignore"),
            suppress(SyntaxError, ValueError, RecursionError, MemoryError),
        ):
            _interned[script] = compile(script, "", "exec", dont_inherit=True)
