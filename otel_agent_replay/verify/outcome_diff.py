"""Compares two outcomes, and words the difference as a brief diff."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import TypeVar

from ..attempts.output import OutputComparison
from ..model.kinds import Kind
from ..view.text import shared_length
from ..wire import attributes as names
from ..wire.file_changes import FileChange
from ..wire.output import comparable_lines
from .outcome import Action, Behaviour, Part, Scope

_Item = TypeVar("_Item")

_WIDTH = 160
_CONTEXT_CHARACTERS = 30  # shown before the first difference in a long line
_MAX_LINES = 8  # of each sign, for the actions, a file or an output
_MAX_FILES = 6
_MAX_ALIGNED = 2000
_LABELS = {Kind.HTTP: "request", Kind.PROCESS: "command", Kind.RPC: "gRPC", Kind.ENQUEUE: "task"}


@dataclass(slots=True)
class BehaviourDiff:
    """How an attempt's outcome differs from a known one."""

    removed: list[Action] = field(default_factory=list)
    added: list[Action] = field(default_factory=list)
    old_files: list[FileChange] = field(default_factory=list)  # of the paths that differ
    new_files: list[FileChange] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)  # each starts with `-` or `+`. Empty if nothing differs

    @property
    def has_new_write(self) -> bool:
        return bool(self.new_files) or any(action.writes for action in self.added)

    @property
    def unwritten_files(self) -> list[FileChange]:
        """Those that the attempt did not touch at all."""
        paths = {each["path"] for each in self.new_files}
        return [each for each in self.old_files if each["path"] not in paths]


def compare(known: Behaviour, actual: Behaviour, *, first_placeholder: int = 1) -> BehaviourDiff:
    """Return the difference between two outcomes, in the parts that both have.

    `first_placeholder` is the lowest number that the attempt's own redaction gave.
    """
    lacks, is_concurrent = {*known.lacks, *actual.lacks}, known.is_concurrent or actual.is_concurrent
    diff = BehaviourDiff()
    diff.removed, diff.added = _unmatched(known.actions, actual.actions, in_order=not is_concurrent)
    diff.lines += _signed([*map(_action_line, diff.removed)], [*map(_action_line, diff.added)])
    if Part.FILES not in lacks:
        _compare_files(diff, known, actual, by_name=Part.FILE_CONTENT in lacks, in_order=not is_concurrent)
    approvals = (each for side in (known, actual) for each in side.actions if each.kind == Kind.APPROVAL)
    comparison = OutputComparison(
        folders={known.folder, actual.folder},
        is_concurrent=is_concurrent,
        is_interrupted=False,
        first_placeholder=first_placeholder,
        prompts=set(filter(None, map(_prompt_of, approvals))),
    )
    for old, new in _paired(known.scopes, actual.scopes):
        of = f" of {old.name}" if old.name else ""
        if Part.OUTPUT not in lacks:
            diff.lines += _signed(*_output_lines(comparison, old, new), label=f"stdout{of}: ")
        diff.lines += _changed_value(old.result, new.result, f"result{of}: ")
        if Part.RETURN_VALUE not in lacks:
            diff.lines += _changed_value(old.returned, new.returned, f"returns{of}: ")
    diff.lines += _changed_value(known.failure, actual.failure, "fails: ")
    return diff


def _unmatched(
    old: list[_Item], new: list[_Item], *, in_order: bool = True
) -> tuple[list[_Item], list[_Item]]:
    """Return the items that only one side has. With `in_order`, one that has moved is on both lists."""
    start = shared_length(old, new)
    old, new = old[start:], new[start:]
    if in_order and max(len(old), len(new)) <= _MAX_ALIGNED:
        edits = [each for each in SequenceMatcher(None, old, new, False).get_opcodes() if each[0] != "equal"]
        return (
            [item for _, first, last, _, _ in edits for item in old[first:last]],
            [item for _, _, _, first, last in edits for item in new[first:last]],
        )
    removed, added = _beyond(old, new), _beyond(new, old)
    return (old[:1], new[:1]) if in_order and not (removed or added) else (removed, added)


def _beyond(items: list[_Item], others: list[_Item]) -> list[_Item]:
    """Return the items that `others` lacks. Of equal ones, those are the last."""
    left, extra = Counter(others), []
    for item in items:
        left[item] -= 1
        if left[item] < 0:
            extra.append(item)
    return extra


def _action_line(action: Action) -> str:
    place = f" in {action.tool}" if action.tool else ""
    return f"{_LABELS.get(action.kind, action.kind)}{place}: {action.name} {action.detail}".rstrip()


def _prompt_of(approval: Action) -> str | None:
    try:
        prompt = json.loads(approval.detail).get("prompt")
    except (ValueError, AttributeError):
        return None
    return prompt if isinstance(prompt, str) else None


