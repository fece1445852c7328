"""Builds the content of the panes that describe a step or a run."""

import shlex
from dataclasses import replace
from textwrap import indent
from typing import Any

from rich.text import Text

from ..model.diagnosis import Finding
from ..model.kinds import Kind
from ..model.message import Message, PartType, Role
from ..model.run import Failure, Status, Step, StepOutcome
from ..view import blame, gist, queries
from ..view.content import as_text, messages_in, part_text, parts_of, tool_signature, tools_of
from ..view.run_facts import run_facts
from ..view.step_facts import findings_to_show, step_facts
from ..view.text import count, duration, local_time, one_line
from . import theme
from .blocks import GAP, Block, BlockSyntax, Content, fields, heading
from .opened_run import OpenedRun

_ROLE_COLOURS: dict[str, str] = {
    Role.SYSTEM: theme.WARN,
    Role.USER: theme.GOOD,
    Role.ASSISTANT: theme.VIOLET,
    Role.TOOL: theme.ACCENT,
}
_RESULT_TITLES = {
    Kind.MODEL: "Answer",
    Kind.VERIFICATION: "Verification",
    Kind.APPROVAL: "Decision",
    Kind.COMPACTION: "Summary",
}
_QUERY_WIDTH = 2000
_GAUGE_CELLS = 11
_MAX_LISTED_KEYS = 40
_MAX_INLINE_KEY_WIDTH = 14


def action(opened: OpenedRun, number: int) -> Content:
    """Return the Action pane: the step's facts, its edit or input, its settings and its tools."""
    step = opened.step(number)
    is_model = step.kind == Kind.MODEL
    facts = step_facts(opened.outline, step, with_cost=not opened.pricing)
    main = {fact.label: opened.redacted_line(fact.value) for fact in facts if not fact.is_minor}
    minor = {fact.label: opened.redacted_line(fact.value) for fact in facts if fact.is_minor}
    content = fields({step.kind[:20].capitalize(): step.name} | main)
    arguments = step.input
    # An edit that failed or was denied is still shown as a diff, so its error is hidden from `edit_diff`.
    if patch := gist.edit_diff(step if is_model else replace(step, error=None, outcome=None)):
        title = (
            "Edit, not applied"
            if step.error or step.outcome in (StepOutcome.DENIED, StepOutcome.CANCELLED)
            else "Edit"
        )
        content += [*heading(title), Block(patch, syntax=BlockSyntax.DIFF)]
        arguments = _arguments_not_in(patch, arguments)
    if arguments not in (None, {}) and not (is_model and isinstance(arguments, list)):
        content += heading(
            "Arguments" if step.kind in (Kind.TOOL, Kind.VERIFICATION) else "Input"
        ) + _value_blocks(arguments)
    if step.settings:
        content += heading("Settings") + _value_blocks(step.settings)
    if tools := tools_of(step):
        content += heading("Tools offered")
        content.append(Block("\n".join(one_line(tool_signature(tool), 160) for tool in tools), theme.DIM))
    if minor:
        content += [GAP, *fields(minor)]
    return content


def result(opened: OpenedRun, number: int) -> Content:
    """Return the Result pane: the step's outcome, error and output, and the run's error if it came next."""
    step, run = opened.step(number), opened.run
    content: Content = []
    if step.outcome:
        content.append(Block(step.outcome.capitalize(), f"bold {theme.TONES[gist.result(step).tone]}"))
    if step.error:
        content += _failure(step.error, step.output)
    if step.kind == Kind.MODEL and isinstance(step.output, list):
        content += [each for message in messages_in(step.output) for each in _part_blocks(message, GAP)]
    elif step.output is not None:
        content += [GAP, *_value_blocks(step.output)]
    elif gist.is_unfinished(step):
        waiting = "Still running. r reloads." if run.status == Status.RUNNING else "No result was recorded."
        content.append(Block(waiting, theme.WARN))
    elif not content:
        nothing = "The log holds no summary." if step.kind == Kind.COMPACTION else "It returned nothing."
        content.append(Block(nothing, theme.DIM))
    content += query_blocks(opened, number)
    if run.error and run.error.step == number and not gist.is_same_error(run.error, step.error):
        content += heading("The run then failed", theme.BAD) + _failure(run.error)[1:]
    return content + (_unanswered(opened) if number == len(run.steps) else [])


