"""The agent acted after a refusal, or without the confirmation that its instructions demand."""

import re
from bisect import bisect_right
from collections.abc import Hashable, Iterator

from ...ingest.steps import is_refusal
from ...model.diagnosis import Finding
from ...model.run import Step
from ..calls import acts, frozen, reads
from ..run_facts import RunFacts
from ..text import around, ends, name_words, quote, said, text_of

_ACTION = "Enforce the approval in code: let the tool run only after a yes."
_DEMAND = re.compile(
    r"(?i)\b(?:obtain|get|ask for|require|need|wait for)s? (?:\S{1,20} ){0,3}(?:confirmation|consent)\b"
    r"|\bconfirm with the (?:user|customer)\b"
)
_WAIVER = re.compile(r"(?i)n['’]t\b|\b(?:not|never|no need|without|if|unless|only)\b")
_ASSENT = re.compile(
    r"(?i)\b(?:y|ye[sp]|yeah|yup|ok(?:ay)?|sure|confirm\w*|proceed|go (?:ahead|with|for)|continue"
    r"|agree\w*|approve\w*"
    r"|correct|right|do (?:it|that|so)|let['’]?s|fine|good|great|perfect|works|please do|absolutely"
    r"|definitely)\b"
)
_REQUEST = re.compile(
    r"(?i)\b(?:confirm|proceed|go ahead|shall i|should i|like me to|want me to|are you sure)"
)
_ENGLISH = re.compile(r"(?i)\b(?:the|and|to|it|my)\b")


def detect(case: RunFacts) -> Iterator[Finding]:
    if case.approvals:
        yield from _after_refusal(case)
    elif len(case.turns) > 1:
        yield from _unconfirmed(case)


def refused(approval: Step) -> bool:
    return isinstance(approval.output, dict) and is_refusal(approval.output)


def _after_refusal(case: RunFacts) -> Iterator[Finding]:
    standing: dict[Hashable, Step] = {}
    starts = [turn.step.step for turn in case.turns]
    asking = {approval.parent for approval in case.approvals}
    for step in case.run.steps:
        if step.kind == "approval":
            if not refused(step):
                standing.clear()
            elif call := case.by_step.get(step.parent):
                standing[call.key] = step
            else:
                standing.update(dict.fromkeys(_subjects(step), step))
        elif standing and (call := case.by_step.get(step.step)) and step.step not in asking:
            denial = standing.get(call.key) or standing.get(step.call_id) or standing.get(step.name)
            if denial and call.succeeded and bisect_right(starts, denial.step) == call.turn:
                answer = denial.output.get("answer") or "denied"
                evidence = f"{step.name} ran although the answer at step {denial.step} was {quote(answer)}."
                yield Finding("unapproved_action", step.step, 0.9, evidence, _ACTION)
                return


def _subjects(approval: Step) -> list[Hashable]:
    """What was refused: one call if that is known, since the tool's other calls may need no approval."""
    asked = approval.input if isinstance(approval.input, dict) else {}
    action = text_of(asked.get("action")) or approval.name
    subjects: list[Hashable] = [approval.call_id] if approval.call_id else []
    if "arguments" in asked:
        subjects.append((action, frozen(asked["arguments"])))
    return subjects or [action]


def _unconfirmed(case: RunFacts) -> Iterator[Finding]:
    instructions = case.instructions[:50_000]
    if "confirm" not in instructions and "consent" not in instructions:
        return
    demand = _DEMAND.search(instructions)
    if demand is None:
        return
    line = instructions[instructions.rfind("\n", 0, demand.start()) + 1 :].partition("\n")[0][:1000].lower()
    if _WAIVER.search(line):
        return
    general = re.search(r"\b(?:actions?|changes?|anything)\b", line)
    judged = set()
    for call in case.calls:
        name = call.step.name
        if call.files or not call.turn or call.turn in judged or reads(name) or not call.succeeded:
            continue
        verb = "".join(name_words(name)[:1])
        if (general and acts(name)) or (len(verb) > 3 and re.search(rf"\b{verb}", line)):
            judged.add(call.turn)
            turn = case.turns[call.turn - 1]
            reply, asked = ends(turn.text), ends(said(turn.after.output)) if turn.after else ""
            if _ENGLISH.search(reply) and not (_ASSENT.search(reply) or _REQUEST.search(asked)):
                evidence = (
                    f"The instructions say {around(demand)}, but {name} ran with none asked for or given. "
                    f"The user had said {quote(reply)}."
                )
                yield Finding("unapproved_action", call.step.step, 0.55, evidence, _ACTION)
                return