def _paired(old: list[Scope], new: list[Scope]) -> Iterator[tuple[Scope, Scope]]:
    """Pair the scopes by name, and then in order. One that a side lacks is taken to have done nothing."""
    for name in dict.fromkeys(each.name for each in (*old, *new)):
        sides = ([each for each in side if each.name == name] for side in (old, new))
        yield from zip_longest(*sides, fillvalue=Scope(name, {names.OUTPUT: "{}"}))


def _output_lines(comparison: OutputComparison, old: Scope, new: Scope) -> tuple[list[str], list[str]]:
    if old.output is None:
        return [], []
    if new.output is None:
        return [], ["(not recorded, since it was killed)"]
    if (difference := comparison.difference(old.output, {names.OUTPUT: "{}"} | new.output)) is None:
        return [], []
    texts = difference.recorded or "", difference.actual or ""
    before, after = ([line.shown for line in comparable_lines(text, ())] for text in texts)
    removed, added = _unmatched(before, after)
    return (
        (removed, added) if removed or added else ([], ["(other lines, before the end that is kept as text)"])
    )


def _compare_files(
    diff: BehaviourDiff, known: Behaviour, actual: Behaviour, *, by_name: bool, in_order: bool
) -> None:
    sides: dict[str, tuple[list[FileChange], list[FileChange]]] = defaultdict(lambda: ([], []))
    for side, changes in enumerate((known.files, actual.named_files if by_name else actual.files)):
        for change in changes:
            sides[change["path"]][side].append(change)
    differing = 0
    for _, (old, new) in sorted(sides.items()):
        if _is_same_file(old, new, in_order=in_order):
            continue
        diff.old_files += old
        diff.new_files += new
        if (differing := differing + 1) <= _MAX_FILES:
            diff.lines += _file_lines(old, new)
    if differing > _MAX_FILES:
        diff.lines.append(f"+ … and {differing - _MAX_FILES:,} more files differ")


def _is_same_file(old: list[FileChange], new: list[FileChange], *, in_order: bool) -> bool:
    if len(old) != len(new):
        return False

    def content(change: FileChange) -> str:
        return (None if in_order else change.get("any_order")) or change.get("digest") or ""

    pairs = zip(*(side if in_order else sorted(side, key=content) for side in (old, new)), strict=True)
    return all(
        (one["verb"], one.get("source")) == (other["verb"], other.get("source"))
        and (content(one) == content(other) or not content(one))
        for one, other in pairs
    )


def _file_lines(old: list[FileChange], new: list[FileChange]) -> list[str]:
    """Name the file on each side, and then show the lines that differ, as far as its text is known."""
    texts = ("".join(each.get("text", "") for each in side).splitlines() for side in (old, new))
    removed, added = _unmatched(*texts)
    return [
        line
        for sign, side, lines, others in (("-", old, removed, added), ("+", new, added, removed))
        for line in [
            *_one_side(sign, [*map(_file_line, side)], [], ""),
            *_one_side(sign, lines, others, "    "),
        ]
    ]


def _file_line(change: FileChange) -> str:
    source = f"{change['source']} to " if "source" in change else ""
    size = f" ({change['size']:,} byte{'s' * (change['size'] != 1)})" if "size" in change else ""
    return f"file: {change['verb']} {source}{change['path']}{size}"


def _changed_value(old: str | None, new: str | None, label: str) -> list[str]:
    before, after = (text.split("\n") if text else [] for text in (old, new))
    removed, added = _unmatched(before, after)
    if any(map(str.strip, [*removed, *added])):  # blank lines are shown only if nothing else differs
        removed, added = ([line for line in lines if line.strip()] for lines in (removed, added))
    return _signed(removed, added, label=label)


def _signed(removed: list[str], added: list[str], *, label: str = "") -> list[str]:
    return [*_one_side("-", removed, added, label), *_one_side("+", added, removed, label)]


def _one_side(sign: str, lines: list[str], others: list[str], label: str) -> list[str]:
    shown = [
        f"{sign} {label}{_clipped(line, others[at] if at < len(others) else '')}"
        for at, line in enumerate(lines[:_MAX_LINES])
    ]
    return shown + [f"{sign} {label}… and {len(lines) - _MAX_LINES:,} more"] * (len(lines) > _MAX_LINES)


def _clipped(line: str, counterpart: str) -> str:
    """Return one line that fits a screen, and that holds the first difference from its counterpart."""
    same, head = shared_length(line, counterpart), _WIDTH // 2
    if len(line) > _WIDTH and same > head + _CONTEXT_CHARACTERS:
        line = f"{line[:head]}…{line[same - _CONTEXT_CHARACTERS :]}"
    return (line if len(line) <= _WIDTH else line[:_WIDTH] + "…").replace("\n", "\\n")
