"""Detects that the agent acted after a refusal, or without the confirmation that its instructions require."""

import re
from bisect import bisect_right
from collections.abc import Hashable, Iterator

from ...ingest.steps import is_refusal
from ...model.diagnosis import Finding
from ...model.kinds import Kind
from ...model.run import Step
from ..calls import arguments_hash, is_read_tool, is_write_tool
from ..names import Label
from ..run_facts import RunFacts
from ..text import head_and_tail, message_text, name_words, quote, quote_sentence, text_of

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


def detect(facts: RunFacts) -> Iterator[Finding]:
    if facts.approvals:
        yield from _after_refusal(facts)
    elif len(facts.turns) > 1:
        yield from _unconfirmed(facts)


def is_refused(approval: Step) -> bool:
    """True if an approval step was answered with a refusal."""
    return isinstance(approval.output, dict) and is_refusal(approval.output)


def _after_refusal(facts: RunFacts) -> Iterator[Finding]:
    """Find a call that succeeded although it had been refused earlier in the same turn."""
    refusals: dict[Hashable, Step] = {}  # refusals still in force, by call key, call id or tool name
    approval_kind = Kind.APPROVAL  # looking up an enum member is slow in this loop
    turn_starts = [turn.step.step for turn in facts.turns]
    calls_that_asked = {approval.parent for approval in facts.approvals}
    for step in facts.run.steps:
        if step.kind == approval_kind:
            if not is_refused(step):
                refusals.clear()
            elif call := facts.calls_by_step.get(step.parent):
                refusals[call.key] = step
            else:
                refusals.update(dict.fromkeys(_refused_keys(step), step))
        elif refusals and (call := facts.calls_by_step.get(step.step)) and step.step not in calls_that_asked:
            denial = refusals.get(call.key) or refusals.get(step.call_id) or refusals.get(step.name)
            if denial and call.succeeded and bisect_right(turn_starts, denial.step) == call.turn:
                answer = denial.output.get("answer") or "denied"
                evidence = f"{step.name} ran although the answer at step {denial.step} was {quote(answer)}."
                yield Finding(Label.UNAPPROVED_ACTION, step.step, 0.9, evidence, _ACTION)
                return


def _refused_keys(approval: Step) -> list[Hashable]:
    """Return the keys of what was refused.

    They name a single call if that is known, since the tool's other calls may need no approval.
    """
    asked = approval.input if isinstance(approval.input, dict) else {}
    action = text_of(asked.get("action")) or approval.name
    subjects: list[Hashable] = [approval.call_id] if approval.call_id else []
    if "arguments" in asked:
        subjects.append((action, arguments_hash(asked["arguments"])))
    return subjects or [action]


def _unconfirmed(facts: RunFacts) -> Iterator[Finding]:
    """Find an action taken without the user's confirmation, although the instructions require one."""
    instructions = facts.instructions[:50_000]
    if "confirm" not in instructions and "consent" not in instructions:
        return
    demand = _DEMAND.search(instructions)
    if demand is None:
        return
    line = instructions[instructions.rfind("\n", 0, demand.start()) + 1 :].partition("\n")[0][:1000].lower()
    if _WAIVER.search(line):
        return
    covers_any_action = re.search(r"\b(?:actions?|changes?|anything)\b", line)
    judged_turns = set()
    for call in facts.calls:
        name = call.step.name
        if (
            call.files
            or not call.turn
            or call.turn in judged_turns
            or is_read_tool(name)
            or not call.succeeded
        ):
            continue
        verb = "".join(name_words(name)[:1])
        if (covers_any_action and is_write_tool(name)) or (len(verb) > 3 and re.search(rf"\b{verb}", line)):
            judged_turns.add(call.turn)
            turn = facts.turns[call.turn - 1]
            reply, asked = (
                head_and_tail(turn.text),
                head_and_tail(message_text(turn.previous_answer.output)) if turn.previous_answer else "",
            )
            # The patterns know only English, so a reply in another language is not judged.
            if _ENGLISH.search(reply) and not (_ASSENT.search(reply) or _REQUEST.search(asked)):
                evidence = (
                    f"The instructions say {quote_sentence(demand)}, "
                    f"but {name} ran with none asked for or given. The user had said {quote(reply)}."
                )
                yield Finding(Label.UNAPPROVED_ACTION, call.step.step, 0.55, evidence, _ACTION)
                return
