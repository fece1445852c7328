"""Detects that the data that the agent was given is missing, empty or malformed."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ...model.diagnosis import Finding
from ...model.kinds import Kind
from ...model.run import Step
from ..names import Label, RootCause
from ..run_facts import RunFacts
from ..symptom import Symptom
from ..text import leaves, quote, structured

_ACTION = "Check the source of that data, and make the agent handle its being missing or malformed."
_MISSING_DATA = re.compile(
    r"(?i)(?<!command )not found|no such (?:file|record|key|row)|does not exist|\b404\b|no (?:results"
    r"|rows|data)\b|corrupt|malformed"
)
_DATA_KINDS = (Kind.TOOL, Kind.HTTP, Kind.RETRIEVAL)
_RECENT_SOURCES = 5  # how many results before the symptom are examined


def detect(facts: RunFacts, symptom: Symptom) -> Iterator[Finding]:
    before = reversed(facts.run.steps[: symptom.step or 0])
    results = (step for step in before if step.kind in _DATA_KINDS and not step.error)
    sources = list(islice(results, _RECENT_SOURCES))
    for step in sources if symptom.error else ():
        if flaw := _flaw(_result_data(step), symptom, nearest=step is sources[0]):
            evidence = f"{step.name} returned {quote(step.output)}, {flaw}. Then came {quote(symptom.error)}."
            yield Finding(RootCause.DATA_ISSUE, step.step, 0.75, evidence, _ACTION)
            return
    call = symptom.call
    if call and call.error and not call.check and symptom.label != Label.UNGROUNDED_ARGUMENT:
        if _MISSING_DATA.search(call.error) and "ModuleNotFound" not in call.error:
            evidence = (
                f"{call.step.name} found no usable data for {quote(call.step.input, 80)}: "
                f"{quote(call.error)}."
            )
            yield Finding(RootCause.DATA_ISSUE, call.step.step, 0.55, evidence, _ACTION)
    elif symptom.label in (Label.SPIN, None) and sources and not facts.crash:
        step = sources[0]
        if _result_data(step) in ([], {}) or (
            isinstance(step.output, str) and _MISSING_DATA.match(step.output)
        ):
            evidence = (
                f"{step.name} found nothing for {quote(step.input, 80)}: it returned {quote(step.output)}."
            )
            yield Finding(RootCause.DATA_ISSUE, step.step, 0.55, evidence, _ACTION)


def _result_data(step: Step) -> Any:
    output = step.output
    return structured(output.get("body") if step.kind == Kind.HTTP and isinstance(output, dict) else output)


def _flaw(data: Any, symptom: Symptom, *, nearest: bool) -> str | None:
    """Describe what is wrong with a result, if that is the kind of flaw that raises the symptom's error.

    `nearest` is True for the last result before the error, which needs less evidence to be blamed.
    """
    error = symptom.error
    if data is None:
        return None
    is_null = re.search(r"NoneType|of (?:null|undefined)|input_value=None", error)
    if is_null or re.match(r"IndexError|ZeroDivisionError|StopIteration|ValueError.{0,30}empty", error):
        for key, value in leaves(data):
            explains_error = value is None if is_null else value == []
            if explains_error and ((key and key in symptom.traceback) or nearest):
                return f"where {quote(key) if key else 'the result'} is {'null' if is_null else 'empty'}"
    elif missing := re.match(r"KeyError: '([^']{1,100})'", error):
        # A key that the model chose, such as a tool's name, is not the data's fault.
        lookup = re.search(rf"""\[["']{re.escape(missing[1])}["']\]""", symptom.traceback)
        if (
            nearest
            and lookup
            and isinstance(data, dict)
            and missing[1] not in {key for key, _ in leaves(data)} | {*data}
        ):
            return f"which lacks {quote(missing[1])}"
    elif re.match(r"JSONDecodeError|SyntaxError: .{0,200}\bJSON\b", error, re.S):
        if (
            nearest
            and isinstance(data, str)
            and symptom.call is None
            and data.lstrip().startswith(("<", "{", "["))
        ):
            return "which is not JSON"
    elif unparsed := re.match(
        r"ValueError: (?:invalid literal|could not convert)[^']{0,60}'([^']{0,100})'", error
    ):
        for key, value in leaves(data):
            if value == unparsed[1]:
                return f"where {quote(key) if key else 'the result'} is not a number"
    return None
