"""Replaces a function's code with a trampoline, so that every existing reference to it reaches the hook.

A trampoline is generated code with the function's own signature, which passes each call to a handler.
"""

import inspect
import sys
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any

from ...wire.values.tracebacks import TRAMPOLINE
from ..patches import hide_our_frames

Handler = Callable[[FunctionType, tuple[Any, ...], dict[str, Any]], Any]
"""Handles a call. It is given a function with the original code, and the call's arguments."""

# Source text cannot name an object, so it holds this string, which is swapped for the hook once compiled.
_HOOK_PLACEHOLDER = "<hook>"
_DOC_PLACEHOLDER = "<doc>"
# There is no `yield from` for async generators, so this does the same by hand. `{v}` is a prefix that keeps
# its variables apart from the function's parameters.
_ASYNC_GENERATOR = """\
{v}g = {call}
try:
    {v}i = await {v}g.asend(None)
    while True:
        try:
            {v}s = yield {v}i
        except GeneratorExit:
            raise
        except BaseException as {v}t:
            {v}i = await {v}g.athrow({v}t)
        else:
            {v}i = await {v}g.asend({v}s)
except StopAsyncIteration:
    pass
finally:
    await {v}g.aclose()"""


class TrampolineHook:
    """Holds the original code and the handler, and is stored among a trampoline's constants.

    It holds no closure, so one hook serves every function that is made from the same code.
    """

    def __init__(self, original: CodeType, handler: Handler) -> None:
        self.original, self.handler = original, handler
        # Calls run a copy, so that only a function that is not yet hooked adds a reference to the original.
        # `closures` counts those references to notice new closures.
        self.runnable_copy = original.replace()

    def call(self, cells: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Rebuild the original function from the trampoline's globals and closure, and call the handler.

        `cells` is a lambda that names every free variable, so its closure is the same as the function's.
        """
        function = FunctionType(
            self.runnable_copy, sys._getframe(1).f_globals, _HOOK_PLACEHOLDER, None, cells.__closure__
        )
        return self.handler(function, args, kwargs)

    hide_our_frames = staticmethod(hide_our_frames)

    def __reduce__(self) -> Any:
        """Pickle without the handler, for when cloudpickle sends the function to another process."""
        return TrampolineHook, (self.original, _call_through)


def _call_through(function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


def hook_of(code: CodeType) -> TrampolineHook | None:
    """Return the hook in a trampoline's code, or None if the code is not a trampoline."""
    return next((constant for constant in code.co_consts if isinstance(constant, TrampolineHook)), None)


def original_code(function: FunctionType) -> CodeType:
    hook = hook_of(function.__code__)
    return hook.original if hook else function.__code__


def running_code(code: CodeType) -> CodeType:
    """Return the code that a call really runs. Holding it adds no reference to a trampoline's original."""
    hook = hook_of(code)
    return hook.runnable_copy if hook else code


def build(code: CodeType, handler: Handler) -> CodeType:
    """Return code with the same parameters, free variables and kind, which hands each call to `handler`.

    CPython lets `__code__` be replaced only by code with as many free variables. And frameworks inspect the
    parameters and the kind, such as coroutine or generator, to decide how to call a tool.
    """
    parameters, args, kwargs = _signature(code)
    free = "".join(f"{name}, " for name in code.co_freevars)
    call = f"{_HOOK_PLACEHOLDER!r}.call(lambda: ({free}), ({args}), {{{kwargs}}})"
    if code.co_flags & inspect.CO_ASYNC_GENERATOR:
        keyword, body = "async ", _ASYNC_GENERATOR.format(call=call, v=TRAMPOLINE)
    elif code.co_flags & inspect.CO_COROUTINE:
        keyword, body = "async ", f"return await {call}"
    elif code.co_flags & inspect.CO_GENERATOR:
        keyword, body = "", f"return (yield from {call})"
    else:
        keyword, body = "", f"return {call}"
    # A function that is made from the trampoline takes its docstring from there.
    doc = FunctionType(code, {}, closure=tuple(CellType() for _ in code.co_freevars)).__doc__
    lines = [
        f"def outer({free}):",
        f" {keyword}def trampoline({parameters}):",
        "" if doc is None else f"  {_DOC_PLACEHOLDER!r}",
        "  try:",
        *(f"   {line}" for line in body.splitlines()),
        f"  except BaseException as {TRAMPOLINE}:",
        f"   {_HOOK_PLACEHOLDER!r}.hide_our_frames({TRAMPOLINE})",
        "   raise",
    ]
    built = _inner_code(_inner_code(compile("\n".join(lines), code.co_filename, "exec", dont_inherit=True)))
    hook = TrampolineHook(code, handler)
    meanings = {_HOOK_PLACEHOLDER: hook, _DOC_PLACEHOLDER: doc}
    constants = [meanings.get(constant, constant) for constant in built.co_consts]
    return built.replace(
        # cloudpickle looks through the code among the constants, for the globals to send with a function.
        co_consts=(*constants, hook.runnable_copy),
        co_name=code.co_name,
        co_qualname=code.co_qualname,
        co_firstlineno=code.co_firstlineno,
    )


def _inner_code(code: CodeType) -> CodeType:
    """Return the code of the first function that is defined inside `code`."""
    return next(constant for constant in code.co_consts if isinstance(constant, CodeType))


def _signature(code: CodeType) -> tuple[str, str, str]:
    """Return source text for the parameter list, and for passing those on by position and by keyword."""
    # `co_varnames` starts with the positional parameters, then the keyword-only ones, `*args` and `**kwargs`.
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    var_positional = [f"*{next(names)}"] if code.co_flags & inspect.CO_VARARGS else []
    var_keyword = [f"**{next(names)}"] if code.co_flags & inspect.CO_VARKEYWORDS else []
    parameters = list(positional)
    if code.co_posonlyargcount:
        parameters.insert(code.co_posonlyargcount, "/")
    parameters += (var_positional or (["*"] if keywords else [])) + keywords + var_keyword
    args = "".join(f"{name}, " for name in positional + var_positional)
    return ", ".join(parameters), args, ", ".join([f"{name!r}: {name}" for name in keywords] + var_keyword)
