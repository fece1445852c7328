"""Observes whether the line of a recorded failure runs again, and whether its error is raised again."""

import os
import sys
import threading
from functools import lru_cache
from types import FrameType
from typing import Any

from ..hooks.callers import USER, classify
from ..hooks.session import within
from ..wire.values.encode import safe_text
from .policy import FailureWatch
from .report import RaisedError, ReportEvent, ReportFile

_MAX_ERRORS = 200
_NOT_FAILURES = (StopIteration, StopAsyncIteration, GeneratorExit, SystemExit, ImportError)


class FailureWatcher:
    """A trace function for the user's frames. It steps aside for a debugger or a coverage tool."""

    def __init__(self, watch: FailureWatch, report: ReportFile) -> None:
        self._watch, self._report = watch, report
        self._has_reached = False
        self._is_finalizing = sys.is_finalizing  # by then, this module's globals may be gone
        self._reported: set[RaisedError] = set()
        self._is_failing_file = lru_cache(maxsize=None)(self._names_failing_file)
        self._real_path = os.path.realpath(watch.file)

    def install(self) -> None:
        if sys.gettrace() is None:
            threading.settrace(self._on_call)
            sys.settrace(self._on_call)

    def finish(self) -> None:
        """Report that this process was watched to its end, so a line that it did not report never ran."""
        if self._watch.line and sys.gettrace() == self._on_call:
            self._report.add(ReportEvent.WATCHED)

    def _names_failing_file(self, file: str) -> bool:
        with within(None):
            return os.path.realpath(file) == self._real_path

    def _on_call(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        file = frame.f_code.co_filename
        if self._is_finalizing() or classify(file) is not USER:
            return None
        frame.f_trace_lines = not self._has_reached and self._is_failing_file(file)
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        is_there = frame.f_lineno == self._watch.line and self._is_failing_file(frame.f_code.co_filename)
        if event == "line" and is_there:
            frame.f_trace_lines = False
            if not self._has_reached:
                self._has_reached = True
                self._report.add(ReportEvent.REACHED)
        elif event == "exception" and len(self._reported) < _MAX_ERRORS:
            kind, error, _ = argument
            is_other = is_there and not issubclass(kind, _NOT_FAILURES)
            if kind.__name__ == self._watch.error_type or is_other:
                raised = RaisedError(kind.__name__, safe_text(error), is_at_the_line=is_other)
                if raised not in self._reported:
                    self._reported.add(raised)
                    self._report.add(ReportEvent.RAISED, raised)
        return self._on_event
