"""Finds where two values differ, and marks the differences word by word."""

import re
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any, NamedTuple

from ..model.terms import Term
from ..view.content import as_text, with_image_labels
from ..view.text import one_line, shared_length
from ..wire.lossy_json import json_text
from .alignment import common, stretches
from .masks import MAX_DEPTH


class SegmentKind(Term):
    """Which of the two texts a segment of a word diff belongs to."""

    SAME = "same"
    REMOVED = "removed"
    ADDED = "added"
    SKIPPED = "skipped"  # an ellipsis in place of text that is not shown


Words = list[tuple[SegmentKind, str]]

_ELLIPSIS = (SegmentKind.SKIPPED, "…")
_ABSENT = object()
_MAX_CHANGES, _MAX_SEGMENTS = 20, 120
# A value that only one side has is split this many levels deep: into fields, then into messages.
_EXPANDED_LEVELS = 2
_COMPARED_CHARACTERS = 200_000  # counted from the first character that differs
_CONTEXT_CHARACTERS = 120  # shown on each side of a change
_CHANGE_CHARACTERS = 2000  # shown of the change itself
_WORD = re.compile(r"‹\w+›|\w{1,200}|\s{1,200}|.", re.DOTALL)


class Change(NamedTuple):
    """The word diff of one place, such as `input[0].user`, at which two values differ."""

    path: str
    words: Words

    def side(self, kind: SegmentKind) -> Words:
        """Return the old text's segments for `REMOVED`, or the new text's for `ADDED`."""
        shown = (SegmentKind.SAME, SegmentKind.SKIPPED, kind)
        return [segment for segment in self.words if segment[0] in shown]


def changes_between(a: Any, b: Any) -> list[Change]:
    """Return the first places at which two JSON values differ. A last entry says if there are more."""
    found = list(islice(_differences(a, b, "", 0), _MAX_CHANGES + 1))
    changes = [
        Change(path.lstrip("."), word_diff(*_as_texts(old, new))) for path, old, new in found[:_MAX_CHANGES]
    ]
    if len(found) > _MAX_CHANGES:
        changes.append(Change("…", [(SegmentKind.SKIPPED, "and more changes")]))
    return changes


def canonical(value: Any) -> str:
    """Return JSON text that is equal for equal values, whatever the order of their keys."""
    return json_text(_with_sorted_keys(value, 0))


def word_diff(old: str, new: str) -> Words:
    """Compare two texts word by word, and shorten long segments with an ellipsis."""
    # Long identical ends are dropped before aligning, apart from some context next to the change.
    head = shared_length(old, new)
    tail = max(shared_length(old[head:][::-1], new[head:][::-1]) - 2 * _CONTEXT_CHARACTERS, 0)
    head, old, new = max(head - 2 * _CONTEXT_CHARACTERS, 0), old[: len(old) - tail], new[: len(new) - tail]
    is_cut = tail or max(len(old), len(new)) - head > _COMPARED_CHARACTERS
    a, b = (_WORD.findall(text[head : head + _COMPARED_CHARACTERS]) for text in (old, new))
    pieces: Words = []
    for removed, added, pair in stretches(_without_lone_spaces(common(a, b), a), len(a), len(b)):
        pieces += [(SegmentKind.REMOVED, a[index]) for index in removed]
        pieces += [(SegmentKind.ADDED, b[index]) for index in added]
        pieces += [(SegmentKind.SAME, a[pair[0]])] if pair else []
    joined: Words = [
        (kind, "".join(text for _, text in group)) for kind, group in groupby(pieces, lambda p: p[0])
    ]
    shown: Words = []
    for index, (kind, text) in enumerate(joined[:_MAX_SEGMENTS]):
        if kind == SegmentKind.SAME:
            keep_start = _CONTEXT_CHARACTERS if index > 0 else 0
            keep_end = _CONTEXT_CHARACTERS if index < len(joined) - 1 else 0
        else:
            keep_start, keep_end = _CHANGE_CHARACTERS, 0
        if len(text) <= keep_start + keep_end + _CONTEXT_CHARACTERS // 2 and not (head and not index):
            shown.append((kind, text))
        else:
            shown += [(kind, text[:keep_start]), _ELLIPSIS, (kind, text[len(text) - keep_end :])]
    if (is_cut or len(joined) > _MAX_SEGMENTS) and shown[-1] != _ELLIPSIS:
        shown.append(_ELLIPSIS)
    # Drop empty segments, and merge ellipses that end up next to each other.
    return [segment for segment, _ in groupby(segment for segment in shown if segment[1])]


def _without_lone_spaces(pairs: list[tuple[int, int]], tokens: list[str]) -> list[tuple[int, int]]:
    """Drop matches of a lone space, which would only chop two rewritten sentences into fragments."""
    known = set(pairs)
    return [
        (i, j)
        for i, j in pairs
        if not tokens[i].isspace() or (i - 1, j - 1) in known or (i + 1, j + 1) in known
    ]


def _as_texts(a: Any, b: Any) -> tuple[str, str]:
    """Format both values. If only one is a string it is quoted, or `1` and `"1"` would look the same."""
    is_mixed = isinstance(a, str) != isinstance(b, str) and _ABSENT not in (a, b)
    old, new = (
        ""
        if each is _ABSENT
        else with_image_labels(json_text(each))
        if is_mixed or "" in (a, b)
        else as_text(each)
        for each in (a, b)
    )
    return old, new


def _differences(a: Any, b: Any, path: str, depth: int) -> Iterator[tuple[str, Any, Any]]:
    """Yield the path and both values of each innermost difference. List items are aligned first."""
    if depth <= _EXPANDED_LEVELS and (a is _ABSENT) != (b is _ABSENT):
        given = b if a is _ABSENT else a
        if given and isinstance(given, dict | list):
            a, b = (type(given)() if each is _ABSENT else each for each in (a, b))
    if isinstance(a, dict) and isinstance(b, dict) and depth < MAX_DEPTH:
        if isinstance(statement := a.get("statement"), str) and statement == b.get("statement"):
            path += f"({one_line(statement, 80)})"  # says which query has other parameters or rows
        for key in dict.fromkeys([*a, *b]):
            yield from _differences(
                a.get(key, _ABSENT), b.get(key, _ABSENT), f"{path}.{str(key)[:80]}", depth + 1
            )
    elif isinstance(a, list) and isinstance(b, list) and depth < MAX_DEPTH:
        matched = common([*map(canonical, a)], [*map(canonical, b)])
        for removed, added, _ in stretches(matched, len(a), len(b)):
            for at in range(max(len(removed), len(added))):
                old = a[removed[at]] if at < len(removed) else _ABSENT
                new = b[added[at]] if at < len(added) else _ABSENT
                index = "" if max(len(a), len(b)) == 1 else f"[{(added if old is _ABSENT else removed)[at]}]"
                yield from _differences(old, new, path + index, depth + 1)
    elif a is _ABSENT or b is _ABSENT or canonical(a) != canonical(b):
        yield path, a, b


def _with_sorted_keys(value: Any, depth: int) -> Any:
    if isinstance(value, dict) and depth < MAX_DEPTH:
        return {key: _with_sorted_keys(value[key], depth + 1) for key in sorted(value, key=str)}
    return (
        [_with_sorted_keys(item, depth + 1) for item in value]
        if isinstance(value, list) and depth < MAX_DEPTH
        else value
    )