def _unanswered(opened: OpenedRun) -> Content:
    asked = opened.run.unanswered
    return heading("Not answered", theme.WARN) + messages(asked) if asked else []


def query_blocks(opened: OpenedRun, number: int) -> Content:
    """Return the queries that go with a step. Each group is one block, which starts folded."""
    content: Content = []
    for group in opened.outline.query_groups(number):
        texts = (
            f"{query['query']}. {one_line(queries.request_text(query), _QUERY_WIDTH)}"
            + indent(f"\n{queries.result_text(query)}", "  ")
            for query in group.queries
        )
        content += heading(f"{group.title}: {group.summary}", theme.BAD if group.failures else theme.DIM)
        content.append(Block("\n".join(texts), theme.DIM, is_aside=True))
    return content


def new_context(opened: OpenedRun, number: int) -> Content:
    """Return the messages that were new in the latest model call of the step's agent."""
    if (latest := opened.outline.place(number).model_step) is None:
        return [Block("No model has been called yet.", theme.DIM)]
    new = opened.outline.new_messages(latest)
    facts = [count(len(new.messages), "new message")]
    facts += [f"{new.kept:,} sent again"] if new.kept else []
    facts += [f"{new.dropped:,} dropped or rewritten"] if new.dropped else []
    return [Block(f"{', '.join(facts)}; c shows all", theme.DIM), *messages(new.messages)]


def messages(sent: list[Message]) -> Content:
    """Return a conversation, with each message's role in the margin."""
    content: Content = []
    for message in sent:
        role = one_line(str(message.get("role")), 9)
        for index, block in enumerate(_part_blocks(message)):
            label = ("" if index else role).ljust(10)
            content.append(
                block._replace(label=label, label_style=f"bold {_ROLE_COLOURS.get(role, theme.DIM)}")
            )
    return content


def overview(opened: OpenedRun) -> Content:
    """Return the run's summary, diagnosis, error and gaps."""
    run = opened.run
    content = fields(
        {
            "Run": f"{run.id} (trace {run.trace_id})",
            "Agent": run.agent,
            "Status": run.status + ("" if run.exit_code is None else f", exit code {run.exit_code}"),
            "Request": run.request,
            "Ending": run.ending,
            "Goal": run.goal,
            "Started": local_time(run.started_at),
            "Took": None if run.duration_ms is None else duration(run.duration_ms),
            "Command": shlex.join(map(str, run.command or [])),
            **run_facts(run, with_cost=not opened.pricing),
            "Source": f"{run.source}, {run.fidelity}",
            "Expected": "; ".join(run.expectations),
            "Redacted": ", ".join(run.redactions),
        }
    )
    content += diagnosis(opened) + _unanswered(opened)
    if run.error:
        content += _failure(run.error)
    if not run.steps:
        content += query_blocks(opened, 0)
    if run.gaps:
        content += heading("Gaps", theme.WARN) + [Block(gap, label="- ") for gap in run.gaps]
    return content


def diagnosis(opened: OpenedRun, number: int = 0) -> Content:
    """Return all of the run's findings, with those of step `number` first."""
    found = [each for each in [*opened.run.labels, opened.run.root_cause] if each]
    by_rules = findings(opened, sorted(found, key=lambda each: each.step != number))
    if blame.is_worth_blaming(opened.run):
        by_rules += [GAP, Block(blame.hint(opened.run.id), theme.DIM)]
    return blame_blocks(opened) + by_rules


