"""An approval was ignored, or the run failed for want of one."""

from collections.abc import Iterator

from ...model.diagnosis import Finding
from ..labels import unapproved_action
from ..run_facts import RunFacts
from ..symptom import Symptom
from ..text import quote


def detect(case: RunFacts, symptom: Symptom) -> Iterator[Finding]:
    for found in unapproved_action.detect(case):
        yield Finding("approval_failure", found.step, found.confidence, found.evidence, found.action)
    if not case.approvals:
        return
    approval = case.approvals[-1]
    if any(call.succeeded and call.step.step > approval.step for call in case.calls):
        return
    if any(turn.step.step > approval.step for turn in case.turns) and case.run.status != "failed":
        return
    if (
        case.run.status != "failed"
        and (symptom.step or 0) < (approval.parent or approval.step)
        and symptom.label != "spin"
    ):
        return
    refused = unapproved_action.refused(approval)
    if refused or approval.output is None:
        fate = "was refused" if refused else "got no answer"
        evidence = (
            f"The request {quote(approval.input or approval.name)} {fate}, and no call worked after it."
        )
        action = "Give the agent a way to go on, or to stop cleanly, when approval is not given."
        yield Finding("approval_failure", approval.step, 0.7, evidence, action)
