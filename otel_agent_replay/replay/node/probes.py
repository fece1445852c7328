"""Reports what the watched statements of a Node agent do, as `supplying` does for Python."""

import linecache
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from ..policy import AttemptRules
from ..report import ReportFile

MARK = "/*@probe*/"
"""Around each thing that is put into the source, so that a line can be read as it was."""

_INSERTED = re.compile(f"{re.escape(MARK)}.*?{re.escape(MARK)}")
_FRAME = re.compile(r"^ +at (?:async )?(?:([^(\n]*?) \()?(.+?):(\d+):\d+\)?(?: \{)?$", re.MULTILINE)


class StackFrame(NamedTuple):
    file: str
    line: int
    function: str


def stack_frames(stack: str) -> Iterator[StackFrame]:
    """Those in the text of a V8 stack, innermost first."""
    for function, file, line in _FRAME.findall(stack):
        if file.startswith(("data:", "file://")):  # tsx names some files by a `data:` URL
            file = unquote(file.rpartition("?filePath=")[2].removeprefix("file://").partition("?")[0])
        yield StackFrame(file, int(line), function)


class Probes:
    def __init__(self, policy: AttemptRules | None, report: ReportFile) -> None:
        self._policy, self._report = policy or AttemptRules(), report
        self._reported: set[tuple[object, ...]] = set()
        for path, content in self._policy.supplied.items():
            lines = _INSERTED.sub("", (content or b"").decode(errors="replace")).splitlines(keepends=True)
            linecache.cache[path] = 0, None, lines, path

    def reached(self, number: int) -> None:
        self._once("reached", number, self._is_late())

    def raised(self, kind: str, message: str, stack: str, last: int | None) -> None:
        """An error without a stack is put down to the `last` statement that was reached."""
        if not self._policy.error_type:  # the launcher is finding out what it was
            self._report.add("thrown", [kind, message, stack])
        lines = self._policy.probed_lines
        frames = stack_frames(stack.partition("\nCaused by: ")[0])
        found = [number for each in frames if (number := lines.get(each.file, {}).get(each.line)) is not None]
        for number in found or [-1 if stack or last is None else last]:
            self._once(
                "raised", number, self._is_late(), kind, message if kind == self._policy.error_type else ""
            )

    def _is_late(self) -> bool:
        return self._policy.last_step is None or self._report.is_claimed(self._policy.last_step)

    def _once(self, event: str, *data: object) -> None:
        if (event, *data) not in self._reported:
            self._reported.add((event, *data))
            self._report.add(event, data)
