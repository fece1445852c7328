"""Tells the errors of our own calls from those that another thread or a greenlet's timer throws into them.

A timeout that is thrown in looks like a failed system call, since `TimeoutError` is an `OSError`. Code in the
agent's process that catches so wide a class must let it through, or the agent would never see its timeout.
"""

import contextlib
import opcode
from types import FunctionType, TracebackType

_RAISE = opcode.opmap["RAISE_VARARGS"]
_GREENLET_PACKAGES = ("gevent.", "eventlet.")


class suppress_own(contextlib.suppress):
    """Like `contextlib.suppress`, but lets through an exception that was thrown in."""

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        return error is not None and not was_thrown_in(error) and super().__exit__(kind, error, traceback)


def raise_if_thrown_in(error: BaseException) -> None:
    """Raise a caught exception again if it was thrown in."""
    if was_thrown_in(error):
        raise error


def was_thrown_in(error: BaseException) -> bool:
    """True if a greenlet's timer or `PyThreadState_SetAsyncExc` raised this exception."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or (isinstance(error, OSError) and error.errno is not None):
        return False
    if str(last.tb_frame.f_globals.get("__name__")).startswith(_GREENLET_PACKAGES):  # while we waited
        return True
    # `PyThreadState_SetAsyncExc` takes a class, and Python raises it bare where no `raise` statement is.
    return _had_no_arguments(error) and last.tb_frame.f_code.co_code[last.tb_lasti] != _RAISE


def _had_no_arguments(error: BaseException) -> bool:
    if isinstance(error, MemoryError | StopIteration):  # which C code raises in the same way
        return False
    initializer = type(error).__init__
    if isinstance(initializer, FunctionType):  # it may make up a message
        return initializer.__code__.co_argcount - len(initializer.__defaults__ or ()) <= 1
    # The exceptions of an extension, such as pydantic's, have a `__new__` of their own and may hide `args`.
    return not error.args and (type(error).__module__ == "builtins" or "__new__" not in vars(type(error)))
