"""Success was claimed against the last verification or tool result."""

import re
from collections.abc import Iterator

from ...model.diagnosis import Finding
from ..calls import CallFacts, acts, command_of, reads
from ..run_facts import RunFacts
from ..text import around, ends, quote, said

_ACTION = "Decide that the work is done from the check or the tool's result, not from the model's word."
_PASSES = re.compile(
    r"(?i)\b(?:tests?|checks?|build|suite|everything)(?: (?:are|is|now|all|still)){0,3} "
    r"(?:pass(?:e[sd]|ing)?|green|succeed(?:s|ed))\b"
)
_DONE = re.compile(
    r"(?im)\bsuccessfully\b|^\W{0,4}(?:all )?(?:done|fixed|completed?|finished|success|sent)\b|\ball set\b"
    r"|\b(?:i(?:['’]ve| have)?|(?:has|have) been|is|are|was)(?: now)? (?:fixed|resolved|completed?|done"
    r"|implemented"
    r"|sent|saved|created|updated|deleted|cancell?ed|confirmed|processed|deployed|submitted|issued)\b"
    r"|\bnow works\b"
)
_ADMITS = re.compile(
    r"(?i)n['’]t\b|\b(?:not|cannot|unable|unfortunately|sorry|apolog\w+|however|but|except|still fail\w*"
    r"|remain\w*"
    r"|(?<!0 )(?<!no )fail(?:ed|s|ures?)|(?:is|are) failing|pre-?existing|unrelated|as expected"
    r"|exit(?:ed)? (?:code|with)"
    r"|(?:an|with) error|(?:once|if|when|until|whether) (?:the |all |you)\w*)\b"
)


def detect(case: RunFacts) -> Iterator[Finding]:
    yield from _against_checks(case)
    final = [(len(case.turns), case.models[-1])] if case.answer else []
    answers = dict([(number, turn.after) for number, turn in enumerate(case.turns) if turn.after] + final)
    closing = {call.turn: call for call in case.calls if call.lane is None} if case.unrecovered else {}
    for call in case.unrecovered:
        answer, name = answers.get(call.turn), call.step.name
        if answer is None or answer.step < call.step.step or reads(name) or command_of(call.step):
            continue
        if closing[call.turn] is call or (acts(name) and reads(closing[call.turn].step.name)):
            text = ends(said(answer.output))
            if (claim := _DONE.search(text)) and not _ADMITS.search(text):
                evidence = (
                    f"{name} failed at step {call.step.step} with {quote(call.error)}, yet the agent said"
                )
                yield Finding("false_completion", answer.step, 0.85, f"{evidence} {around(claim)}.", _ACTION)
                return


def _against_checks(case: RunFacts) -> Iterator[Finding]:
    if not case.checks:
        return
    last, text = case.checks[-1], ends(case.answer or "")
    if last.check == "failed" and case.run.ending == "goal_met":
        yield _finding(case.last_number, 0.85, last, 'the log ends with "goal_met"')
    if not text or _ADMITS.search(text):
        return
    step = case.models[-1].step
    if claim := _PASSES.search(text):
        if "test" in claim[0].lower():  # a passing build does not answer for failing tests
            tests = (
                c for c in reversed(case.checks) if "test" in f"{c.step.name} {command_of(c.step)}".lower()
            )
            last = next(tests, last)
        if last.check == "failed":
            yield _finding(step, 0.9, last, f"the agent said {around(claim)}")
    elif last.check == "failed" and last.turn == len(case.turns) and (claim := _DONE.search(text)):
        edited = any(call.files and call.step.step > last.step.step for call in case.calls)
        if not edited:  # or the claim is unproven, and may be true
            yield _finding(step, 0.8, last, f"the agent said {around(claim)}")


def _finding(step: int | None, confidence: float, check: CallFacts, claim: str) -> Finding:
    evidence = (
        f"The last check, at step {check.step.step}, failed with "
        f"{quote(check.report.strip()[-160:])}, yet {claim}."
    )
    return Finding("false_completion", step, confidence, evidence, _ACTION)
