"""A step in a few words. The texts may be long, and may hold anything: cut and escape them to fit."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

from ..ingest.logs import edits
from ..model.run import Run, Step
from ..wire.strict_json import json_text
from .content import messages_in, parts_of
from .text import dollars, number

Tone = Literal["good", "bad", "warn", "plain"]

_OUTCOME_TONES: dict[str, Tone] = {"passed": "good", "failed": "bad", "denied": "warn", "cancelled": "warn"}
# Arguments that say what a call acts on, the most telling first.
_TARGETS = ("target", "file_path", "path", "command", "cmd", "url", "query", "pattern", "description")


class ResultGist(NamedTuple):
    text: str
    tone: Tone = "plain"


def tokens(used: Run | Step) -> str | None:
    if used.input_tokens is None and used.output_tokens is None:
        return None
    cached = f" ({number(used.cached_tokens)} cached)" if used.cached_tokens else ""
    return f"{number(used.input_tokens)} in{cached}, {number(used.output_tokens)} out"


def cost(used: Run | Step) -> str | None:
    if used.cost_usd is not None:
        return dollars(used.cost_usd)
    return tokens(used) and "unknown; AGENT_REPLAY_PRICES sets a model's price"


def target(step: Step) -> str:
    """The file, command, address or query that a step acts on, or nothing."""
    if step.files:
        return ", ".join(step.files)
    if step.kind == "model" or not isinstance(arguments := step.input, dict):
        return ""
    named = (arguments[name] for name in _TARGETS if arguments.get(name))
    found = next(named, None) or next((each for each in arguments.values() if isinstance(each, str)), "")
    if isinstance(found, list):
        return " ".join(map(str, found))
    return found if isinstance(found, str) else json_text(found)


def edit_diff(step: Step) -> str | None:
    """A log has it ready. For other runs it is made from the arguments of a tool that edits files."""
    if step.diff or step.kind != "tool" or step.error or step.outcome:
        return step.diff
    edits.describe(described := replace(step), None)
    return described.diff


def is_unfinished(step: Step) -> bool:
    return step.latency_ms is None and step.output is None and not (step.error or step.outcome)


def result(step: Step) -> ResultGist:
    retried = f"(retried {step.retries}x) " if step.retries else ""
    output = step.output
    if step.outcome:
        said = step.error.message if step.error else output if isinstance(output, str) else ""
        last = said.rstrip()[-300:].rpartition("\n")[2]  # where test runners sum up
        text = f"{step.outcome}: {last}" if last else step.outcome
        return ResultGist(text, _OUTCOME_TONES.get(step.outcome, "plain"))
    if step.error:
        return ResultGist(f"{retried}{step.error.type}: {step.error.message}", "bad")
    if step.diff or step.files:
        return ResultGist(_edit(step))
    if step.kind == "compaction" and not isinstance(output, str):
        return ResultGist("" if output is None else json_text(output))
    if is_unfinished(step):
        return ResultGist("not finished", "warn")
    if step.kind == "approval" and isinstance(output, dict) and (decision := output.get("decision")):
        actor = f" by {output['actor']}" if output.get("actor") else ""
        return ResultGist(f"{decision}{actor}", "warn" if decision == "denied" else "plain")
    if step.kind == "model" and isinstance(output, list):
        said_in_parts = (_said(part) for each in messages_in(output) for part in parts_of(each))
        return ResultGist(retried + " ".join(filter(None, said_in_parts)))
    return ResultGist(retried + (output if isinstance(output, str) else json_text(output)))


def _edit(step: Step) -> str:
    marks = [line[:1] for line in (step.diff or "").split("\n") if not line.startswith(("+++ ", "--- "))]
    size = f"+{marks.count('+')} -{marks.count('-')} " if step.diff else "changed "
    return size + ", ".join(step.files or ())


def _said(part: dict[str, Any]) -> str:
    match part.get("type"):
        case "text":
            return str(part.get("content", ""))
        case "tool_call":
            return f"→ {part.get('name')}({json_text(part.get('arguments'))})"
        case "reasoning":
            return ""
        case other:
            return f"[{other}]"