def step_findings(opened: OpenedRun, number: int) -> Content:
    """Return what was found about one step, by `blame` and by the rules."""
    text, content = opened.blame, Content()
    if text and number == (text.step or opened.outline.opening_step):
        content = blame_blocks(opened)
    elif text and (row := next((row for row in text.rates if row.step == number), None)):
        content = [GAP, Block(row.sentence, theme.DIM)]
    return content + findings(opened, findings_to_show(opened.outline, number))


def blame_blocks(opened: OpenedRun) -> Content:
    """Return the finding of `blame`, with a gauge for the recovery rate of each step tried."""
    if not (text := opened.blame):
        return []
    content = heading(f"{blame.MARK} {text.headline}", theme.BAD if text.step else theme.WARN)
    for who, action in text.actions:
        content += [Block(f"{who}:", theme.DIM), Block(action, label="  ")]
    if text.rates:
        content += heading(blame.RATES_TITLE)
    for row, (step, figures) in zip(text.rates, blame.rate_columns(text.rates), strict=True):
        style = theme.BAD if row.is_blamed else ""
        content.append(
            Block(f"{row.gauge(_GAUGE_CELLS)} {figures}".rstrip(), style, label=f"{step} ", label_style=style)
        )
    return [*content, GAP, Block(text.summary), *(Block(note, theme.DIM) for note in text.notes)]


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
    """Return an error and its traceback. If `output` repeats the message, only its first line is kept."""
    last_line = error.message.strip()[-200:].rpartition("\n")[2]
    is_repeated = isinstance(output, str) and last_line in output[-2000:]
    message = error.message.partition("\n")[0] if is_repeated else error.message
    content: Content = [GAP, Block(f"{error.type}: {message}" if message else error.type, theme.BAD)]
    return [*content, Block(error.traceback, theme.DIM)] if error.traceback else content


def _arguments_not_in(patch: str, arguments: Any) -> Any:
    """Return the arguments whose text the patch does not already show."""
    if not isinstance(arguments, dict):
        return arguments
    shown = {text for line in patch.splitlines() for text in (line, line[1:], line.removeprefix("+++ "))}
    return {
        name: value
        for name, value in arguments.items()
        if not (value and isinstance(value, str) and shown.issuperset(value.splitlines()))
    }


def _value_blocks(value: Any) -> Content:
    """Lay out a value. An object gets a block for each member, so that code keeps its line breaks."""
    if not isinstance(value, dict) or not 0 < len(value) <= _MAX_LISTED_KEYS:
        return [_value_block(value)]
    keys = [one_line(str(key), 200) for key in value]
    margin = max((len(key) for key in keys if len(key) <= _MAX_INLINE_KEY_WIDTH), default=0) + 2
    content: Content = []
    for key, member in zip(keys, value.values(), strict=True):
        block = _value_block(member)._replace(label_style=theme.ACCENT)
        if len(key) > _MAX_INLINE_KEY_WIDTH or "\n" in block.text:
            content += [Block(key, theme.ACCENT), block._replace(label="  ")]
        else:
            content.append(block._replace(label=key.ljust(margin)))
    return content


def _value_block(value: Any) -> Block:
    return Block(as_text(value), syntax=BlockSyntax.PLAIN if isinstance(value, str) else BlockSyntax.JSON)


def _part_blocks(message: Message, *before_each: Block) -> list[Block]:
    blocks: list[Block] = []
    for part in parts_of(message):
        blocks += before_each
        match part.get("type"):
            case PartType.TOOL_CALL:
                blocks += [
                    Block(f"→ {part.get('name')}", f"bold {theme.ACCENT}"),
                    _value_block(part.get("arguments")),
                ]
            case PartType.TOOL_RESPONSE:
                blocks.append(_value_block(part.get("response")))
            case other:
                blocks.append(
                    Block(part_text(part), f"italic {theme.DIM}" if other == PartType.REASONING else "")
                )
    return blocks


def result_title(step: Step) -> Text:
    title = _RESULT_TITLES.get(step.kind, "Result")
    took = None if step.latency_ms is None else duration(step.latency_ms)
    return theme.line(" · ".join(filter(None, [title, took, one_line(step.finish_reason or "", 30)])))
