"""Reports what the watched statements of a Node agent do, as `source_supplier` does for Python."""

import linecache
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from ..policy import AttemptRules
from ..report import ReportEvent, ReportFile, ThrownError

MARK = "/*@probe*/"
"""Surrounds each probe that is inserted into the source, so that the original line can be recovered."""

_NO_STATEMENT = -1
_INSERTED = re.compile(f"{re.escape(MARK)}.*?{re.escape(MARK)}")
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
    """Turns the messages of Node's probes into lines of the report."""

    def __init__(self, rules: AttemptRules | None, report: ReportFile) -> None:
        self._rules, self._report = rules or AttemptRules(), report
        self._reported: set[tuple[object, ...]] = set()
        for path, content in self._rules.supplied.items():
            lines = _INSERTED.sub("", (content or b"").decode(errors="replace")).splitlines(keepends=True)
            linecache.cache[path] = 0, None, lines, path

    def reached(self, number: int) -> None:
        self._report_once(ReportEvent.REACHED, number, self._is_late())

    def raised(self, error_type: str, message: str, stack: str, *, last_reached: int | None) -> None:
        """Report an error for each watched statement in its stack, or with no stack, for the last reached."""
        if not self._rules.error_type:  # the launcher is finding out what the recorded failure was
            self._report.add(ReportEvent.THROWN, ThrownError(error_type, message, stack))
        lines = self._rules.probed_lines
        frames = stack_frames(stack.partition("\nCaused by: ")[0])
        found = [number for each in frames if (number := lines.get(each.file, {}).get(each.line)) is not None]
        fallback = _NO_STATEMENT if stack or last_reached is None else last_reached
        kept_message = message if error_type == self._rules.error_type else ""
        for number in found or [fallback]:
            self._report_once(ReportEvent.RAISED, number, self._is_late(), error_type, kept_message)

    def _is_late(self) -> bool:
        """True from the last recorded step on."""
        return self._rules.last_step is None or self._report.is_claimed(self._rules.last_step)

    def _report_once(self, event: ReportEvent, *data: object) -> None:
        if (event, *data) not in self._reported:
            self._reported.add((event, *data))
            self._report.add(event, data)
