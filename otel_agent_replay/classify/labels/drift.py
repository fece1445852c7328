"""What was finally changed has nothing to do with what was asked for."""

import re
from collections.abc import Iterator

from ...model.diagnosis import Finding
from ..calls import CallFacts, command_of
from ..run_facts import RunFacts
from ..text import ends, quote, text_of, vocabulary, words

_FILE = re.compile(
    r"(?<![\w.-])[\w-]{2,80}\.(?:py|[jt]sx?|go|rs|java|kt|rb|php|c|cc|cpp|h|cs|swift|sh|sql|css|html|md"
    r"|ya?ml|toml|json)\b"
)
_CHANGE = re.compile(
    r"(?i)\b(?:fix|change|update|edit|add|remove|refactor|rename|implement|repair|rewrite|correct)\b"
)
_SHELL_EDIT = re.compile(r"sed -i|perl -\w*i|\btee\b|\bmv\b|\bcp\b|\brm\b|git apply|(?<![2&])> ?[\w./]")
_COMMON = vocabulary(
    "the and for with that this from into when then than there where which what should would could must "
    "please make sure need needs want can you your our its are was has have does not but all any some only "
    "also just now new use using fix change update edit add remove refactor rename implement repair rewrite "
    "correct bug bugs issue issues error errors problem reported failing fails failed broken code file files "
    "function test tests pass work works project repo src lib app main index old string content path"
)
_LONGEST_BRIEF, _MOST_EDITS = 20_000, 200


def detect(case: RunFacts) -> Iterator[Finding]:
    edits = [
        call for call in case.calls if call.files and call.error is None and call.step.outcome != "denied"
    ]
    goal = case.run.goal or (case.turns[0].text if case.turns else "")
    if not edits or case.run.status == "running" or not _CHANGE.search(goal, 0, _LONGEST_BRIEF):
        return
    if len(edits) > _MOST_EDITS or len(goal) + sum(len(turn.text) for turn in case.turns) > _LONGEST_BRIEF:
        return  # so much was said or done that the two always share a word
    if case.ended_well and any(check.check == "failed" for check in case.checks):
        return  # whatever was changed, it repaired the failure
    asked = "\n".join([goal, *(turn.text for turn in case.turns)])
    topics, named = _topics(_FILE.sub(lambda found: found[0].rpartition(".")[0], asked)), _FILE.findall(goal)
    files = list(dict.fromkeys(name for edit in edits for name in edit.files or ()))
    if not named and (len(topics) < 2 or len(files) < case.thresholds.drift_files):
        return
    bases = {re.split(r"[/\\]", name)[-1] for name in files}
    if any(base in asked for base in bases) or any(_concerns(edit, topics) for edit in edits):
        return
    failures = "\n".join([check.report for check in case.checks if check.check == "failed"][:20])
    if any(base in failures for base in bases) or any(
        _SHELL_EDIT.search(command_of(c.step)) for c in case.calls
    ):
        return
    evidence = (
        f"The goal was {quote(goal)}, but only {quote(', '.join(files[:10]))} changed, "
        "and no change shares a word with what was asked."
    )
    action = "Restate the goal as the run goes on, and check the final diff against it."
    yield Finding("drift", edits[0].step.step, 0.7 if named else 0.55, evidence, action)


def _topics(text: str) -> set[str]:
    """Five letters stand in for a word's stem."""
    return {word[:5] for word in words(text) if len(word) > 2 and word not in _COMMON}


def _concerns(edit: CallFacts, topics: set[str]) -> bool:
    given = edit.step.input
    change = edit.step.diff or text_of(list(given.values()) if isinstance(given, dict) else given)
    return not topics.isdisjoint(_topics(" ".join([*(edit.files or ()), ends(change)])))
