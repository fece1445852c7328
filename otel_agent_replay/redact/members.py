"""Finds secret pairs and numbers in text: JSON, printed objects, source code, and a tag's attributes."""

import re
from collections.abc import Callable, Collection, Iterator

from ..config.redaction import PATTERNS
from .fields import RULE
from .findings import SecretMatch
from .literals import StringLiteral, decode, in_document
from .names import is_secret_label
from .pairs import LABEL_KEYS, SecretField, listed_pair, names_secret, plain_key, secret_fields
from .shapes import compiled
from .vault import is_wordy

_LOOK_BACK, _NAME_LENGTH = 120, 20
_Member = tuple[StringLiteral, str | int]  # where a value is, and what it decodes to


class _Bracket:
    """An open bracket, and the strings and numbers directly inside it."""

    __slots__ = ("is_flat", "items", "members", "opener")  # no dataclass, which `run` would have to import

    def __init__(self, opener: str) -> None:
        self.opener, self.is_flat = opener, True
        self.members: dict[str, _Member] = {}
        self.items: list[_Member] = []  # those without a key


def has_label(text: str, hits: list[int]) -> bool:
    """A quick test: true if a keyword at one of `hits` is in a secret label or tag, or before a number."""
    hint = compiled(PATTERNS["label_hint"]).match
    return any(_is_in_label(text, word) for at in hits if (word := hint(text, at)))


def _is_in_label(text: str, word: re.Match[str]) -> bool:
    if not (rest := compiled(PATTERNS["label_rest"]).match(text, word.end())):
        return False
    at = word.start()
    if rest[1]:
        return is_secret_label(text[max(0, at - _NAME_LENGTH) : rest.end(1) - 1])
    start = max([text.rfind(mark, max(0, at - _LOOK_BACK), at) for mark in "\"'<>"])
    if start < 0:
        return False
    label = text[start + 1 : rest.end()]
    if "\n" in label or not names_secret(label.partition(" ")[0] if text[start] == "<" else label):
        return False
    # A word that a model streams is a short string too, but its key is not a label's.
    key = compiled(PATTERNS["label_key"]).search(text, max(0, start - 2 * _NAME_LENGTH), start + 1)
    return not key or plain_key(key[1]) in LABEL_KEYS


def find_members(
    text: str,
    numbers: Collection[str],
    references: Collection[str],
    find_inside: Callable[[str], list[SecretMatch]] | None,
) -> Iterator[SecretMatch]:
    """Yield the secret members of every object, even an unfinished one. `find_inside` searches strings."""
    stack = [_Bracket("")]
    for token in compiled(PATTERNS["member"]).finditer(text):
        if token[7]:
            stack[-1].is_flat = False
            stack.append(_Bracket(token[7]))
        elif group := token.lastindex:
            literal = StringLiteral(token.start(group), token[group])
            value = int(literal.raw) if group == 6 else decode(literal.raw)
            if key := token[1] or token[2] or token[3]:
                if key in stack[-1].members:  # the next record of a log, which has no brackets
                    yield from _in_bracket(stack[-1], "", numbers, references)
                    stack[-1].members = {}
                stack[-1].members[key] = literal, value
            else:
                stack[-1].items.append((literal, value))
            if find_inside and isinstance(value, str):
                yield from in_document(literal, find_inside(value))
        elif len(stack) > 1:
            closed = stack.pop()
            if closed.members or closed.items:  # most brackets in binary data have neither
                yield from _in_bracket(closed, stack[-1].opener, numbers, references)
    for bracket in stack:
        yield from _in_bracket(bracket, "", numbers, references)


def _in_bracket(
    bracket: _Bracket, outer: str, numbers: Collection[str], references: Collection[str]
) -> Iterator[SecretMatch]:
    values = {key: value for key, (_, value) in bracket.members.items()}
    for key, secret in secret_fields(values, numbers, references).items():
        if secret.rule != RULE:  # other rules find a string under a secret's name
            yield from _in_member(bracket.members[key], secret)
    if len(bracket.items) == 2 and bracket.is_flat and not values and bracket.opener in ("[", "("):
        items = [value for _, value in bracket.items]
        # Outside a list of pairs, it must be a call such as `fill("#password", "hunter2")`.
        is_pair = outer == "[" or (bracket.opener == "(" and not is_wordy(str(items[1])))
        if is_pair and (pair := listed_pair(items)):
            yield from _in_member(bracket.items[1], pair)


def _in_member(member: _Member, secret: SecretField) -> list[SecretMatch]:
    literal, value = member
    is_reference = isinstance(value, str) and compiled(PATTERNS["template"]).fullmatch(value)
    return [] if is_reference else in_document(literal, secret.find(str(value)))
