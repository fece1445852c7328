"""Formats the verdict of `replay`, and any divergence, for the terminal."""

import json
import re
import shlex
from itertools import zip_longest
from textwrap import wrap
from typing import Any

from ...hooks.databases.secret_marks import readable
from ...model.requests import QueryRequest
from ...model.run import replay_id
from ...model.verdict import Divergence, DivergenceReason, Verdict
from ...replay.compare import ABSENT
from ...view.text import count, one_line, shared_length
from ...wire.terminal import visible
from .colours import paint_status

_WIDTH = 110
_CONTEXT_CHARACTERS = 40  # shown before the first difference in a long line
_MAX_DIFF_LINES = 24
_MAX_QUERY_LINES = 12
_COLUMN_GAP = " │ "
_WORDS = re.compile(r"\w+|\W")
_AT_THE_END = (DivergenceReason.ENDING, DivergenceReason.OUTPUT)


def render(verdict: Verdict, name: str, command: list[str], notes: list[str], *, has_pdb: bool = True) -> str:
    """Return the verdict as text. `name` and `command` are used in the commands that it suggests."""
    divergence, run = verdict.divergence, replay_id(verdict.trace_id)
    remarks = [f"  note: {visible(note)}" for note in notes]
    if divergence is None:
        matched = f"{count(verdict.steps, 'step')} matched, and it {visible(verdict.ending)}."
        return "\n".join(
            [f"\nagent-replay: {paint_status('reproduced', 'bold green')} {run}. {matched}", *remarks]
        )
    where = f" at step {divergence.step}" if divergence.step and divergence.reason not in _AT_THE_END else ""
    lines = [
        f"\nagent-replay: {run} {paint_status('diverged' + where, 'bold red')}. {visible(divergence.summary)}"
    ]
    lines += divergence_lines(divergence)
    return "\n".join(
        [
            *lines,
            *([""] if remarks else []),
            *remarks,
            "",
            *_next_steps(divergence, verdict, name, command, has_pdb=has_pdb),
        ]
    )


def divergence_lines(divergence: Divergence) -> list[str]:
    """Return lines that show where the divergence happened and what differs."""
    lines = []
    if divergence.call_site:
        place = "recorded at" if divergence.reason == DivergenceReason.SKIPPED else "called from"
        lines.append(f"  {place} {visible(divergence.call_site)}")
    if divergence.queries:
        lines += ["", *(f"  {line}" for line in _side_by_side(*divergence.queries))]
    if divergence.path:
        legend = f"{paint_status('- recorded', 'red')}, {paint_status('+ now', 'green')}"
        lines += ["", f"  {visible(divergence.path)}  ({legend})"]
        lines += [f"    {line}" for line in diff(divergence.recorded, divergence.actual)]
    return lines


def _side_by_side(recorded: QueryRequest, actual: QueryRequest) -> list[str]:
    """Return two queries in two columns, each with its parameters under its statement."""
    width = (_WIDTH - len(_COLUMN_GAP)) // 2
    lines = [paint_status("recorded".ljust(width), "red") + _COLUMN_GAP + paint_status("now", "green")]
    for texts in (
        (recorded["statement"], actual["statement"]),
        [
            json.dumps(readable(each.get("parameters") or []), ensure_ascii=False)
            for each in (recorded, actual)
        ],
    ):
        if set(texts) == {"[]"}:  # neither has parameters
            continue
        columns = (
            wrap(
                visible(one_line(text, width * _MAX_QUERY_LINES)),
                width,
                max_lines=_MAX_QUERY_LINES,
                placeholder="…",
            )
            for text in texts
        )
        lines += [
            f"{old:<{width}}{_COLUMN_GAP}{new}".rstrip() for old, new in zip_longest(*columns, fillvalue="")
        ]
    return lines


