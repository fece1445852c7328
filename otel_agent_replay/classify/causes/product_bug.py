"""The agent's own code, a tool's, or a service behind it is broken."""

import re
from collections.abc import Iterator

from ...model.diagnosis import Finding
from ..run_facts import RunFacts
from ..symptom import PROGRAMMING_ERRORS, Symptom
from ..text import quote

_SERVER = re.compile(
    r"(?i)internal (?:server )?error|\b(?:HTTP|status|code|HTTP Error)\W{1,4}500\b|segmentation fault"
    r"|\bpanicked\b"
)


def detect(case: RunFacts, symptom: Symptom) -> Iterator[Finding]:
    call = symptom.call
    if symptom.label == "model_error" or (call and call.check and not case.crash):
        return
    step = call.step.step if call and call.error else symptom.step
    if PROGRAMMING_ERRORS.search(symptom.error, 0, 100):
        where = " in {2} ({0}:{1})".format(*frame) if (frame := symptom.frame) else ""
        evidence = f"The code raised {quote(symptom.error)}{where}."
        yield Finding(
            "product_bug", step, 0.6, evidence, "Repair that code, then verify it against this run."
        )
    elif _SERVER.search(symptom.error):
        evidence = f"A service failed on its own side: {quote(symptom.error)}."
        yield Finding("product_bug", step, 0.55, evidence, "Look up this request in that service's logs.")
