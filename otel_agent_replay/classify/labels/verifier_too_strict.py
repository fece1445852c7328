"""Varied edits, and always the same failure that they do not touch."""

import re
from collections.abc import Hashable, Iterator

from ...model.diagnosis import Finding
from ..calls import CallFacts
from ..run_facts import RunFacts
from ..text import around, quote

_NOISE = re.compile(
    r"\b\d[\d.]{0,12} ?(?:m?s|sec\w{0,4})\b|0x[0-9a-f]+|\d\d:\d\d:\d\d\S{0,12}|(?:Chunk ID|token count): \w+"
)
_FILE = re.compile(r"\w\.[a-z]{1,4}(?::|\", line|\()")
_FAILING = re.compile(r"(?im)^.{0,200}?(?:fail|error)")


def detect(case: RunFacts) -> Iterator[Finding]:
    if not case.checks or (last := case.checks[-1]).check != "failed" or not last.report.strip():
        return
    failure = _NOISE.sub("", last.report)
    attempts: set[frozenset[Hashable]] = set()
    pending: list[CallFacts] = []
    files: set[str] = set()
    first, failures = last, 1
    for call in reversed(case.calls):
        if call.step.step >= last.step.step:
            continue
        if call.files and call.error is None and call.step.outcome != "denied":
            pending.append(call)
        elif call.check and call.key == last.key:
            if call.check == "passed":
                return  # it can be satisfied, so the edits broke it
            if _NOISE.sub("", call.report) != failure:
                break
            if (
                pending
                and (attempt := frozenset((edit.key, edit.step.diff) for edit in pending)) not in attempts
            ):
                attempts.add(attempt)
                files.update(name for edit in pending for name in edit.files or ())
                first, failures = call, failures + 1
            pending = []
    if failures < case.thresholds.verifier_failures or any(_mentions(failure, name) for name in files):
        return
    line = _FAILING.search(last.report)
    evidence = (
        f"The check failed in the same way {failures} times, in steps {first.step.step} to {last.step.step}, "
        "with different edits between. It names none of the edited files "
        f"({quote(', '.join(sorted(files)))}): "
        f"{around(line) if line else quote(last.report)}."
    )
    action = "Run the check without the agent's edits. If it fails there too, repair or relax the check."
    yield Finding(
        "verifier_too_strict", first.step.step, 0.75 if _FILE.search(failure) else 0.5, evidence, action
    )


def _mentions(failure: str, path: str) -> bool:
    stem = re.split(r"[/\\]", path)[-1].lstrip(".").partition(".")[0].lower()
    return bool(stem) and bool(re.search(rf"(?<![a-z]){re.escape(stem[:200])}(?![a-z])", failure.lower()))
