"""Explains a divergence of unchanged code, from what the recording and the attempt show."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from .. import config
from ..config import personal
from ..edits.sources import sources
from ..ingest.assemble import assemble
from ..model.effect import ReadKind
from ..model.kinds import Kind
from ..model.message import PartType
from ..model.verdict import Divergence, DivergenceReason
from ..redact.findings import OWN_PATTERN
from ..redact.placeholders import ANY_PLACEHOLDER, count_placeholders, has_placeholder
from ..replay.report import AttemptReport
from ..wire import attributes as names
from ..wire.effects import read_rows
from .spec import AttemptSpec

_OUR_PACKAGES = ("otel-agent-replay", "otel-agent-replay-recorder")
_MAX_NAMED = 3
_VALUE = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?|\d\d:\d\d:\d\d(?:\.\d+)?|[\w-]+(?:\.\d+)?"
)
_TIME_OF_DAY = re.compile(r"\d\d:\d\d:\d\d(?:\.\d+)?")
_RANDOM = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{8,}|0\.\d{10,}")
_PART_OF_A_PLACEHOLDER = re.compile(r"(?i)__re[dact]*(?![a-z])|_\d+__")
_DAY_SECONDS = 86_400  # a time that is written with no zone is at most this far from ours

_READ_IN_A_TOOL = (
    "Read it in a function that is marked with @tool, or keep it out of what is sent and printed"
)


def has_same_code(spec: AttemptSpec, report: AttemptReport) -> bool:
    """True if the attempt ran the recorded source, with the recorded command and inputs."""
    target, rules = spec.target, spec.plan.policy
    if not target.capabilities.has_source or report.has_left_recording:
        return False
    if rules and (rules.supplied or rules.fresh or rules.variables or rules.stubs or rules.fork):
        return False
    return _has_same_command(spec) and not any(file.changed for file in sources(target.host, spec.folder))


def was_edited_away(spec: AttemptSpec, recorded: object) -> bool:
    """True if a recorded text, such as a prompt, stood in a source file that has since lost it."""
    return isinstance(recorded, str) and any(
        recorded in file.recorded and recorded not in (file.today or "")
        for file in sources(spec.target.host, spec.folder)
    )


def _has_same_command(spec: AttemptSpec) -> bool:
    """True unless the user's own command starts another script, or gives it other arguments."""
    if not spec.own_command:
        return True
    given = [os.path.basename(word) for word in spec.own_command]
    recorded = [os.path.basename(str(word)) for word in spec.target.context.get("argv", ())[1:]]
    portable = [
        os.path.basename(word) for word in spec.target.runtime.portable_command(spec.target.context)[1:]
    ]
    whole = [os.path.basename(word) for word in spec.target.run.command or ()]
    return given == whole or any(words and given[-len(words) :] == words for words in (recorded, portable))


def upgraded_packages(spec: AttemptSpec) -> list[str]:
    """Return the Python packages that the recording had, and that now have another version or are gone."""
    from .doctor import changed_packages

    changes = changed_packages(spec.target)
    return [each.name for each in changes if each.recorded and each.name not in _OUR_PACKAGES]


def explain(
    spec: AttemptSpec, report: AttemptReport, divergence: Divergence, *, has_other_screen: bool
) -> str:
    """Return the advice for a divergence of unchanged code: whose fault it is, why, and what to do."""
    if packages := upgraded_packages(spec):
        opening = (
            f"Your code has not changed, but these packages have: {_listed(packages)}. "
            "Install the versions that `agent-replay doctor` shows, or record the run again."
        )
    elif spec.target.capabilities.has_packages:
        opening = "Your code and packages have not changed, so this is a gap in agent-replay."
    else:
        opening = "Your code has not changed, so unless a package has, this is a gap in agent-replay."
    causes = list(_observed_causes(spec, report, divergence, has_other_screen=has_other_screen))
    lines = [f"Likely cause: {cause}" for cause in causes]
    if not (causes or packages or divergence.advice):
        lines = [f"Possible cause: {cause}" for cause in _possible_causes(spec, report)]
    return "\n".join([opening, *lines, *filter(None, [divergence.advice])])


