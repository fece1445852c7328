"""The signature that failures of one problem share."""

import re

from ..model.diagnosis import Diagnosis
from ..model.run import Run
from .run_facts import RunFacts
from .symptom import PROGRAMMING_ERRORS, symptom_of
from .thresholds import Thresholds

_ABOUT_A_TOOL = (
    "spin",
    "tool_error",
    "ungrounded_argument",
    "unapproved_action",
    "verifier_too_strict",
    "false_completion",
)
_ABOUT_AN_ERROR = (None, "tool_error", "crash", "model_error")
_STATUS = r"(?P<status>(?i:HTTP Error|HTTP|status|code):? [1-5]\d\d\b)"
_VALUE = re.compile(_STATUS + r"|\w+://\S+|\S+@\S+|(?<!\w)[/\\~][\w./\\-]+|[\w#$-]*\d(?:[\w:.,-]*\w)?")
_QUOTED = re.compile(r"""(?<!\w)'[^']*'|"[^"]*\"""")
_MESSAGE = re.compile(r"""["'](?:message|error|detail)["']: (?:"([^"]+)"|'([^']+)')""")


def signature(run: Run, diagnosis: Diagnosis) -> str:
    """What failed, where and how, without the values that differ from run to run. Empty if nothing did."""
    labels = [finding for finding in diagnosis.labels if finding.source == "rule"]
    if not labels and run.status != "failed":
        return ""
    symptom = symptom_of(RunFacts(run, Thresholds()), labels)
    text = symptom.label or "failed"
    if symptom.call and symptom.label in _ABOUT_A_TOOL:
        text += f" in {symptom.call.step.name}"
    elif symptom.label == "crash" and (frame := symptom.frame):
        text += f" in {frame[2]}"
    if symptom.error and symptom.label in _ABOUT_AN_ERROR:
        text += f": {_template(symptom.error)}"
    return text.encode(errors="backslashreplace").decode()


def _template(error: str) -> str:
    lines = error.strip().splitlines() or [""]
    line = (lines[-1] if "Traceback (most" in lines[0] else lines[0])[:400]
    if inner := _MESSAGE.search(line):
        line = line.partition("{")[0] + (inner[1] or inner[2])
    is_code = PROGRAMMING_ERRORS.match(line)  # there, a quoted name tells one bug from another
    line = _QUOTED.sub(lambda found: found[0] if is_code and found[0][1:-1].isidentifier() else "*", line)
    return " ".join(_VALUE.sub(lambda found: found["status"] or "*", line).split())[:160].rstrip(": ")
