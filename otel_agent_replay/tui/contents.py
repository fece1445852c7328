"""What the panes say about a step and about a run."""

import re
import shlex
from dataclasses import replace
from typing import Any

from rich.text import Text

from ..model.diagnosis import Finding
from ..model.message import Message
from ..model.run import Failure, Step, replay_id
from ..view import gist
from ..view.content import as_text, messages_in, part_text, parts_of, signature
from ..view.step_facts import step_facts
from ..view.text import count, dollars, duration, local_time, one_line
from . import theme
from .blocks import GAP, Block, Content, fields, heading
from .opened_run import OpenedRun

_ROLES = {"system": theme.WARN, "user": theme.GOOD, "assistant": theme.VIOLET, "tool": theme.ACCENT}
_LISTED_KEYS = 40
_KEY_WIDTH = 14


def action(opened: OpenedRun, number: int) -> Content:
    step = opened.step(number)
    is_model = step.kind == "model"
    facts = step_facts(opened.story, step, with_cost=not opened.pricing)
    main = {fact.label: opened.brief(fact.value) for fact in facts if not fact.is_minor}
    minor = {fact.label: opened.brief(fact.value) for fact in facts if fact.is_minor}
    content = fields({step.kind[:20].capitalize(): step.name} | main)
    given = step.input
    if patch := gist.edit_diff(step if is_model else replace(step, error=None, outcome=None)):
        title = "Edit, not applied" if step.error or step.outcome in ("denied", "cancelled") else "Edit"
        content += [*heading(title), Block(patch, form="diff")]
        given = _beyond(patch, given)
    if given not in (None, {}) and not (is_model and isinstance(given, list)):
        content += heading("Arguments" if step.kind in ("tool", "verification") else "Input") + _value(given)
    if step.settings:
        content += heading("Settings") + _value(step.settings)
    if tools := messages_in(step.tools):
        content += heading("Tools offered")
        content.append(Block("\n".join(one_line(signature(tool), 160) for tool in tools), theme.DIM))
    if minor:
        content += [GAP, *fields(minor)]
    return content


def result(opened: OpenedRun, number: int) -> Content:
    step, run = opened.step(number), opened.run
    content: Content = []
    if step.outcome:
        content.append(Block(step.outcome.capitalize(), f"bold {theme.TONES[gist.result(step).tone]}"))
    if step.error:
        content += _failure(step.error, step.output)
    if step.kind == "model" and isinstance(step.output, list):
        content += [each for message in messages_in(step.output) for each in _parts(message, GAP)]
    elif step.output is not None:
        content += [GAP, *_value(step.output)]
    elif gist.is_unfinished(step):
        waiting = "Still running. r reloads." if run.status == "running" else "No result was recorded."
        content.append(Block(waiting, theme.WARN))
    elif not content:
        content.append(Block("It returned nothing.", theme.DIM))
    if run.error and run.error.step == number and not _is_same(run.error, step.error):
        content += heading("The run then failed", theme.BAD) + _failure(run.error)[1:]
    return content


def news(opened: OpenedRun, number: int) -> Content:
    """What the step's agent was last sent for the first time."""
    if (latest := opened.story.place(number).model_step) is None:
        return [Block("No model has been called yet.", theme.DIM)]
    new = opened.story.news(latest)
    facts = [count(len(new.messages), "new message")]
    facts += [f"{new.kept:,} sent again"] if new.kept else []
    facts += [f"{new.dropped:,} dropped or rewritten"] if new.dropped else []
    return [Block(f"{', '.join(facts)}; c shows all", theme.DIM), *messages(new.messages)]


def messages(sent: list[Message]) -> Content:
    content: Content = []
    for message in sent:
        role = one_line(str(message.get("role")), 9)
        for at, block in enumerate(_parts(message)):
            label = ("" if at else role).ljust(10)
            content.append(block._replace(label=label, label_style=f"bold {_ROLES.get(role, theme.DIM)}"))
    return content


def overview(opened: OpenedRun) -> Content:
    run = opened.run
    content = fields(
        {
            "Run": f"{run.id} (trace {run.trace_id})",
            "Agent": run.agent,
            "Status": run.status + ("" if run.exit_code is None else f", exit code {run.exit_code}"),
            "Ending": run.ending,
            "Goal": run.goal,
            "Started": local_time(run.started_at),
            "Took": None if run.duration_ms is None else duration(run.duration_ms),
            "Command": shlex.join(map(str, run.command or [])),
            "Replay of": run.origin and replay_id(run.origin),
            "Calls": f"{run.model_calls:,} to models, {run.tool_calls:,} to tools",
            "Tokens": gist.tokens(run),
            "Cost": None if opened.pricing else gist.cost(run),
            "Budget": None if run.budget_usd is None else dollars(run.budget_usd),
            "Source": f"{run.source}, {run.fidelity}",
            "Expected": "; ".join(run.expectations),
            "Redacted": ", ".join(run.redactions),
        }
    )
    content += diagnosis(opened)
    if run.error:
        content += _failure(run.error)
    if run.gaps:
        content += heading("Gaps", theme.WARN) + [Block(gap, label="- ") for gap in run.gaps]
    return content