def _observed_causes(
    spec: AttemptSpec, report: AttemptReport, divergence: Divergence, *, has_other_screen: bool
) -> Iterator[str]:
    target = spec.target
    recorded, actual = _as_text(divergence.recorded), _as_text(divergence.actual)
    old_values, new_values = set(_VALUE.findall(recorded)), set(_VALUE.findall(actual))
    gone, fresh = old_values - new_values, new_values - old_values
    has_more = count_placeholders(actual) > count_placeholders(recorded)
    if has_more or any(_PART_OF_A_PLACEHOLDER.search(value) for value in fresh):
        yield _redaction(spec)
    if any(_is_near(value, time.time()) for value in fresh) and gone:
        yield f"a library's clock, which was not recorded, gave the present time. {_READ_IN_A_TOOL}."
    elif any(str(pid) in fresh for pid in report.processes):
        yield f"a process id, which is not recorded. {_READ_IN_A_TOOL}."
    elif all(any(map(_RANDOM.search, values)) for values in (gone, fresh)):
        yield f"a random value, which a library or native code drew and was not recorded. {_READ_IN_A_TOOL}."
    if tools := _unseen_tools(spec):
        yield (
            f"a tool that was not found. The model asked for {_listed(tools)}, and no such call was "
            "recorded, so its code ran again. Mark its function with @tool, and record the run again."
        )
    if target.is_hosted and len(spec.plan.hosted) < target.ordinal:
        yield "state that its process kept from earlier requests or jobs. Add --with-earlier."
    if divergence.reason == DivergenceReason.OUTPUT and not divergence.path and _has_other_patterns(spec):
        yield (
            "other redaction patterns. The start of a long output is compared by a checksum of its redacted "
            "text. Set AGENT_REPLAY_REDACT and AGENT_REPLAY_REDACT_PERSONAL as they were in the recording."
        )
    if has_other_screen:
        yield (
            "another terminal. Stdout was a terminal on one side only, or had another width. "
            "Replay it with stdout as it was when it was recorded."
        )


def _has_other_patterns(spec: AttemptSpec) -> bool:
    """True if the user's patterns took effect in the recording and none is set now, or the reverse."""
    rules = {OWN_PATTERN, *(kind.rule for kind in personal.BY_PATTERN.values())}
    return rules.isdisjoint(spec.target.run.redactions) == bool(config.redaction_patterns())


def _possible_causes(spec: AttemptSpec, report: AttemptReport) -> Iterator[str]:
    """Yield what the attempt had in place of the real thing, where the difference points to nothing."""
    if _was_given_a_placeholder(spec):
        yield _redaction(spec)
    steps = spec.target.run.steps
    answered = report.claimed - report.ran
    if tools := sorted({step.name for step in steps if step.kind == Kind.TOOL and step.span_id in answered}):
        yield (
            f"a change that {_listed(tools)} made and that was not restored, since a tool is answered and "
            f"not run. Add --run-tool {tools[0]}."
        )
    yield (
        "a value that no hook sees, such as a library's clock, or anything that native code reads. "
        f"{_READ_IN_A_TOOL}, and please report it."
    )


def _was_given_a_placeholder(spec: AttemptSpec) -> bool:
    """True if an answer or a read held a placeholder, other than a key from a variable that was sent on."""
    spans = spec.target.spans_with_host
    if any(
        has_placeholder(str(span.attributes.get(name)))
        for span in spans
        for name in (names.OUTCOME, names.ENTRY)
    ):
        return True
    requests = [str(span.attributes.get(names.REQUEST)) for span in spans]
    return any(
        kind != ReadKind.VARIABLE or not any(found[0] in request for request in requests)
        for _, kind, _, _, values in read_rows(spans)
        for found in ANY_PLACEHOLDER.finditer(str(values))
    )


def _redaction(spec: AttemptSpec) -> str:
    rules = f" (rules: {_listed(spec.target.run.redactions)})" if spec.target.run.redactions else ""
    return (
        f"a redacted value. Redaction left the agent a placeholder for it{rules}. If it is no secret, "
        "add its name to AGENT_REPLAY_REDACT_EXEMPT, and record the run again."
    )


def _unseen_tools(spec: AttemptSpec) -> list[str]:
    """Return the tools whose results the agent sent to a model, though no call of them was recorded."""
    run = assemble(spec.target.loaded.spans)
    steps = run.steps if run else []
    asked: dict[str | None, str] = {}
    answered: set[str | None] = set()
    for step in steps:
        if step.kind == Kind.MODEL:
            asked |= {
                part.get("id"): part.get("name", "") for part in _parts(step.output, PartType.TOOL_CALL)
            }
            answered |= {part.get("id") for part in _parts(step.input, PartType.TOOL_RESPONSE)}
    seen = {step.name for step in steps if step.kind != Kind.MODEL}
    return sorted({name for call_id, name in asked.items() if call_id in answered} - seen)


def _parts(messages: Any, kind: PartType) -> list[dict[str, Any]]:
    return [part for message in messages or () for part in message["parts"] if part["type"] == kind]


def _is_near(value: str, now: float) -> bool:
    """True if the value is a time of day, or a date or a count since 1970 that is close to the present."""
    if _TIME_OF_DAY.fullmatch(value):
        return True
    with suppress(ValueError):
        return any(abs(float(value) / unit - now) < _DAY_SECONDS for unit in (1, 1e3, 1e6, 1e9))
    with suppress(ValueError, OverflowError):
        return abs(datetime.fromisoformat(value).timestamp() - now) < 2 * _DAY_SECONDS
    return False


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _listed(words: list[str]) -> str:
    more = len(words) - _MAX_NAMED
    return ", ".join(words[:_MAX_NAMED]) + (f" and {more} more" if more > 0 else "")
