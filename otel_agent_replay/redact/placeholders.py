"""The numbered placeholders that replace secrets."""

import re

_MARK = "__REDACTED_"
PLACEHOLDER = re.compile(r"__REDACTED_(?:TEXT_)?([0-9]{1,18})__")
WHITESPACE = re.compile(r"\s")


def placeholder(number: int, secret: str) -> str:
    """Return a secret's placeholder. `TEXT_` tells a replay that the secret may contain whitespace."""
    return f"{_MARK}TEXT_{number}__" if WHITESPACE.search(secret) else f"{_MARK}{number}__"


def has_placeholder(text: str) -> bool:
    return _MARK in text and PLACEHOLDER.search(text) is not None


def highest_placeholder(text: str) -> int:
    """Return the highest number of any placeholder in the text, or 0."""
    return max(map(int, PLACEHOLDER.findall(text)), default=0)
