"""A run as lines of JSON for a model to read: redacted, and shortened to a given size."""

import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from .. import config
from ..model.run import Run, Step
from ..providers.loose_json import objects
from ..redact import Redactor
from ..wire.strict_json import json_text

_PAST_THE_RECORDING = 1000  # so that a new placeholder is never taken for a recorded one
_SHORTEST, _LONGEST = 100, 6000  # characters of one value
_BYTES_A_STEP = 260
_ERRORS_KEPT = 5
_WEIGHTS = {"goal": 4, "instructions": 5, "user": 3, "error": 2}

Entry = dict[str, Any]


@dataclass(slots=True)
class Excerpt:
    text: str
    steps: set[int]  # those that it shows


def outgoing_redactor() -> Redactor:
    redactor = Redactor(config.redaction_patterns(), _PAST_THE_RECORDING)
    redactor.learn_environment(os.environ)
    return redactor


def excerpt(run: Run, suspects: Iterable[int], size: int) -> Excerpt:
    """At most `size` bytes. Values lose their middles first, and then the least telling steps go."""
    ranked = _ranked(run, suspects, max(size // _BYTES_A_STEP, 1))
    called = {step.call_id for step in run.steps if step.kind != "model"} - {None}
    first = next((step for step in run.steps if step.kind == "model"), None)
    whole = [_heading(run, first), *(_entry(run.steps[number - 1], called) for number in ranked)]
    # Before anything is cut, since half a secret is not recognised.
    redacted = outgoing_redactor().value(whole)
    heading, *entries = [{name: _flat(value) for name, value in each.items()} for each in redacted]

    def written(kept: int, longest: int) -> str:
        return "\n".join(_lines(heading, entries[:kept], len(run.steps), longest))

    kept = bisect_right(range(1, len(entries) + 1), size, key=lambda n: len(written(n, _SHORTEST).encode()))
    lengths = range(_SHORTEST // 5, _LONGEST, 10)
    kept = kept or min(len(entries), 1)
    fitting = bisect_right(lengths, size, key=lambda longest: len(written(kept, longest).encode()))
    return Excerpt(written(kept, lengths[max(fitting - 1, 0)]), set(ranked[:kept]))


def _ranked(run: Run, suspects: Iterable[int], most: int) -> list[int]:
    """The ends, what a rule or an error points at, what the user said, and then back from the end."""
    last = len(run.steps)
    errors = [step.step for step in run.steps if step.error][-_ERRORS_KEPT:]
    around = [near for step in [*suspects, *errors] for near in (step, step - 1, step + 1)]
    asked = [step.step for step in reversed(run.steps) if _said(step, "user")][: most // 4]
    numbers = chain([last, 1, last - 1], around, asked, range(last, max(last - most, 0), -1))
    return [number for number in dict.fromkeys(numbers) if 1 <= number <= last][:most]


def _heading(run: Run, first: Step | None) -> Entry:
    tools = [
        f"{tool.get('name')}({', '.join(map(str, schema.get('properties') or ()))})"
        for tool in objects(first and first.tools)
        for schema in objects([tool.get("parameters")]) or [{}]
    ]
    return {
        "goal": run.goal,
        "instructions": first and _said(first, "system", "developer"),
        "tools": " ".join(tools),
        "status": None if run.status == "unknown" else run.status,
        "ending": run.ending,
        "error": run.error and f"{run.error.type}: {run.error.message}",
    }


def _entry(step: Step, called: set[str | None]) -> Entry:
    entry: Entry = {"step": step.step, "inside": step.parent, "kind": step.kind}
    if step.kind == "model":
        parts = [part for message in objects(step.output) for part in objects(message.get("parts"))]
        calls = [
            part.get("name") if part.get("id") in called else [part.get("name"), part.get("arguments")]
            for part in parts
            if part.get("type") == "tool_call"
        ]
        entry |= {"user": _said(step, "user"), "said": _texts(parts), "calls": calls or None}
    else:
        entry |= {"name": step.name, "outcome": step.outcome, "input": step.input, "output": step.output}
    return entry | {"error": step.error and f"{step.error.type}: {step.error.message}"}


def _said(step: Step, *roles: str) -> str:
    """What is new in a model's input. The rest belongs to earlier steps."""
    said = []
    for message in reversed(step.input) if step.kind == "model" and isinstance(step.input, list) else ():
        role = message.get("role") if isinstance(message, dict) else None
        if role == "assistant" and step.step > 1:
            break
        if role in roles:
            said.append(_texts(objects(message.get("parts"))))
    return "\n".join(filter(None, reversed(said)))


def _texts(parts: list[Entry]) -> str:
    return "\n".join(str(part.get("content")) for part in parts if part.get("type") == "text")


def _flat(value: Any) -> str | int | None:
    return value if value is None or isinstance(value, str) or _is_small(value) else json_text(value)


def _is_small(value: Any) -> bool:
    return isinstance(value, int) and value.bit_length() < 64


def _lines(heading: Entry, entries: list[Entry], steps: int, longest: int) -> Iterator[str]:
    """JSON keeps a value on its own line, so that none can pass for another step."""
    yield _line(heading, longest)
    previous = 0
    for entry in [*sorted(entries, key=lambda entry: entry["step"]), {"step": steps + 1}]:
        if left_out := entry["step"] - previous - 1:
            yield json_text({"steps_left_out": left_out})
        if (previous := entry["step"]) <= steps:
            yield _line(entry, longest)


def _line(entry: Entry, longest: int) -> str:
    given = {name: value for name, value in entry.items() if value not in (None, "")}
    return json_text({name: _cut(value, longest * _WEIGHTS.get(name, 1)) for name, value in given.items()})


def _cut(value: str | int, longest: int) -> str | int:
    if isinstance(value, int) or len(value) <= longest:
        return value
    return f"{value[: longest * 3 // 5]}[…]{value[-longest * 2 // 5 :]}"
