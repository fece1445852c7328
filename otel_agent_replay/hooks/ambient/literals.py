"""Gives a set literal the same order in every process that has the same hash seed.

Its members are placed again whenever CPython rebuilds the constant, and where two collide, that changes the
order. This happens when code comes from a `.pyc` file, and when one of its strings was interned earlier.
"""

import marshal
import os
import sys
import warnings
from contextlib import suppress
from importlib import _bootstrap_external
from types import CodeType
from typing import Any

from ..patches import hide, on_import

_interned: dict[bytes, CodeType] = {}


def install() -> None:
    def compile_module(*args: Any, **kwargs: Any) -> Any:
        try:
            return as_cached(compile(*args, **kwargs))
        except BaseException as error:
            hide(error)
            raise

    # Not `source_to_code`: with a wrapper there, a syntax error would show importlib's frames.
    vars(_bootstrap_external)["compile"] = compile_module
    for name in "runpy", "_pytest.assertion.rewrite":  # they compile files themselves
        on_import(name, lambda module: vars(module).update(compile=compile_module))
    with suppress(OSError, IndexError):
        if sys.argv[0] == "-c":
            intern_constants(sys.orig_argv[-len(sys.argv)].encode(errors="surrogateescape"))
        elif os.path.isfile(sys.argv[0]):
            with open(sys.argv[0], "rb") as script:
                intern_constants(script.read())


def as_cached(code: CodeType) -> CodeType:
    """A module's code, as any later import will get it."""
    with suppress(ValueError):  # a tree, or constants that no source can hold
        for _ in range(2):  # the first order depends on whether a syntax tree still holds the members
            code = marshal.loads(marshal.dumps(code))
    return code


def intern_constants(script: bytes) -> None:
    """After this, compiling the script always rebuilds its sets, whatever the process has imported."""
    if b"{" in script and script not in _interned:
        with (
            warnings.catch_warnings(action="ignore"),
            suppress(SyntaxError, ValueError, RecursionError, MemoryError),
        ):
            _interned[script] = compile(script, "", "exec", dont_inherit=True)
