"""Observes whether the line of a recorded failure runs again, and whether its error is raised again."""

import importlib
import math
import os
import sys
import threading
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from ..hooks.callers import USER, classify
from ..hooks.session import within
from ..wire.values.encode import safe_text
from .policy import FailureWatch
from .report import RaisedError, ReportEvent, ReportFile

_MAX_ERRORS = 200
_NOT_FAILURES = (StopIteration, StopAsyncIteration, GeneratorExit, SystemExit, ImportError)


class FailureWatcher:
    """A trace function for the user's frames. It steps aside for a debugger or a coverage tool.

    Any trace function slows all code down, and most of a short replay is the import of libraries. So tracing
    pauses for an import, as long as the user's code has defined no function that a library could call.
    """

    def __init__(self, watch: FailureWatch, report: ReportFile) -> None:
        self._watch, self._report = watch, report
        self._has_reached, self._may_pause = False, True
        self._first_definitions: dict[int, float] = {}  # by the `id()` of a running module's code
        self._paused_threads: set[int] = set()
        self._is_finalizing = sys.is_finalizing  # by then, this module's globals may be gone
        self._reported: set[RaisedError] = set()
        self._is_failing_file = lru_cache(maxsize=None)(self._names_failing_file)
        self._real_path = os.path.realpath(watch.file)

    def install(self) -> None:
        if sys.gettrace() is None:
            self._pause_for_imports()
            threading.settrace(self._on_call)
            sys.settrace(self._on_call)

    def finish(self) -> None:
        """Report that this process was watched to its end, so a line that it did not report never ran."""
        if self._watch.line and sys.gettrace() == self._on_call:
            self._report.add(ReportEvent.WATCHED)

    def _pause_for_imports(self) -> None:
        """Hook the lock that is held around each import. Unlike a wrapper, that adds no frame to a stack."""
        machinery, pause, resume = vars(importlib)["_bootstrap"], self._pause, self._resume
        lock_class: Any = machinery._ModuleLockManager

        class PausingLock(lock_class):  # type: ignore[misc]
            def __enter__(self) -> None:
                super().__enter__()
                self._has_paused = pause()

            def __exit__(self, *details: object) -> None:
                if self._has_paused:
                    resume()
                super().__exit__(*details)

        def audit(event: str, args: tuple[Any, ...]) -> None:
            if event == "exec" and self._paused_threads and classify(args[0].co_filename) is USER:
                resume()  # the import has come to a module of the user's

        machinery._ModuleLockManager = PausingLock
        sys.addaudithook(audit)

    def _pause(self) -> bool:
        if not self._may_pause or sys.gettrace() != self._on_call:
            return False
        self._paused_threads.add(threading.get_ident())
        sys.settrace(None)
        return True

    def _resume(self) -> None:
        if (thread := threading.get_ident()) in self._paused_threads:
            self._paused_threads.discard(thread)
            if sys.gettrace() is None:  # otherwise the import has started a debugger
                sys.settrace(self._on_call)

    def _names_failing_file(self, file: str) -> bool:
        with within(None):
            return os.path.realpath(file) == self._real_path

    def _on_call(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        file = frame.f_code.co_filename
        if self._is_finalizing() or classify(file) is not USER:
            return None
        if self._may_pause:
            self._first_definitions[id(frame.f_code)] = _first_definition(frame.f_code)
        frame.f_trace_lines = self._needs_lines(file)
        return self._on_event

    def _needs_lines(self, file: str) -> bool:
        return self._may_pause or (not self._has_reached and self._is_failing_file(file))

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        code, line = frame.f_code, frame.f_lineno
        is_there = line == self._watch.line and self._is_failing_file(code.co_filename)
        if event == "line":
            if self._may_pause and (is_there or line >= self._first_definitions[id(code)]):
                self._may_pause = False
            if is_there and not self._has_reached:
                self._has_reached = True
                self._report.add(ReportEvent.REACHED)
            frame.f_trace_lines = self._needs_lines(code.co_filename)
        elif event == "exception" and len(self._reported) < _MAX_ERRORS:
            kind, error, _ = argument
            is_other = is_there and not issubclass(kind, _NOT_FAILURES)
            if kind.__name__ == self._watch.error_type or is_other:
                raised = RaisedError(kind.__name__, safe_text(error), is_at_the_line=is_other)
                if raised not in self._reported:
                    self._reported.add(raised)
                    self._report.add(ReportEvent.RAISED, raised)
        return self._on_event


def _first_definition(code: CodeType) -> float:
    """Return the line on which a module's first function or class starts, or infinity if it has none."""
    return min(
        (each.co_firstlineno for each in code.co_consts if isinstance(each, CodeType)), default=math.inf
    )
