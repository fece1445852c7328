"""Detects a bug in the agent's own code, in a tool, or in a service behind a tool."""

import re
from collections.abc import Iterator

from ...model.diagnosis import Finding
from ..names import Label, RootCause
from ..run_facts import RunFacts
from ..symptom import PROGRAMMING_ERRORS, Symptom
from ..text import quote

_SERVER_ERROR = re.compile(
    r"(?i)internal (?:server )?error|\b(?:HTTP|status|code|HTTP Error)\W{1,4}500\b|segmentation fault"
    r"|\bpanicked\b"
)


def detect(facts: RunFacts, symptom: Symptom) -> Iterator[Finding]:
    call = symptom.call
    if symptom.label == Label.MODEL_ERROR or (call and call.check and not facts.crash):
        return
    step = call.step.step if call and call.error else symptom.step
    if PROGRAMMING_ERRORS.search(symptom.error, 0, 100):
        where = f" in {frame.function} ({frame.file}:{frame.line})" if (frame := symptom.frame) else ""
        evidence = f"The code raised {quote(symptom.error)}{where}."
        yield Finding(
            RootCause.PRODUCT_BUG, step, 0.6, evidence, "Repair that code, then verify it against this run."
        )
    elif facts.run.request and not (call and call.error) and _SERVER_ERROR.search(symptom.error):
        evidence = f"The app itself answered with an error: {quote(symptom.error)}."
        advice = "Replay the run to see what its code caught or logged."
        yield Finding(RootCause.PRODUCT_BUG, step, 0.55, evidence, advice)
    elif _SERVER_ERROR.search(symptom.error):
        evidence = f"A service failed on its own side: {quote(symptom.error)}."
        yield Finding(
            RootCause.PRODUCT_BUG, step, 0.55, evidence, "Look up this request in that service's logs."
        )