def _next_steps(
    divergence: Divergence, verdict: Verdict, name: str, command: list[str], *, has_pdb: bool
) -> list[str]:
    """Return the advice for a divergence, followed by commands that help to investigate it."""
    tail = f" -- {shlex.join(command)}" if command else ""
    choices = {"see what has changed since the recording": f"agent-replay doctor {name}"}
    if has_pdb and divergence.reason not in (*_AT_THE_END, DivergenceReason.SKIPPED):
        choices["stop there in a debugger"] = f"agent-replay replay {name} --pdb{tail}"
    if divergence.step and divergence.step <= verdict.steps and divergence.reason not in _AT_THE_END:
        choices["read the recorded step"] = f"agent-replay show {name} --step {divergence.step}"
    advice = divergence.advice or "If you meant this change, record the run again."
    if (
        not divergence.advice
        and divergence.reason == DivergenceReason.ENDING
        and divergence.path == "error"
        and divergence.actual is None
    ):
        advice = "The recorded error is gone. If you were fixing it, that is what you wanted."
    if not divergence.advice:
        choices = {"judge it as a fix": f"agent-replay verify {name}{tail}"} | choices
    width = max(map(len, choices.values()))
    return [
        *map(visible, advice.split("\n")),
        *(f"  {visible(line):<{width}}  # {purpose}" for purpose, line in choices.items()),
    ]


def diff(recorded: Any, actual: Any) -> list[str]:
    """Return the lines that differ, with a little context. A long line is clipped to its first difference."""
    from difflib import SequenceMatcher

    both_text = isinstance(recorded, str) and isinstance(actual, str)
    old, new = (_lines(value, as_text=both_text) for value in (recorded, actual))
    shared = shared_length(old, new)
    start = max(shared - 1, 0)
    old, new = old[start : start + 2000], new[start : start + 2000]
    lines = ["  …"] if start else []
    for number, group in enumerate(SequenceMatcher(None, old, new, autojunk=False).get_grouped_opcodes(1)):
        lines += ["  …"] if number else []
        for tag, old_start, old_end, new_start, new_end in group:
            before, after = old[old_start:old_end], new[new_start:new_end]
            if tag == "equal":
                lines += [f"  {_clip(line, 0)}" for line in before]
                continue
            lines += [_changed_line("-", line, after[at : at + 1], "red") for at, line in enumerate(before)]
            lines += [_changed_line("+", line, before[at : at + 1], "green") for at, line in enumerate(after)]
    return (
        lines if len(lines) <= _MAX_DIFF_LINES else [*lines[:_MAX_DIFF_LINES], "  … (--json has all of it)"]
    )


def _lines(value: Any, *, as_text: bool) -> list[str]:
    if value is None or value == ABSENT:
        return ["(none)" if value is None else value]
    return (value if as_text else json.dumps(value, indent=1, ensure_ascii=False)).split("\n")


def _clip(line: str, start: int) -> str:
    """Return one screen's width of the line from `start`, with an ellipsis for each part left out."""
    return (
        ("…" if start else "")
        + visible(line[start : start + _WIDTH])
        + ("…" if len(line) > start + _WIDTH else "")
    )


def _changed_line(sign: str, line: str, counterpart: list[str], colour: str) -> str:
    """Return a diff line with its changed words highlighted.

    `counterpart` holds the matching line from the other side, or is empty if there is none.
    """
    other = counterpart[0] if counterpart else ""
    same = shared_length(line, other)
    start = max(same - _CONTEXT_CHARACTERS, 0) if max(len(line), len(other)) > _WIDTH else 0
    if counterpart and line.split() == other.split():  # only white space differs
        return paint_status(f"{sign} {json.dumps(line[start : start + _WIDTH], ensure_ascii=True)}", colour)
    words, other_words = _WORDS.findall(_clip(line, start)), _WORDS.findall(_clip(other, start))
    head = shared_length(words, other_words)
    tail = len(words) - shared_length(words[head:][::-1], other_words[head:][::-1])
    before, middle, after = "".join(words[:head]), "".join(words[head:tail]), "".join(words[tail:])
    pieces = (f"{sign} {before}", colour), (middle, f"bold underline {colour}"), (after, colour)
    return "".join(paint_status(*piece) for piece in pieces)
