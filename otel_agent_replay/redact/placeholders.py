"""The numbered placeholders that replace secrets."""

import re

_MARK = "__REDACTED_"
_NUMBER_MARK = "9090909"
PLACEHOLDER = re.compile(r"__REDACTED_(?:TEXT_)?([0-9]{1,18})__")
_NUMERIC = re.compile(rf"{_NUMBER_MARK}(?<![0-9]{{8}})([0-9]{{7}})(?![0-9])")
ANY_PLACEHOLDER = re.compile(f"{PLACEHOLDER.pattern}|{_NUMERIC.pattern}")
WHITESPACE = re.compile(r"\s")

CLAIMS = r"eyJ[\w-]{8,}+\.[\w-]{8,}+\."
"""Matches the header and claims of a JWT, which stay in front of its placeholder."""

_CLAIMS_KEPT = rf"(?a:{CLAIMS})(?=__REDACTED_[0-9])"
STAND_IN = f"(?:{_CLAIMS_KEPT})?(?P<name>{ANY_PLACEHOLDER.pattern})"

UNUSED = "__REDACTED_0__"
"""Takes the place of every value in a `.env` file that the agent did not use."""


def placeholder(number: int, secret: str) -> str:
    """Return a secret's placeholder. `TEXT_` tells a replay that the secret may contain whitespace."""
    return f"{_MARK}TEXT_{number}__" if WHITESPACE.search(secret) else f"{_MARK}{number}__"


def as_digits(name: str) -> str:
    """Return the spelling of a placeholder that is a valid number, small enough for JavaScript."""
    found = PLACEHOLDER.fullmatch(name)
    return f"{_NUMBER_MARK}{found[1]:0>7}" if found else name


def as_text(name: str) -> str:
    """Undo `as_digits`."""
    found = _NUMERIC.fullmatch(name)
    return placeholder(int(found[1]), "") if found else name


def has_placeholder(text: str) -> bool:
    return (_MARK in text or _NUMBER_MARK in text) and ANY_PLACEHOLDER.search(text) is not None


def without_claims(text: str) -> str:
    """Return the text with a bare placeholder for each JWT's stand-in."""
    return re.sub(_CLAIMS_KEPT, "", text) if f".{_MARK}" in text else text


def lowest_placeholder(text: str) -> int:
    """Return the lowest number of any placeholder in the text, or 0."""
    return min(map(int, PLACEHOLDER.findall(text) + _NUMERIC.findall(text)), default=0)


def count_placeholders(text: str) -> int:
    return len(ANY_PLACEHOLDER.findall(text))


def highest_placeholder(text: str) -> int:
    """Return the highest number of any placeholder in the text, or 0."""
    return max(map(int, PLACEHOLDER.findall(text) + _NUMERIC.findall(text)), default=0)
