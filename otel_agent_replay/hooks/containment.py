"""Keeps a fault in our own code from reaching the agent."""

import sys
from types import TracebackType
from typing import Protocol

from .interruptions import is_interruption, raise_if_swallowed, raised
from .patches import restore_scope
from .session import Session, current


class FaultHandler(Protocol):
    """Receives the exceptions that `contained` catches. It is usually the session."""

    def fault(self, doing: str, error: Exception) -> None: ...


class contained:
    """A context manager that keeps an exception in our own code from reaching the agent.

    The exception becomes a gap in the run, and the agent goes on. Never put the agent's own call inside it.
    What is raised from outside, as by a signal handler, does reach the agent, even if the block catches it.
    """

    __slots__ = ("_doing", "_handler", "_scope")

    def __init__(self, handler: FaultHandler, doing: str) -> None:
        self._handler, self._doing, self._scope = handler, doing, current()

    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if error is None and not raised:
            return False
        restore_scope(self._scope)
        try:
            if raised:
                raise_if_swallowed(sys._getframe(1), is_contained=True)
        except BaseException:
            self._note_interruption()
            raise
        if error is None or isinstance(error, GeneratorExit):
            return False
        if not isinstance(error, Exception) or is_interruption(error):
            self._note_interruption()
            return False
        self._handler.fault(self._doing, error)
        return True

    def _note_interruption(self) -> None:
        session = self._handler
        if isinstance(session, Session) and session.is_live:
            # A file's content may have been given its reference, but not have been written.
            session.state.content_refs.clear()
            session.state.file_versions.clear()
            session.gap(
                f"The agent was interrupted while agent-replay was {self._doing}, so that part may be "
                "missing. If the run does not replay, record it again."
            )
