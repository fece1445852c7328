"""Reports the errors of a Node agent, as `failure_watch` does for Python."""

import linecache
import os
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from ..policy import AttemptRules, FailureWatch
from ..report import RaisedError, ReportEvent, ReportFile

_FRAME = re.compile(r"^ +at (?:async )?(?:([^(\n]*?) \()?(.+?):(\d+):\d+\)?(?: \{)?$", re.MULTILINE)


class StackFrame(NamedTuple):
    """One frame of a JavaScript stack trace."""

    file: str
    line: int
    function: str


def stack_frames(stack: str) -> Iterator[StackFrame]:
    """Yield the frames in the text of a V8 stack trace, innermost first."""
    for function, file, line in _FRAME.findall(stack):
        if file.startswith(("data:", "file://")):  # tsx names some files by a `data:` URL
            file = unquote(file.rpartition("?filePath=")[2].removeprefix("file://").partition("?")[0])
        yield StackFrame(file, int(line), function)


class NodeProbes:
    """Turns what Node's debugger sees into lines of the report."""

    def __init__(self, rules: AttemptRules | None, report: ReportFile) -> None:
        self._watch, self._report = (rules and rules.watch) or FailureWatch(None), report
        self._reported: set[RaisedError] = set()
        for path, content in rules.supplied.items() if rules else ():
            lines = (content or b"").decode(errors="replace").splitlines(keepends=True)
            linecache.cache[path] = 0, None, lines, path

    def raised(self, error_type: str, message: str, stack: str) -> None:
        watch = self._watch
        if watch.error_type is None:  # the launcher is finding out what the recorded failure was
            self._report.add(ReportEvent.RAISED, RaisedError(error_type, message, stack=stack))
            return
        frames = stack_frames(stack.partition("\nCaused by: ")[0])
        is_there = any(
            (each.file, each.line) == (os.path.realpath(watch.file), watch.line) for each in frames
        )
        raised = RaisedError(error_type, message, is_at_the_line=is_there)
        if (is_there or error_type == watch.error_type) and raised not in self._reported:
            self._reported.add(raised)
            self._report.add(ReportEvent.RAISED, raised)
