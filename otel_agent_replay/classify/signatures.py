"""Computes the signature that groups the runs that failed in the same way."""

import re

from ..model.diagnosis import Diagnosis, FindingSource
from ..model.run import Run, Status
from .names import Label
from .run_facts import RunFacts
from .symptom import PROGRAMMING_ERRORS, symptom_of
from .thresholds import Thresholds

_ABOUT_A_TOOL = (
    Label.SPIN,
    Label.TOOL_ERROR,
    Label.UNGROUNDED_ARGUMENT,
    Label.UNAPPROVED_ACTION,
    Label.VERIFIER_TOO_STRICT,
    Label.FALSE_COMPLETION,
)
_ABOUT_AN_ERROR = (None, Label.TOOL_ERROR, Label.CRASH, Label.MODEL_ERROR)
_STATUS = r"(?P<status>(?i:HTTP Error|HTTP|status|code):? [1-5]\d\d\b)"
_VALUE = re.compile(_STATUS + r"|\w+://\S+|\S+@\S+|(?<!\w)[/\\~][\w./\\-]+|[\w#$-]*\d(?:[\w:.,-]*\w)?")
_QUOTED = re.compile(r"""(?<!\w)'[^']*'|"[^"]*\"""")
_MESSAGE = re.compile(r"""["'](?:message|error|detail)["']: (?:"([^"]+)"|'([^']+)')""")


def signature(run: Run, diagnosis: Diagnosis) -> str:
    """Return what failed, where and how, without the values that differ between runs.

    The result is empty if nothing failed.
    """
    labels = [finding for finding in diagnosis.labels if finding.source == FindingSource.RULE]
    if not labels and run.status != Status.FAILED:
        return ""
    symptom = symptom_of(RunFacts(run, Thresholds()), labels)
    text = symptom.label or "failed"
    if symptom.call and symptom.label in _ABOUT_A_TOOL:
        text += f" in {symptom.call.step.name}"
    elif symptom.label == Label.CRASH and (frame := symptom.frame):
        text += f" in {frame.function}"
    if symptom.error and symptom.label in _ABOUT_AN_ERROR:
        text += f": {_error_template(symptom.error)}"
    return text.encode(errors="backslashreplace").decode()


def _error_template(error: str) -> str:
    """Return an error's main line, with `*` in place of ids, numbers, paths, URLs and quoted values."""
    lines = error.strip().splitlines() or [""]
    line = (lines[-1] if "Traceback (most" in lines[0] else lines[0])[:400]
    if inner := _MESSAGE.search(line):
        line = line.partition("{")[0] + (inner[1] or inner[2])
    is_code = PROGRAMMING_ERRORS.match(line)  # in such an error, a quoted name tells one bug from another
    line = _QUOTED.sub(lambda found: found[0] if is_code and found[0][1:-1].isidentifier() else "*", line)
    return " ".join(_VALUE.sub(lambda found: found["status"] or "*", line).split())[:160].rstrip(": ")
