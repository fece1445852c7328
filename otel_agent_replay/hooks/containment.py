"""Keeps a fault in our own code from reaching the agent."""

from types import TracebackType
from typing import Protocol


class FaultHandler(Protocol):
    """Receives the exceptions that `contained` catches. It is usually the session."""

    def fault(self, doing: str, error: Exception) -> None: ...


class contained:
    """A context manager that keeps an exception in our own code from reaching the agent.

    The exception becomes a gap in the run, and the agent goes on. Never put the agent's own call inside it.
    """

    __slots__ = ("_doing", "_handler")

    def __init__(self, handler: FaultHandler, doing: str) -> None:
        self._handler, self._doing = handler, doing

    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if not isinstance(error, Exception) or _raised_by_signal_handler(traceback):
            return False
        self._handler.fault(self._doing, error)
        return True


def _raised_by_signal_handler(traceback: TracebackType | None) -> bool:
    """True if one of the agent's signal handlers raised this exception.

    A handler, such as an alarm's, can run in the middle of our code, and we must not swallow what it raises.
    """
    import signal

    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    while traceback is not None:
        if traceback.tb_frame.f_code in handlers:
            return True
        traceback = traceback.tb_next
    return False
