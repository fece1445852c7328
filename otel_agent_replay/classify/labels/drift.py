"""Detects that the files that the agent changed have nothing to do with what was asked."""

import re
from collections.abc import Iterator

from ...model.diagnosis import Finding
from ...model.run import Status, StepOutcome
from ..calls import CallFacts, command_of
from ..names import Label
from ..run_facts import RunFacts
from ..text import head_and_tail, quote, split_words, text_of, vocabulary

_FILE_NAME = re.compile(
    r"(?<![\w.-])[\w-]{2,80}\.(?:py|[jt]sx?|go|rs|java|kt|rb|php|c|cc|cpp|h|cs|swift|sh|sql|css|html|md"
    r"|ya?ml|toml|json)\b"
)
_CHANGE_VERB = re.compile(
    r"(?i)\b(?:fix|change|update|edit|add|remove|refactor|rename|implement|repair|rewrite|correct)\b"
)
_SHELL_EDIT = re.compile(r"sed -i|perl -\w*i|\btee\b|\bmv\b|\bcp\b|\brm\b|git apply|(?<![2&])> ?[\w./]")
_STOP_WORDS = vocabulary(
    "the and for with that this from into when then than there where which what should would could must "
    "please make sure need needs want can you your our its are was has have does not but all any some only "
    "also just now new use using fix change update edit add remove refactor rename implement repair rewrite "
    "correct bug bugs issue issues error errors problem reported failing fails failed broken code file files "
    "function test tests pass work works project repo src lib app main index old string content path"
)
_MAX_REQUEST_CHARACTERS, _MAX_EDITS = 20_000, 200


def detect(facts: RunFacts) -> Iterator[Finding]:
    edits = [call for call in facts.calls if call.files and call.error is None and not call.was_denied]
    goal = facts.run.goal or (facts.turns[0].text if facts.turns else "")
    if (
        not edits
        or facts.run.status == Status.RUNNING
        or not _CHANGE_VERB.search(goal, 0, _MAX_REQUEST_CHARACTERS)
    ):
        return
    if (
        len(edits) > _MAX_EDITS
        or len(goal) + sum(len(turn.text) for turn in facts.turns) > _MAX_REQUEST_CHARACTERS
    ):
        return  # so much was said or done that the two always share a word
    if facts.ended_well and any(check.check == StepOutcome.FAILED for check in facts.checks):
        return  # whatever was changed, it repaired the failure
    asked = "\n".join([goal, *(turn.text for turn in facts.turns)])
    without_extensions = _FILE_NAME.sub(lambda found: found[0].rpartition(".")[0], asked)
    topics = _topics(without_extensions)
    named_files = _FILE_NAME.findall(goal)
    files = list(dict.fromkeys(name for edit in edits for name in edit.files or ()))
    if not named_files and (len(topics) < 2 or len(files) < facts.thresholds.drift_files):
        return
    base_names = {re.split(r"[/\\]", name)[-1] for name in files}
    if any(base in asked for base in base_names) or any(_shares_topic(edit, topics) for edit in edits):
        return
    failures = "\n".join([check.report for check in facts.checks if check.check == StepOutcome.FAILED][:20])
    if any(base in failures for base in base_names):
        return  # a failing check pointed the agent at that file
    if any(_SHELL_EDIT.search(command_of(call.step)) for call in facts.calls):
        return  # a shell command may have made the requested change
    evidence = (
        f"The goal was {quote(goal)}, but only {quote(', '.join(files[:10]))} changed, "
        "and no change shares a word with what was asked."
    )
    action = "Restate the goal as the run goes on, and check the final diff against it."
    yield Finding(Label.DRIFT, edits[0].step.step, 0.7 if named_files else 0.55, evidence, action)


def _topics(text: str) -> set[str]:
    """Return the stems of the distinctive words in a text. A word's first five letters serve as its stem."""
    return {word[:5] for word in split_words(text) if len(word) > 2 and word not in _STOP_WORDS}


def _shares_topic(edit: CallFacts, topics: set[str]) -> bool:
    arguments = edit.step.input
    change = edit.step.diff or text_of(list(arguments.values()) if isinstance(arguments, dict) else arguments)
    return not topics.isdisjoint(_topics(" ".join([*(edit.files or ()), head_and_tail(change)])))
