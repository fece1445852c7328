"""Detects a claim of success that the last check or tool result contradicts."""

import re
from collections.abc import Iterator

from ...model.diagnosis import Finding
from ...model.run import LogEnding, StepOutcome
from ..calls import CallFacts, command_of, is_read_tool, is_write_tool
from ..names import Label
from ..run_facts import RunFacts
from ..text import head_and_tail, message_text, quote, quote_end, quote_sentence

_ACTION = "Decide that the work is done from the check or the tool's result, not from the model's word."
_CLAIMS_PASS = re.compile(
    r"(?i)\b(?:tests?|checks?|build|suite|everything)(?: (?:are|is|now|all|still)){0,3} "
    r"(?:pass(?:e[sd]|ing)?|green|succeed(?:s|ed))\b"
)
_CLAIMS_DONE = re.compile(
    r"(?im)\bsuccessfully\b|^\W{0,4}(?:all )?(?:done|fixed|completed?|finished|success|sent)\b|\ball set\b"
    r"|\b(?:i(?:['’]ve| have)?|(?:has|have) been|is|are|was)(?: now)? (?:fixed|resolved|completed?|done"
    r"|implemented"
    r"|sent|saved|created|updated|deleted|cancell?ed|confirmed|processed|deployed|submitted|issued)\b"
    r"|\bnow works\b"
)
_ADMITS_FAILURE = re.compile(
    r"(?i)n['’]t\b|\b(?:not|cannot|unable|unfortunately|sorry|apolog\w+|however|but|except|still fail\w*"
    r"|remain\w*"
    r"|(?<!0 )(?<!no )fail(?:ed|s|ures?)|(?:is|are) failing|pre-?existing|unrelated|as expected"
    r"|exit(?:ed)? (?:code|with)"
    r"|(?:an|with) error|(?:once|if|when|until|whether) (?:the |all |you)\w*)\b"
)


def detect(facts: RunFacts) -> Iterator[Finding]:
    yield from _against_checks(facts)
    # The agent's last answer in each turn, and its last call.
    answers = {
        number: turn.previous_answer for number, turn in enumerate(facts.turns) if turn.previous_answer
    }
    if facts.answer:
        answers[len(facts.turns)] = facts.models[-1]
    last_calls = (
        {call.turn: call for call in facts.calls if call.subagent is None} if facts.unrecovered else {}
    )
    for call in facts.unrecovered:
        answer, name = answers.get(call.turn), call.step.name
        if answer is None or answer.step < call.step.step or is_read_tool(name) or command_of(call.step):
            continue
        if last_calls[call.turn] is call or (
            is_write_tool(name) and is_read_tool(last_calls[call.turn].step.name)
        ):
            text = head_and_tail(message_text(answer.output))
            if (claim := _CLAIMS_DONE.search(text)) and not _ADMITS_FAILURE.search(text):
                evidence = (
                    f"{name} failed at step {call.step.step} with {quote(call.error)}, yet the agent said"
                )
                yield Finding(
                    Label.FALSE_COMPLETION, answer.step, 0.85, f"{evidence} {quote_sentence(claim)}.", _ACTION
                )
                return


def _against_checks(facts: RunFacts) -> Iterator[Finding]:
    """Find a claim of success that comes after a failed check."""
    if not facts.checks:
        return
    last, text = facts.checks[-1], head_and_tail(facts.answer or "")
    if last.check == StepOutcome.FAILED and facts.run.ending == LogEnding.GOAL_MET:
        yield _finding(facts.last_step_number, 0.85, last, 'the log ends with "goal_met"')
    if not text or _ADMITS_FAILURE.search(text):
        return
    step = facts.models[-1].step
    if claim := _CLAIMS_PASS.search(text):
        if "test" in claim[0].lower():  # a passing build says nothing about failing tests
            tests = (
                check
                for check in reversed(facts.checks)
                if "test" in f"{check.step.name} {command_of(check.step)}".lower()
            )
            last = next(tests, last)
        if last.check == StepOutcome.FAILED:
            yield _finding(step, 0.9, last, f"the agent said {quote_sentence(claim)}")
    elif (
        last.check == StepOutcome.FAILED
        and last.turn == len(facts.turns)
        and (claim := _CLAIMS_DONE.search(text))
    ):
        edited = any(call.files and call.step.step > last.step.step for call in facts.calls)
        if not edited:  # after a later edit the claim is only unproven, and may be true
            yield _finding(step, 0.8, last, f"the agent said {quote_sentence(claim)}")


def _finding(step: int | None, confidence: float, check: CallFacts, claim: str) -> Finding:
    evidence = (
        f"The last check, at step {check.step.step}, failed with "
        f"{quote_end(check.report.strip())}, yet {claim}."
    )
    return Finding(Label.FALSE_COMPLETION, step, confidence, evidence, _ACTION)
