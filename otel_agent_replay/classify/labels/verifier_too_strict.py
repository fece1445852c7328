"""Detects a check that keeps failing in the same way after different edits, in files that it never names."""

import re
from collections.abc import Hashable, Iterator

from ...model.diagnosis import Finding
from ...model.run import StepOutcome
from ..calls import CallFacts
from ..names import Label
from ..run_facts import RunFacts
from ..text import quote, quote_sentence

# What differs between two runs of one check: durations, addresses, times and ids.
_NOISE = re.compile(
    r"\b\d[\d.]{0,12} ?(?:m?s|sec\w{0,4})\b|0x[0-9a-f]+|\d\d:\d\d:\d\d\S{0,12}|(?:Chunk ID|token count): \w+"
)
_FILE_LOCATION = re.compile(r"\w\.[a-z]{1,4}(?::|\", line|\()")
_FAILURE_LINE = re.compile(r"(?im)^.{0,200}?(?:fail|error)")


def detect(facts: RunFacts) -> Iterator[Finding]:
    if not facts.checks or (last := facts.checks[-1]).check != StepOutcome.FAILED or not last.report.strip():
        return
    failure = _NOISE.sub("", last.report)
    attempts: set[frozenset[Hashable]] = set()
    edits_since_check: list[CallFacts] = []
    files: set[str] = set()
    first, failures = last, 1
    # Walk back from the last failure, counting the earlier ones that were followed by new edits.
    for call in reversed(facts.calls):
        if call.step.step >= last.step.step:
            continue
        if call.files and call.error is None and not call.was_denied:
            edits_since_check.append(call)
        elif call.check and call.key == last.key:
            if call.check == StepOutcome.PASSED:
                return  # the check can pass, so the edits broke it
            if _NOISE.sub("", call.report) != failure:
                break
            if (
                edits_since_check
                and (attempt := frozenset((edit.key, edit.step.diff) for edit in edits_since_check))
                not in attempts
            ):
                attempts.add(attempt)
                files.update(name for edit in edits_since_check for name in edit.files or ())
                first, failures = call, failures + 1
            edits_since_check = []
    if failures < facts.thresholds.verifier_failures or any(_mentions_file(failure, name) for name in files):
        return
    line = _FAILURE_LINE.search(last.report)
    evidence = (
        f"The check failed in the same way {failures} times, in steps {first.step.step} to {last.step.step}, "
        "with different edits between. It names none of the edited files "
        f"({quote(', '.join(sorted(files)))}): "
        f"{quote_sentence(line) if line else quote(last.report)}."
    )
    action = "Run the check without the agent's edits. If it fails there too, repair or relax the check."
    yield Finding(
        Label.VERIFIER_TOO_STRICT,
        first.step.step,
        0.75 if _FILE_LOCATION.search(failure) else 0.5,
        evidence,
        action,
    )


def _mentions_file(failure: str, path: str) -> bool:
    stem = re.split(r"[/\\]", path)[-1].lstrip(".").partition(".")[0].lower()
    return bool(stem) and bool(re.search(rf"(?<![a-z]){re.escape(stem[:200])}(?![a-z])", failure.lower()))
