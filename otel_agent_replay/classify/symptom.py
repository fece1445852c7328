"""The failure that a root cause has to explain."""

import re
from dataclasses import dataclass

from ..model.diagnosis import Finding
from .calls import CallFacts
from .run_facts import RunFacts

PROGRAMMING_ERRORS = re.compile(
    r"\b(?:(?:Type|Attribute|Key|Index|Name|UnboundLocal|ZeroDivision|Import|ModuleNotFound|Syntax|Recursion"
    r"|NotImplemented|Assertion|Reference)Error|NullPointerException)\b"
    r"(?!: (?:fetch failed|terminated)$)"  # how Node's fetch reports the network
)
_FRAME = re.compile(r'^\s{0,20}File "([^"\n]{1,500})", line (\d+), in (\S+)', re.M)
_V8_FRAME = re.compile(
    r"^ {1,20}at (?:async |new )?(?:(\S{1,200})[^(\n]{0,200}\()?([^()\n]{1,500}):(\d+):\d+\)?$", re.M
)
_LIBRARY = re.compile(r"-packages|[/\\]lib[/\\]python|^<|node_modules|^node:")


@dataclass(frozen=True, slots=True)
class Symptom:
    label: str | None  # None for a failed run that no rule has labelled
    step: int | None
    call: CallFacts | None  # the call at that step, or the failed one that it is about
    error: str
    traceback: str

    @property
    def frame(self) -> tuple[str, str, str] | None:
        """The file's name, line and function of the innermost frame outside any library."""
        frames = _FRAME.findall(self.traceback)
        if not frames:  # JavaScript puts the innermost first, and causes after
            found = _V8_FRAME.findall(self.traceback.partition("\nCaused by: ")[0])
            frames = [(path, line, function or "<anonymous>") for function, path, line in reversed(found)]
        own = [frame for frame in frames if not _LIBRARY.search(frame[0])]
        if not frames:
            return None
        path, line, function = (own or frames)[-1]
        return re.split(r"[/\\]", path)[-1], line, function


def symptom_of(case: RunFacts, labels: list[Finding]) -> Symptom:
    run, chief = case.run, labels[0] if labels else None
    number = chief.step if chief else (run.error and run.error.step) or case.last_number
    call, step = case.by_step.get(number), case.step(number)
    if chief and chief.label == "false_completion" and case.unrecovered:
        call = case.unrecovered[-1]
    failure = (step.error if step else None) or run.error
    if call and call.error and not (chief and chief.label == "crash"):
        error, failure = call.error, call.step.error
    else:
        failure = case.crash if chief and chief.label == "crash" else failure
        error = f"{failure.type}: {failure.message}"[:2000] if failure else ""
    traceback = str(failure.traceback or "")[-8000:] if failure else ""
    return Symptom(chief.label if chief else None, number, call, error, traceback)
