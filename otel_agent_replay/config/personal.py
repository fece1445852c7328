"""The kinds of personal data that can be redacted on request."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from . import kinds
from .redaction import PERSONAL


class PersonalDataRule(NamedTuple):
    """How to find one kind of personal data."""

    rule: str
    pattern: str
    is_valid: Callable[[str], bool]  # a checksum that rules out false matches
    required_text: str  # a quick test: a text without this cannot match


def _passes_luhn(text: str) -> bool:
    digits = [int(each) for each in reversed(text) if each.isdigit()]
    return sum(digits[::2] + [sum(divmod(2 * digit, 10)) for digit in digits[1::2]]) % 10 == 0


def _is_iban(text: str) -> bool:
    plain = text.replace(" ", "")
    return len(plain) >= 15 and int("".join(str(int(each, 36)) for each in plain[4:] + plain[:4])) % 97 == 1


_CHECKS: dict[str, Callable[[str], bool]] = {"card": _passes_luhn, "iban": _is_iban}
# Each pattern starts by consuming a character and only then looks behind, which lets the search skip ahead.
_KINDS = {
    name: PersonalDataRule(kind["rule"], kind["pattern"], _CHECKS.get(name, bool), kind["needs"])
    for name, kind in PERSONAL.items()
}
BY_PATTERN = {kind.pattern: kind for kind in _KINDS.values()}


def patterns(value: Any) -> list[re.Pattern[str]]:
    """Parse the `redact_personal` setting into the patterns that it selects."""
    names = [name.lower() for name in kinds.words(value)]
    if not set(names) <= {"all", *_KINDS}:
        raise ValueError(f"all, or some of {', '.join(_KINDS)}")
    return [re.compile(kind.pattern) for name, kind in _KINDS.items() if name in names or "all" in names]
