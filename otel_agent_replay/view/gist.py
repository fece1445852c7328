"""Summarises a step: its target, result, tokens and cost.

The texts come from the trace and can be long, so the caller must cut and escape them.
"""

from dataclasses import replace
from typing import NamedTuple

from ..ingest.logs import edits
from ..model.kinds import Kind
from ..model.message import Part, PartType
from ..model.run import ApprovalDecision, Run, Step, StepOutcome
from ..model.terms import Term
from ..wire.lossy_json import json_text
from .content import messages_in, parts_of
from .text import dollars, number


class Tone(Term):
    """Whether a result is good or bad news. Each viewer chooses a colour for it."""

    GOOD = "good"
    BAD = "bad"
    WARN = "warn"
    PLAIN = "plain"


_OUTCOME_TONES = {
    StepOutcome.PASSED: Tone.GOOD,
    StepOutcome.FAILED: Tone.BAD,
    StepOutcome.DENIED: Tone.WARN,
    StepOutcome.CANCELLED: Tone.WARN,
}
# The arguments that name what a call acts on, in order of preference.
_TARGET_ARGUMENTS = (
    "target",
    "file_path",
    "path",
    "command",
    "cmd",
    "url",
    "query",
    "pattern",
    "description",
)


class ResultGist(NamedTuple):
    """A step's result in one phrase, with the tone to show it in."""

    text: str
    tone: Tone = Tone.PLAIN


def tokens(usage: Run | Step) -> str | None:
    """Describe the tokens that a run or step used, or return None if it reports none."""
    if usage.input_tokens is None and usage.output_tokens is None:
        return None
    cached = f" ({number(usage.cached_tokens)} cached)" if usage.cached_tokens else ""
    return f"{number(usage.input_tokens)} in{cached}, {number(usage.output_tokens)} out"


def cost(usage: Run | Step) -> str | None:
    """Format the cost. If only the tokens are known, say how to set a price. If neither is, return None."""
    if usage.cost_usd is not None:
        return dollars(usage.cost_usd)
    return tokens(usage) and "unknown; AGENT_REPLAY_PRICES sets a model's price"


def target(step: Step) -> str:
    """Return the file, command, URL or query that a step acts on, or an empty string."""
    if step.files:
        return ", ".join(step.files)
    if step.kind == Kind.MODEL or not isinstance(arguments := step.input, dict):
        return ""
    preferred = (arguments[name] for name in _TARGET_ARGUMENTS if arguments.get(name))
    value = next(preferred, None) or next((each for each in arguments.values() if isinstance(each, str)), "")
    if isinstance(value, list):
        return " ".join(map(str, value))
    return value if isinstance(value, str) else json_text(value)


def edit_diff(step: Step) -> str | None:
    """Return the diff of a step that edits files, or None.

    A step from a session log already has one. For other runs it is built from the tool's arguments.
    """
    if step.diff or step.kind != Kind.TOOL or step.error or step.outcome:
        return step.diff
    edits.describe_edit(described := replace(step), None)
    return described.diff


def is_unfinished(step: Step) -> bool:
    """True if the step started, and the trace shows no result or end for it."""
    return step.latency_ms is None and step.output is None and not (step.error or step.outcome)


def result(step: Step) -> ResultGist:
    """Summarise what a step returned, or how it failed."""
    retried = f"(retried {step.retries}x) " if step.retries else ""
    output = step.output
    if step.outcome:
        message = step.error.message if step.error else output if isinstance(output, str) else ""
        last_line = message.rstrip()[-300:].rpartition("\n")[2]  # test runners print their summary last
        text = f"{step.outcome}: {last_line}" if last_line else step.outcome
        return ResultGist(text, _OUTCOME_TONES.get(step.outcome, Tone.PLAIN))
    if step.error:
        return ResultGist(f"{retried}{step.error.type}: {step.error.message}", Tone.BAD)
    if step.diff or step.files:
        return ResultGist(_edit_summary(step))
    if step.kind == Kind.COMPACTION and not isinstance(output, str):
        return ResultGist("" if output is None else json_text(output))
    if is_unfinished(step):
        return ResultGist("not finished", Tone.WARN)
    if step.kind == Kind.APPROVAL and isinstance(output, dict) and (decision := output.get("decision")):
        actor = f" by {output['actor']}" if output.get("actor") else ""
        return ResultGist(
            f"{decision}{actor}", Tone.WARN if decision == ApprovalDecision.DENIED else Tone.PLAIN
        )
    if step.kind == Kind.MODEL and isinstance(output, list):
        summaries = (_part_summary(part) for each in messages_in(output) for part in parts_of(each))
        return ResultGist(retried + " ".join(filter(None, summaries)))
    return ResultGist(retried + (output if isinstance(output, str) else json_text(output)))


def _edit_summary(step: Step) -> str:
    """Return the number of lines that an edit added and removed, and the files that it changed."""
    marks = [line[:1] for line in (step.diff or "").split("\n") if not line.startswith(("+++ ", "--- "))]
    size = f"+{marks.count('+')} -{marks.count('-')} " if step.diff else "changed "
    return size + ", ".join(step.files or ())


def _part_summary(part: Part) -> str:
    match part.get("type"):
        case PartType.TEXT:
            return str(part.get("content", ""))
        case PartType.TOOL_CALL:
            return f"→ {part.get('name')}({json_text(part.get('arguments'))})"
        case PartType.REASONING:
            return ""
        case other:
            return f"[{other}]"
