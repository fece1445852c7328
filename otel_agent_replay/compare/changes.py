"""Where two values differ, word by word."""

import re
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any, Literal, NamedTuple

from ..view.content import as_text
from ..wire.strict_json import json_text
from .alignment import common, stretches
from .masks import DEPTH

Kind = Literal["same", "removed", "added", "skipped"]
Words = list[tuple[Kind, str]]

_ABSENT = object()
_MOST_CHANGES, _MOST_STRETCHES = 20, 120
_SPELLED_OUT = 2  # levels of what only one side has that are shown part by part: fields, and messages
_COMPARED_CHARACTERS = 200_000  # from the first that differs
_AROUND, _LONGEST = 120, 2000  # characters shown beside a change, and of one
_WORD = re.compile(r"‹\w+›|\w{1,200}|\s{1,200}|.", re.DOTALL)


class Change(NamedTuple):
    path: str
    words: Words  # "skipped" stands for what is not shown

    def side(self, kind: Kind) -> Words:
        """The text as it was, for "removed", or as it became."""
        return [each for each in self.words if each[0] in ("same", "skipped", kind)]


def changes_between(a: Any, b: Any) -> list[Change]:
    found = list(islice(_differing(a, b, "", 0), _MOST_CHANGES + 1))
    listed = [Change(path.lstrip("."), words(*_texts(x, y))) for path, x, y in found[:_MOST_CHANGES]]
    return listed + [Change("…", [("skipped", "and more changes")])] * (len(found) > _MOST_CHANGES)


def canonical(value: Any) -> str:
    """Equal for equal values. The order of an object's keys does not count."""
    return json_text(_sorted(value, 0))


def words(old: str, new: str) -> Words:
    head = _shared_start(old, new)
    tail = max(_shared_start(old[head:][::-1], new[head:][::-1]) - 2 * _AROUND, 0)
    head, old, new = max(head - 2 * _AROUND, 0), old[: len(old) - tail], new[: len(new) - tail]
    is_cut = tail or max(len(old), len(new)) - head > _COMPARED_CHARACTERS
    a, b = (_WORD.findall(text[head : head + _COMPARED_CHARACTERS]) for text in (old, new))
    pieces: Words = []
    for removed, added, pair in stretches(_worth_keeping(common(a, b), a), len(a), len(b)):
        pieces += [("removed", a[at]) for at in removed]
        pieces += [("added", b[at]) for at in added]
        pieces += [("same", a[pair[0]])] if pair else []
    joined: Words = [
        (kind, "".join(text for _, text in group)) for kind, group in groupby(pieces, lambda p: p[0])
    ]
    shown: Words = []
    for at, (kind, text) in enumerate(joined[:_MOST_STRETCHES]):
        first, last = (
            (_AROUND * (at > 0), _AROUND * (at < len(joined) - 1)) if kind == "same" else (_LONGEST, 0)
        )
        if len(text) <= first + last + _AROUND // 2 and not (head and not at):
            shown.append((kind, text))
        else:
            shown += [(kind, text[:first]), ("skipped", "…"), (kind, text[len(text) - last :])]
    if (is_cut or len(joined) > _MOST_STRETCHES) and shown[-1] != ("skipped", "…"):
        shown.append(("skipped", "…"))
    return [each for each, _ in groupby(each for each in shown if each[1])]


def _worth_keeping(pairs: list[tuple[int, int]], tokens: list[str]) -> list[tuple[int, int]]:
    """A lone space that two rewritten sentences share would only chop them up."""
    known = set(pairs)
    return [
        (i, j)
        for i, j in pairs
        if not tokens[i].isspace() or (i - 1, j - 1) in known or (i + 1, j + 1) in known
    ]


def _shared_start(old: str, new: str) -> int:
    low, high = 0, min(len(old), len(new))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if old[low:middle] == new[low:middle] else (low, middle - 1)
    return low


def _texts(a: Any, b: Any) -> tuple[str, str]:
    """Where only one is a string, it is quoted, or `1` and `"1"` would look the same."""
    is_mixed = isinstance(a, str) != isinstance(b, str) and _ABSENT not in (a, b)
    old, new = (
        "" if each is _ABSENT else json_text(each) if is_mixed or "" in (a, b) else as_text(each)
        for each in (a, b)
    )
    return old, new


def _differing(a: Any, b: Any, path: str, depth: int) -> Iterator[tuple[str, Any, Any]]:
    if depth <= _SPELLED_OUT and (a is _ABSENT) != (b is _ABSENT):
        given = b if a is _ABSENT else a
        if given and isinstance(given, dict | list):
            a, b = (type(given)() if each is _ABSENT else each for each in (a, b))
    if isinstance(a, dict) and isinstance(b, dict) and depth < DEPTH:
        for key in dict.fromkeys([*a, *b]):
            yield from _differing(
                a.get(key, _ABSENT), b.get(key, _ABSENT), f"{path}.{str(key)[:80]}", depth + 1
            )
    elif isinstance(a, list) and isinstance(b, list) and depth < DEPTH:
        for removed, added, _ in stretches(
            common([*map(canonical, a)], [*map(canonical, b)]), len(a), len(b)
        ):
            for at in range(max(len(removed), len(added))):
                old = a[removed[at]] if at < len(removed) else _ABSENT
                new = b[added[at]] if at < len(added) else _ABSENT
                index = "" if max(len(a), len(b)) == 1 else f"[{(added if old is _ABSENT else removed)[at]}]"
                yield from _differing(old, new, path + index, depth + 1)
    elif a is _ABSENT or b is _ABSENT or canonical(a) != canonical(b):
        yield path, a, b


def _sorted(value: Any, depth: int) -> Any:
    if isinstance(value, dict) and depth < DEPTH:
        return {key: _sorted(value[key], depth + 1) for key in sorted(value, key=str)}
    return (
        [_sorted(item, depth + 1) for item in value] if isinstance(value, list) and depth < DEPTH else value
    )