def mentions(opened: OpenedRun, number: int, wanted: re.Pattern[str]) -> bool:
    """A message counts for the call that was first sent it."""
    content = (
        action(opened, number) + result(opened, number) + findings(opened, opened.story.findings(number))
    )
    if opened.story.step(number).kind == "model":
        content += messages(opened.story.news(number).messages)
    texts = (each.plain if isinstance(each, Text) else each.text for each in content)
    labels = (each.label for each in content if isinstance(each, Block) and each.label_style == theme.ACCENT)
    return any(wanted.search(text) and wanted.search(opened.clean(text)) for text in [*texts, *labels])


def diagnosis(opened: OpenedRun, number: int = 0) -> Content:
    """This step's findings come first."""
    found = [each for each in [*opened.run.labels, opened.run.root_cause] if each]
    return findings(opened, sorted(found, key=lambda each: each.step != number))


def findings(opened: OpenedRun, found: list[Finding]) -> Content:
    content: Content = []
    for finding in found:
        is_cause = finding is opened.run.root_cause
        title = f"Root cause: {finding.label}" if is_cause else f"▲ {finding.label}"
        where = f" at step {finding.step:,}" if finding.step else ""
        content += heading(title + where, theme.WARN if is_cause else theme.BAD)
        content.append(Block(finding.evidence))
        if finding.action:
            content.append(Block(finding.action, theme.DIM, label="→ "))
    return content


def _failure(error: Failure, output: Any = None) -> Content:
    """Without what the step's output says again."""
    ending = error.message.strip()[-200:].rpartition("\n")[2]
    is_repeated = isinstance(output, str) and ending in output[-2000:]
    message = error.message.partition("\n")[0] if is_repeated else error.message
    content: Content = [GAP, Block(f"{error.type}: {message}" if message else error.type, theme.BAD)]
    return [*content, Block(error.traceback, theme.DIM)] if error.traceback else content


def _beyond(patch: str, arguments: Any) -> Any:
    """The arguments that the patch does not show already."""
    if not isinstance(arguments, dict):
        return arguments
    shown = {text for line in patch.splitlines() for text in (line, line[1:], line.removeprefix("+++ "))}
    return {
        name: value
        for name, value in arguments.items()
        if not (value and isinstance(value, str) and shown.issuperset(value.splitlines()))
    }


def _is_same(one: Failure, other: Failure | None) -> bool:
    return other is not None and (one.type, one.message) == (other.type, other.message)


def _value(value: Any) -> Content:
    """An object's members stand by themselves, so that code and commands keep their lines."""
    if not isinstance(value, dict) or not 0 < len(value) <= _LISTED_KEYS:
        return [_leaf(value)]
    keys = [one_line(str(key), 200) for key in value]
    margin = max((len(key) for key in keys if len(key) <= _KEY_WIDTH), default=0) + 2
    content: Content = []
    for key, member in zip(keys, value.values(), strict=True):
        block = _leaf(member)._replace(label_style=theme.ACCENT)
        if len(key) > _KEY_WIDTH or "\n" in block.text:
            content += [Block(key, theme.ACCENT), block._replace(label="  ")]
        else:
            content.append(block._replace(label=key.ljust(margin)))
    return content


def _leaf(value: Any) -> Block:
    return Block(as_text(value), form="plain" if isinstance(value, str) else "json")


def _parts(message: Message, *before_each: Block) -> list[Block]:
    blocks: list[Block] = []
    for part in parts_of(message):
        blocks += before_each
        match part.get("type"):
            case "tool_call":
                blocks += [
                    Block(f"→ {part.get('name')}", f"bold {theme.ACCENT}"),
                    _leaf(part.get("arguments")),
                ]
            case "tool_call_response":
                blocks.append(_leaf(part.get("response")))
            case other:
                blocks.append(Block(part_text(part), f"italic {theme.DIM}" if other == "reasoning" else ""))
    return blocks


def result_title(step: Step) -> Text:
    title = {"model": "Answer", "verification": "Verification", "approval": "Decision"}.get(
        step.kind, "Result"
    )
    took = None if step.latency_ms is None else duration(step.latency_ms)
    return theme.line(" · ".join(filter(None, [title, took, one_line(step.finish_reason or "", 30)])))
