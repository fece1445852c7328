"""A tool failed, and the run never recovered."""

import re
from collections.abc import Iterator

from ...model.diagnosis import Finding
from ..calls import CallFacts, acts, command_of
from ..run_facts import RunFacts
from ..text import quote

# These commands answer "no" with their exit code.
_QUESTION = re.compile(
    r"(?:^|[|;&] ?)(?:grep|rg|diff|cmp|test|which|ls|pgrep|git (?:diff|grep)|command -v)\b[^|;&]*$"
)
_CALLS_TO_MOVE_ON = 3


def detect(case: RunFacts) -> Iterator[Finding]:
    run = case.run
    fatal = case.by_step.get(run.error.step) if run.error else None
    if fatal and run.error and fatal.error and not fatal.check and fatal.error.startswith(run.error.type):
        yield _finding(fatal, 0.95, "which ended the run")
        return
    errors = [call for call in case.unrecovered if not _QUESTION.search(command_of(call.step))]
    if not errors or run.status == "running" or run.ending == "user_cancelled":
        return
    last = errors[-1]
    if case.ended_well and not (case.checks and case.checks[-1].step.step < last.step.step):
        return
    # A call made alongside the failed one is no way around it.
    heard = next((step.step for step in case.models if step.step > last.step.step), last.step.step)
    later = [call for call in case.calls if call.step.step > heard and call.succeeded]
    answered = last.turn < len(case.turns)  # a person heard of it, and chose how to go on
    same = [call for call in errors if call.step.name == last.step.name]
    if len(later) > _CALLS_TO_MOVE_ON:
        if acts(last.step.name) and not (answered or any(acts(call.step.name) for call in later)):
            yield _finding(same[0], 0.6, "and the run went on without it")
    elif len(same) > 1:
        yield _finding(same[0], 0.8, f"and it failed {len(same)} times without working again")
    elif len(errors) > 1:
        yield _finding(errors[0], 0.65, f"the first of {len(errors)} failures that were never made good")
    elif not answered and (not later or acts(last.step.name) or run.status == "failed"):
        yield _finding(last, 0.7, "and it never worked afterwards")
    elif case.answer is None and len(later) <= 1 and len(case.turns) - last.turn <= 1:
        yield _finding(last, 0.55, "and the run stopped soon after, with no answer")


def _finding(call: CallFacts, confidence: float, sequel: str) -> Finding:
    name = call.step.name
    evidence = f"{name} failed with {quote(call.error)}, {sequel}."
    action = (
        f"Check what {name} was given, then repair it or give the agent a way to recover from this error."
    )
    return Finding("tool_error", call.step.step, confidence, evidence, action)
