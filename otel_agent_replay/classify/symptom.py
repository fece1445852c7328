"""Finds the main failure of a run, which a root cause has to explain."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from ..model.diagnosis import Finding
from .calls import CallFacts
from .names import Label
from .run_facts import RunFacts

PROGRAMMING_ERRORS = re.compile(
    r"\b(?:(?:Type|Attribute|Key|Index|Name|UnboundLocal|ZeroDivision|Import|ModuleNotFound|Syntax|Recursion"
    r"|NotImplemented|Assertion|Reference)Error|NullPointerException)\b"
    r"(?!: (?:fetch failed|terminated)$)"  # Node's fetch reports a network failure as these TypeErrors
)
_PYTHON_FRAME = re.compile(r'^\s{0,20}File "([^"\n]{1,500})", line (\d+), in (\S+)', re.M)
_V8_FRAME = re.compile(
    r"^ {1,20}at (?:async |new )?(?:(\S{1,200})[^(\n]{0,200}\()?([^()\n]{1,500}):(\d+):\d+\)?$", re.M
)
_LIBRARY = re.compile(r"-packages|[/\\]lib[/\\]python|^<|node_modules|^node:")


class CrashSite(NamedTuple):
    """The frame of a Python or JavaScript traceback at which an error is reported, as it was printed."""

    file: str  # without its folder
    line: str
    function: str


@dataclass(frozen=True, slots=True)
class Symptom:
    """The run's most likely label, with the call and the error behind it."""

    label: str | None  # None for a failed run that no rule has labelled
    step: int | None
    call: CallFacts | None  # the call at that step, or for a false claim, the failed call that it is about
    error: str
    traceback: str

    @property
    def frame(self) -> CrashSite | None:
        """The innermost frame outside any library, or else the innermost of all."""
        frames = _PYTHON_FRAME.findall(self.traceback)
        if not frames:  # a JavaScript stack lists the innermost frame first, and is followed by its causes
            found = _V8_FRAME.findall(self.traceback.partition("\nCaused by: ")[0])
            frames = [(path, line, function or "<anonymous>") for function, path, line in reversed(found)]
        own_frames = [frame for frame in frames if not _LIBRARY.search(frame[0])]
        if not frames:
            return None
        path, line, function = (own_frames or frames)[-1]
        return CrashSite(re.split(r"[/\\]", path)[-1], line, function)


def symptom_of(facts: RunFacts, labels: list[Finding]) -> Symptom:
    """Return the symptom for the first of `labels`, or for the run's own error if there is none."""
    run = facts.run
    if labels:
        label, number = labels[0].label, labels[0].step
    else:
        label, number = None, (run.error and run.error.step) or facts.last_step_number
    call, step = facts.calls_by_step.get(number), facts.step(number)
    if label == Label.FALSE_COMPLETION and facts.unrecovered:
        call = facts.unrecovered[-1]
    if call and call.error and label != Label.CRASH:
        error, failure = call.error, call.step.error
    else:
        failure = facts.crash if label == Label.CRASH else (step.error if step else None) or run.error
        error = f"{failure.type}: {failure.message}"[:2000] if failure else ""
    traceback = str(failure.traceback or "")[-8000:] if failure else ""
    return Symptom(label, number, call, error, traceback)
