"""Swaps a function's code for a trampoline, so that every existing reference to it reaches the hook."""

import inspect
import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from ...wire.values.tracebacks import TRAMPOLINE
from ..patches import hide

Handler = Callable[[FunctionType, tuple[Any, ...], dict[str, Any]], Any]
"""Takes the function as it was, and the arguments of a call."""

_MARK = "<hook>"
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


class Hook:
    """Lives in a trampoline's constants. It holds no closure, so one serves every copy of a function."""

    def __init__(self, original: CodeType, handler: Handler) -> None:
        self.original, self.handler = original, handler
        # Calls run a copy, so that only a function that is not yet hooked adds a reference to the original.
        self._running = original.replace()

    def call(self, cells: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function = FunctionType(self._running, sys._getframe(1).f_globals, _MARK, None, cells.__closure__)
        return self.handler(function, args, kwargs)

    hide = staticmethod(hide)

    def __reduce__(self) -> Any:
        """cloudpickle sends a function's code to other processes, where it is simply called."""
        return Hook, (self.original, _call_through)


def _call_through(function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


def hook_of(code: CodeType) -> Hook | None:
    return next((constant for constant in code.co_consts if isinstance(constant, Hook)), None)


def original_code(function: FunctionType) -> CodeType:
    hook = hook_of(function.__code__)
    return hook.original if hook else function.__code__


def build(code: CodeType, handler: Handler) -> CodeType:
    """Code with the same parameters, free variables and kind, which hands each call to `handler`."""
    parameters, args, kwargs = _signature(code)
    free = "".join(f"{name}, " for name in code.co_freevars)
    call = f"{_MARK!r}.call(lambda: ({free}), ({args}), {{{kwargs}}})"
    if code.co_flags & inspect.CO_ASYNC_GENERATOR:
        keyword, body = "async ", _ASYNC_GENERATOR.format(call=call, v=TRAMPOLINE)
    elif code.co_flags & inspect.CO_COROUTINE:
        keyword, body = "async ", f"return await {call}"
    elif code.co_flags & inspect.CO_GENERATOR:
        keyword, body = "", f"return (yield from {call})"
    else:
        keyword, body = "", f"return {call}"
    lines = [
        f"def outer({free}):",
        f" {keyword}def trampoline({parameters}):",
        "  try:",
        *(f"   {line}" for line in body.splitlines()),
        f"  except BaseException as {TRAMPOLINE}:",
        f"   {_MARK!r}.hide({TRAMPOLINE})",
        "   raise",
    ]
    built = _inner(_inner(compile("\n".join(lines), code.co_filename, "exec", dont_inherit=True)))
    hook = Hook(code, handler)
    return built.replace(
        co_consts=tuple(hook if constant == _MARK else constant for constant in built.co_consts),
        co_name=code.co_name,
        co_qualname=code.co_qualname,
        co_firstlineno=code.co_firstlineno,
    )


def _inner(code: CodeType) -> CodeType:
    return next(constant for constant in code.co_consts if isinstance(constant, CodeType))


def _signature(code: CodeType) -> tuple[str, str, str]:
    """The parameter list, and the same parameters as positional and keyword arguments."""
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    rest = [f"*{next(names)}"] if code.co_flags & inspect.CO_VARARGS else []
    more = [f"**{next(names)}"] if code.co_flags & inspect.CO_VARKEYWORDS else []
    parameters = list(positional)
    if code.co_posonlyargcount:
        parameters.insert(code.co_posonlyargcount, "/")
    parameters += (rest or (["*"] if keywords else [])) + keywords + more
    args = "".join(f"{name}, " for name in positional + rest)
    return ", ".join(parameters), args, ", ".join([f"{name!r}: {name}" for name in keywords] + more)
