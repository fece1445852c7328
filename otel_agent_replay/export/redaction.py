"""Copies of runs with their secrets taken out, whatever their source.

This comes before anything is cut short, quoted or compared, since part of a secret is not recognised.
"""

import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import fields, replace
from operator import is_
from typing import Any, NamedTuple, TypeVar

from .. import config
from ..config.limits import VALUE_DEPTH
from ..model.run import Failure, Run, Step
from ..redact import Redactor
from ..redact.placeholders import PLACEHOLDER, highest_placeholder
from ..view.repeats import repeated_from
from ..view.text import count
from ..wire.strict_json import json_text
from .qa.playwright_actions import actions_of, passwords
from .typed_passwords import Masker

_Record = TypeVar("_Record", Run, Step, Failure)
_OURS = ("trace_id", "id", "kind", "status", "fidelity", "span_id", "labels", "steps")  # never a trace's text


class RedactedRuns(NamedTuple):
    runs: list[Run]  # with no diagnosis, whose evidence quotes the run
    changed: bool
    secrets: int  # distinct ones, removed now or earlier
    removed: list[str]  # sentences that say which
    beside: Any


class _History:
    """Each model call repeats the last one's messages, and those need not be changed one by one again."""

    def __init__(self) -> None:
        self._given: list[Any] = []
        self._changed: list[Any] = []

    def changed(self, messages: list[Any], change: Callable[[Any], Any]) -> list[Any]:
        start = repeated_from(self._given, messages)
        start, end = (0, 0) if start is None else (start, len(self._given))
        head, tail = (list(map(change, some)) for some in (messages[:start], messages[end:]))
        is_same = all(map(is_, head + tail, messages[:start] + messages[end:]))
        if is_same and (self._changed is self._given or not end):
            self._changed = messages
        else:
            self._changed = head + self._changed[start:end] + tail
        self._given = messages
        return self._changed


def redacted(*runs: Run, beside: Any = None, made: str = "page") -> RedactedRuns:
    """Redacted together, so that a secret has one placeholder in them all, and in the JSON `beside` them."""
    joined = [replace(run, command=run.command and [shlex.join(map(str, run.command))]) for run in runs]
    held = [_values_of(run) for run in joined]
    found = {key: value for each in held for key, value in each.items()}
    found[id(beside)] = beside
    values = list(found.values())
    earlier = [set(map(int, PLACEHOLDER.findall(json_text(list(each.values()))))) for each in held]
    first = max(set[int]().union(*earlier), default=0) + 1
    redactor = Redactor(config.redaction_patterns(), first)
    redactor.learn_environment(os.environ)
    typed = [each for run in runs for each in passwords(actions_of(run))]
    for each in typed:
        redactor.learn_environment({"PASSWORD": each})  # only the page's field says that it is one
    commands = [command for run in runs for step in run.steps for command in _commands(step)]
    try:
        cleaned = redactor.value([values, commands])[0]
    except RecursionError:
        cleaned = redactor.value([_shallow(values, VALUE_DEPTH), commands])[0]
    now = Counter(redactor.removed.values())
    if typed:
        masker = Masker(typed, max(first, highest_placeholder("".join(redactor.removed)) + 1))
        try:
            cleaned = masker.value(cleaned)
        except RecursionError:
            cleaned = masker.value(_shallow(cleaned, VALUE_DEPTH))
        now += Counter({"typed password": len(masker.numbers)})
    clean = dict(zip(found, cleaned, strict=True))
    copies = [_copied(run, lambda value: clean[id(value)]) for run in joined]
    rules = sorted({rule for run in copies for rule in run.redactions})
    before = sum(map(len, earlier))
    unlabelled = [replace(run, labels=[], root_cause=None) for run in copies]
    said = _said(before, rules, now, made)
    return RedactedRuns(unlabelled, cleaned is not values, before + now.total(), said, clean[id(beside)])


def _copied(record: _Record, change: Callable[[Any], Any], history: _History | None = None) -> _Record:
    """`change` is given a model call's messages one at a time, so that those that were shared stay so."""
    changes: dict[str, Any] = {}
    is_model = isinstance(record, Step) and record.kind == "model"
    for member in fields(record):
        value = getattr(record, member.name)
        if isinstance(value, Failure):
            changes[member.name] = _copied(value, change)
        elif is_model and member.name == "input" and isinstance(value, list) and history:
            changes[member.name] = history.changed(value, change)
        elif is_model and isinstance(value, list):
            changes[member.name] = list(map(change, value))
        elif isinstance(value, str | list | tuple | dict) and member.name not in _OURS:
            changes[member.name] = change(value)
    if isinstance(record, Run):
        histories: dict[int | None, _History] = defaultdict(_History)  # of each agent
        changes["steps"] = [_copied(step, change, histories[step.parent]) for step in record.steps]
    return replace(record, **changes)


def _values_of(run: Run) -> dict[int, Any]:
    """All that a trace put in it, by identity."""
    found: dict[int, Any] = {}
    _copied(run, lambda value: found.setdefault(id(value), value))
    return found


def _commands(step: Step) -> list[str]:
    """A list of words, such as `--password` and its value, gives its secret away only once it is joined."""
    lists = (
        [each for each in step.input.values() if isinstance(each, list)]
        if isinstance(step.input, dict)
        else []
    )
    return [" ".join(word for word in words if isinstance(word, str)) for words in lists]


def _shallow(value: Any, depth: int) -> Any:
    """What lies deeper becomes JSON text, which the redactor reads without recursion."""
    if not isinstance(value, dict | list | tuple):
        return value
    if not depth:
        return json_text(value)
    if isinstance(value, dict):
        return {key: _shallow(item, depth - 1) for key, item in value.items()}
    return [_shallow(item, depth - 1) for item in value]


def _said(earlier: int, rules: list[str], now: Counter[str], made: str) -> list[str]:
    """A stored run names the rules that redacted it, but not which placeholder is whose."""
    kinds = f" ({', '.join(rules)})" if rules else ""
    sentences = []
    if earlier:
        sentences.append(f"Removed when it was recorded or read in: {count(earlier, 'secret')}{kinds}.")
    elif rules:
        sentences.append(f"Removed when it was recorded or read in: secrets{kinds} in parts not shown here.")
    if now:
        counts = ", ".join(f"{number:,} × {rule}" for rule, number in now.most_common())
        sentences.append(f"Removed for this {made}: {count(now.total(), 'secret')} ({counts}).")
    return sentences or ["No secret was found, so nothing was removed."]
