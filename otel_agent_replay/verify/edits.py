"""Compares two versions of the source, statement by statement."""

import ast
import keyword
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from difflib import SequenceMatcher
from functools import cached_property, lru_cache

from ..edits.expressions import is_literal, variables
from ..edits.statements import Statement, parse

_TOKEN = re.compile(r"\w+|[^\w\s]")
_MOST_COMPARED = 100
_COUNTERPART = 0.5


class Edit:
    def __init__(self, before: dict[str, str], today: dict[str, str]) -> None:
        self.old = [each for path in today for each in parse(path, before[path])]
        self.new = [each for path, text in today.items() for each in parse(path, text)]
        self.is_empty = all(before[path] == text for path, text in today.items())
        gone, changed = _unmatched(self.old, self.new, lambda each: (each.scope, each.raw))
        self.gone, self.changed = _unmatched(gone, changed, lambda each: each.key)
        for each in self.changed:
            each.changed = True

    @cached_property
    def earlier(self) -> dict[Statement, Statement]:
        """What each changed statement was, unless it has been added."""
        by_text: dict[str, list[Statement]] = {}
        for each in self.gone:
            by_text.setdefault(each.text, []).append(each)
        found = {each: by_text[each.text].pop(0) for each in self.changed if by_text.get(each.text)}
        left = [each for group in by_text.values() for each in group]
        for was, now in sorted(self._candidates(left, found), key=lambda pair: -_kinship(*pair)):
            if now not in found and was not in found.values() and _kinship(was, now) >= _COUNTERPART:
                found[now] = was
        return found

    def _candidates(
        self, left: list[Statement], found: dict[Statement, Statement]
    ) -> Iterator[tuple[Statement, Statement]]:
        """In a large edit, only the nearest statements of the same function."""
        changed = [each for each in self.changed if each not in found]
        is_small = len(left) * len(changed) <= _MOST_COMPARED**2
        groups: dict[object, list[Statement]] = {}
        for each in changed:
            groups.setdefault((type(each.node), is_small or each.scope), []).append(each)
        for was in left:
            group = groups.get((type(was.node), is_small or was.scope), [])
            nearest = sorted(group, key=lambda each: abs(each.line - was.line))
            yield from ((was, now) for now in nearest[: None if is_small else 10])

    @cached_property
    def added(self) -> list[Statement]:
        return [each for each in self.changed if each not in self.earlier]

    @cached_property
    def removes_or_moves(self) -> bool:
        """Either leaves no changed statement to run."""

        def outline(statements: list[Statement], edited: set[Statement]) -> list[object]:
            return [(each.key, each.block, len([*each.above()])) for each in statements if each not in edited]

        removed = set(self.gone) - set(self.earlier.values())
        return bool(removed) or outline(self.old, set(self.gone)) != outline(self.new, set(self.changed))

    @cached_property
    def old_words(self) -> set[str]:
        return set(re.findall(r"\w+", " ".join(each.raw for each in self.old)))

    @cached_property
    def catches(self) -> bool:
        """Whether it may catch something that the old code did not."""
        kinds = ast.Try | ast.TryStar | ast.With | ast.AsyncWith
        return any(
            isinstance(each.node, kinds) or each.text.startswith("@") or "return_exceptions" in each.text
            for each in self.changed
        ) or any(getattr(vars(each.node).get("written"), "catches", False) for each in self.changed)


def _unmatched(
    old: list[Statement], new: list[Statement], key: Callable[[Statement], Hashable]
) -> tuple[list[Statement], list[Statement]]:
    def beyond(these: list[Statement], those: list[Statement]) -> Iterator[Statement]:
        left = Counter(map(key, those))
        for each in these:
            left[key(each)] -= 1
            if left[key(each)] < 0:
                yield each

    return list(beyond(old, new)), list(beyond(new, old))


def likeness(old: str, new: str) -> float:
    return SequenceMatcher(None, _tokens(old), _tokens(new), autojunk=False).ratio()


def shape(each: Statement) -> str:
    """Its text, whatever its variables are called."""
    names = variables(each.head) | variables(each.head, ast.Store)
    return " ".join(
        "_" if token in names and not keyword.iskeyword(token) else token for token in _tokens(each.text)
    )


def constants(statements: list[Statement]) -> dict[str, Statement]:
    """The names in capitals that are bound once, to a literal."""
    bound: dict[str, Statement | None] = {}
    for each in statements:
        match each.node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                if name.isupper():
                    bound[name] = each if name not in bound and is_literal(value) else None
    return {name: each for name, each in bound.items() if each}


@lru_cache(maxsize=_MOST_COMPARED**2)
def _kinship(was: Statement, now: Statement) -> float:
    same_result = _result(was) is not None and _result(was) == _result(now)
    return likeness(was.text, now.text) + 0.2 * (was.scope == now.scope) + 0.3 * same_result


def _result(each: Statement) -> str | None:
    """Where its value goes."""
    if isinstance(each.node, ast.Return):
        return "return"
    return each.text.partition(" = ")[0] if isinstance(each.node, ast.Assign | ast.AnnAssign) else None


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(text[:400])
