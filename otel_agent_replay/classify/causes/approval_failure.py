"""Detects that a denial was ignored, or that the run failed because it did not get an approval."""

from collections.abc import Iterator

from ...model.diagnosis import Finding
from ...model.run import Status
from ..labels import unapproved_action
from ..names import Label, RootCause
from ..run_facts import RunFacts
from ..symptom import Symptom
from ..text import quote


def detect(facts: RunFacts, symptom: Symptom) -> Iterator[Finding]:
    for found in unapproved_action.detect(facts):
        yield Finding(RootCause.APPROVAL_FAILURE, found.step, found.confidence, found.evidence, found.action)
    if not facts.approvals:
        return
    approval = facts.approvals[-1]
    if any(call.succeeded and call.step.step > approval.step for call in facts.calls):
        return
    # The user spoke again and the run did not fail, so the missing approval was dealt with.
    if any(turn.step.step > approval.step for turn in facts.turns) and facts.run.status != Status.FAILED:
        return
    # The symptom came before the approval, so the approval did not cause it.
    if (
        facts.run.status != Status.FAILED
        and (symptom.step or 0) < (approval.parent or approval.step)
        and symptom.label != Label.SPIN
    ):
        return
    was_refused = unapproved_action.is_refused(approval)
    if was_refused or approval.output is None:
        outcome = "was refused" if was_refused else "got no answer"
        evidence = (
            f"The request {quote(approval.input or approval.name)} {outcome}, and no call worked after it."
        )
        action = "Give the agent a way to go on, or to stop cleanly, when approval is not given."
        yield Finding(RootCause.APPROVAL_FAILURE, approval.step, 0.7, evidence, action)
