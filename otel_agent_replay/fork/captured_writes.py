"""Decides whether an unattended sample can be judged, although it got invented answers to its writes.

A write outside any tool is never sent, and gets an invented success. That is harmless if the write only
saves what the model said. It is not if the write is a new action, or if the agent needs the real answer.
"""

import re
from collections import defaultdict
from typing import NamedTuple

from ..attempts.result import AttemptResult
from ..attempts.tool_facts import ToolFacts
from ..model.effect import Effect
from ..model.kinds import Kind
from ..model.requests import AnswerSource
from ..replay.continuation import is_write
from ..verify.failure_place import has_recorded_error
from ..wire.effects import RecordedEffect, of_kind, read_effects

# Such a write may be a read in disguise, as a search that is sent by POST is.
_MAY_RETURN_DATA = (Kind.HTTP, Kind.PROCESS)
_TARGET_WORDS = 3  # enough for `INSERT INTO messages` and `UPDATE chats SET`


class CapturedWrites(NamedTuple):
    """What a sample's captured writes amount to."""

    replaced: set[str]  # the spans of the recorded writes that it made with other content
    doubtful: Effect | None  # the first write after which it cannot be judged


def captured_writes(attempt: AttemptResult, tools: ToolFacts) -> CapturedWrites:
    """Pair each captured write with a recorded one to the same target. `tools` are the recording's."""
    target, spans = attempt.spec.target, attempt.spans()
    captured = [
        each
        for each in read_effects(spans)
        if each.effect.details.get("live") == AnswerSource.INVENTED and is_write(each.effect)
    ]
    unmade: defaultdict[tuple[Kind, str], list[str]] = defaultdict(list)
    for each in read_effects(target.own_spans) if captured else ():
        span_id = each.span.span_id
        if is_write(each.effect) and not (
            span_id in attempt.report.claimed or tools.enclosing_calls(span_id)
        ):
            unmade[_target_of(each)].append(span_id)
    last_model_call_ns = max((span.start_ns for span in of_kind(spans, Kind.MODEL)), default=0)
    replaced = set()
    for write in captured:
        if recorded := unmade[_target_of(write)]:
            replaced.add(recorded.pop(0))
        elif not target.run.error:  # a crash ends the recording, so any write after it is new
            return CapturedWrites(replaced, write.effect)
        if write.effect.kind in _MAY_RETURN_DATA and write.span.start_ns < last_model_call_ns:
            return CapturedWrites(replaced, write.effect)
    return CapturedWrites(replaced, captured[-1].effect if captured and _fails_anew(attempt) else None)


def _target_of(write: RecordedEffect) -> tuple[Kind, str]:
    """Return where a write goes. Some drivers put the values into the statement, so only its start counts."""
    effect = write.effect
    words = re.findall(r"[\w.]+", str(effect.request.get("statement", "")))[:_TARGET_WORDS]
    return effect.kind, " ".join(words) or effect.name


def _fails_anew(attempt: AttemptResult) -> bool:
    """True if it ends in a failure that the recording lacks, which an invented answer may have caused."""
    if attempt.error():
        return not has_recorded_error(attempt)
    return attempt.failed_without_exception()
