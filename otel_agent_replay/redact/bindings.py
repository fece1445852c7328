"""Matches a recording's placeholders to the real secrets that a replay sends."""

from collections import ChainMap
from urllib.parse import unquote, unquote_plus

from .placeholders import (
    ANY_PLACEHOLDER,
    STAND_IN,
    UNUSED,
    WHITESPACE,
    as_digits,
    as_text,
    has_placeholder,
    without_claims,
)
from .shapes import PRIVATE_KEY, compiled
from .spellings import spellings, unescaped

_CLOSERS = {'"': '"', "'": "'", "`": "`", "(": ")", "[": "]", "{": "}", "<": ">", "/": "/?#", ",": ","}
_ANOTHER_FIELD = r"""[&;,?][\w.\[\]-]{1,64}=[^=]|["']\s?[,:]\s?["'{\[]"""


class Bindings:
    """Maps each placeholder to the value that it stands for in one replay.

    A doubtful match fails, because the user notices a false divergence but not a false match.
    """

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        self._taken: set[str] | None = None  # the same values, gathered when a match first needs them

    def bind(self, placeholder: str, value: str) -> None:
        if value and value != placeholder:
            self._values[as_text(without_claims(placeholder))] = value
            self._taken = None

    def copy(self) -> "Bindings":
        duplicate = Bindings()
        duplicate.update(self)
        return duplicate

    def update(self, other: "Bindings") -> None:
        self._values.update(other._values)
        self._taken = None

    def restore(self, text: str) -> str:
        """Return the text with each bound placeholder replaced by its value."""
        if not self._values:
            return text
        return (
            compiled(STAND_IN).sub(lambda found: self._values.get(as_text(found["name"]), found[0]), text)
            if has_placeholder(text)
            else text
        )

    def restore_number(self, number: int) -> int:
        """Return the value of a number that is a bound placeholder, and any other number as it is."""
        value = self._values.get(as_text(str(number)), "") if self._values and abs(number) < 10**15 else ""
        return int(value) if value.isdecimal() else number

    def matches(self, recorded: str, actual: str) -> bool:
        """True if the texts differ only where `recorded` has placeholders. A match binds those."""
        if recorded == actual:
            return True
        # Any token matches a JWT's stand-in.
        recorded, actual = without_claims(recorded), without_claims(actual)
        slots = list(ANY_PLACEHOLDER.finditer(recorded))
        if not slots or not actual.startswith(recorded[: slots[0].start()]):
            return False
        if (taken := self._taken) is None:
            taken = self._taken = set(self._values.values())
        new: dict[str, str] = {}  # bound only if the whole text matches
        values, newly_taken = ChainMap(new, self._values), set[str]()
        at = slots[0].start()
        for slot, following in zip(slots, [*slots[1:], None], strict=True):
            name = as_text(slot[0])
            after = recorded[slot.end() : following.start() if following else None]
            known = [name, as_digits(name), *(_encodings(values[name]) if name in values else ())]
            value = next((form for form in known if actual.startswith(form + after, at)), None)
            if value is None:
                value = _value_before(actual, at, after, following[0] if following else None)
                if name == UNUSED:  # it stands for another value on each line
                    if "\n" in value and value[0] not in "\"'`":
                        return False
                elif slot[0].isdigit() and not value.isdigit():
                    return False
                elif name in values:
                    if _decodings(value).isdisjoint(_decodings(values[name])):
                        return False
                elif (
                    value in taken
                    or value in newly_taken
                    or not _could_be_secret(value, recorded, *slot.span())
                ):
                    return False
                else:
                    new[name] = value
                    newly_taken.add(value)
            at += len(value) + len(after)
        if at != len(actual):
            return False
        self._values.update(new)
        taken |= newly_taken
        return True


def _value_before(actual: str, at: int, after: str, following: str | None) -> str:
    """Return the part of `actual` from `at` up to the recorded text `after`, or "" if that is missing.

    `following` is the next placeholder, if there is one.
    """
    if following is None:
        end = len(actual) - len(after) if actual.endswith(after) else at
    elif actual.startswith("-----BEGIN ", at) and (key := compiled(PRIVATE_KEY).match(actual, at)):
        end = actual.find(after, key.end())
    else:
        end = actual.find(after or following, at + 1)
    return actual[at : max(at, end)]


def _could_be_secret(value: str, recorded: str, start: int, end: int) -> bool:
    """True if the value can be one secret at this place, and not a secret with an edit beside it."""
    if not value or has_placeholder(value):
        return False
    may_have_spaces = recorded.startswith("__REDACTED_TEXT_", start)
    plain = unquote(unescaped(value) or value)
    if not may_have_spaces and WHITESPACE.search(plain):
        return False
    if end - start == len(recorded):
        return True
    if plain.startswith("-----BEGIN "):
        return compiled(PRIVATE_KEY).fullmatch(plain) is not None
    if "\n" in plain or plain != plain.strip() or compiled(_ANOTHER_FIELD).search(value):
        return False
    closers = _CLOSERS.get(recorded[start - 1 : start], "")
    unquoted = value.replace("\\\\", "").replace('\\"', "").replace("\\'", "")
    return not any(closer in unquoted for closer in closers)


def _decodings(value: str) -> set[str]:
    """Return the possible decodings of a value that may have come from a URL or from JSON."""
    plus = unquote_plus(value) if "%" in value else value
    return {value, unquote(value), plus, unescaped(value) or value}


def _encodings(value: str) -> list[str]:
    """Return every way in which the value may be written, longest first."""
    return sorted(
        {form for decoded in _decodings(value) for form in spellings(decoded)}, key=len, reverse=True
    )
