"""Detects that a tool failed and the run never recovered."""

import re
from collections.abc import Iterator

from ...model.diagnosis import Finding
from ...model.run import LogEnding, Status
from ..calls import CallFacts, command_of, is_write_tool
from ..names import Label
from ..run_facts import RunFacts
from ..text import quote

# These commands use a non-zero exit code to answer "no", which is not a failure.
_QUERY_COMMAND = re.compile(
    r"(?:^|[|;&] ?)(?:grep|rg|diff|cmp|test|which|ls|pgrep|git (?:diff|grep)|command -v)\b[^|;&]*$"
)
_CALLS_TO_MOVE_ON = 3


def detect(facts: RunFacts) -> Iterator[Finding]:
    run = facts.run
    fatal = facts.calls_by_step.get(run.error.step) if run.error else None
    if fatal and run.error and fatal.error and not fatal.check and fatal.error.startswith(run.error.type):
        yield _finding(fatal, 0.95, "which ended the run")
        return
    errors = [call for call in facts.unrecovered if not _QUERY_COMMAND.search(command_of(call.step))]
    if not errors or run.status == Status.RUNNING or run.ending == LogEnding.USER_CANCELLED:
        return
    last = errors[-1]
    if facts.ended_well and not (facts.checks and facts.checks[-1].step.step < last.step.step):
        return
    # Only calls made after the model saw the error can be a way around it.
    seen_at = next((step.step for step in facts.models if step.step > last.step.step), last.step.step)
    later = [call for call in facts.calls if call.step.step > seen_at and call.succeeded]
    user_replied = last.turn < len(facts.turns)  # the user spoke after the error, and so chose how to go on
    same_tool = [call for call in errors if call.step.name == last.step.name]
    if len(later) > _CALLS_TO_MOVE_ON:
        if is_write_tool(last.step.name) and not (
            user_replied or any(is_write_tool(call.step.name) for call in later)
        ):
            yield _finding(same_tool[0], 0.6, "and the run went on without it")
    elif len(same_tool) > 1:
        yield _finding(same_tool[0], 0.8, f"and it failed {len(same_tool)} times without working again")
    elif len(errors) > 1:
        yield _finding(
            errors[0], 0.65, f"the first of {len(errors)} failures that the run never recovered from"
        )
    elif not user_replied and (not later or is_write_tool(last.step.name) or run.status == Status.FAILED):
        yield _finding(last, 0.7, "and it never worked afterwards")
    elif facts.answer is None and len(later) <= 1 and len(facts.turns) - last.turn <= 1:
        yield _finding(last, 0.55, "and the run stopped soon after, with no answer")


def _finding(call: CallFacts, confidence: float, consequence: str) -> Finding:
    name = call.step.name
    evidence = f"{name} failed with {quote(call.error)}, {consequence}."
    action = (
        f"Check what {name} was given, then repair it or give the agent a way to recover from this error."
    )
    return Finding(Label.TOOL_ERROR, call.step.step, confidence, evidence, action)
